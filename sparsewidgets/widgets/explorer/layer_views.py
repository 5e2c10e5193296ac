"""Makes one layer ready for drawing, as the tiles that the browser asks for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...analysis.histogram import Histogram, layer_edges
from ...errors import Error
from ...model.layer import workers_for
from ...model.layout import Window
from ...numerics import parallel
from ...numerics.arrays import Ints
from ...pruning.layer_view import BINS, KNOTS, LayerView
from ...pruning.patterns.order import Band, Order

MAX_EXACT = 50_000  # single weights on screen
MAX_EXACT_SIDES = (320, 640)
MAX_CELLS = (72, 128)  # down and across, when a cell stands for many weights
MARGIN = 0.25  # sent beyond each side of the screen, so that a short pan needs no kernel
FIRST_WINDOW = Window(0, 0, 72, 160)


#: The ranks of single weights, with their values, or quantiles of the ranks in each cell.
Contents = tuple[NDArray[Any], NDArray[Any] | None]


@dataclass(frozen=True)
class Tile:
    window: Window
    cell_rows: int
    cell_columns: int
    is_single: bool


def tile_for(visible: Window, whole: Window, cells: tuple[int, int] = MAX_CELLS) -> Tile:
    """A window and a margin round it: of single weights if they fit, else of cells."""
    visible = visible.within(whole)
    fits = visible.rows * visible.columns <= MAX_EXACT
    single = fits and visible.rows <= MAX_EXACT_SIDES[0] and visible.columns <= MAX_EXACT_SIDES[1]
    cell_rows = 1 if single else math.ceil(visible.rows / cells[0])
    cell_columns = 1 if single else math.ceil(visible.columns / cells[1])
    top, rows = _widened(visible.top, visible.rows, cell_rows, whole.rows)
    left, columns = _widened(visible.left, visible.columns, cell_columns, whole.columns)
    return Tile(Window(top, left, rows, columns), cell_rows, cell_columns, single)


def _widened(start: int, length: int, cell: int, limit: int) -> tuple[int, int]:
    """Widen a range by the margin to whole cells, so that a cell keeps its weights during a pan."""
    first = max(0, math.floor((start - length * MARGIN) / cell) * cell)
    return first, min(limit, math.ceil((start + length * (1 + MARGIN)) / cell) * cell) - first


class ViewWithZeros(LayerView):
    """Weights that are zero before any is pruned, as in an export, are never drawn as weights.

    They get ranks below `zeros_below`, so a picture leaves them out by pruning at least that many.
    """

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


_MAX_SIZE = 2**32  # the browser's ranks have 32 bits
_MAX_GRAIN = 16
_DRAWING = "Drawing the layer"


class Grid(NamedTuple):
    """The weights where some rising outputs and columns cross."""

    outputs: Ints
    columns: Ints

    def within(self, window: Window) -> tuple[slice, slice]:
        return (
            slice(*self.outputs.searchsorted([window.top, window.top + window.rows])),
            slice(*self.columns.searchsorted([window.left, window.left + window.columns])),
        )


Points = tuple[NDArray[Any], NDArray[Any]]  # the ranks and the values on a grid


class LargeView(ABC):
    """A layer that is too large to be held with its ranks is drawn band by band, or at first from a sample."""

    histogram: Histogram
    zeros_below: int
    #: The weights down and across that stand for a cell.
    _points: tuple[int, int]

    def __init__(self, order: Order) -> None:
        layer = self.layer = order.layer
        if layer.size >= _MAX_SIZE:
            raise Error(
                f"{layer.name!r} has more than {_MAX_SIZE - 1:,} weights, too many to draw. It is still pruned."
            )
        self.whole = Window(0, 0, layer.layout.outputs, layer.layout.columns)
        self._order = order

    def contents(self, tile: Tile) -> Contents:
        ranks, values = self._points_of(tile)
        if tile.is_single:
            return ranks, values
        down, across = self._points
        cells = (
            ranks.reshape(len(ranks) // down, down, -1, across)
            .swapaxes(1, 2)
            .reshape(len(ranks) // down, -1, down * across)
        )
        return np.sort(cells)[..., np.rint(np.linspace(0, down * across - 1, KNOTS)).astype(int)], None

    @abstractmethod
    def cuts(self, counts: Ints) -> NDArray[Any]: ...

    @abstractmethod
    def pruned_per_bin(self, counts: Ints) -> Ints: ...

    @abstractmethod
    def _points_of(self, tile: Tile) -> Points: ...

    def _grid(self, tile: Tile) -> Grid:
        window, (down, across) = tile.window, (1, 1) if tile.is_single else self._points
        return Grid(
            _spread(window.top, window.rows, tile.cell_rows, down),
            _spread(window.left, window.columns, tile.cell_columns, across),
        )


def _spread(start: int, length: int, cell: int, points: int) -> Ints:
    """Spread `points` places evenly over each cell."""
    firsts = np.arange(0, length, cell)[:, None]
    places: Ints = start + firsts + (2 * np.arange(points) + 1) * np.minimum(cell, length - firsts) // (2 * points)
    return places.ravel()


class SampledView(LargeView):
    """Whatever outputs are asked for are ranked among themselves, as if they were the layer."""

    _points = (1, 32)

    def __init__(self, order: Order) -> None:
        super().__init__(order)
        self._overview = tile_for(self.whole, self.whole)
        self._sample = self._ranked(self._grid(self._overview).outputs)
        view = self._view = self._sample[1]
        self._scale = self.layer.size / view.layer.size
        self.histogram = replace(view.histogram, counts=self._scaled_up(view.histogram.counts))
        self.zeros_below = int(view.zeros_below * self._scale)

    def cuts(self, counts: Ints) -> NDArray[Any]:
        return self._view.cuts(self._scaled_down(counts))

    def pruned_per_bin(self, counts: Ints) -> Ints:
        return self._scaled_up(self._view.pruned_per_bin(self._scaled_down(counts)))

    def _points_of(self, tile: Tile) -> Points:
        grid = self._grid(tile)
        outputs, view = self._sample if tile == self._overview else self._ranked(grid.outputs)
        places = np.ix_(outputs.searchsorted(grid.outputs), grid.columns)
        return view.ranks[places] * (self.layer.size / view.layer.size), view.values[places]

    def _ranked(self, wanted: Ints) -> tuple[Ints, ViewWithZeros]:
        """Rank the wanted outputs, together with the other outputs of their blocks."""
        height = self._order.grain[0] if self._order.grain[0] <= _MAX_GRAIN else 1
        outputs = np.unique((wanted // height * height)[:, None] + np.arange(height))
        outputs = outputs[outputs < self.whole.rows]
        return outputs, ViewWithZeros(self._order.on(self._order.scores.part(outputs)))

    def _scaled_up(self, counts: Ints) -> Ints:
        return np.asarray(np.rint(counts * self._scale), np.int64)

    def _scaled_down(self, counts: Ints) -> Ints:
        return np.rint(counts / self._scale).astype(np.int64)


@dataclass(frozen=True)
class _Drawn:
    """What one band adds to the tiles and the figures."""

    points: list[Points]
    pruned_per_bin: NDArray[np.int32] | None
    cuts: NDArray[Any] | None
    zeros_below: int | None  # None unless its zeros go first


class BandedView(LargeView):
    """This view is exact at the given counts. Its ranks are not the true ones, but lie between the same two counts.

    `verify` raises if the weights have changed, since each tile reads them again.
    """

    _points = (8, 16)

    def __init__(self, order: Order, counts: Ints, verify: Callable[[], None]) -> None:
        super().__init__(order)
        self._verify, self._bands = verify, order.bands()
        self._counts = np.unique(np.append(counts, [0, self.layer.size]))
        shares = order.share_among(self._bands, self._counts[:-1]).counts
        self._shares = np.column_stack([shares, [band.order.layer.size for band in self._bands]])
        edges, tails = layer_edges(self.layer, BINS)
        self.histogram = Histogram(np.zeros(BINS, np.int64), edges, 0, 0, 0, tails)
        self._pruned, self._cuts = np.zeros((len(self._counts), BINS), np.int64), np.zeros(len(self._counts))
        self._zeros: list[int | None] = []
        tiles = [tile_for(self.whole, self.whole), tile_for(FIRST_WINDOW, self.whole)]
        self._first = dict(zip(tiles, self._draw(tiles, is_first=True), strict=True))
        self.histogram = replace(self.histogram, counts=self._pruned[-1])

    def cuts(self, counts: Ints) -> NDArray[Any]:
        return self._cuts[self._counts.searchsorted(counts)]

    def pruned_per_bin(self, counts: Ints) -> Ints:
        return self._pruned[self._counts.searchsorted(counts)]

    def _points_of(self, tile: Tile) -> Points:
        if tile in self._first:
            return self._first[tile]
        self._verify()
        return self._draw([tile], is_first=False)[0]

    def _draw(self, tiles: Sequence[Tile], *, is_first: bool) -> list[Points]:
        """The first time, every band is read, and adds to the histogram."""
        grids = [self._grid(tile) for tile in tiles]
        shapes = [(len(grid.outputs), len(grid.columns)) for grid in grids]
        found = [(np.empty(shape, np.uint32), np.empty(shape, np.float32)) for shape in shapes]
        tasks = [
            (band, share)
            for band, share in zip(self._bands, self._shares, strict=True)
            if is_first or all(span.stop > span.start for span in grids[0].within(band.window))
        ]
        draw = partial(_draw_band, self._counts, self.histogram, grids, is_first)
        drawn_bands = parallel.each(draw, tasks, _DRAWING, workers=workers_for(band.order.layer for band, _ in tasks))
        for (band, _), drawn in zip(tasks, drawn_bands, strict=True):
            for grid, (ranks, values), own in zip(grids, found, drawn.points, strict=True):
                ranks[grid.within(band.window)], values[grid.within(band.window)] = own
            if drawn.pruned_per_bin is not None and drawn.cuts is not None:
                self._pruned += drawn.pruned_per_bin
                self._cuts = np.maximum(self._cuts, drawn.cuts)
                self._zeros.append(drawn.zeros_below)
        self.zeros_below = 1 if None in self._zeros else sum(filter(None, self._zeros))
        for ranks, values in found if None in self._zeros else ():
            ranks[values == 0] = 0
        return found


def _draw_band(
    counts: Ints, edges: Histogram, grids: Sequence[Grid], with_figures: bool, task: tuple[Band, Ints]
) -> _Drawn:
    band, share = task
    view, window, points = ViewWithZeros(band.order, edges), band.window, []
    for grid in grids:
        down, across = grid.within(window)
        places = np.ix_(grid.outputs[down] - window.top, grid.columns[across] - window.left)
        ranks = view.ranks[places]
        steps = share.searchsorted(ranks, "right") - 1
        points.append((((counts - share)[steps] + ranks).astype(np.uint32), view.values[places]))
    pruned, cuts = (view.pruned_per_bin(share).astype(np.int32), view.cuts(share)) if with_figures else (None, None)
    return _Drawn(points, pruned, cuts, view.zeros_below if view.zeros_go_first else None)


View = ViewWithZeros | LargeView
