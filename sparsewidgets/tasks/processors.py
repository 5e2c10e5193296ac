"""Texts and pictures as tensors, by a processor of transformers or by the user's function."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import torch

from ..checkpoints.transformers_adapter.tasks import is_image_processor, is_tokenizer
from ..errors import Error
from ..running.batches import blaming
from .pictures import upright_rgb
from .reading import Example

Inputs = dict[str, torch.Tensor]  # of one example, without an axis for the batch
TOKENS, PIXELS = "input_ids", "pixel_values"


class Processor:
    def __init__(self, own: Any) -> None:
        self.own = own
        self.is_tokenizer = is_tokenizer(own)

    def picture(self, example: Example) -> Inputs:
        picture = upright_rgb(example.input, example.where)
        with blaming(f"Processing {example.where}"):
            if is_image_processor(self.own):
                return {PIXELS: self.own(images=picture, return_tensors="pt")[PIXELS][0]}
            made = self.own(picture)
            return {PIXELS: torch.as_tensor(made[PIXELS] if isinstance(made, Mapping) else made)}

    def text(self, text: str | Iterable[str], length: int, *, target: bool = False) -> Inputs:
        """One text or a pair, with its special tokens, cut at `length`."""
        parts = [text] if isinstance(text, str) else list(text)
        if not self.is_tokenizer:
            return {TOKENS: torch.tensor(self._by_function(" ".join(parts))[:length], dtype=torch.int64)}
        given = {"text_target": parts[0]} if target else dict(zip(("text", "text_pair"), parts, strict=False))
        made = self.own(**given, truncation=True, max_length=length, return_attention_mask=False)
        return {key: torch.tensor(values, dtype=torch.int64) for key, values in made.items()}

    def windows(self, pieces: Iterable[str], length: int, *, closed: bool) -> Iterator[list[int]]:
        """Running text in windows of `length` tokens. Each begins as a text does, and if `closed` it ends so too."""
        before, after = self._special_ends[0], self._special_ends[1] * closed
        room, waiting = length - len(before) - len(after), list[int]()
        for piece in pieces:
            waiting += self._plain_tokens(piece)
            whole = len(waiting) // room * room
            yield from (before + waiting[start : start + room] + after for start in range(0, whole, room))
            del waiting[:whole]
        if len(waiting) > 1:
            yield before + waiting + after

    def opening(self, text: str) -> list[int]:
        """The tokens of a text that is to be continued. Empty if it has none of its own."""
        tokens = self._plain_tokens(text)
        return self._special_ends[0] + tokens if tokens else []

    def _plain_tokens(self, text: str) -> list[int]:
        if not self.is_tokenizer:
            return self._by_function(text)
        return list(self.own(text, add_special_tokens=False, verbose=False)[TOKENS])

    def _by_function(self, text: str) -> list[int]:
        with blaming("processor"):
            made = self.own(text)
            tokens = torch.as_tensor(made[TOKENS] if isinstance(made, Mapping) else made).flatten()
        if tokens.is_floating_point() and len(tokens):
            raise Error("For texts, processor must return token ids, which are whole numbers.")
        return list(tokens.tolist())

    @cached_property
    def _special_ends(self) -> tuple[list[int], list[int]]:
        if not self.is_tokenizer:
            return [], []
        plain, whole = self._plain_tokens("a"), list(self.own("a")[TOKENS])
        start = next((at for at in range(len(whole)) if whole[at : at + len(plain)] == plain), 0)
        return whole[:start], whole[start + len(plain) :]
