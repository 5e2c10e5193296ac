"""Allocations: how much each layer loses. A new one is a function, and an entry in ALLOCATIONS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..analysis.calibration import Calibration
from ..model.layout import Layout
from ..numerics.arrays import Floats
from .patterns import Order, Pattern
from .patterns.order import Shares
from .scan import scan

SCAN_LEVELS = (0.2, 0.35, 0.5, 0.65, 0.8)
_INCREMENTS = 100


@dataclass(frozen=True)
class Layers:
    """The unpinned layers, which share the budget."""

    orders: Sequence[Order]
    pattern: Pattern
    calibration: Calibration

    @property
    def sizes(self) -> Floats:
        return np.array([order.units * order.unit_cost for order in self.orders], float)

    def losing(self, fractions: Floats) -> Shares:
        """The shares for a row of sparsities for each layer."""
        return Shares(np.stack([order.counts(own) for order, own in zip(self.orders, fractions, strict=True)]))


def uniform(layers: Layers, sparsities: Floats) -> Shares:
    return layers.losing(np.tile(sparsities, (len(layers.orders), 1)))


def one_ranking(layers: Layers, sparsities: Floats, *, lamp: bool) -> Shares:
    return layers.orders[0].rank_together(layers.orders, sparsities, lamp=lamp)


def erk(layers: Layers, sparsities: Floats) -> Shares:
    """Erdős–Rényi kernel: a layer's density is ε · sum(shape) / prod(shape), and at most 1."""
    sizes, least = layers.sizes, 1 - layers.pattern.max_sparsity
    ratios = np.array([_sum_of_sides(order.layer.layout) / order.layer.size for order in layers.orders])
    # The weights kept are linear in ε between the points where a layer reaches a bound.
    bends = np.unique([1 / ratios, least / ratios])
    kept = np.array([sizes @ (bend * ratios).clip(least, 1) for bend in bends])
    epsilons = np.interp((1 - sparsities) * sizes.sum(), kept, bends)
    return layers.losing(1 - np.outer(ratios, epsilons).clip(least, 1))


def _sum_of_sides(layout: Layout) -> int:
    return layout.groups * sum(layout.shape[1:]) if layout.stacked else sum(layout.shape) or 1


def measured(layers: Layers, sparsities: Floats) -> Shares:
    """Prune each layer alone at a few levels, then take 1% at a time wherever the loss per weight grows least."""
    levels = np.array([*SCAN_LEVELS, 1.0]) * layers.pattern.max_sparsity
    scanned = scan(layers.calibration, layers.orders, layers.pattern, levels.tolist())
    # A loss that is not a number counts as far worse than any that is.
    ceiling = 1e6 * max(scanned[np.isfinite(scanned)].max(initial=0), 1)
    roots = np.maximum.accumulate(np.sqrt(np.nan_to_num(scanned, nan=ceiling, posinf=ceiling)), axis=1)
    grid = np.linspace(0, layers.pattern.max_sparsity, _INCREMENTS + 1)
    losses = np.array([np.interp(grid, [0, *levels], [0, *own]) for own in roots]) ** 2
    # A cheap increment cannot be taken before a dearer one of the same layer.
    costs = np.maximum.accumulate(np.diff(losses) / layers.sizes[:, None], axis=1)
    sequence = costs.argsort(axis=None, kind="stable")
    increments = np.repeat(layers.sizes * layers.pattern.max_sparsity / _INCREMENTS, _INCREMENTS)
    ends = np.empty(costs.size)
    ends[sequence] = increments[sequence].cumsum()
    spans = np.stack([ends - increments, ends], axis=1).reshape(len(costs), -1)
    steps = np.stack([grid[:-1], grid[1:]], axis=1).ravel()
    budgets = sparsities * layers.sizes.sum()
    return layers.losing(np.array([np.interp(budgets, np.maximum.accumulate(own), steps) for own in spans]))


@dataclass(frozen=True)
class Allocation:
    share: Callable[[Layers, Floats], Shares]
    ranks_together: bool = False
    needs_data: bool = False


ALLOCATIONS = {
    "uniform": Allocation(uniform),
    "global": Allocation(partial(one_ranking, lamp=False), ranks_together=True),
    "erk": Allocation(erk),
    "lamp": Allocation(partial(one_ranking, lamp=True), ranks_together=True),
    "measured": Allocation(measured, needs_data=True),
}
