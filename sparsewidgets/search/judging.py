"""Which examples a search chooses on, and which it keeps back to confirm its winner."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import nn

from ..analysis.calibration import Calibration
from ..errors import Error
from ..recovery.imitation import Output, outputs_of
from ..running.batches import Batch, sample_count, tensors_in
from ..running.runnable import Runnable, opened
from ..tasks.description import MAX_LIMIT
from ..tasks.kinds.base import each_result
from ..tasks.kinds.compound import Compound
from ..tasks.kinds.ranking import Query
from ..tasks.metrics import Measurement
from ..tasks.prepared import MORE_TO_CONFIRM, Prepared, prepare
from ..tasks.reading import Example

_PROBED_ONE_IN = 4  # batches. The divergence is smooth, so a few give it well


@dataclass(frozen=True)
class Part:
    """Some held-out examples, and what was observed of the dense model on them."""

    examples: Prepared
    dense: torch.Tensor
    #: Those of a later reading, which may have a corpus of their own.
    more: "Part | None" = None

    def measure(self, model: Runnable) -> Measurement:
        with opened(model) as module:
            return self.measurement(self.observe(module))

    def observe(self, module: nn.Module) -> torch.Tensor:
        rows = self.examples.observe(module)
        return torch.cat([rows, self.more.observe(module)]) if self.more else rows

    def measurement(self, rows: torch.Tensor | None = None) -> Measurement:
        """Without rows, that of the dense model."""
        dense = torch.cat([self.dense, self.more.dense]) if self.more else self.dense
        return self.examples.measurement(dense if rows is None else rows, dense)

    def only(self, chosen: torch.Tensor) -> "Part":
        return Part(_only(self.examples, chosen), self.dense[chosen])


class Verdict(NamedTuple):
    metric: float
    #: On the workspace's own held-out examples, if those were all measured.
    usual: float | None
    #: From the dense outputs. NaN where the metric is smooth itself, or is the user's.
    divergence: float = math.nan


class Judge:
    def __init__(self, calibration: Calibration, clock: Callable[[], float], seconds: float) -> None:
        """It may spend `seconds` on the dense model's answers to more examples than usual."""
        self._calibration, task = calibration, calibration.task
        self._choosing: Part | None = None
        self.confirming: Part | None = None
        self._probes: list[Batch] = []
        if task.evaluate is not None:
            self.why_unconfirmed = "your evaluate function has only one set of examples"
        elif task.examples is None:
            self.why_unconfirmed = "the batches serve both to calibrate and to compare, so the figure is too kind"
        else:
            self.why_unconfirmed = "there are too few held-out examples to keep any back"
            self._choosing, self.confirming = _parts(calibration, task.examples, clock, seconds)
            if task.examples.kind.output_holds != "tokens":  # a perplexity is smooth itself
                self._probes = self._choosing.examples.held_out[::_PROBED_ONE_IN]
                with opened(calibration.model) as module:
                    self._dense_outputs = self._outputs(module)

    def measure_dense(self) -> Verdict:
        if (part := self._choosing) is None:
            return self.measure(self._calibration.model)
        return Verdict(part.measurement(), self._usual(part, part.dense))

    def measure(self, model: Runnable) -> Verdict:
        self._calibration.verify_all()
        if (part := self._choosing) is None:
            value = self._calibration.measure(model, self._calibration.task.evaluate)
            return Verdict(value, value)
        with opened(model) as module:
            rows, found = part.observe(module), self._outputs(module)
        moved = [dense.divergence(own) for dense, own in zip(self._dense_outputs, found, strict=True)] if found else []
        return Verdict(
            part.measurement(rows), self._usual(part, rows), float(torch.cat(moved).mean()) if moved else math.nan
        )

    def _usual(self, part: Part, rows: torch.Tensor) -> Measurement | None:
        if part.examples is not self._calibration.task.examples:
            return None
        return part.examples.measurement(rows[: len(part.dense)] if part.more else rows, part.dense)

    def _outputs(self, module: nn.Module) -> list[Output]:
        assert self._choosing
        kind = self._choosing.examples.kind
        rows = each_result(lambda module, batch: outputs_of(module, batch, kind)[0].rows, module, self._probes)
        return [Output(each, kind.output_holds) for each in rows]


def as_if_chosen_on(confirmed: Measurement, chosen_dense: float) -> float:
    """Other examples may be easier or harder, so it is the loss beside the dense model that is held to the bound."""
    if confirmed.higher_is_better or not confirmed.dense:
        return confirmed + (chosen_dense - confirmed.dense)
    return confirmed * chosen_dense / confirmed.dense


def _parts(
    calibration: Calibration, examples: Prepared, clock: Callable[[], float], seconds: float
) -> tuple[Part, Part | None]:
    whole, count = Part(examples, calibration.observe(calibration.model)), len(examples.held_out_examples)
    began = clock()
    if spare := _unread(calibration, [examples], 2 * count, at_least=count / 2):
        times = int(min(MORE_TO_CONFIRM - 2, seconds / max(clock() - began, 1e-9)))
        more = (
            _unread(calibration, [examples, spare.examples], (2 + times) * count, at_least=count / 4) if times else None
        )
        if more is None or (first := _first_half(more.examples, more.dense)).all():
            return whole, spare
        return replace(whole, more=more.only(first)), replace(spare, more=more.only(~first))
    if count < examples.kind.min_to_halve or (first := _first_half(examples, whole.dense)).all():
        return whole, None
    return whole.only(first), whole.only(~first)


def _first_half(examples: Prepared, dense: torch.Tensor) -> torch.Tensor:
    """The halves are dealt by how the dense model does, so that a bound means the same on both.

    The queries of one passage stay together, since they share their luck.
    """
    objective, groups = examples.objective, defaultdict[Hashable, list[int]](list)
    for place, example in enumerate(examples.held_out_examples):
        groups[_passage_of(example) or place].append(place)
    scores, halves = objective.scores(dense, dense), (list[int](), list[int]())
    for group in sorted(groups.values(), key=lambda group: objective.value(scores[group])):
        min(halves, key=len).extend(group)
    return torch.zeros(len(dense), dtype=torch.bool).index_fill_(0, torch.tensor(halves[0]), True)


def _passage_of(example: Example) -> str | None:
    """The one that answers a query, or the context of a question."""
    if isinstance(example, Query) and example.grades:
        given = example.parts[max(example.grades, key=example.grades.__getitem__)].example.input
        return str(given if isinstance(given, str) else given[-1])
    return str(example.input[-1]) if isinstance(example, Compound) and isinstance(example.input, tuple) else None


def _unread(calibration: Calibration, read: Sequence[Prepared], limit: int, *, at_least: float) -> Part | None:
    """Held-out examples that a higher limit brings, where the user has set none."""
    examples = read[0]
    first, last = examples.held_out_examples[0], examples.held_out_examples[-1]
    # More queries would bring more passages to search among, which is a harder task.
    share_a_corpus = isinstance(first, Query) and isinstance(last, Query) and first.parts is last.parts
    if examples.examples.test_limit is not None or share_a_corpus:
        return None
    try:
        more = prepare(replace(examples.examples, test_limit=min(limit, MAX_LIMIT), limit=1), calibration.model)
    except Error:  # such as a file that has gone since
        return None
    used = {*_identities(batch for each in read for batch in each.held_out), *_identities(calibration.more_data())}
    is_new = torch.tensor([each not in used for each in _identities(more.held_out)])
    if int(is_new.sum()) < at_least:
        return None
    with opened(calibration.model) as module:
        return Part(more := _only(more, is_new), more.observe(module))


def _identities(batches: Iterable[Batch]) -> Iterator[int]:
    return (hash(row.cpu().numpy().tobytes()) for batch in batches for row in next(tensors_in(batch)).double())


def _only(examples: Prepared, chosen: torch.Tensor) -> Prepared:
    by_batch = zip(examples.held_out, chosen.split([sample_count(each) for each in examples.held_out]), strict=True)
    shown = [each for each, stays in zip(examples.held_out_examples, chosen, strict=True) if stays]
    return replace(
        examples, held_out=[_rows(each, own) for each, own in by_batch if own.any()], held_out_examples=shown
    )


def _rows(batch: Batch, chosen: torch.Tensor) -> Batch:
    if isinstance(batch, Mapping):
        return {key: _rows(value, chosen) for key, value in batch.items()}
    return tuple(_rows(each, chosen) for each in batch) if isinstance(batch, tuple) else batch[chosen]
