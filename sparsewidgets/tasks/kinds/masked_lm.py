"""Masked language models, which fill in hidden tokens."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from ...checkpoints.transformers_adapter.tasks import Purpose
from ...errors import Error
from ...running.batches import Batch
from ..encoding import TOKENS, Encoded, Encoder
from ..reading import Example
from .base import Changes
from .classifier import changed_predictions, predictions
from .language import IGNORED, ReadsRunningText

_MASKED_SHARE = 0.15
_CONTEXT_TOKENS = 10


class MaskedLanguageModel(ReadsRunningText):
    name = "masked-lm"
    closes_windows = True

    def recognises(self, purpose: Purpose) -> bool:
        return purpose.class_name.endswith("ForMaskedLM")

    def with_targets(self, encoder: Encoder, window: Encoded) -> Encoded | None:
        tokenizer, tokens = encoder.processor.own, window.inputs[TOKENS]
        if getattr(tokenizer, "mask_token_id", None) is None:
            raise Error("A masked language model needs a tokenizer that has a mask token. Pass it as processor=.")
        places = (~torch.isin(tokens, torch.tensor(tokenizer.all_special_ids))).nonzero()[:, 0]
        if not len(places):
            return None
        draw = torch.Generator().manual_seed(encoder.seed + int.from_bytes(window.identity[:7]))
        chosen = places[torch.randperm(len(places), generator=draw)[: max(1, round(_MASKED_SHARE * len(places)))]]
        targets = torch.full_like(tokens, IGNORED).index_copy(0, chosen, tokens[chosen])
        return replace(window, inputs={TOKENS: tokens.index_fill(0, chosen, tokenizer.mask_token_id)}, target=targets)

    def answers(self, module: nn.Module, batch: Batch) -> Tensor:
        """A row for each masked token, as if it were classified."""
        masked = batch[1] != IGNORED
        return predictions(self.output(module, batch)[masked].float(), batch[1][masked])

    def changes(
        self, encoder: Encoder, examples: list[Example], batches: list[Batch], answers: Sequence[Tensor], limit: int
    ) -> Changes:
        decode, gaps = encoder.processor.own.decode, []
        for example, targets in zip(examples, (row for batch in batches for row in batch[1]), strict=True):
            for at in (targets != IGNORED).nonzero()[:, 0].tolist():
                sides = example.input[max(0, at - _CONTEXT_TOKENS) : at], example.input[at + 1 :][:_CONTEXT_TOKENS]
                gaps.append(Example(" ____ ".join(decode(side, skip_special_tokens=True) for side in sides)))
        return changed_predictions(gaps, answers, lambda token: str(decode([token])).strip(), limit)
