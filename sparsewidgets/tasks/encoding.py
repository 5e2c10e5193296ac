"""Texts and pictures as the tensors that one model takes, by a processor of transformers or the user's function."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from .. import progress
from ..checkpoints.transformers_adapter.tasks import Purpose, is_image_processor, is_tokenizer, load_processor
from ..errors import Error
from ..model.model import Model
from ..running.batches import blaming
from .pictures import upright_rgb
from .reading import Conversation, Example, Modality

Inputs = dict[str, torch.Tensor]  # of one example, without an axis for the batch
TOKENS, PIXELS = "input_ids", "pixel_values"


class Processor:
    def __init__(self, own: Any) -> None:
        self.own = own
        self.is_tokenizer = is_tokenizer(own)
        self.has_chat_template = self.is_tokenizer and bool(getattr(own, "chat_template", None))

    def picture(self, example: Example) -> Inputs:
        picture = upright_rgb(example.input, example.where)
        with blaming(f"Processing {example.where}"):
            if is_image_processor(self.own):
                return {PIXELS: self.own(images=picture, return_tensors="pt")[PIXELS][0]}
            made = self.own(picture)
            return {PIXELS: torch.as_tensor(made[PIXELS] if isinstance(made, Mapping) else made)}

    def text(self, text: str | Iterable[str], length: int, *, target: bool = False) -> Inputs:
        """One text or a pair, with its special tokens, cut at `length`."""
        if isinstance(text, Conversation) and self.has_chat_template:
            return {TOKENS: torch.tensor(self.chat(text.turns)[:length], dtype=torch.int64)}
        parts = [text] if isinstance(text, str) else list(text)
        if not self.is_tokenizer:
            return {TOKENS: torch.tensor(self._by_function(" ".join(parts))[:length], dtype=torch.int64)}
        given = {"text_target": parts[0]} if target else dict(zip(("text", "text_pair"), parts, strict=False))
        made = self.own(**given, truncation=True, max_length=length, return_attention_mask=False)
        return {key: torch.tensor(values, dtype=torch.int64) for key, values in made.items()}

    def windows(self, text: str, length: int, *, closed: bool) -> list[list[int]]:
        """Running text in windows of `length` tokens. Each begins as a text does, and if `closed` it ends so too."""
        before, after = self.special_ends[0], self.special_ends[1] if closed else []
        if isinstance(text, Conversation) and self.has_chat_template and not closed:
            tokens = self.chat(text.turns)
            before = before if tokens[: len(before)] == before else []  # the template says how a chat begins
            tokens = tokens[len(before) :]
        else:
            tokens = self._plain_tokens(text)
        room = length - len(before) - len(after)
        return [before + tokens[start : start + room] + after for start in range(0, len(tokens) - 1, room)]

    def chat(self, turns: list[dict[str, Any]], *, awaits_reply: bool = False) -> list[int]:
        """The tokens of a conversation. The template writes the special ones, so the tokenizer adds none."""
        with blaming("The model's chat template"):
            text = self.own.apply_chat_template(turns, tokenize=False, add_generation_prompt=awaits_reply)
        return self._plain_tokens(text)

    def opening(self, text: str) -> list[int]:
        """The tokens of a text that is to be continued. Empty if it has none of its own."""
        tokens = self._plain_tokens(text)
        return self.special_ends[0] + tokens if tokens else []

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
    def special_ends(self) -> tuple[list[int], list[int]]:
        if not self.is_tokenizer:
            return [], []
        plain, whole = self._plain_tokens("a"), list(self.own("a")[TOKENS])
        start = next((at for at in range(len(whole)) if whole[at : at + len(plain)] == plain), 0)
        return whole[:start], whole[start + len(plain) :]


def processor_for(model: Model, given: Any, modality: Modality) -> Processor:
    """The processor that the user gave or named, or else the model's own."""
    if callable(given):
        return Processor(given)
    progress.report("Loading the image processor" if modality == "pictures" else "Loading the tokenizer")
    return Processor(load_processor(model, given, pictures=modality == "pictures"))


@dataclass(frozen=True)
class Encoder:
    """What a kind of task needs to encode examples for one model."""

    purpose: Purpose
    processor: Processor
    length: int
    length_was_given: bool
    seed: int

    def text(self, text: str | Iterable[str], *, target: bool = False) -> Inputs:
        return self.checked(self.processor.text(text, self.length, target=target))

    def checked(self, inputs: Inputs) -> Inputs:
        vocabulary, tokens = self.purpose.vocabulary, inputs[TOKENS]
        if vocabulary and tokens.numel() and (highest := int(tokens.max())) >= vocabulary:
            raise Error(
                f"The tokenizer gave the id {highest:,}, and the model has {vocabulary:,}. It is another model's."
            )
        return inputs


@dataclass(frozen=True, eq=False)
class Encoded:
    example: Example
    inputs: Inputs
    target: torch.Tensor | None
    identity: bytes  # equal for examples that the model cannot tell apart
    size: int = 1  # its part of a budget


def identity_of(inputs: Inputs) -> bytes:
    return hashlib.blake2b(next(iter(inputs.values())).float().cpu().numpy().tobytes(), digest_size=16).digest()
