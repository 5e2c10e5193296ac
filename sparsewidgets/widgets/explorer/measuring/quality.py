"""What pruning costs, measured piece by piece in the background: curves, energy, dead channels and MACs."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np

from .... import progress
from ....analysis.calibration import Calibration
from ....plans import runtimes
from ....plans.plan import Plan
from ....pruning.patterns import Order
from ....pruning.ranking import Ranking
from ....pruning.recipe import Recipe
from ....pruning.remains import Remains, each_remains
from ....pruning.schedule import LAST_STOP, nearest_stop
from ....running.latency import steadiest
from ....search.results import Format, Result, file_bytes
from ....tasks import metrics
from .repairing import Repaired, unrepaired
from .result_log import Entry, ResultLog, as_reached, curve_key, levels_at

MAX_KEPT = 6
_MAX_REMEMBERED = 32
# Shares of the slider's range, coarse first. Most of what happens, happens near the end.
_GRID = (0, 0.5, 0.9, 0.25, 0.75, 1, 0.6, 0.4, 0.8, 0.1, 0.7, 0.95, 0.85, 0.3, 0.2, 0.65, 0.55, 0.45, 0.35, 0.98)

Measurement = Callable[[], object]
_numbers = itertools.count()


@dataclass(eq=False)
class Curve:
    """The metric by target sparsity, without repair. `plan` is let go once nothing is left to measure."""

    recipe: Recipe
    plan: Plan | None
    points: dict[float, float] = field(default_factory=dict)
    number: int = field(default_factory=_numbers.__next__)
    paused: bool = False
    #: Part-way through a schedule the pins are not at their targets, so such plans lie off the curve. By `levels`.
    midway: dict[tuple[float, ...], float] = field(default_factory=dict)
    #: The points that have been repaired, by `levels`.
    repairs: dict[tuple[float, ...], Repaired] = field(default_factory=dict)
    colour: int = 0

    def repaired_points(self) -> dict[float, float]:
        """Those that lie over the curve, with the pins at their targets."""
        pins = list(self.recipe.pins.values())
        return {now: each.value for (now, *at), each in dict(self.repairs).items() if at == pins}


def levels(plan: Plan) -> tuple[float, ...]:
    return levels_at(plan.recipe, plan.step)


def onnx_source(plan: Plan) -> Plan | None:
    """The plan that its ONNX file is made from, since ONNX Runtime does its own rounding. None if it can have none."""
    return None if runtimes.why_cannot_save(plan, "onnx") else plan.unrounded or plan


class Quality:
    """The metric is `evaluate`'s; or else, with data, the outputs' similarity; or else the weight energy kept."""

    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.evaluate = calibration.task.evaluate
        self.measured = self.evaluate is not None or calibration.why_cannot_run() is None
        self.kept: list[Curve] = []
        self.has_macs = False
        #: The dense model's metric, once any point is measured on examples or in a precision.
        self.dense: float | None = None
        self.log = ResultLog(calibration.task.metric or metrics.SIMILARITY)
        self._curves: dict[Hashable, Curve] = {}
        self._remains: dict[Hashable, tuple[bytes, Remains]] = {}
        self._finished: tuple[Ranking, list[Remains]] | None = None

    def curve(self, plan: Plan) -> Curve:
        key = curve_key(plan.recipe)
        if key not in self._curves:
            self._curves = dict(list(self._curves.items())[-_MAX_REMEMBERED:])
            self._curves[key] = Curve(plan.recipe, None)
        return self._curves[key]

    def value_at(self, plan: Plan) -> float | None:
        """What was measured for this very plan."""
        curve, (now, *pins) = self.curve(plan), levels(plan)
        if plan.recipe.repair:
            return found.value if (found := curve.repairs.get(levels(plan))) else None
        return curve.points.get(now) if pins == list(plan.recipe.pins.values()) else curve.midway.get(levels(plan))

    def measure_repaired(self, plan: Plan) -> float:
        """It repairs the plan if that has not been done."""
        repairs = self.curve(plan).repairs
        if levels(plan) not in repairs:
            plan.repairs()
            progress.report("Measuring the repaired model")
            with progress.quietly():
                repairs[levels(plan)] = Repaired.of(plan, self.measure(plan))
        return repairs[levels(plan)].value

    def measure(self, plan: Plan) -> float:
        """It becomes one of the results."""
        with progress.quietly():
            value = plan.measure(self.evaluate)
            self.log.add_measured(plan, value)
        if isinstance(value, metrics.Measurement):
            self.dense = value.dense
        return value

    def result(self, plan: Plan, format: Format) -> Result:
        """That of this very plan in this format. It is repaired and measured now, if that has not been done."""
        onnx = format == "onnx"
        if (entry := self.log.entry(plan.recipe, plan.step, onnx=onnx)) is None or entry.is_partial:
            if onnx:
                self._measure_in_onnx(plan)
            else:
                self.log.add_measured(plan, self._measure_point(plan))
        result = cast(Entry, self.log.entry(plan.recipe, plan.step, onnx=onnx)).result
        return result if result.format == format else replace(result, format=format, bytes=file_bytes(plan, format))

    def dense_result(self, plan: Plan) -> Result:
        for measure in self._dense_result(plan):
            measure()
        return cast(Result, self.log.dense)

    def keep(self, plan: Plan) -> None:
        """The oldest makes room for the newest. A curve that is kept again moves to the present sparsity."""
        again = [kept for kept in self.kept if curve_key(kept.recipe) == curve_key(plan.recipe)]
        others = [kept for kept in self.kept if kept not in again][1 - MAX_KEPT :]
        # A curve has its colour for as long as it is on the chart.
        colour = again[0].colour if again else min(set(range(MAX_KEPT)) - {kept.colour for kept in others})
        present = self.curve(plan)
        kept = Curve(plan.recipe, unrepaired(plan), present.points, repairs=present.repairs, colour=colour)
        self.kept = [*others, kept]

    def release(self) -> None:
        """Let go of what is only there to make the next change quick."""
        self._remains = {}

    def remains_of(self, ranking: Ranking) -> list[Remains] | None:
        finished = self._finished
        return finished[1] if finished and finished[0] is ranking else None

    def still_to_do(
        self, plan: Plan, wait_for_rest: Callable[[], None], *, onnx: bool = False
    ) -> Iterator[Measurement]:
        """The most wanted first. `wait_for_rest` returns once the widget does no other work."""
        curve, recipe = self.curve(plan), plan.recipe
        if curve.paused:
            return
        if onnx and self.measured and (floats := onnx_source(plan)) and (floats.is_repaired or not recipe.repair):
            yield from self._in_onnx(plan, wait_for_rest)
        if plan.is_repaired and levels(plan) not in curve.repairs:  # as after Export, or a call in a cell
            yield partial(self.measure_repaired, plan)
        plan = unrepaired(plan)
        now, *pins = levels(plan)
        # Every figure on examples needs the dense model's pass, which without pins is a point of the curve too.
        if (
            self.calibration.task.examples
            and self.evaluate is None
            and not (pins or recipe.precision or 0 in curve.points)
        ):
            yield partial(self._measure, curve, plan, 0.0)
        if self.measured and pins != list(recipe.pins.values()):
            if levels(plan) not in curve.midway:
                yield partial(self._measure_point, plan)
        elif self.measured and now not in curve.points:
            yield partial(self._measure, curve, plan, now)
        if recipe.precision:
            yield from self._dense_result(plan)
        if not self.has_macs and self.calibration.why_cannot_run() is None:
            yield self._count_macs
        is_untimed = self.calibration.why_cannot_run() is None and not self.log.timing(plan.recipe, plan.step)
        timing = [partial(self._time, plan, "safetensors", wait_for_rest)] if is_untimed else []
        if plan.ranking.structure:  # masks alone gain no speed, so theirs can wait
            yield from timing
        if self.remains_of(plan.ranking) is None:
            yield lambda: setattr(self, "_finished", (plan.ranking, self._weigh(plan.ranking)))
        yield from self._fill(curve, plan)
        for kept in self.kept:
            if kept.plan is not None:
                yield from self._fill(kept, kept.plan)
                kept.plan = None
        yield from self._dense_result(plan)
        yield from timing

    def _dense_result(self, plan: Plan) -> Iterator[Measurement]:
        """With pins or a precision, no point of the curve is the dense model."""

        def measure() -> None:
            progress.report("Measuring the dense model", 0)
            pins = dict.fromkeys(plan.recipe.pins, 0.0)
            self.measure(
                Plan(plan.ranking, replace(plan.recipe, sparsity=0, pins=pins, precision=None, schedule=None), None)
            )

        dense = self.log.entry(Recipe(0), None)
        if self.measured and (dense is None or dense.is_partial):
            yield measure
        elif dense and plan.recipe.precision and self.dense is None:
            yield partial(setattr, self, "dense", dense.result.metric)

    def _in_onnx(self, plan: Plan, wait_for_rest: Callable[[], None]) -> Iterator[Measurement]:
        entry = self.log.entry(plan.recipe, plan.step, onnx=True)
        if entry is None or entry.is_partial:
            yield partial(self._measure_in_onnx, plan)
        elif entry.result.timing is None:
            yield partial(self._time, plan, "onnx", wait_for_rest)

    def _measure_in_onnx(self, plan: Plan) -> None:
        size, (recipe, step) = file_bytes(plan, "onnx"), as_reached(plan)
        progress.report("Measuring in ONNX Runtime")
        with progress.quietly():
            value = plan.measure(self.evaluate, format="onnx")
        self.log.add(Result(recipe, "onnx", size, value, step=step))

    def _measure_point(self, plan: Plan) -> float:
        """It goes on the curve too, which would otherwise measure it again."""
        if plan.recipe.repair:
            return self.measure_repaired(plan)
        if (value := self.value_at(plan)) is None:
            progress.report("Measuring the model")
            curve, (now, *pins), value = self.curve(plan), levels(plan), self.measure(plan)
            if pins == list(plan.recipe.pins.values()):
                curve.points[now] = value
            else:
                curve.midway[levels(plan)] = value
        return value

    def _fill(self, curve: Curve, plan: Plan) -> Iterator[Measurement]:
        if self.measured:
            yield from (partial(self._measure, curve, plan, at) for at in _missing(curve, plan))
        elif not curve.points:
            yield lambda: curve.points.update(_energy_curve(plan, self._weigh(plan.ranking)))

    def _measure(self, curve: Curve, plan: Plan, sparsity: float) -> None:
        progress.report("Measuring the curve", 1 - len(_missing(curve, plan)) / len(_GRID))
        point = plan.at(sparsity)
        # Under depth, many sparsities give one model.
        known = dict(curve.points) if plan.ranking.structure else {}
        alike = (value for at, value in known.items() if np.array_equal(plan.at(at).counts, point.counts))
        if (value := next(alike, None)) is None:
            value = self.measure(point)
        curve.points[sparsity] = value

    def _time(self, plan: Plan, format: Format, wait_for_rest: Callable[[], None]) -> None:
        wait_for_rest()
        # An export may have timed it, and its card has that figure.
        timing = runtimes.record(plan, format).timing or steadiest(partial(runtimes.time_plan, plan, format))
        self.log.add_timing(plan.recipe, plan.step, timing, onnx=format == "onnx")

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
    return [sparsity for sparsity in wanted if sparsity not in curve.points]


def _energy_curve(plan: Plan, found: list[Remains]) -> dict[float, float]:
    lost = np.zeros(LAST_STOP + 1)
    for layer, pin in zip(found, plan.ranking.selection.pins, strict=True):
        lost += layer.energy_lost if pin is None else layer.energy_lost[nearest_stop(plan.recipe.pins[pin])]
    kept = 1 - lost / (sum(layer.energy for layer in found) or 1)
    return {stop / LAST_STOP: float(kept[stop]) for stop in range(0, plan.ranking.pattern.last_stop + 1, 10)}
