"""What language models share: a loss for each token, windows of running text, and writing."""

import itertools
import random
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from ... import progress
from ...checkpoints.transformers_adapter.tasks import purpose_of
from ...errors import Error
from ...model.model import Model
from ...running.batches import Batch
from .. import writing
from ..encoding import TOKENS, Encoded, Encoder, Processor, identity_of
from ..metrics import Figure, Metric, Objective, error_of_mean
from ..reading import Contents, Example, Layout
from .base import HELD_OUT_ONE_IN, Budget, Changes, TaskKind, take

IGNORED = -100  # a target that does not count
_MIN_TOKENS = 64
_MIN_WINDOWS, _MIN_WINDOW_LENGTH = 4 * HELD_OUT_ONE_IN, 16
_MAX_PROMPT_LETTERS = 2000
_NEW_TOKENS = 32


def mean_loss(rows: Tensor, dense: Tensor) -> Figure:
    """The tokens of one example are alike, so the error counts examples and not tokens."""
    totals, counts = rows.double().unbind(1)
    mean = totals.sum() / counts.sum()
    return float(mean), error_of_mean((totals - mean * counts) / counts.mean())


def _perplexity(rows: Tensor, dense: Tensor) -> Figure:
    loss, error = mean_loss(rows, dense)
    value = float(torch.tensor(loss, dtype=torch.float64).exp())
    return value, value * error


_PERPLEXITY = Objective(
    Metric("Perplexity", False, about="Among how many tokens the model hesitates, on held-out text. Lower is better."),
    _perplexity,
)


class PredictsTokens(TaskKind):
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
        return self._part(encoder, contents, held_out=False), self._part(encoder, contents, held_out=True)

    def _part(self, encoder: Encoder, contents: Contents, *, held_out: bool) -> Iterator[Encoded]:
        """One of every five windows in a row is held out, so the end of a huge file is never needed."""
        windows, draw = self._windows(encoder, contents), random.Random(encoder.seed)
        while block := list(itertools.islice(windows, HELD_OUT_ONE_IN)):
            chosen = draw.randrange(len(block))
            yield from (window for place, window in enumerate(block) if (place == chosen) == held_out)

    def _windows(self, encoder: Encoder, contents: Contents) -> Iterator[Encoded]:
        for document in contents.documents():
            for tokens in encoder.processor.windows(document, encoder.length, closed=self.closes_windows):
                progress.check()
                inputs = encoder.checked({TOKENS: torch.tensor(tokens)})
                window = Encoded(Example(tokens), inputs, None, identity_of(inputs), len(tokens))
                if complete := self.with_targets(encoder, window):
                    yield complete

    def count(self, batches: Iterable[Batch]) -> int:
        return sum(batch[1].numel() for batch in batches)

    def objective(self, *, labelled: bool) -> Objective:
        return _PERPLEXITY


class WritesText(PredictsTokens):
    """The model is shown by what it writes for a prompt, and not by its answers on the examples."""

    #: The prompt to begin with.
    prompt: ClassVar[str]
    #: Whether the model goes on from the prompt. Otherwise it answers it.
    continues_prompt: ClassVar[bool]

    def write(self, model: Model, processor: Processor, prompt: str) -> str:
        """What the model writes by always taking the likeliest token."""
        if len(prompt) > _MAX_PROMPT_LETTERS:
            raise Error(f"The prompt has {len(prompt):,} characters, and the limit is {_MAX_PROMPT_LETTERS:,}.")
        tokens = processor.opening(prompt) if self.continues_prompt else processor.text(prompt, 2**20)[TOKENS].tolist()
        longest = purpose_of(model).max_length or 2**20
        room = min(_NEW_TOKENS, longest - len(tokens))
        if not tokens:
            raise Error("Type a prompt for the model to go on from.")
        if room < 1:
            raise Error(f"The prompt has {len(tokens):,} tokens, and the model takes {longest:,}. Shorten it.")
        # Decoded alone, the first word of a continuation would lose the space before it.
        before = tokens if self.continues_prompt else []
        added = writing.greedy(model, [torch.tensor(tokens)], room)[0].tolist()
        start, whole = (processor.own.decode(each, skip_special_tokens=True) for each in (before, before + added))
        return str(whole[len(start) :])

    def changes(
        self, encoder: Encoder, examples: list[Example], batches: list[Batch], answers: Sequence[Tensor], limit: int
    ) -> Changes:
        raise Error("To show what it writes, the model must be from transformers, and have a tokenizer.")
