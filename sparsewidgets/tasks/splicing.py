"""New texts from a few: pieces of one put into another. The dense model says what each one means."""

from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor

from ..running.batches import Batch, inputs_of
from .encoding import TOKENS

_LEAST_PIECE, _MOST_PIECE = 0.3, 0.9  # of a text's length
_SHARE_SWAPPED = 0.1  # of single tokens


class Splicer:
    """Special tokens stay where they are, so the shapes, the types of tokens and the places of targets still fit."""

    def __init__(self, batches: Sequence[Batch], special: Collection[int]) -> None:
        self._special = torch.tensor(list(special), dtype=torch.int64, device="cpu")
        texts = [each[TOKENS] for each in map(inputs_of, batches) if isinstance(each, Mapping) and TOKENS in each]
        tokens = torch.cat([self._special, *(each.flatten() for each in texts)])
        self._text = tokens[~torch.isin(tokens, self._special)]
        self.has_text = len(self._text) > 0

    def spliced(self, batch: Batch, draw: torch.Generator) -> Batch:
        inputs = inputs_of(batch)
        tokens: Tensor = inputs[TOKENS]
        places = torch.arange(length := tokens.shape[-1], device="cpu")
        size, start, source = torch.rand((3, *tokens.shape[:-1], 1), generator=draw, device="cpu")
        size = length * (_LEAST_PIECE + (_MOST_PIECE - _LEAST_PIECE) * size)
        start = start * (length - size)
        piece = self._text[((source * len(self._text)).long() + places) % len(self._text)]
        mixed = piece.where((places >= start) & (places < start + size), tokens)
        others = self._text[torch.randint(len(self._text), tokens.shape, generator=draw, device="cpu")]
        mixed = others.where(torch.rand(tokens.shape, generator=draw, device="cpu") < _SHARE_SWAPPED, mixed)
        return ({**inputs, TOKENS: tokens.where(torch.isin(tokens, self._special), mixed)}, *batch[1:])
