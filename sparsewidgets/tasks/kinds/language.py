"""What language models share: a loss for each token, windows of running text, and writing."""

import itertools
import math
import random
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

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

IGNORED = -100  # a target that does not count
_MIN_TOKENS = 64
_MIN_WINDOWS, _MIN_WINDOW_LENGTH = 4 * HELD_OUT_ONE_IN, 16
_CUT_WHOLE = 2**17  # a text of more letters is tokenised only in the places that are drawn
_SECTIONS = 3 * HELD_OUT_ONE_IN  # of a long text. With more, most of its articles would be on both sides
_LONGEST_ARTICLE = 2**15  # letters. A longer text is taken for several, or for a piece of a large file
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
        if tokens < enough and not encoder.length_was_given:  # shorter windows, so that some can be held out
            encoder = replace(encoder, length=min(encoder.length, max(_MIN_WINDOW_LENGTH, tokens // _MIN_WINDOWS)))
        fitted, held_out = _divided(_texts(contents), encoder.seed)
        if not (fitted and held_out):  # a conversation or two, which the chat template can only take whole
            windows = list(self._windows(encoder, contents))
            count = math.ceil(len(windows) / HELD_OUT_ONE_IN)
            return iter(windows[count:]), iter(windows[:count])
        return self._of(encoder, contents, fitted), self._of(encoder, contents, held_out)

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


def _divided(texts: Sequence[str], seed: int) -> tuple[list[str], list[str]]:
    """The texts to fit on, and a fifth to hold out.

    A model keeps what the topics of its calibration need. So long stretches are held out, and a text is cut only if it
    is too large for one side.
    """
    letters, fitted, held_out = sum(map(len, texts)), list[str](), list[str]()
    stretches, longest = _held_out_stretches(letters, seed), min(_LONGEST_ARTICLE, letters / (HELD_OUT_ONE_IN - 1))
    start = owed = 0  # letters of the stretches that a whole text has yet to make up for
    for text in filter(None, texts):
        end = start + len(text)
        own = [(max(a, start) - start, min(b, end) - start) for a, b in stretches if a < end and b > start]
        start = end
        if len(text) > longest and not isinstance(text, Conversation):
            cuts = [0, *(_word_at(text, place) for place in itertools.chain(*own)), None]
            pieces = [text[a:b] for a, b in itertools.pairwise(cuts)]
            fitted += filter(None, pieces[::2])
            held_out += filter(None, pieces[1::2])
        elif (owed := owed + sum(b - a for a, b in own)) >= len(text) / 2:
            held_out.append(text)
            owed -= len(text)
        else:
            fitted.append(text)
    return fitted, held_out


def _held_out_stretches(letters: int, seed: int) -> list[tuple[int, int]]:
    """A short text has few topics, and its two ends share the least with the rest."""
    if letters <= _CUT_WHOLE:
        size = letters // (2 * HELD_OUT_ONE_IN)
        return [(0, size), (letters - size, letters)]
    draw = random.Random(seed)
    chosen = (first + draw.randrange(HELD_OUT_ONE_IN) for first in range(0, _SECTIONS, HELD_OUT_ONE_IN))
    return [(letters * at // _SECTIONS, letters * (at + 1) // _SECTIONS) for at in chosen]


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
