"""Every result that an Explorer has measured of its model, by the curve or by a search."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ....plans.plan import Plan
from ....pruning.ranking import ranking_key
from ....pruning.recipe import Recipe
from ....pruning.schedule import sparsity_at
from ....running.latency import Timing
from ....search.results import Result, result_columns, result_facts, result_table, smaller_file
from ....tasks.metrics import Metric
from ...common.messages import finite
from .. import protocol

if TYPE_CHECKING:
    import pandas as pd

MAX_RESULTS = 1000
_numbers = itertools.count()


def levels_at(recipe: Recipe, step: int | None) -> tuple[float, ...]:
    """The sparsity of the unpinned layers at a step, and then that of each pin."""
    return tuple(sparsity_at(recipe.schedule, step, target) for target in (recipe.sparsity, *recipe.pins.values()))


def as_reached(plan: Plan) -> tuple[Recipe, int | None]:
    """Its recipe at the sparsity of its step, or with the step if the pins are short of their targets there."""
    recipe, (now, *pins) = plan.recipe, levels_at(plan.recipe, plan.step)
    if pins != list(recipe.pins.values()):
        return recipe, plan.step
    return replace(recipe, sparsity=now, schedule=None), None


def curve_key(recipe: Recipe) -> Hashable:
    return ranking_key(recipe), recipe.pins, recipe.precision


@dataclass(frozen=True)
class Entry:
    number: int
    result: Result
    is_partial: bool  # whether a search has measured it on only some of the held-out examples


class ResultLog:
    """Each change makes a new dictionary, so that other threads can read it without a lock."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.bound: float | None = None
        self.version = next(_numbers)
        self._entries: dict[Hashable, Entry] = {}
        self._timings: dict[Hashable, tuple[Recipe, int | None, Timing, bool]] = {}

    @property
    def is_empty(self) -> bool:
        return not self._entries

    @property
    def dense(self) -> Result | None:
        entry = self.entry(Recipe(0), None)
        return entry.result if entry else None

    def entry(self, recipe: Recipe, step: int | None, *, onnx: bool = False) -> Entry | None:
        entry = self._entries.get(_key(recipe, step, onnx=onnx))
        return entry and self._timed(entry)

    def result(self, number: int) -> Result | None:
        return next((each.result for each in self._entries.values() if each.number == number), None)

    def timing(self, recipe: Recipe, step: int | None, *, onnx: bool = False) -> Timing | None:
        found = self._timings.get(_timing_key(recipe, step, onnx=onnx))
        return found[2] if found else None

    def add_measured(self, plan: Plan, value: float) -> None:
        """Of a plan in torch: in the file that a search chose for it, or else in the smaller of its two."""
        (recipe, step), old = as_reached(plan), self.entry(plan.recipe, plan.step)
        file = (old.result.format, old.result.bytes) if old else smaller_file(plan)
        self.add(Result(recipe, *file, value, step=step))

    def add(self, result: Result, *, is_partial: bool = False) -> None:
        onnx = result.format == "onnx"
        if result.timing:
            self.add_timing(result.recipe, result.step, result.timing, onnx=onnx)
        old = self._entries.get(key := _key(result.recipe, result.step, onnx=onnx))
        if old and is_partial and not old.is_partial:
            result, is_partial = replace(result, metric=old.result.metric), False
        entries = self._entries | {key: Entry(old.number if old else next(_numbers), result, is_partial)}
        if len(entries) > MAX_RESULTS:
            del entries[next(key for key, each in entries.items() if not each.result.is_dense)]
        self._entries, self.version = entries, next(_numbers)

    def add_timing(self, recipe: Recipe, step: int | None, timing: Timing, *, onnx: bool = False) -> None:
        if (key := _timing_key(recipe, step, onnx=onnx)) == _timing_key(Recipe(0), None, onnx=False):
            timing = Timing(timing.seconds, 1.0, 0.0)  # the dense model is the yardstick
        self._timings = self._timings | {key: (recipe, step, timing, onnx)}
        self.version = next(_numbers)

    def speeds(self, recipe: Recipe) -> dict[tuple[float, ...], Timing]:
        """Those in torch that the sliders can reach from this recipe, by their levels."""
        found = {
            levels_at(own, step): timing
            for own, step, timing, onnx in self._timings.values()
            if not onnx and curve_key(own) == curve_key(recipe)
        }
        if at_zero := self.timing(unpruned := replace(recipe, sparsity=0, schedule=None), None):
            found[levels_at(unpruned, None)] = at_zero
        return found

    def set_bound(self, bound: float, *, higher_is_better: bool) -> None:
        self.bound, self.metric = bound, replace(self.metric, higher_is_better=higher_is_better)
        self.version = next(_numbers)

    def table(self, chosen: Result | None = None) -> "pd.DataFrame":
        """`chosen` stands in place of the same model in its other file."""
        own = chosen and self.entry(chosen.recipe, chosen.step, onnx=chosen.format == "onnx")
        results = [chosen if chosen and own and each.number == own.number else each.result for each in self._in_order()]
        return result_table(results, self.metric, self.bound)

    def payload(self) -> protocol.Results:
        entries = self._in_order()
        results = [each.result for each in entries]
        columns = result_columns(results, self.metric)
        rows: list[protocol.Result] = [
            {
                "id": entry.number,
                "label": columns["result"][at],
                "isDense": result.is_dense,
                "keepsBound": self._keeps_bound(result),
                "format": result.format,
                "bytes": result.bytes,
                "speed": finite(result.speed),
                "spread": finite(columns["spread"][at]),
                "seconds": result.timing.seconds if result.timing else None,
                "metric": finite(result.metric),
                "error": finite(columns["error"][at]),
                "partOfExamples": columns["examples"][at] if entry.is_partial else None,
                "best": {goal: bool(columns[f"best_for_{goal}"][at]) for goal in ("size", "speed")},
            }
            for at, (entry, result) in enumerate(zip(entries, results, strict=True))
        ]
        facts = result_facts(results, self.metric, self.bound)
        return {"rows": rows, "bound": self.bound, "worstShown": facts["worst_shown"]}

    def places(self, recipe: Recipe) -> list[protocol.Place]:
        """Where the results lie that the sliders can reach from this recipe."""
        unpruned, found = replace(recipe, sparsity=0, schedule=None), list[protocol.Place]()
        for entry in self._entries.values():
            own, step, onnx = entry.result.recipe, entry.result.step, entry.result.format == "onnx"
            if curve_key(own) == curve_key(recipe):
                found.append(
                    {"levels": [*levels_at(own, step)], "repair": own.repair, "onnx": onnx, "id": entry.number}
                )
        for repair, onnx in itertools.product({False, recipe.repair}, (False, True)):
            if at_zero := self.entry(replace(unpruned, repair=repair), None, onnx=onnx):
                found.append(
                    {"levels": [*levels_at(unpruned, None)], "repair": repair, "onnx": onnx, "id": at_zero.number}
                )
        return found

    def _in_order(self) -> list[Entry]:
        return sorted(map(self._timed, self._entries.values()), key=lambda each: not each.result.is_dense)

    def _timed(self, entry: Entry) -> Entry:
        result = entry.result
        timing = self.timing(result.recipe, result.step, onnx=result.format == "onnx")
        return replace(entry, result=replace(result, timing=timing))

    def _keeps_bound(self, result: Result) -> bool:
        if self.bound is None:
            return False
        return bool(result.metric >= self.bound if self.metric.higher_is_better else result.metric <= self.bound)


def _key(recipe: Recipe, step: int | None, *, onnx: bool, by_repair: bool = True) -> Hashable:
    repair = by_repair and recipe.repair
    if any(levels := levels_at(recipe, step)):
        return curve_key(recipe), levels, repair, onnx
    # Where nothing is pruned, the method makes no difference.
    rounding = recipe.precision, recipe.include, recipe.exclude, repair
    return rounding if recipe.precision else None, onnx


def _timing_key(recipe: Recipe, step: int | None, *, onnx: bool) -> Hashable:
    """In torch a timing holds with repair and without, since repair changes no shape."""
    return _key(recipe, step, onnx=onnx, by_repair=onnx)
