"""The Results tab: a workspace's results, with the bound of this Explorer's last search."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ....plans.results import Result, Results
from ....search.table import result_columns, result_facts, result_table
from ....tasks.metrics import Measurement, Metric
from ...common.messages import finite
from .. import protocol
from .timing import timing

if TYPE_CHECKING:
    import pandas as pd

MAX_RESULTS = 1000


class ResultTable:
    def __init__(self, results: Results, metric: Metric) -> None:
        self._results, self.metric = results, metric
        self.bound: float | None = None

    @property
    def version(self) -> tuple[int, float | None, Metric]:
        return self._results.version, self.bound, self.metric

    def rows(self) -> list[Result]:
        """The dense model, and the newest of the others."""
        found = self._results.all()
        return found[:1] + found[1:][1 - MAX_RESULTS :]

    def set_bound(self, bound: float, *, higher_is_better: bool) -> None:
        self.bound, self.metric = bound, replace(self.metric, higher_is_better=higher_is_better)

    def table(self, chosen: Result | None = None) -> "pd.DataFrame":
        """`chosen` stands in place of the same model in its other file."""
        results = [chosen if chosen and each.number == chosen.number else each for each in self.rows()]
        return result_table(results, self.metric, self.bound)

    def payload(self) -> protocol.Results:
        results = self.rows()
        columns = result_columns(results, self.metric)
        rows: list[protocol.Result] = [
            {
                "id": result.number,
                "label": columns["result"][at],
                "isDense": result.is_dense,
                "isTrained": result.trained is not None,
                "keepsBound": self._keeps_bound(result),
                "format": result.format,
                "bytes": result.bytes,
                "speed": finite(result.speed),
                "spread": finite(columns["spread"][at]),
                "timing": timing(result.timing) if result.timing else None,
                "metric": finite(result.metric),
                "error": finite(columns["error"][at]),
                "change": finite(columns["change"][at]),
                "changeError": finite(columns["change_error"][at]),
                "answers": result.metric.describe_answers() if isinstance(result.metric, Measurement) else [],
                "partOfExamples": columns["examples"][at] if result.is_partial else None,
                "best": {goal: bool(columns[f"best_for_{goal}"][at]) for goal in ("size", "speed")},
            }
            for at, result in enumerate(results)
        ]
        facts = result_facts(results, self.metric, self.bound)
        return {"rows": rows, "bound": self.bound, "worstShown": facts["worst_shown"]}

    def _keeps_bound(self, result: Result) -> bool:
        if self.bound is None:
            return False
        return bool(result.metric >= self.bound if self.metric.higher_is_better else result.metric <= self.bound)
