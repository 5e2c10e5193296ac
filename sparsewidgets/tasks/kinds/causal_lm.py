"""Causal language models, which predict each token from those before it."""

from dataclasses import replace
from typing import ClassVar

import torch

from ...checkpoints.transformers_adapter.tasks import Purpose, purpose_of
from ...errors import Error
from ...model.model import Model
from .. import writing
from ..encoding import Encoded, Encoder, Processor
from .language import IGNORED, ReadsRunningText, WritesText

_OWN_TEXTS, _OWN_LENGTH = 40, 128  # many short texts are written sooner than a few long ones


class CausalLanguageModel(ReadsRunningText, WritesText):
    name = "causal-lm"
    method: ClassVar = {"score": "wanda", "pattern": "per-output"}
    prompt = "The river rises in the"
    writes_own_examples = True

    def recognises(self, purpose: Purpose) -> bool:
        return purpose.generates and not purpose.is_encoder_decoder

    def with_targets(self, encoder: Encoder, window: Encoded) -> Encoded:
        return replace(window, target=torch.tensor([*window.example.input[1:], IGNORED]))

    def own_examples(self, model: Model, processor: Processor) -> list[str]:
        if not processor.is_tokenizer:
            raise Error("To write its own examples the model needs a tokenizer, and its processor is a function.")
        tokenizer = processor.own
        marks = (tokenizer.bos_token_id, tokenizer.eos_token_id, model.config.get("bos_token_id"))
        start = next((token for token in marks if isinstance(token, int)), None)
        if start is None:
            raise Error(f"{model.name} has no token that begins a text, so it cannot write its own examples.")
        length = min(_OWN_LENGTH, purpose_of(model).max_length or _OWN_LENGTH)
        written = writing.sampled(model, start, _OWN_TEXTS, length, seed=0)
        return list(tokenizer.batch_decode(written, skip_special_tokens=True))
