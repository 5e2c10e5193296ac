"""What pruning costs, measured piece by piece in the background: curves, energy, dead channels and MACs."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from .... import progress
from ....errors import Error, StaleError
from ....model.model import Model
from ....model.placing import with_room
from ....plans.candidate import Candidate
from ....plans.plan import Plan, candidate_of
from ....plans.results import DENSE, Place, Record, Result, Results, curve_key, levels_at
from ....plans.workspace import Workspace
from ....pruning.patterns import Order, parse_pattern
from ....pruning.ranking import Ranking
from ....pruning.recipe import Recipe
from ....pruning.remains import Remains, each_remains
from ....pruning.schedule import LAST_STOP, nearest_stop
from ....running.latency import Timing
from ....targets.target import TORCH
from ....tasks import metrics
from .distilled import DistilledModels, undistilled
from .result_table import ResultTable

MAX_KEPT = 6
_MAX_REMEMBERED = 32
# Shares of the slider's range, coarse first. Most of what happens, happens near the end.
_GRID = (0, 0.5, 0.9, 0.25, 0.75, 1, 0.6, 0.4, 0.8, 0.1, 0.7, 0.95, 0.85, 0.3, 0.2, 0.65, 0.55, 0.45, 0.35, 0.98)
# So many give the curve's outline. They are all that is filled in where each point takes a slow repair.
_OUTLINE = 5

Measurement = Callable[[], object]
_numbers = itertools.count()


@dataclass(eq=False)
class Curve:
    """A view of the results that one recipe gives at all its sparsities. `plan` is let go once all are measured.

    A masked model's line is that without repair. A narrowed model's is in floats, and repaired if the recipe says so.
    """

    results: Results
    recipe: Recipe
    drawn: Recipe  # that of the line
    plan: Plan | None = None
    #: The points of a model that cannot be measured: the share of the weights' energy that is kept.
    energy: dict[float, float] = field(default_factory=dict)
    number: int = field(default_factory=_numbers.__next__)
    paused: bool = False
    colour: int = 0

    @property
    def key(self) -> Hashable:
        """Equal for curves that have the same line."""
        return curve_key(self.drawn), self.drawn.repair

    @property
    def points(self) -> dict[float, float]:
        """The line: the metric by target sparsity."""
        return dict(self.energy) or self._on_curve(repair=self.drawn.repair)

    @property
    def repaired_points(self) -> dict[float, float]:
        """Those that stand over a masked model's line."""
        return {} if is_narrowed(self.recipe) else self._on_curve(repair=True)

    def measured(self, *, repair: bool) -> dict[tuple[float, ...], tuple[float, Record]]:
        """In torch, by their levels."""
        return {
            place.levels: (record.metric, record)
            for place, record in self.results.places(self.drawn).items()
            if record.metric is not None and (place.repair, place.runtime, place.distill) == (repair, TORCH, 0)
        }

    @property
    def distilled_points(self) -> dict[Place, float]:
        """Those that stand over the line as diamonds."""
        return {
            place: record.metric
            for place, record in self.results.places(self.drawn).items()
            if record.metric is not None and place.distill and place.runtime == TORCH and self._has_pins(place.levels)
        }

    def _on_curve(self, *, repair: bool) -> dict[float, float]:
        return {at[0]: value for at, (value, _) in self.measured(repair=repair).items() if self._has_pins(at)}

    def _has_pins(self, at: tuple[float, ...]) -> bool:
        return at[1:] == tuple(self.recipe.pins.values())


def levels(plan: Plan) -> tuple[float, ...]:
    return levels_at(plan.recipe, plan.step)


def is_narrowed(recipe: Recipe) -> bool:
    return parse_pattern(recipe.pattern).structure is not None


def drawn_recipe(recipe: Recipe, model: Model) -> Recipe:
    if not is_narrowed(recipe):
        return replace(recipe, repair=False, distill=0)
    return replace(without_rounding(recipe, model), distill=0)


def without_rounding(recipe: Recipe, model: Model) -> Recipe:
    # A narrowed model includes an embedding only to round it.
    embeddings = {name for name, layer in model.layers.items() if layer.kind == "embedding" and is_narrowed(recipe)}
    return replace(recipe, precision=None, include=tuple(name for name in recipe.include if name not in embeddings))


def drawn_plan(plan: Plan) -> Plan:
    """The model that the curve's line has at the plan's place."""
    recipe = drawn_recipe(plan.recipe, plan.ranking.model)
    return plan if recipe == plan.recipe else plan.with_recipe(recipe, plan.step)


def in_floats(plan: Plan) -> Plan:
    """The plan before it is rounded, which is where distillation happens."""
    recipe = without_rounding(plan.recipe, plan.ranking.model)
    return plan if recipe == plan.recipe else plan.with_recipe(recipe, plan.step)


def takes_long(plan: Plan, format: str) -> bool:
    """Whether measuring it makes new weights or files, and not only masks."""
    return bool(plan.recipe.repair or plan.recipe.distill) or is_narrowed(plan.recipe) or is_apart(plan, format)


def is_apart(plan: Plan, format: str) -> bool:
    """Whether its file holds another model than the ordinary one: in another runtime, or with more layers rounded."""
    return candidate_of(plan, format).key != candidate_of(plan).key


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
        self.has_macs, self.distilled = False, DistilledModels()
        self.table = ResultTable(self.results, workspace.task.metric or metrics.SIMILARITY)
        #: The dense model's speed in floats, by runtime.
        self.dense_timings: dict[str, Timing] = {}
        #: Why a file could not be made, by its model's key.
        self.failures: dict[Hashable, str] = {}
        #: The last file that was made. It stays, so that Export need not make it again after a drag.
        self.made: Candidate | None = None
        self._curves: dict[Hashable, Curve] = {}
        self._remains: dict[Hashable, tuple[bytes, Remains]] = {}
        self._finished: tuple[Ranking, list[Remains]] | None = None

    def curve(self, plan: Plan) -> Curve:
        drawn = drawn_recipe(plan.recipe, plan.ranking.model)
        key = curve_key(plan.recipe), drawn.repair
        if key not in self._curves:
            self._curves = dict(list(self._curves.items())[-_MAX_REMEMBERED:])
            self._curves[key] = Curve(self.results, plan.recipe, drawn)
        return self._curves[key]

    def result(self, candidate: Candidate, label: str = "Measuring the model", done: float | None = None) -> Result:
        """It is repaired, converted and measured now, as far as that has not been done."""
        return with_room(self.calibration.model, partial(self._result, candidate, label, done))

    def _result(self, candidate: Candidate, label: str, done: float | None) -> Result:
        record, runtime, recipe = candidate.record, candidate.target.runtime, candidate.cut.recipe
        if candidate.repairer and candidate.key != DENSE and (record.metric is None or not record.repairs):
            # A quick repair's own progress would only make the header flicker.
            with progress.quietly() if recipe.repairs_at_once else nullcontext():
                candidate.repairer.get()
            label = label if done is not None else "Measuring the repaired model"
        # Converting, and rounding with repair, can take minutes, so they show their own progress.
        if record.metric is None and (runtime != TORCH or (recipe.precision and recipe.repair and is_narrowed(recipe))):
            candidate.runnable()
            label = (
                "Measuring the rounded model" if runtime == TORCH else f"Measuring the {candidate.target.label} file"
            )
        progress.report(label, done)
        with progress.quietly():
            return candidate.result()

    def dense_result(self, plan: Plan) -> Result:
        """With pins or a precision, no point of the curve is the dense model."""
        return self.result(candidate_of(_dense(plan)), "Measuring the dense model", 0)

    def keep(self, plan: Plan) -> None:
        """The oldest makes room for the newest. A curve that is kept again moves to the present sparsity."""
        present = self.curve(plan)
        again = [kept for kept in self.kept if kept.key == present.key]
        others = [kept for kept in self.kept if kept not in again][1 - MAX_KEPT :]
        # A curve has its colour for as long as it is on the chart.
        colour = again[0].colour if again else min(set(range(MAX_KEPT)) - {kept.colour for kept in others})
        self.kept = [
            *others,
            Curve(self.results, plan.recipe, present.drawn, drawn_plan(plan), present.energy, colour=colour),
        ]

    def release(self) -> None:
        """Let go of what is only there to make the next change quick."""
        self._remains, self.made = {}, None

    def remains_of(self, ranking: Ranking) -> list[Remains] | None:
        finished = self._finished
        return finished[1] if finished and finished[0] is ranking else None

    def still_to_do(
        self, plan: Plan, format: str, wait_for_rest: Callable[[], None], *, wants_estimate: bool
    ) -> Iterator[Measurement]:
        """The most wanted first. `wait_for_rest` returns once the widget does no other work."""
        curve, line, exported = self.curve(plan), drawn_plan(plan), candidate_of(plan, format)
        can_run = self.calibration.why_cannot_run() is None
        if not curve.paused:
            yield from self._at_the_slider(curve, line)
        if wants_estimate and not self.distilled.has_estimate(in_floats(plan)):
            yield partial(self.distilled.make_estimate, in_floats(plan))
        if curve.paused:
            return
        if plan.recipe.distill:
            yield from self._finished_model(candidate_of(in_floats(plan) if is_narrowed(plan.recipe) else plan))
        if can_run and not self.has_macs:
            yield self._count_macs
        if not is_narrowed(plan.recipe):
            if plan.recipe.repair and not (is_apart(plan, format) and plan.recipe.precision):
                yield from self._finished_model(candidate_of(plan))
        elif line.recipe.repairs_at_once or not line.recipe.repair:
            yield from self._fill(curve, line, _OUTLINE)  # it shows where to drag, and a file takes longer
        if is_narrowed(plan.recipe) or is_apart(plan, format):
            yield from self._finished_model(exported)
            yield from self._speeds(plan, exported, wait_for_rest)
        if self.remains_of(plan.ranking) is None:
            yield lambda: setattr(self, "_finished", (plan.ranking, self._weigh(plan.ranking)))
        yield from self._fill(curve, line)
        for kept in self.kept:
            if kept.plan is not None:
                yield from self._fill(kept, kept.plan)
                kept.plan = None
        if self.measured and self.results.record(DENSE).metric is None:
            yield partial(self.dense_result, plan)
        yield from self._speeds(
            line, candidate_of(line), wait_for_rest
        )  # masks alone gain no speed, so theirs can wait
        if plan.recipe.repair and not line.recipe.repair:
            yield from self._fill(curve, undistilled(plan))

    def measure_for_a_page(self, plan: Plan, format: str) -> None:
        """A page cannot ask for more. So it gets the model itself, the counts, and the outline of a quick curve."""
        curve, line = self.curve(plan), drawn_plan(plan)
        if self.measured:
            self.dense_result(plan)
            self.result(candidate_of(plan, format))
        if self.calibration.why_cannot_run() is None and not self.has_macs:
            self._count_macs()
        if self.remains_of(plan.ranking) is None:
            self._finished = plan.ranking, self._weigh(plan.ranking)
        if line.recipe.repairs_at_once or not line.recipe.repair:
            for measure in itertools.chain(self._at_the_slider(curve, line), self._fill(curve, line, _OUTLINE)):
                with_room(self.calibration.model, measure)

    def _at_the_slider(self, curve: Curve, line: Plan) -> Iterator[Measurement]:
        recipe = line.recipe
        # Every figure on examples needs the dense model's pass, which without pins is a point of the curve too.
        has_own_metric = self.calibration.task.examples and self.evaluate is None
        if has_own_metric and not (recipe.pins or recipe.precision or 0 in curve.points):
            yield partial(self._measure, curve, line.at(0))
        if self.measured and not candidate_of(line).is_measured:
            yield partial(self._measure, curve, line)
        if self.measured and recipe.precision and self.results.record(DENSE).metric is None:
            yield partial(self.dense_result, line)

    def _can_make(self, candidate: Candidate) -> bool:
        return candidate.key not in self.failures and (
            candidate.target.runtime == TORCH or not candidate.target.why_refused(candidate.cut)
        )

    def _finished_model(self, candidate: Candidate) -> Iterator[Measurement]:
        def make() -> None:
            try:
                self.result(candidate)
                self.made = candidate
            except Error as error:
                if isinstance(error, StaleError) or candidate.target.runtime == TORCH:
                    raise
                self.failures[candidate.key] = str(error)  # the curve does not depend on that runtime

        if self.measured and not candidate.is_measured and self._can_make(candidate):
            yield make

    def _speeds(self, plan: Plan, candidate: Candidate, wait_for_rest: Callable[[], None]) -> Iterator[Measurement]:
        """Its own, and then the dense model's in the same runtime, so that the runtime's gain can be told apart."""
        runtime = candidate.target.runtime

        def time(timed: Candidate) -> Timing:
            if runtime != TORCH:
                timed.runnable()
            wait_for_rest()
            return timed.time()

        def time_dense(dense: Candidate) -> None:
            try:
                self.dense_timings = self.dense_timings | {runtime: time(dense)}
            except Error as error:
                if isinstance(error, StaleError):
                    raise
                self.failures[dense.key] = str(error)

        if self.calibration.why_cannot_run() or candidate.target.why_not_timed() or not self._can_make(candidate):
            return
        if candidate.known_timing is None:
            yield partial(time, candidate)
        if runtime != TORCH and runtime not in self.dense_timings:
            dense = candidate_of(_dense(plan), candidate.target.name)
            if self._can_make(dense):
                yield partial(time_dense, dense)

    def _fill(self, curve: Curve, plan: Plan, count: int | None = None) -> Iterator[Measurement]:
        if self.measured:
            for sparsity in _missing(curve, plan, count):
                yield partial(self._measure, curve, plan.at(sparsity))
        elif not curve.energy:
            yield lambda: curve.energy.update(_energy_curve(plan, self._weigh(plan.ranking)))

    def _measure(self, curve: Curve, plan: Plan) -> None:
        self.result(candidate_of(plan), "Measuring the curve", 1 - len(_missing(curve, plan)) / len(_grid(plan)))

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


def _dense(plan: Plan) -> Plan:
    pins = dict.fromkeys(plan.recipe.pins, 0.0)
    dense = replace(drawn_plan(plan).recipe, sparsity=0, pins=pins, precision=None, repair=False, schedule=None)
    return plan.with_recipe(dense, None)


def _grid(plan: Plan) -> tuple[float, ...]:
    return _GRID[:_OUTLINE] if plan.recipe.repair and not plan.recipe.repairs_at_once else _GRID


def _missing(curve: Curve, plan: Plan, count: int | None = None) -> list[float]:
    wanted = (round(share * plan.ranking.pattern.last_stop) / LAST_STOP for share in _grid(plan)[:count])
    known = curve.points if plan.recipe.repair == curve.drawn.repair else curve.repaired_points
    return [sparsity for sparsity in wanted if sparsity not in known]


def _energy_curve(plan: Plan, found: list[Remains]) -> dict[float, float]:
    lost = np.zeros(LAST_STOP + 1)
    for layer, pin in zip(found, plan.ranking.selection.pins, strict=True):
        lost += layer.energy_lost if pin is None else layer.energy_lost[nearest_stop(plan.recipe.pins[pin])]
    kept = 1 - lost / (sum(layer.energy for layer in found) or 1)
    return {stop / LAST_STOP: float(kept[stop]) for stop in range(0, plan.ranking.pattern.last_stop + 1, 10)}
