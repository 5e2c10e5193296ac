"""Patterns that remove rectangles of the outputs × inputs view: blocks, and output or input channels."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from ...model.layer import workers_for
from ...model.layout import Window
from ...numerics import arrays, parallel, quantiles
from ...numerics.arrays import Floats, Ints
from ...numerics.keys import key_bits
from ...numerics.quantiles import Chunk, Part
from ...numerics.sorting import sorted_from_top
from ..scores import Scores
from .lamp import Lamp, lamp_split
from .order import Band, Order, Shares

Keys = NDArray[np.int32]


@dataclass(frozen=True)
class _Smaller:
    """The few units that are smaller than the rest: where each comes in some sequence, rising, and its weights."""

    places: Ints
    sizes: Ints

    def chunks(self, keys: Keys, first: int, full_size: int) -> Iterator[Chunk]:
        """The keys of the units from place `first` on, apart by their size."""
        own = slice(*self.places.searchsorted([first, first + len(keys)]))
        places, sizes = self.places[own] - first, self.sizes[own]
        yield from (Chunk(keys[places[sizes == size]], size) for size in np.unique(sizes).tolist())
        yield Chunk(np.delete(keys, places), full_size)


class Units(Order):
    """Units go by the root mean square of their scores: for units of one size, that is the order of their L2 norms.

    Where a layer does not divide, the units at its last rows and columns are smaller.
    """

    def __init__(self, scores: Scores, height: int, width: int) -> None:
        super().__init__(scores)
        self._rows, self._columns = self.layer.layout.outputs, self.layer.layout.columns
        self.grain = self._height, self._width = min(height, self._rows), min(width, self._columns)
        self._down, self._across = math.ceil(self._rows / self._height), math.ceil(self._columns / self._width)
        self._full_size = self._height * self._width
        self.ranked, self.key_dtype = self._down * self._across, torch.float32
        self.has_equal_units = not (self._rows % self._height or self._columns % self._width)
        self._smaller_by_rank: _Smaller | None = None

    def counts(self, fractions: Floats) -> Ints:
        return self._running(np.rint(fractions * self._down * self._across).astype(np.int64))

    def order(self) -> torch.Tensor:
        places = np.empty(self.ranked, np.int32)
        places[self._sequence()] = np.arange(len(places))
        return arrays.as_tensor(arrays.stable_order(arrays.native(self._spread(places).reshape(-1))))

    def share_among(self, bands: Sequence[Band], counts: Ints) -> Shares:
        return Shares(_split([band.order for band in bands if isinstance(band.order, Units)], counts))

    def on(self, scores: Scores) -> Order:
        return Units(scores, self._height, self._width)

    @classmethod
    def prepare(cls, orders: Sequence[Self], *, guess: bool = False) -> None:
        uneven = [order for order in orders if not order.has_equal_units]
        sizes, workers = [order.layer.size for order in uneven], workers_for(order.layer for order in uneven)
        found = parallel.each(Units._smaller_in_order, uneven, "Ranking units", sizes=sizes, workers=workers)
        for order, smaller in zip(uneven, map(Units._smaller, uneven) if guess else found, strict=True):
            order._smaller_by_rank = smaller

    @classmethod
    def rank_together(cls, orders: Sequence[Self], sparsities: Floats, *, lamp: bool) -> Shares:
        """As many units go as come nearest to each sparsity."""
        budgets = sparsities * sum(order.layer.size for order in orders)
        ranks = np.ceil(budgets - 0.5).astype(np.int64)
        if lamp:
            parts = [Part(order._lamp_chunks, order.ranked, order.layer.size) for order in orders]
            counts = lamp_split(parts, ranks, workers_for(order.layer for order in orders)).counts
        else:
            counts = _split(orders, ranks)
        # At each rank, at most one layer is cut inside a unit.
        fewer, more = np.stack([order._around(own) for order, own in zip(orders, counts, strict=True)], axis=1)
        return Shares(np.where(budgets - fewer.sum(0) <= more.sum(0) - budgets, fewer, more))

    def marked_keys(self) -> Iterator[tuple[Keys, None]]:
        return ((keys, None) for _, keys in self._keys_by_band())

    def _mask(self, count: int, limit: int | None) -> torch.Tensor:
        sequence, kept = self._sequence(), np.ones(self.ranked, np.bool_)
        units = (
            count // self._full_size
            if self.has_equal_units
            else self._sizes()[sequence].cumsum().searchsorted(count) + 1
        )
        kept[sequence[:units]] = False
        return self.layer.layout.stored(self._spread(kept))

    def _windows(self, size: int) -> list[Window]:
        if self._down > 1:
            return super()._windows(size)
        grain = math.lcm(8, self._width, self.layer.layout.kernel)
        step = max(1, size // (grain * self._rows)) * grain
        return [Window(0, left, self._rows, min(step, self._columns - left)) for left in range(0, self._columns, step)]

    def _keys(self) -> Keys:
        """The keys of all the units, row-major."""
        keys = arrays.as_tensor(self.scores.keys()).view(self.scores.dtype)
        matrix = self._matrix(arrays.singles(keys))
        step = self._height * max(1, arrays.chunk_size(self.layer.work_device) // (self._height * self._columns))
        sums = []
        for top in range(0, self._rows, step):
            squares = arrays.doubles(matrix[top : top + step])
            squares *= squares
            sums.append(arrays.host(_summed_in_runs(_summed_in_runs(squares, self._height).T, self._width).T))
        sizes = self._full_size if self.has_equal_units else self._sizes()
        scores: NDArray[np.float32] = np.sqrt(np.concatenate(sums).ravel() / sizes).astype(np.float32)
        scores[np.isnan(scores)] = np.nan  # one bit pattern for all
        return scores.view(np.int32)

    def _keys_by_band(self) -> Iterator[tuple[int, Keys]]:
        """Runs of keys in row-major order, each with the place of its first."""
        first = 0
        for order in [band.order for band in self.bands()] if self.is_large else [self]:
            assert isinstance(order, Units)
            runs = [(0, order._keys())] if order is self else order._keys_by_band()
            yield from ((first + start, keys) for start, keys in runs)
            first += order.ranked

    def _sequence(self) -> Ints:
        """The units, row-major, in the order in which they go."""
        return arrays.host(arrays.stable_order(self._keys()))

    def _chunks(self) -> Iterator[Chunk]:
        smaller = self._smaller()
        for first, keys in self._keys_by_band():
            yield from smaller.chunks(keys, first, self._full_size)

    def _lamp_chunks(self) -> Iterator[Chunk]:
        lamp, smaller, first = Lamp(), self._smaller_in_order(), self.ranked
        for keys in sorted_from_top((keys for _, keys in self._keys_by_band()), self.ranked):
            yield from smaller.chunks(arrays.host(lamp.of_keys(keys)), first := first - len(keys), self._full_size)

    def _sizes(self, units: Ints | None = None) -> Ints:
        down, across = np.divmod(np.arange(self.ranked) if units is None else units, self._across)
        heights = np.minimum(self._height, self._rows - self._height * down)
        sizes: Ints = heights * np.minimum(self._width, self._columns - self._width * across)
        return sizes

    def _smaller(self) -> _Smaller:
        """The smaller units by their row-major places."""
        none = np.arange(0)
        last_row = np.arange(self.ranked - self._across, self.ranked) if self._rows % self._height else none
        last_column = np.arange(self._across - 1, self.ranked, self._across) if self._columns % self._width else none
        units = np.union1d(last_row, last_column)
        return _Smaller(units, self._sizes(units))

    def _smaller_in_order(self) -> _Smaller:
        """The smaller units by their places in the order. With these, counts need no list of all the units."""
        if self._smaller_by_rank is None:
            smaller = self._smaller()
            self._smaller_by_rank = self._ranked(smaller) if len(smaller.places) else smaller
        return self._smaller_by_rank

    def _ranked(self, smaller: _Smaller) -> _Smaller:
        def with_places() -> Iterable[Ints]:
            for first, keys in self._keys_by_band():
                yield keys.astype(np.int64) << 32 | np.arange(first, first + len(keys))

        own = np.concatenate([each[np.isin(each & (2**32 - 1), smaller.places)] for each in with_places()])
        sequence = own.argsort()
        places = sum(np.sort(each).searchsorted(own[sequence]) for each in with_places())
        return _Smaller(np.asarray(places), smaller.sizes[sequence])

    def _running(self, units: Ints) -> Ints:
        """The weights lost with that many units."""
        smaller = self._smaller_in_order()
        missing = np.append(0, (self._full_size - smaller.sizes).cumsum())
        lost: Ints = units * self._full_size - missing[smaller.places.searchsorted(units)]
        return lost

    def _around(self, counts: Ints) -> Ints:
        """The nearest counts of whole units, below and above each count."""
        after_smaller = np.append(0, self._smaller_in_order().places + 1)
        last = self._running(after_smaller).searchsorted(counts, "right") - 1
        units = after_smaller[last] + (counts - self._running(after_smaller[last])) // self._full_size
        fewer = self._running(units)
        return np.stack([fewer, self._running(units + (fewer < counts))])

    def _spread(self, per_unit: NDArray[np.generic]) -> torch.Tensor:
        grid = torch.from_numpy(per_unit).to(self.layer.work_device).view(self._down, 1, self._across, 1)
        spread = grid.expand(-1, self._height, -1, self._width).reshape(self._down * self._height, -1)
        return spread[: self._rows, : self._columns]


def _split(orders: Sequence[Units], ranks: Ints) -> Ints:
    groups = [[Part(order._chunks, order.ranked, order.layer.size)] for order in orders]
    return quantiles.split(groups, key_bits(torch.float32), ranks, workers_for(order.layer for order in orders)).counts


def _summed_in_runs(matrix: arrays.Array, length: int) -> arrays.Array:
    """The sum of each `length` rows. The last run may be shorter."""
    whole = len(matrix) // length * length
    sums = [matrix[:whole].reshape(-1, length, matrix.shape[1]).sum(1)] if whole else []
    if whole < len(matrix):
        sums.append(matrix[whole:].sum(0)[None])
    return arrays.concatenate(sums)
