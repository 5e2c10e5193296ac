"""`sw.find_sparsity`: how far a recipe can go, or has to go."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import checks, progress
from ..checkpoints.loading import Source
from ..errors import Error
from ..plans.plan import Plan, candidate_of
from ..plans.workspace import Workspace
from ..pruning.recipe import Recipe, checked_recipe
from ..pruning.schedule import LAST_STOP
from ..running.batches import Loss
from ..tasks.metrics import Metric
from ..tasks.task import Evaluate, Task

_COARSE = 10
Measure = Callable[[Plan], float]


class OutOfReach(Error):
    """No sparsity meets the limit. `nearest` is the metric at 0%, or the size of the smallest file."""

    def __init__(self, message: str, nearest: float) -> None:
        super().__init__(message)
        self.nearest = nearest


@dataclass(frozen=True)
class Found:
    """What `sw.find_sparsity` returns.

    Attributes:
        sparsity: A multiple of 0.1%.
        metric: Measured at this very sparsity. None if there was nothing to measure with.
        bytes: The size of the compact export's weights.
        plan: The plan at this sparsity.
    """

    sparsity: float
    metric: float | None
    bytes: int
    plan: Plan

    @property
    def recipe(self) -> Recipe:
        """The recipe that was given, at the sparsity that was found."""
        return self.plan.recipe


@checks.strict_options
def find_sparsity(
    module: Source,
    recipe: Recipe,
    *,
    higher_is_better: bool = True,
    bound: float | None = None,
    max_bytes: float | None = None,
    data: Any = None,
    loss: Loss | None = None,
    evaluate: Evaluate | None = None,
) -> Found:
    """Find the highest sparsity whose metric is within a bound, or the lowest that fits in a size.

    Args:
        module: Anything that `sw.load` takes.
        recipe: How to prune. Its own sparsity is not used.
        higher_is_better: Pass False if `evaluate` gives a loss. The metric of examples knows its own direction.
        bound: The worst metric that is acceptable. Give either this or `max_bytes`.
        max_bytes: The size that the compact export must fit in.
        data: Examples, which bring their metric, or batches, for which it is the similarity of the outputs.
        loss: A function from a module and a batch to a tensor, for the gradient score.
        evaluate: A function from a module to a number, which is the metric.

    Returns:
        The sparsity, a multiple of 0.1%, with its measured metric, its size and its plan.

    Example:
        >>> layer = torch.nn.Linear(100, 10)
        >>> sw.find_sparsity(layer, sw.Recipe(), bound=250, evaluate=lambda m: m.weight.count_nonzero()).sparsity
        0.75
    """
    if (bound is None) == (max_bytes is None):
        raise Error("Give either bound, the worst metric that is acceptable, or max_bytes, the size to fit.")
    recipe, task = checked_recipe(recipe), Task(data, loss, evaluate)
    measure: Measure | None = None if task.metric is None else lambda plan: plan.measure(evaluate)
    start = Plan(Workspace.of(module, task), recipe, None)
    if max_bytes is not None:
        return lowest_that_fits(start, max_bytes, measure, "compact")
    if measure is None:
        raise Error("A bound needs a metric. Pass evaluate=, or data= for the similarity of the outputs.")
    if evaluate is None and (examples := start.ranking.calibration.task.examples):
        higher_is_better = bool(examples.objective.metric.higher_is_better)
    return highest_within(start, bound, measure, "compact", higher_is_better=higher_is_better)


def highest_within(start: Plan, bound: Any, measure: Measure, format: str, *, higher_is_better: bool) -> Found:
    """Down from the top in coarse steps, since a metric need not fall steadily, and then by halving."""
    worst, metrics = checks.number("bound", bound), dict[int, float]()
    best = start.at(0)  # held, so that its repair is not worked out again

    def passes(stop: int) -> bool:
        nonlocal best
        progress.report(f"Trying {stop / LAST_STOP:.1%}")
        metrics[stop] = measure(trial := start.at(stop / LAST_STOP))
        is_within = metrics[stop] >= worst if higher_is_better else metrics[stop] <= worst
        if is_within and trial.recipe.sparsity >= best.recipe.sparsity:
            best = trial
        return is_within

    last, metric = start.ranking.pattern.last_stop, start.ranking.calibration.task.metric

    def out_of_reach() -> OutOfReach:
        wanted = f"{'at least' if higher_is_better else 'at most'} {worst:g}"
        advice = way_to_meet(metric, higher_is_better=higher_is_better)
        return OutOfReach(f"The metric must be {wanted}, and at 0% it is {metrics[0]:.4g}. {advice}", metrics[0])

    bad = last + 1
    for good in (last * step // _COARSE for step in range(_COARSE, -1, -1)):
        if passes(good):
            break
        bad = good
    else:
        raise out_of_reach()
    # A loss that is taken for a score is best where the model is most broken.
    if good == last and metric and metric.higher_is_better is None and not passes(0):
        raise out_of_reach()
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if passes(middle) else (good, middle)
    return Found(best.recipe.sparsity, metrics[good], candidate_of(best, format).size(), best)


def way_to_meet(metric: Metric | None, *, higher_is_better: bool) -> str:
    """For a bound that the dense model misses. Only the user knows which way their own metric is better."""
    if metric is None or metric.higher_is_better is not None:
        return "Loosen the bound."
    side = "lower" if higher_is_better else "higher"
    return f"If a {side} figure is better, pass higher_is_better={not higher_is_better}. Otherwise loosen the bound."


def lowest_that_fits(start: Plan, max_bytes: Any, measure: Measure | None, format: str) -> Found:
    max_bytes = checks.number("max_bytes", max_bytes)
    find = _lowest_looked_up if candidate_of(start, format).target.looked_up_size(start.cut) else _lowest_exported
    plan = find(start, max_bytes, format)
    return Found(plan.recipe.sparsity, measure(plan) if measure else None, candidate_of(plan, format).size(), plan)


def _lowest_looked_up(start: Plan, max_bytes: float, format: str) -> Plan:
    """Every stop in turn, since a compact file first grows by its bitmasks."""
    smallest = math.inf
    for stop in range(start.ranking.pattern.last_stop + 1):
        plan = start.at(stop / LAST_STOP)
        smallest = min(smallest, candidate_of(plan, format).size())
        if smallest <= max_bytes:
            return plan
    raise _too_large(max_bytes, smallest)


def _lowest_exported(start: Plan, max_bytes: float, format: str) -> Plan:
    """Each size takes an export, so the next stop is interpolated between the sizes that are known."""
    sizes = dict[bytes, int]()

    def size(stop: int) -> int:
        plan = start.at(stop / LAST_STOP)
        if (key := plan.counts.tobytes()) not in sizes:
            progress.report(f"Trying {stop / LAST_STOP:.1%}")
            sizes[key] = candidate_of(plan, format).size()
        return sizes[key]

    if size(0) <= max_bytes:
        return start.at(0)
    can_shrink = start.ranking.structure or candidate_of(start, format).target.leaves_zeros_out
    over, under = 0, start.ranking.pattern.last_stop if can_shrink else 0
    if size(under) > max_bytes:
        raise _too_large(max_bytes, size(under))
    while under - over > 1:
        share = (size(over) - max_bytes) / (size(over) - size(under))
        stop = min(under - 1, over + math.ceil(share * (under - over)))
        over, under = (over, stop) if size(stop) <= max_bytes else (stop, under)
    return start.at(under / LAST_STOP)


def _too_large(max_bytes: float, smallest: float) -> OutOfReach:
    return OutOfReach(
        f"No sparsity fits {max_bytes:,.0f} bytes: the smallest file has {smallest:,}. "
        "Select more layers with include, or use a narrower dtype.",
        smallest,
    )
