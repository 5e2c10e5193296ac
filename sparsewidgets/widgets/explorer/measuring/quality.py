"""What pruning costs, measured piece by piece in the background: curves, energy, dead channels and MACs."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from .... import progress
from ....plans.candidate import Candidate
from ....plans.plan import Plan, candidate_of
from ....plans.results import DENSE, Record, Result, Results, curve_key, levels_at
from ....plans.workspace import Workspace
from ....pruning.patterns import Order
from ....pruning.ranking import Ranking
from ....pruning.recipe import Recipe
from ....pruning.remains import Remains, each_remains
from ....pruning.schedule import LAST_STOP, nearest_stop
from ....targets.target import TORCH
from ....tasks import metrics
from .result_table import ResultTable

MAX_KEPT = 6
_MAX_REMEMBERED = 32
# Shares of the slider's range, coarse first. Most of what happens, happens near the end.
_GRID = (0, 0.5, 0.9, 0.25, 0.75, 1, 0.6, 0.4, 0.8, 0.1, 0.7, 0.95, 0.85, 0.3, 0.2, 0.65, 0.55, 0.45, 0.35, 0.98)

Measurement = Callable[[], object]
_numbers = itertools.count()


@dataclass(eq=False)
class Curve:
    """A view of the results that one recipe gives at all its sparsities. `plan` is let go once all are measured."""

    results: Results
    recipe: Recipe
    plan: Plan | None = None
    #: The points of a model that cannot be measured: the share of the weights' energy that is kept.
    energy: dict[float, float] = field(default_factory=dict)
    number: int = field(default_factory=_numbers.__next__)
    paused: bool = False
    colour: int = 0

    @property
    def points(self) -> dict[float, float]:
        """The metric by target sparsity, without repair."""
        return dict(self.energy) or self._on_curve(repair=False)

    @property
    def repaired_points(self) -> dict[float, float]:
        return self._on_curve(repair=True)

    @property
    def midway(self) -> dict[tuple[float, ...], float]:
        """Part-way through a schedule the pins are not at their targets, so such plans lie off the curve."""
        return {at: value for at, (value, _) in self.measured(repair=False).items() if not self._has_pins(at)}

    def measured(self, *, repair: bool) -> dict[tuple[float, ...], tuple[float, Record]]:
        """In torch, by their levels."""
        return {
            place.levels: (record.metric, record)
            for place, record in self.results.places(self.recipe).items()
            if record.metric is not None and (place.repair, place.runtime) == (repair, TORCH)
        }

    def _on_curve(self, *, repair: bool) -> dict[float, float]:
        return {at[0]: value for at, (value, _) in self.measured(repair=repair).items() if self._has_pins(at)}

    def _has_pins(self, at: tuple[float, ...]) -> bool:
        return at[1:] == tuple(self.recipe.pins.values())


def levels(plan: Plan) -> tuple[float, ...]:
    return levels_at(plan.recipe, plan.step)


def unrepaired(plan: Plan) -> Plan:
    """The same masks, which cost nothing to make."""
    return plan.with_recipe(replace(plan.recipe, repair=False), plan.step) if plan.recipe.repair else plan


class Quality:
    """The metric is `evaluate`'s; or else, with data, the outputs' similarity; or else the weight energy kept."""

    def __init__(self, workspace: Workspace) -> None:
        self.calibration, self.results, self.evaluate = (
            workspace.calibration,
            workspace.results,
            workspace.task.evaluate,
        )
        self.measured = self.evaluate is not None or self.calibration.why_cannot_run() is None
        self.kept: list[Curve] = []
        self.has_macs = False
        self.table = ResultTable(self.results, workspace.task.metric or metrics.SIMILARITY)
        self._curves: dict[Hashable, Curve] = {}
        self._remains: dict[Hashable, tuple[bytes, Remains]] = {}
        self._finished: tuple[Ranking, list[Remains]] | None = None

    def curve(self, plan: Plan) -> Curve:
        key = curve_key(plan.recipe)
        if key not in self._curves:
            self._curves = dict(list(self._curves.items())[-_MAX_REMEMBERED:])
            self._curves[key] = Curve(self.results, plan.recipe)
        return self._curves[key]

    def value_at(self, plan: Plan) -> float | None:
        """What was measured for this very plan."""
        return candidate_of(plan).record.metric if self.measured else self.curve(plan).energy.get(levels(plan)[0])

    def result(self, candidate: Candidate, label: str = "Measuring the model", done: float | None = None) -> Result:
        """It is repaired, converted and measured now, as far as that has not been done."""
        record, runtime = candidate.record, candidate.target.runtime
        if candidate.repairer and (record.metric is None or not record.repairs):
            candidate.repairer.get()
            label = "Measuring the repaired model"
        if runtime != TORCH and record.metric is None:
            candidate.runnable()
            label = f"Measuring in {runtime}"
        progress.report(label, done)
        with progress.quietly():
            return candidate.result()

    def dense_result(self, plan: Plan) -> Result:
        """With pins or a precision, no point of the curve is the dense model."""
        pins = dict.fromkeys(plan.recipe.pins, 0.0)
        dense = replace(plan.recipe, sparsity=0, pins=pins, precision=None, repair=False, schedule=None)
        return self.result(candidate_of(plan.with_recipe(dense, None)), "Measuring the dense model", 0)

    def keep(self, plan: Plan) -> None:
        """The oldest makes room for the newest. A curve that is kept again moves to the present sparsity."""
        again = [kept for kept in self.kept if curve_key(kept.recipe) == curve_key(plan.recipe)]
        others = [kept for kept in self.kept if kept not in again][1 - MAX_KEPT :]
        # A curve has its colour for as long as it is on the chart.
        colour = again[0].colour if again else min(set(range(MAX_KEPT)) - {kept.colour for kept in others})
        self.kept = [
            *others,
            Curve(self.results, plan.recipe, unrepaired(plan), self.curve(plan).energy, colour=colour),
        ]

    def release(self) -> None:
        """Let go of what is only there to make the next change quick."""
        self._remains = {}

    def remains_of(self, ranking: Ranking) -> list[Remains] | None:
        finished = self._finished
        return finished[1] if finished and finished[0] is ranking else None

    def still_to_do(self, plan: Plan, format: str, wait_for_rest: Callable[[], None]) -> Iterator[Measurement]:
        """The most wanted first. `wait_for_rest` returns once the widget does no other work."""
        curve, recipe, exported = self.curve(plan), plan.recipe, candidate_of(plan, format)
        can_run = self.calibration.why_cannot_run() is None

        def time(candidate: Candidate) -> None:
            wait_for_rest()
            candidate.time()

        if curve.paused:
            return
        is_apart = exported.target.runtime != TORCH and self.measured and not exported.awaits_repair
        if is_apart and not exported.target.why_refused(plan.cut):
            if not exported.is_measured:
                yield partial(self.result, exported)
            elif can_run and exported.known_timing is None:
                yield partial(time, exported)
        if plan.is_repaired and not candidate_of(plan).is_measured:  # as after Export, or a call in a cell
            yield partial(self.result, candidate_of(plan))
        plan = unrepaired(plan)
        # Every figure on examples needs the dense model's pass, which without pins is a point of the curve too.
        has_own_metric = self.calibration.task.examples and self.evaluate is None
        if has_own_metric and not (recipe.pins or recipe.precision or 0 in curve.points):
            yield partial(self._measure, curve, plan.at(0))
        if self.measured and not candidate_of(plan).is_measured:
            yield partial(self._measure, curve, plan)
        lacks_dense = self.measured and self.results.record(DENSE).metric is None
        if lacks_dense and recipe.precision:
            yield partial(self.dense_result, plan)
        if can_run and not self.has_macs:
            yield self._count_macs
        is_untimed = can_run and candidate_of(plan).known_timing is None
        if is_untimed and plan.ranking.structure:  # masks alone gain no speed, so theirs can wait
            yield partial(time, candidate_of(plan))
        if self.remains_of(plan.ranking) is None:
            yield lambda: setattr(self, "_finished", (plan.ranking, self._weigh(plan.ranking)))
        yield from self._fill(curve, plan)
        for kept in self.kept:
            if kept.plan is not None:
                yield from self._fill(kept, kept.plan)
                kept.plan = None
        if lacks_dense:
            yield partial(self.dense_result, plan)
        if is_untimed:
            yield partial(time, candidate_of(plan))

    def _fill(self, curve: Curve, plan: Plan) -> Iterator[Measurement]:
        if self.measured:
            yield from (partial(self._measure, curve, plan.at(sparsity)) for sparsity in _missing(curve, plan))
        elif not curve.energy:
            yield lambda: curve.energy.update(_energy_curve(plan, self._weigh(plan.ranking)))

    def _measure(self, curve: Curve, plan: Plan) -> None:
        self.result(candidate_of(plan), "Measuring the curve", 1 - len(_missing(curve, plan)) / len(_GRID))

    def _count_macs(self) -> None:
        self.calibration.macs()
        self.has_macs = True

    def _weigh(self, ranking: Ranking) -> list[Remains]:
        known, rows = self._remains, list(zip(ranking.orders, ranking.table, strict=True))

        def key(order: Order) -> Hashable:
            return order.layer.name, order.scores.method, ranking.pattern.name

        self.calibration.checksums.verify(ranking.layers)
        new = [(order, counts) for order, counts in rows if known.get(key(order), (b"",))[0] != counts.tobytes()]
        for (order, counts), found in zip(new, each_remains(new), strict=True):
            known[key(order)] = counts.tobytes(), found
        return [known[key(order)][1] for order in ranking.orders]


def _missing(curve: Curve, plan: Plan) -> list[float]:
    wanted = (round(share * plan.ranking.pattern.last_stop) / LAST_STOP for share in _GRID)
    known = curve.points
    return [sparsity for sparsity in wanted if sparsity not in known]


def _energy_curve(plan: Plan, found: list[Remains]) -> dict[float, float]:
    lost = np.zeros(LAST_STOP + 1)
    for layer, pin in zip(found, plan.ranking.selection.pins, strict=True):
        lost += layer.energy_lost if pin is None else layer.energy_lost[nearest_stop(plan.recipe.pins[pin])]
    kept = 1 - lost / (sum(layer.energy for layer in found) or 1)
    return {stop / LAST_STOP: float(kept[stop]) for stop in range(0, plan.ranking.pattern.last_stop + 1, 10)}
