"""Every result that an Explorer has measured of its model, by the curve or by a search."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...evaluation.results import Result, result_columns, result_facts, result_table, smaller_file
from ...pruning.plan import Plan
from ...pruning.ranking import ranking_key
from ...pruning.recipe import Recipe
from ...pruning.schedule import sparsity_at
from ...running.latency import Timing
from ...running.metrics import Metric
from ..common.messages import finite
from . import protocol

if TYPE_CHECKING:
    import pandas as pd

MAX_RESULTS = 1000
_numbers = itertools.count()


def levels_at(recipe: Recipe, step: int | None) -> tuple[float, ...]:
    """The sparsity of the unpinned layers at a step, and then that of each pin."""
    return tuple(sparsity_at(recipe.schedule, step, target) for target in (recipe.sparsity, *recipe.pins.values()))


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

    def entry(self, recipe: Recipe, step: int | None, *, onnx: bool = False) -> Entry | None:
        return self._entries.get(_key(recipe, step, onnx=onnx))

    def result(self, number: int) -> Result | None:
        return next((each.result for each in self._entries.values() if each.number == number), None)

    def add_measured(self, plan: Plan, value: float, timing: Timing | None) -> None:
        """Of a plan in torch, in the smaller of its two files."""
        recipe, (now, *pins) = plan.recipe, levels_at(plan.recipe, plan.step)
        is_midway = pins != list(recipe.pins.values())
        recipe = recipe if is_midway else replace(recipe, sparsity=now, schedule=None)
        self.add(Result(recipe, *smaller_file(plan), value, timing, plan.step if is_midway else None))

    def add(self, result: Result, *, is_partial: bool = False) -> None:
        key = _key(result.recipe, result.step, onnx=result.format == "onnx")
        if old := self._entries.get(key):
            is_kept = is_partial and not old.is_partial
            timing = result.timing or old.result.timing
            entry = Entry(
                old.number, replace(old.result if is_kept else result, timing=timing), is_partial and not is_kept
            )
        else:
            entry = Entry(next(_numbers), result, is_partial)
        entries = self._entries | {key: entry}
        if len(entries) > MAX_RESULTS:
            del entries[next(key for key, each in entries.items() if not each.result.is_dense)]
        self._entries, self.version = entries, next(_numbers)

    def add_timing(self, plan: Plan, timing: Timing, *, onnx: bool = False) -> None:
        """In torch it holds with repair and without, since repair changes no shape."""
        for repair in [plan.recipe.repair] if onnx else [False, True]:
            if entry := self.entry(
                replace(plan.recipe, repair=repair and plan.recipe.pattern != "depth"), plan.step, onnx=onnx
            ):
                self.add(replace(entry.result, timing=timing), is_partial=entry.is_partial)

    def set_bound(self, bound: float, *, higher_is_better: bool) -> None:
        self.bound, self.metric = bound, replace(self.metric, higher_is_better=higher_is_better)
        self.version = next(_numbers)

    def table(self) -> "pd.DataFrame":
        return result_table([each.result for each in self._in_order()], self.metric, self.bound)

    def payload(self) -> protocol.Results:
        entries = self._in_order()
        results = [each.result for each in entries]
        columns = result_columns(results, self.metric)
        rows: list[protocol.Result] = [
            {
                "id": entry.number,
                "label": columns["result"][at],
                "isDense": result.is_dense,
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
        return sorted(self._entries.values(), key=lambda each: not each.result.is_dense)


def _key(recipe: Recipe, step: int | None, *, onnx: bool) -> Hashable:
    if any(levels := levels_at(recipe, step)):
        return curve_key(recipe), levels, recipe.repair, onnx
    # Where nothing is pruned, the method makes no difference.
    rounding = recipe.precision, recipe.include, recipe.exclude, recipe.selection, recipe.repair
    return rounding if recipe.precision else None, onnx
