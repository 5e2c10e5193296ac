"""What language models share: a loss for each token, windows of running text, and writing."""

import itertools
import math
import random
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, TypeVar

import torch
from torch import Tensor, nn

from ... import progress
from ...errors import Error
from ...model.model import Model
from ...running.batches import Batch
from .. import writing
from ..encoding import TOKENS, Encoded, Encoder, Processor, identity_of
from ..metrics import Metric, Objective, ratio
from ..reading import Contents, Conversation, Example, Layout
from .base import HELD_OUT_ONE_IN, Budget, Changes, TaskKind, shuffled, take

T = TypeVar("T")
IGNORED = -100  # a target that does not count
_MIN_TOKENS = 64
_MIN_WINDOWS, _MIN_WINDOW_LENGTH = 4 * HELD_OUT_ONE_IN, 16
_CUT_WHOLE = 2**17  # a text of more letters is tokenised only in the places that are drawn
_SECTIONS = 3 * HELD_OUT_ONE_IN  # of a long text. With more, most of its articles would be on both sides
_LETTERS_PER_TOKEN = 8  # seldom has a text more


# The tokens of one example are alike, so the errors count examples and not tokens.
_PERPLEXITY = Objective(
    Metric("Perplexity", False, about="Among how many tokens the model hesitates, on held-out text. Lower is better."),
    lambda rows, dense: rows,
    combine=lambda scores: float(torch.tensor(ratio(scores), dtype=torch.float64).exp()),
)


class PredictsTokens(TaskKind):
    output_holds = "tokens"

    def observe(self, module: nn.Module, batch: Batch) -> Tensor:
        """For each example, the summed loss of its targets and their number."""
        logits, targets = self.output(module, batch), batch[1]
        if logits.shape[:-1] != targets.shape or targets.max() >= logits.shape[-1]:
            raise Error(
                f"A language model gives a score per token and word, and this gave the shape {tuple(logits.shape)}. "
                "Say what it is with sw.Examples(..., kind=), or give labels."
            )
        losses = [
            nn.functional.cross_entropy(own.float(), wanted, reduction="sum")
            for own, wanted in zip(logits, targets, strict=True)
        ]
        return torch.stack([torch.stack(losses), (targets != IGNORED).sum(1).float()], 1)

    def loss(self, module: nn.Module, batch: Batch) -> Tensor:
        total, count = self.observe(module, batch).sum(0)
        return torch.div(total, count)


class ReadsRunningText(PredictsTokens):
    """The examples are windows that are cut from the text, and the metric is perplexity."""

    layout = Layout(running_text=True)
    budget, unit = Budget(2048, 2048, 2048), "tokens"
    min_to_halve = 16
    advice, sample_path = "Text of the kind that the model will see: a few pages or more.", "notes.txt"
    #: Whether a window ends with the special tokens that end a text.
    closes_windows: ClassVar[bool] = False

    @abstractmethod
    def with_targets(self, encoder: Encoder, window: Encoded) -> Encoded | None:
        """The window with a target for each token. None if it has nothing to predict."""

    def split(
        self, encoder: Encoder, contents: Contents, test: Contents | None
    ) -> tuple[Iterator[Encoded], Iterator[Encoded]]:
        enough = _MIN_WINDOWS * encoder.length
        tokens = sum(each.size for each in take(self._windows(encoder, contents), enough, lambda each: each.size))
        if tokens < _MIN_TOKENS:
            raise Error(
                f"There is too little text in {contents.name}: {tokens} tokens. Bring at least {_MIN_TOKENS}, and a "
                "few pages for a reliable figure."
            )
        if test is not None:
            return self._windows(encoder, contents), self._windows(encoder, test)
        texts = _texts(contents)
        if tokens >= enough and _are_few_and_short(texts):
            middles, ends = zip(*map(_middle_and_ends, texts), strict=True)
            return self._of(encoder, contents, middles), self._of(encoder, contents, itertools.chain(*ends))
        if tokens < enough and not encoder.length_was_given:  # shorter windows, so that some can be held out
            encoder = replace(encoder, length=min(encoder.length, max(_MIN_WINDOW_LENGTH, tokens // _MIN_WINDOWS)))
        return self._part(encoder, contents, held_out=False), self._part(encoder, contents, held_out=True)

    def _part(self, encoder: Encoder, contents: Contents, *, held_out: bool) -> Iterator[Encoded]:
        """A narrowed model keeps what the topics of its calibration need. So a long text gives up whole sections."""
        if len(sections := _sections(contents)) < HELD_OUT_ONE_IN:
            return _one_in_five(self._windows(encoder, contents), encoder.seed, chosen=held_out)
        return self._of(encoder, contents, _one_in_five(sections, encoder.seed, chosen=held_out))

    def _of(self, encoder: Encoder, contents: Contents, texts: Iterable[str]) -> Iterator[Encoded]:
        return self._windows(encoder, replace(contents, rows=[Example(each) for each in texts]))

    def _windows(self, encoder: Encoder, contents: Contents) -> Iterator[Encoded]:
        for tokens in self._drawn(encoder, contents):
            progress.check()
            inputs = encoder.checked({TOKENS: torch.tensor(tokens)})
            window = Encoded(Example(tokens), inputs, None, identity_of(inputs), len(tokens))
            if complete := self.with_targets(encoder, window):
                yield complete

    def _drawn(self, encoder: Encoder, contents: Contents) -> Iterator[list[int]]:
        """The tokens of every window, in a seeded order, so that the first ones come from all over the text."""

        def cut(text: str) -> list[list[int]]:
            return encoder.processor.windows(text, encoder.length, closed=self.closes_windows)

        texts = _texts(contents)
        if sum(map(len, texts)) <= _CUT_WHOLE:
            yield from shuffled([window for text in texts for window in cut(text)], encoder.seed)
            return
        size, draw, rest = _LETTERS_PER_TOKEN * encoder.length, random.Random(encoder.seed), list[list[int]]()
        places = [
            (text, start) for text in texts for start in range(0, 1 if _stays_whole(text, size) else len(text), size)
        ]
        for text, start in shuffled(places, encoder.seed):
            is_whole = _stays_whole(text, size)
            if windows := cut(text if is_whole else text[_word_at(text, start) : _word_at(text, start + size)]):
                # The last window of a part is short only because the part ends there, so it waits.
                yield windows.pop(draw.randrange(len(windows)) if is_whole else 0)
                rest += windows
        yield from rest

    def count(self, batches: Iterable[Batch]) -> int:
        return sum(batch[1].numel() for batch in batches)

    def objective(self, *, labelled: bool) -> Objective:
        return _PERPLEXITY


def _texts(contents: Contents) -> list[str]:
    return [row.input if isinstance(row.input, str) else " ".join(row.input) for row in contents.rows]


def _are_few_and_short(texts: Sequence[str]) -> bool:
    are_plain = not any(isinstance(each, Conversation) for each in texts)
    return are_plain and len(list(filter(None, texts))) < HELD_OUT_ONE_IN and sum(map(len, texts)) <= _CUT_WHOLE


def _middle_and_ends(text: str) -> tuple[str, tuple[str, str]]:
    """A short text has few topics, and its two ends share the least with the rest."""
    size = len(text) // (2 * HELD_OUT_ONE_IN)
    start, end = _word_at(text, size), _word_at(text, len(text) - size)
    return text[start:end], (text[:start], text[end:])


def _sections(contents: Contents) -> list[str]:
    """The texts, with the long ones cut. There are none if all of them together are short."""
    texts, found = _texts(contents), list[str]()
    if (letters := sum(map(len, texts))) <= _CUT_WHOLE:
        return []
    for text in texts:
        count = 1 if isinstance(text, Conversation) else math.ceil(len(text) * _SECTIONS / letters)
        ends = [_word_at(text, len(text) * at // count) for at in range(count)]
        found += [text[start:end] for start, end in itertools.pairwise([*ends, None])] if count > 1 else [text]
    return found


def _one_in_five(items: Iterable[T], seed: int, *, chosen: bool) -> Iterator[T]:
    """One of every five in a row, or the other four. Only those that are taken need to be made."""
    rest, draw = iter(items), random.Random(seed)
    while block := list(itertools.islice(rest, HELD_OUT_ONE_IN)):
        lot = draw.randrange(len(block))
        yield from (each for place, each in enumerate(block) if (place == lot) == chosen)


def _stays_whole(text: str, size: int) -> bool:
    return len(text) <= size or isinstance(text, Conversation)


def _word_at(text: str, place: int) -> int:
    """Where the next word begins, with its space."""
    return max(place, text.find(" ", place, place + 30)) if place else 0


class WritesText(PredictsTokens):
    """The model is shown by what it writes for a prompt, and not by its answers on the examples."""

    #: The prompt to begin with.
    prompt: ClassVar[str]

    def write(self, model: Model, processor: Processor, prompt: str) -> str:
        """What the model writes by always taking the likeliest token."""
        return writing.answer(model, processor, prompt)

    def changes(
        self, encoder: Encoder, examples: list[Example], batches: list[Batch], answers: Sequence[Tensor], limit: int
    ) -> Changes:
        raise Error("To show what it writes, the model must be from transformers, and have a tokenizer.")
