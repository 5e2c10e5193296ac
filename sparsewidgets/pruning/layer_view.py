"""One layer made ready for drawing at any sparsity: a weight is pruned when its rank is below the layer's count.

It is for the screen, so it lives on the host. Work is done in chunks, because allocating large arrays is slow.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..analysis.histogram import Histogram, histogram
from ..model.layer import Layer
from ..model.layout import Window
from ..numerics import arrays, parallel
from ..numerics.arrays import Ints, comparable
from .patterns import Order

BINS = 72
KNOTS = 9


class LayerView:
    def __init__(self, pattern: Order, edges: Histogram | None = None) -> None:
        """A band of a layer gets that layer's `edges`."""
        layer = self.layer = pattern.layer
        order, unordered = parallel.both(
            lambda: arrays.host(pattern.order()), partial(_counted_and_copied, layer, layer.read(), edges)
        )
        self.histogram, self.values = unordered
        self._in_order, ranks = parallel.both(partial(self.values.take, order), partial(_ranks, order))
        self.whole = Window(0, 0, layer.layout.outputs, layer.layout.columns)
        self.ranks = ranks.reshape(self.values.shape)

    def cuts(self, counts: Ints) -> NDArray[Any]:
        """The largest magnitude that is pruned at each of these rising counts."""
        return np.maximum.accumulate(_per_part(np.maximum, abs(self._in_order), counts))

    def pruned_per_bin(self, counts: Ints) -> Ints:
        """Counts × bins: how much of the histogram is pruned at each of these rising counts."""
        edges, values = np.append(self.histogram.edges[:-1], np.inf), self._in_order
        starts, sizes = np.append(0, counts[:-1]), abs(values)
        # Where no edge lies among the magnitudes of the weights between two counts, their signs are all that matters.
        smallest, largest = (_per_part(extreme, sizes, counts)[:, None] for extreme in (np.minimum, np.maximum))
        negatives = _per_part(np.add, (values < 0).astype(np.int32), counts)[:, None]
        below = np.where(edges > largest, (counts - starts)[:, None], np.where(edges < -largest, 0, negatives))
        for part in np.flatnonzero(~((abs(edges) < smallest) | (abs(edges) > largest)).all(1)):
            below[part] = np.sort(values[starts[part] : counts[part]]).searchsorted(edges)
        return np.diff(below).cumsum(0)

    def rank_knots(self, window: Window, cell_rows: int, cell_columns: int) -> NDArray[Any]:
        """Down × across × KNOTS: evenly spaced quantiles of each cell's ranks, to estimate its share kept from."""
        ranks, middle = window.of(self.ranks), window.rows // cell_rows // 2 * cell_rows
        knots = partial(_knots, cell_rows, cell_columns)
        return np.concatenate(parallel.both(partial(knots, ranks[:middle]), partial(knots, ranks[middle:])))


def colour_limit(counted: Histogram) -> float:
    """Three standard deviations about zero. The tails are left out, so that outliers do not wash the rest out."""
    counts, edges = counted.counts, counted.edges
    centres, bulk = edges[:-1] / 2 + edges[1:] / 2, counted.bulk
    shares = counts[bulk] / max(1, counts[bulk].sum())
    return 3 * math.hypot(*(centres[bulk] * np.sqrt(shares))) or 1.0


def _counted_and_copied(layer: Layer, stored: torch.Tensor, edges: Histogram | None) -> tuple[Histogram, NDArray[Any]]:
    """The matrix is a copy, so that the picture stays whole when the user's weights change."""
    with arrays.without_torch_threads():
        matrix = comparable(layer.layout.matrix(stored)).clone(memory_format=torch.contiguous_format)
        return edges or histogram(stored, bins=BINS), arrays.host(matrix)


def _ranks(order: Ints) -> NDArray[np.uint32]:
    ranks = np.empty(len(order), np.uint32)
    for start in range(0, len(order), arrays.CHUNK):
        positions = order[start : start + arrays.CHUNK]
        ranks[positions] = np.arange(start, start + len(positions), dtype=np.uint32)
    return ranks


def _knots(cell_rows: int, cell_columns: int, ranks: NDArray[np.uint32]) -> NDArray[np.uint32]:
    heights, widths = (
        np.minimum(cell, length - np.arange(0, length, cell))
        for cell, length in zip((cell_rows, cell_columns), ranks.shape, strict=True)
    )
    # The cells at the edges are filled up with ranks that sort last.
    cells = np.full((len(heights), len(widths), cell_rows, cell_columns), 2**32 - 1, np.uint32)
    whole, rest = divmod(ranks.shape[1], cell_columns)
    for row in range(min(cell_rows, len(ranks))):
        own = ranks[row::cell_rows]
        cells[: len(own), :whole, row] = own[:, : whole * cell_columns].reshape(len(own), whole, cell_columns)
        cells[: len(own), whole:, row, :rest] = own[:, None, whole * cell_columns :]
    ordered = cells.reshape(len(heights), len(widths), cell_rows * cell_columns)
    ordered.sort()
    picks = (np.outer(heights, widths) - 1)[..., None] * np.linspace(0, 1, KNOTS)
    return np.take_along_axis(ordered, np.rint(picks).astype(np.intp), axis=2)


def _per_part(reduction: np.ufunc, values: NDArray[Any], counts: Ints) -> NDArray[Any]:
    """Reduce the values between each count and the next. The result is 0 where there are none."""
    starts = np.append(0, counts[:-1])
    found, filled = np.zeros(len(counts), values.dtype), counts > starts
    found[filled] = reduction.reduceat(values[: counts[-1]], starts[filled], dtype=values.dtype)
    return found
