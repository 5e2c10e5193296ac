"""Measured models side by side, whatever made them smaller: their table, and the best trade-offs among them."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from ..plans import runtimes
from ..plans.plan import Plan
from ..pruning.patterns import parse_pattern
from ..pruning.recipe import Recipe
from ..running.latency import Timing
from ..tasks.metrics import Metric

if TYPE_CHECKING:
    import pandas as pd

Format = Literal["safetensors", "compact", "onnx"]
FORMATS: tuple[Format, ...] = ("safetensors", "compact", "onnx")
_COMPACT_MUST_SAVE = 0.02  # to be worth a file that only sw.load reads
_MAX_LETTERS = 24  # of a layer's name in a label
_WORST_SHOWN = 3  # times the dense model's loss or perplexity


@dataclass(frozen=True, eq=False)
class Result:
    """`metric` is an `sw.Measurement` where examples gave it."""

    recipe: Recipe
    format: Format
    bytes: int
    metric: float
    timing: Timing | None = None
    step: int | None = None

    @property
    def is_dense(self) -> bool:
        recipe = self.recipe
        return not (recipe.sparsity or any(recipe.pins.values()) or recipe.precision or self.format == "onnx")

    @property
    def speed(self) -> float:
        """As a multiple of the dense model's in torch. NaN if it was not timed."""
        return 1.0 if self.is_dense else self.timing.speed if self.timing else math.nan

    @property
    def label(self) -> str:
        return "dense" if self.is_dense else label(self.recipe, self.format, self.step)


def label(recipe: Recipe, format: Format, step: int | None = None, *, in_full: bool = False) -> str:
    """`in_full` names the score and the allocation even where they are the usual ones."""
    parts, structure = [], parse_pattern(recipe.pattern).structure
    if recipe.sparsity or recipe.pins:
        usual = ["unstructured"] if in_full else ["unstructured", "uniform", "obs" if structure else "magnitude"]
        method = [] if structure == "depth" else [recipe.score, recipe.allocation, *[recipe.pattern] * (not structure)]
        parts = [
            f"{structure or 'pruned'} {100 * recipe.sparsity:.4g}%",
            *(each for each in method if each not in usual),
        ]
    parts += [*[f"step {step or 0:,}"] * (step is not None), *["repaired"] * recipe.repair, recipe.precision or ""]
    parts += layer_choices(recipe)
    return ", ".join(filter(None, [*parts, {"onnx": "ONNX", "compact": "compact"}.get(format)]))


def layer_choices(recipe: Recipe) -> list[str]:
    """A few words each on its pins, and on the layers that it includes and excludes."""
    choices = {"{} pinned": list(recipe.pins), "with {}": recipe.include, "without {}": recipe.exclude}
    return [form.format(_in_short(names)) for form, names in choices.items() if names]


def _in_short(names: Sequence[str]) -> str:
    name = re.sub(r"(?<=[A-Za-z_])(\d*)\.weight$", r"\1", names[0])  # "0.weight" needs both of its parts
    while len(name) > _MAX_LETTERS and "." in name:
        name = name.partition(".")[2]
    return f"{name} and {len(names) - 1} more" if names[1:] else name


def save_options(format: Format) -> dict[str, Any]:
    """The arguments with which a plan saves that file."""
    return {"compact": True} if format == "compact" else {"format": format}


def file_bytes(plan: Plan, format: Format) -> int:
    """The size of the weights that an export writes. That of an ONNX file is only known once it is made."""
    if format == "onnx":
        return runtimes.onnx_file(plan).bytes
    ordinary, compact = plan.ranking.storage(plan.recipe.precision).file_bytes(plan.counts)
    return compact if format == "compact" else ordinary


def smaller_file(plan: Plan, formats: Sequence[Format] = FORMATS) -> tuple[Format, int]:
    """Of the two files that torch runs alike, and its size. A narrowed model's header may differ by a few bytes."""
    ordinary, compact = plan.ranking.storage(plan.recipe.precision).file_bytes(plan.counts)
    is_worth_it = compact < (1 - _COMPACT_MUST_SAVE) * ordinary or runtimes.why_cannot_save(plan, "safetensors")
    if "compact" in formats and (is_worth_it or "safetensors" not in formats):
        return "compact", compact
    return "safetensors", ordinary


def result_table(results: Sequence[Result], metric: Metric, bound: float | None = None) -> "pd.DataFrame":
    import pandas as pd

    table = pd.DataFrame(result_columns(results, metric)).set_index("result")
    table.attrs.update(result_facts(results, metric, bound).items())
    return table


def result_columns(results: Sequence[Result], metric: Metric) -> dict[str, list[Any]]:
    seen, labels = Counter[str](), []
    for each in results:
        seen[each.label] += 1
        labels.append(each.label + f" ({seen[each.label]})" * (seen[each.label] > 1))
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
        "examples": [getattr(each.metric, "examples", None) for each in results],
        "best_for_size": _undominated([each.bytes for each in results], quality),
        "best_for_speed": _undominated([-each.speed for each in results], quality),
        "recipe": [each.recipe for each in results],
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
