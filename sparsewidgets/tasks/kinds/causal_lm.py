"""Causal language models, which predict each token from those before it."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import torch

from ...checkpoints.transformers_adapter.tasks import Purpose, purpose_of
from ...errors import Error
from ...model.model import Model
from ...running.batches import Batch, inputs_of, tensors_in
from .. import writing
from ..encoding import TOKENS, Encoded, Encoder, Processor, identity_of
from ..reading import Example
from .language import IGNORED, ReadsRunningText, WritesText

_OWN_TEXTS, _OWN_LENGTH = 40, 128  # many short texts are written sooner than a few long ones
_PROMPT_LENGTH = 16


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
        written = writing.sampled(model, torch.full((_OWN_TEXTS, 1), start), length, seed=0)
        return list(tokenizer.batch_decode(written, skip_special_tokens=True))

    def continuations(self, model: Model, encoder: Encoder, batches: Sequence[Batch], seed: int) -> list[Encoded]:
        windows = [row.tolist() for batch in batches for row in next(tensors_in(inputs_of(batch)))]
        length, draw = min(_OWN_LENGTH, max(map(len, windows))), random.Random(seed)
        size, start = max(1, min(_PROMPT_LENGTH, length // 4)), encoder.processor.special_ends[0]
        chosen = draw.choices([each for each in windows if len(each) >= length], k=_OWN_TEXTS)
        places = [draw.randint(len(start), max(len(start), len(each) - size)) for each in chosen]
        prompts = [start + each[at : at + size] for each, at in zip(chosen, places, strict=True)]
        added = writing.sampled(model, torch.tensor(prompts, device="cpu"), max(1, length - len(prompts[0])), seed)
        texts = [prompt + own for prompt, own in zip(prompts, added, strict=True)]
        inputs = [{TOKENS: torch.tensor(each, device="cpu")} for each in texts]
        return [
            self.with_targets(encoder, Encoded(Example(text), own, None, identity_of(own), len(text)))
            for text, own in zip(texts, inputs, strict=True)
        ]
