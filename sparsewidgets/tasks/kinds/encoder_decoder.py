"""Encoder-decoders, which write an answer to a text, such as its translation."""

from dataclasses import replace
from typing import ClassVar

from torch import Tensor

from ...checkpoints.transformers_adapter.tasks import Purpose
from ...errors import Error
from ...model.model import Model
from ...running.batches import Batch
from .. import writing
from ..encoding import TOKENS, Encoded, Encoder, Inputs
from ..metrics import Metric, Objective, ratio
from ..reading import Example, Layout
from .base import Budget
from .language import WritesText

_TARGET_TOKENS = 32
_LOSS = Metric("Loss", False, about="The cross-entropy per token of the held-out targets. Lower is better.")
_LOSS_ON_DENSE = Metric(
    "Loss on dense outputs", False, about="The cross-entropy of what the dense model writes. Lower is better."
)


class EncoderDecoder(WritesText):
    name = "encoder-decoder"
    layout = Layout(records="targets")
    budget = Budget(32, 64, 256)
    method: ClassVar = {"score": "wanda"}
    advice = "Texts, one on each line, or a table with a header, and with or without targets."
    prompt = "translate English to German: The river is wide."

    def recognises(self, purpose: Purpose) -> bool:
        return purpose.generates and purpose.is_encoder_decoder

    def target(self, encoder: Encoder, row: Example) -> Tensor:
        return encoder.text(str(row.label), target=True)[TOKENS]

    def with_dense_targets(self, model: Model, examples: list[Encoded]) -> list[Encoded]:
        missing = [each for each in examples if each.target is None]
        if not missing:
            return examples
        if len(missing) < len(examples):
            raise Error(
                f"There is no target for {missing[0].example.where}, and others have one. Add it, or remove the row."
            )
        targets = writing.greedy(model, [each.inputs[TOKENS] for each in examples], _TARGET_TOKENS)
        return [replace(each, target=target) for each, target in zip(examples, targets, strict=True)]

    def batch(self, encoder: Encoder, inputs: Inputs, targets: Tensor | None) -> Batch:
        return {**inputs, "labels": targets}, targets  # the decoder's inputs are made from the labels

    def objective(self, *, labelled: bool) -> Objective:
        return Objective(_LOSS if labelled else _LOSS_ON_DENSE, lambda rows, dense: rows, combine=ratio)
