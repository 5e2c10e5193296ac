"""Weights that are zero before any is pruned, as in an export. They are never drawn as weights."""

import numpy as np

from ....analysis.histogram import Histogram
from ....numerics.arrays import Ints
from ....pruning.layer_view import LayerView
from ....pruning.patterns import Order
from .tiles import Contents, Tile


class ViewWithZeros(LayerView):
    """Zeros get ranks below `zeros_below`, so a picture leaves them out by pruning at least that many."""

    def __init__(self, pattern: Order, edges: Histogram | None = None) -> None:
        super().__init__(pattern, edges)
        is_zero = self.values == 0
        self._ranks_of_zeros = ranks = np.sort(self.ranks[is_zero])
        # Single weights go zeros first. In a structured pattern, most zeros wait for their unit.
        leading = int(np.count_nonzero(ranks == np.arange(len(ranks))))
        self.zeros_below = max(leading, min(1, len(ranks)))
        self.zeros_go_first = leading == len(ranks)
        if not self.zeros_go_first:
            self.ranks[is_zero] = np.minimum(self.ranks[is_zero], self.zeros_below - 1)

    def contents(self, tile: Tile) -> Contents:
        if tile.is_single:
            return tile.window.of(self.ranks), tile.window.of(self.values)
        return self.rank_knots(tile.window, tile.cell_rows, tile.cell_columns), None

    def pruned_per_bin(self, counts: Ints) -> Ints:
        pruned, ranks = super().pruned_per_bin(counts), self._ranks_of_zeros
        if len(ranks):
            bin_of_zero = np.searchsorted(self.histogram.edges[:-1], 0, side="right") - 1
            pruned[:, bin_of_zero] += len(ranks) - ranks.searchsorted(counts)
        return pruned
