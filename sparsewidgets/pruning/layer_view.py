"""One layer made ready for drawing at any sparsity: a weight is pruned when its rank is below the layer's count.

It is for the screen, so it lives on the host. Work is done in chunks, because allocating large arrays is slow.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..analysis.histogram import histogram
from ..numerics import arrays
from ..numerics.arrays import Ints
from ..numerics.chunks import comparable
from .patterns import Order

BINS = 72
KNOTS = 9


@dataclass(frozen=True)
class Window:
    """A rectangle of the outputs × inputs view."""

    top: int
    left: int
    rows: int
    columns: int

    def within(self, whole: "Window") -> "Window":
        """The nearest window that lies in a layer and is not empty."""
        top, left = min(max(self.top, 0), whole.rows - 1), min(max(self.left, 0), whole.columns - 1)
        rows, columns = min(max(self.rows, 1), whole.rows - top), min(max(self.columns, 1), whole.columns - left)
        return Window(top, left, rows, columns)

    def of(self, matrix: NDArray[Any]) -> NDArray[Any]:
        return matrix[self.top : self.top + self.rows, self.left : self.left + self.columns]


class LayerView:
    def __init__(self, pattern: Order) -> None:
        layer = self.layer = pattern.layer
        stored = layer.read()
        self.histogram = histogram(stored, bins=BINS)
        # A copy, so that the picture stays whole when the user's weights change.
        self.values = arrays.host(comparable(layer.layout.matrix(stored)).clone(memory_format=torch.contiguous_format))
        order = arrays.host(pattern.order())
        self._in_order = self.values.take(order)
        ranks = np.empty(layer.size, np.uint32)
        for start in range(0, layer.size, arrays.CHUNK):
            positions = order[start : start + arrays.CHUNK]
            ranks[positions] = np.arange(start, start + len(positions), dtype=np.uint32)
        self.whole = Window(0, 0, layer.layout.outputs, layer.layout.columns)
        self.ranks = ranks.reshape(self.values.shape)

    def colour_limit(self) -> float:
        """Three standard deviations about zero. The tails are left out, so that outliers do not wash the rest out."""
        counts, edges = self.histogram.counts, self.histogram.edges
        centres, bulk = edges[:-1] / 2 + edges[1:] / 2, self.histogram.bulk
        shares = counts[bulk] / max(1, counts[bulk].sum())
        return 3 * math.hypot(*(centres[bulk] * np.sqrt(shares))) or 1.0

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
        ranks = window.of(self.ranks)
        across = math.ceil(window.columns / cell_columns)
        widths = np.minimum(cell_columns, window.columns - cell_columns * np.arange(across))
        bands = []
        for top in range(0, window.rows, cell_rows):
            band = ranks[top : top + cell_rows]
            cells = np.full((across * cell_columns, len(band)), self.layer.size, np.uint32)
            cells[: window.columns] = band.T
            picks = np.rint(np.outer(widths * len(band) - 1, np.linspace(0, 1, KNOTS))).astype(np.intp)
            bands.append(np.take_along_axis(np.sort(cells.reshape(across, -1)), picks, axis=1))
        return np.stack(bands)


def _per_part(reduction: np.ufunc, values: NDArray[Any], counts: Ints) -> NDArray[Any]:
    """Reduce the values between each count and the next. The result is 0 where there are none."""
    starts = np.append(0, counts[:-1])
    found, filled = np.zeros(len(counts), values.dtype), counts > starts
    found[filled] = reduction.reduceat(values[: counts[-1]], starts[filled], dtype=values.dtype)
    return found
