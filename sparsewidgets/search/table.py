"""Measured models side by side, whatever made them smaller: their table, and the best trade-offs among them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..plans.results import Result
from ..tasks.metrics import Measurement, Metric

if TYPE_CHECKING:
    import pandas as pd

_WORST_SHOWN = 3  # times the dense model's loss or perplexity


def result_table(results: Sequence[Result], metric: Metric, bound: float | None = None) -> "pd.DataFrame":
    import pandas as pd

    table = pd.DataFrame(result_columns(results, metric)).set_index("result")
    table.attrs.update(result_facts(results, metric, bound).items())
    return table


def result_columns(results: Sequence[Result], metric: Metric) -> dict[str, list[Any]]:
    seen, labels = Counter[str](), []
    for each in results:
        seen[each.label] += 1
        labels.append(f"{each.label} ({seen[each.label]})" if seen[each.label] > 1 else each.label)
    higher = _is_higher_better(results, metric)
    quality = [each.metric if higher else -each.metric for each in results]
    return {
        "result": labels,
        "format": [each.format for each in results],
        "bytes": [each.bytes for each in results],
        "speed": [each.speed for each in results],
        "spread": [each.timing.spread if each.timing and not each.is_dense else math.nan for each in results],
        "metric": [float(each.metric) for each in results],
        "error": [getattr(each.metric, "error", math.nan) for each in results],
        **paired_columns([each.metric for each in results]),
        "examples": [getattr(each.metric, "examples", None) for each in results],
        "best_for_size": _undominated([each.bytes for each in results], quality),
        "best_for_speed": _undominated([-each.speed for each in results], quality),
        "recipe": [each.recipe for each in results],
    }


def paired_columns(figures: Sequence[float]) -> dict[str, list[Any]]:
    """How each figure differs from the dense model's on the same examples. Only a measurement knows that."""
    known = [each if isinstance(each, Measurement) else None for each in figures]
    return {
        "change": [math.nan if each is None else each.change for each in known],
        "change_error": [math.nan if each is None else each.change_error for each in known],
        "same": [math.nan if each is None or each.same is None else each.same for each in known],
        "lost_most": [None if each is None or each.lost_most is None else each.lost_most.name for each in known],
    }


def result_facts(results: Sequence[Result], metric: Metric, bound: float | None) -> dict[str, Any]:
    """A broken model's perplexity is in the thousands, which would squash a chart, so it ends at `worst_shown`."""
    higher, dense = _is_higher_better(results, metric), _dense_metric(results)
    limit = float(max(_WORST_SHOWN * dense, 1.2 * (bound or 0)))
    is_cut = not higher and dense > 0 and any(each.metric > limit for each in results)
    facts = {"metric": metric.name, "higher_is_better": higher, "is_share": metric.is_share, "bound": bound}
    return facts | {"worst_shown": limit if is_cut else None}


def _dense_metric(results: Sequence[Result]) -> float:
    return next((each.metric for each in results if each.is_dense), math.nan)


def _is_higher_better(results: Sequence[Result], metric: Metric) -> bool:
    """Of a user's own metric, it is taken that most results are worse than the dense one."""
    if metric.higher_is_better is not None:
        return metric.higher_is_better
    dense = _dense_metric(results)
    return sum(each.metric < dense for each in results) >= sum(each.metric > dense for each in results)


def _undominated(costs: Sequence[float], qualities: Sequence[float]) -> list[bool]:
    """Whether no other is as cheap and as good. Of equals, the first counts."""
    known = [at for at, both in enumerate(zip(costs, qualities, strict=True)) if all(map(math.isfinite, both))]
    found, best = [False] * len(costs), -math.inf
    for at in sorted(known, key=lambda at: (costs[at], -qualities[at])):
        found[at], best = qualities[at] > best, max(best, qualities[at])
    return found
