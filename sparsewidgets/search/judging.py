"""Which examples a search chooses on, and which it keeps back to confirm its winner."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import torch

from ..analysis.calibration import Calibration
from ..errors import Error
from ..running.batches import Batch, sample_count, tensors_in
from ..running.runnable import Runnable, opened
from ..tasks.description import MAX_LIMIT
from ..tasks.kinds.compound import Compound
from ..tasks.kinds.ranking import Query
from ..tasks.metrics import Measurement
from ..tasks.prepared import Prepared, prepare
from ..tasks.reading import Example


@dataclass(frozen=True)
class Part:
    """Some held-out examples, and what was observed of the dense model on them."""

    examples: Prepared
    dense: torch.Tensor

    def measure(self, model: Runnable) -> Measurement:
        with opened(model) as module:
            return self.examples.measurement(self.examples.observe(module), self.dense)


class Judge:
    def __init__(self, calibration: Calibration) -> None:
        self._calibration, task = calibration, calibration.task
        self._choosing: Part | None = None
        self.confirming: Part | None = None
        if task.evaluate is not None:
            self.why_unconfirmed = "your evaluate function has only one set of examples"
        elif task.examples is None:
            self.why_unconfirmed = "the batches serve both to calibrate and to compare, so the figure is too kind"
        else:
            self.why_unconfirmed = "there are too few held-out examples to keep any back"
            self._choosing, self.confirming = _parts(calibration, task.examples)

    @property
    def is_partial(self) -> bool:
        """Whether it chooses on only some of the held-out examples."""
        return self._choosing is not None and self._choosing.examples is not self._calibration.task.examples

    def measure_dense(self) -> float:
        if self._choosing:
            return self._choosing.examples.measurement(self._choosing.dense, self._choosing.dense)
        return self.measure(self._calibration.model)

    def measure(self, model: Runnable) -> float:
        self._calibration.verify_all()
        if self._choosing:
            return self._choosing.measure(model)
        return self._calibration.measure(model, self._calibration.task.evaluate)


def as_if_chosen_on(confirmed: Measurement, chosen_dense: float) -> float:
    """Other examples may be easier or harder, so it is the loss beside the dense model that is held to the bound."""
    if confirmed.higher_is_better or not confirmed.dense:
        return confirmed + (chosen_dense - confirmed.dense)
    return confirmed * chosen_dense / confirmed.dense


def _parts(calibration: Calibration, examples: Prepared) -> tuple[Part, Part | None]:
    whole, count = Part(examples, calibration.observe(calibration.model)), len(examples.held_out_examples)
    if spare := _spare(calibration, examples):
        with opened(calibration.model) as module:
            return whole, Part(spare, spare.observe(module))
    if count < examples.kind.min_to_halve:
        return whole, None
    if (first := _first_half(examples, whole.dense)).all():
        return whole, None
    return Part(_only(examples, first), whole.dense[first]), Part(_only(examples, ~first), whole.dense[~first])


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


def _spare(calibration: Calibration, examples: Prepared) -> Prepared | None:
    """Held-out examples that the usual limit has left unread, if there are half as many again."""
    count, first, last = len(examples.held_out_examples), examples.held_out_examples[0], examples.held_out_examples[-1]
    # More queries would bring more passages to search among, which is a harder task.
    share_a_corpus = isinstance(first, Query) and isinstance(last, Query) and first.parts is last.parts
    if examples.examples.test_limit is not None or share_a_corpus:
        return None
    try:
        more = prepare(replace(examples.examples, test_limit=min(2 * count, MAX_LIMIT), limit=1), calibration.model)
    except Error:  # such as a file that has gone since
        return None
    used = {*_identities(examples.held_out), *_identities(calibration.task.more_data(calibration.model))}
    is_new = torch.tensor([each not in used for each in _identities(more.held_out)])
    return _only(more, is_new) if 2 * int(is_new.sum()) >= count else None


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
