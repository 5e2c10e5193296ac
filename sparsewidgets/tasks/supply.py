"""All the batches that a model may be trained on without labels, and those that are set aside to watch it."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from ..errors import Error
from ..model.model import Model
from ..running.batches import Batch, inputs_of, sample_count, tensors_in
from ..running.padding import without_padding
from ..turns import Lock
from .encoding import Encoded
from .kinds.base import shuffled
from .prepared import Prepared, calibration_stream
from .splicing import Splicer
from .task import MORE_FOR_FITTING, Task

_ASIDE_ONE_IN = 8
_READ_AT_ONCE = 8  # times the kind's budget, so that enough texts are of one length
_MAX_BYTES = 2**29
_SPLICED_AT_ONCE = 16  # portions
_MAX_ROWS = 64  # in a piece of the user's batch, if there are too few batches


class Supply:
    """Portions of about one size, each a few batches for one step. They are made as they are asked for.

    Their order depends on the seed alone. No held-out example is among them.
    """

    def __init__(self, task: Task, model: Model, seed: int) -> None:
        self._model, self._prepared, self._seed = model, task.examples, seed
        self._portions, self._lock = list[list[Batch]](), Lock()
        self._unread: Iterator[Encoded] | None = None
        self._read = self._written = self._bytes = 0  # examples, rounds of making more, and the size of all portions
        self._is_read, self._writes = True, bool(task.examples and task.examples.kind.writes_own_examples)
        self._splicer: Splicer | None = None
        #: The portions before this place hold the user's examples, and those from it on texts that were made of them.
        self.given = 0
        self.warnings: list[str] = []
        found = task.examples and self._first_examples(task.examples)
        batches, self.aside = found or _divided(task.data, model, seed)
        self._add(batches)
        self.given = len(self._portions)

    def __len__(self) -> int:
        """How many portions have been made so far."""
        return len(self._portions)

    def __getitem__(self, place: int) -> list[Batch]:
        return self._portions[place]

    def has(self, place: int) -> bool:
        """Whether there is a portion at this place. It is made now, if it has to be."""
        with self._lock:
            while place >= len(self._portions) and self._prepared and self._bytes < _MAX_BYTES:
                if not self._is_read:
                    self._read_on(self._prepared)
                elif self._writes:
                    self._write(self._prepared)
                elif not self._splice(self._prepared):
                    break
        return place < len(self._portions)

    def _first_examples(self, prepared: Prepared) -> tuple[list[Batch], list[Batch]] | None:
        """Those that repair was fitted on come first, so that the ones set aside are new to it, if there are enough."""
        fitted = prepared.calibration_count * (1 if prepared.examples.limit else MORE_FOR_FITTING)
        try:
            self._unread = calibration_stream(prepared, self._model)
            examples = list(itertools.islice(self._unread, fitted))
            examples += _first(self._unread, prepared.kind.budget.calibration)
        except Error as error:
            self.warnings.append(f"Distillation had only the examples that were read before. {error}")
            return None
        if len(examples) < 2:
            return None
        aside = _first(
            reversed(examples[-math.ceil(len(examples) / _ASIDE_ONE_IN) :]), prepared.kind.budget.calibration
        )
        self._read, self._is_read = len(examples), False
        return self._batches(prepared, examples[: -len(aside)]), self._batches(prepared, aside)

    def _read_on(self, prepared: Prepared) -> None:
        # An iterator that was interrupted is lost. The next call then starts a new one, at the same place.
        unread, self._unread, examples = self._unread, None, []
        try:
            unread = unread or itertools.islice(calibration_stream(prepared, self._model), self._read, None)
            examples = _first(unread, _READ_AT_ONCE * prepared.kind.budget.calibration)
        except Error as error:
            self.warnings.append(f"Distillation stopped reading after {self._read:,} examples. {error}")
        self._add(self._batches(prepared, examples))
        self._unread, self._read, self._is_read = unread, self._read + len(examples), not examples
        self.given = len(self._portions)

    def _batches(self, prepared: Prepared, examples: list[Encoded]) -> list[Batch]:
        kind = prepared.kind
        return [batch for batch, _ in kind.batches(prepared.encoder, kind.with_dense_targets(self._model, examples))]

    def _given_batches(self) -> list[Batch]:
        return [batch for portion in self._portions[: self.given] for batch in portion]

    def _write(self, prepared: Prepared) -> None:
        seed, written = random.Random(f"{self._seed} {self._written}").getrandbits(62), []
        with suppress(Error):  # a module of the user's own has no way to write
            written = prepared.kind.continuations(self._model, prepared.encoder, self._given_batches(), seed)
        self._add(self._batches(prepared, written))
        self._written, self._writes = self._written + 1, bool(written)

    def _splice(self, prepared: Prepared) -> bool:
        """False unless the examples are texts, with a tokenizer that says which tokens are special."""
        if not (processor := prepared.encoder.processor).is_tokenizer:
            return False
        if self._splicer is None:
            self._splicer = Splicer(self._given_batches(), processor.own.all_special_ids)
        if not self._splicer.has_text:
            return False
        draw = random.Random(f"{self._seed} {self._written}")
        generator = torch.Generator().manual_seed(draw.getrandbits(62))
        chosen = draw.choices(self._portions[: self.given], k=_SPLICED_AT_ONCE)
        self._add([self._splicer.spliced(batch, generator) for portion in chosen for batch in portion])
        self._written += 1
        return True

    def _add(self, batches: Sequence[Batch]) -> None:
        """Small batches, such as those of rare lengths, are put together."""
        portions, least, size = list[list[Batch]](), max(map(size_of, batches), default=0) / 2, math.inf
        for batch in shuffled(batches, self._seed):
            if size >= least:
                portions.append([])
                size = 0
            portions[-1].append(batch)
            size += size_of(batch)
        self._bytes += sum(each.nbytes for each in tensors_in(portions))
        self._portions += portions


def size_of(batch: Batch) -> int:
    """In values of its first input, such as tokens."""
    return next((each.numel() for each in tensors_in(inputs_of(batch))), 1)


def _first(examples: Iterator[Encoded], budget: int) -> list[Encoded]:
    taken = []
    for example in examples:
        taken.append(example)
        if (budget := budget - example.size) <= 0:
            break
    return taken


def _divided(data: Sequence[Batch], model: Model, seed: int) -> tuple[list[Batch], list[Batch]]:
    """Plain batches to train on, and some to set aside."""
    batches = list(without_padding(data, has_decoder=bool(model.config.get("is_encoder_decoder"))))
    if len(batches) < _ASIDE_ONE_IN:
        rows = min(_MAX_ROWS, math.ceil(sum(map(sample_count, batches)) / _ASIDE_ONE_IN))
        batches = [piece for batch in batches for piece in _pieces(batch, rows)]
    if len(batches) < 2:
        raise Error("Distillation sets some examples aside, and data has only one. Bring a hundred or more.")
    batches, count = shuffled(batches, seed), min(_ASIDE_ONE_IN, math.ceil(len(batches) / _ASIDE_ONE_IN))
    return batches[count:], batches[:count]


def _pieces(batch: Batch, rows: int) -> list[Batch]:
    """Each takes every n-th row, since rows are often sorted. A batch whose tensors differ in length stays whole."""
    total = sample_count(batch)
    if any(len(each) != total for each in tensors_in(batch) if each.ndim):
        return [batch]
    count = math.ceil(total / rows)
    return [_rows(batch, slice(start, None, count)) for start in range(count)]


def _rows(value: Any, rows: slice) -> Any:
    if isinstance(value, Mapping):
        return {key: _rows(item, rows) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_rows(item, rows) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value[rows].contiguous() if isinstance(value, torch.Tensor) and value.ndim else value
