"""Patterns that remove rectangles of the outputs × inputs view: blocks, and output or input channels."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from ...numerics import arrays
from ...numerics.arrays import Floats, Ints
from ..scores import Scores
from .order import Order, Shares, lamp_scores


class Units(Order):
    """Units go by the root mean square of their scores: for units of one size, that is the order of their L2 norms.

    Where a layer does not divide, the units at its last rows and columns are smaller.
    """

    def __init__(self, scores: Scores, height: int, width: int) -> None:
        super().__init__(scores)
        self._rows, self._columns = self.layer.layout.outputs, self.layer.layout.columns
        self._height, self._width = min(height, self._rows), min(width, self._columns)
        self._down, self._across = math.ceil(self._rows / self._height), math.ceil(self._columns / self._width)
        self.has_equal_units = not (self._rows % self._height or self._columns % self._width)

    def counts(self, fractions: Floats) -> Ints:
        units = np.rint(fractions * self._down * self._across).astype(np.int64)
        return units * self._height * self._width if self.has_equal_units else self._running()[units]

    def order(self) -> torch.Tensor:
        places = np.empty(self._down * self._across, np.int32)
        places[self._ranked[0]] = np.arange(len(places))
        return arrays.as_tensor(arrays.stable_order(arrays.native(self._spread(places).reshape(-1))))

    @classmethod
    def rank_together(cls, orders: Sequence[Self], sparsities: Floats, *, lamp: bool) -> Shares:
        ranked = list(arrays.each(lambda order: order._ranked[1], orders, "Ranking units"))
        scores = np.concatenate([lamp_scores(each.copy()) if lamp else each for each in ranked])
        sequence = arrays.host(arrays.stable_order(scores.view(np.int32)))
        running = [order._running() for order in orders]
        spent = np.concatenate([[0], np.concatenate([np.diff(each) for each in running])[sequence].cumsum()])
        budgets = sparsities * spent[-1]
        above = spent.searchsorted(budgets).clip(1, len(sequence))
        taken = above - (budgets - spent[above - 1] <= spent[above] - budgets)
        places = np.empty_like(sequence)
        places[sequence] = np.arange(len(sequence))
        by_layer = np.split(places, np.cumsum([len(each) for each in ranked[:-1]]))
        return Shares(np.stack([own[mine.searchsorted(taken)] for own, mine in zip(running, by_layer, strict=False)]))

    def _mask(self, count: int, limit: int | None) -> torch.Tensor:
        kept = np.ones(self._down * self._across, np.bool_)
        kept[self._ranked[0][: self._running().searchsorted(count)]] = False
        return self.layer.layout.stored(self._spread(kept))

    @cached_property
    def _ranked(self) -> tuple[Ints, NDArray[np.float32]]:
        """The units, row-major, in the order in which they go; and their scores in that order."""
        keys = arrays.as_tensor(self.scores.keys()).view(self.scores.dtype)
        matrix = self._matrix(arrays.singles(keys))
        band = self._height * max(1, arrays.chunk_size(self.layer.work_device) // (self._height * self._columns))
        sums = []
        for top in range(0, self._rows, band):
            squares = arrays.doubles(matrix[top : top + band])
            squares *= squares
            sums.append(arrays.host(_summed_in_runs(_summed_in_runs(squares, self._height).T, self._width).T))
        scores = np.sqrt(np.concatenate(sums).ravel() / self._sizes()).astype(np.float32)
        scores[np.isnan(scores)] = np.nan  # one bit pattern for all
        sequence = arrays.host(arrays.stable_order(scores.view(np.int32)))
        return sequence, scores[sequence]

    def _sizes(self) -> Ints:
        heights = np.minimum(self._height, self._rows - self._height * np.arange(self._down))
        return np.outer(heights, np.minimum(self._width, self._columns - self._width * np.arange(self._across))).ravel()

    def _running(self) -> Ints:
        """The weights lost with the first 0, 1, 2, … units."""
        return np.concatenate([[0], self._sizes()[self._ranked[0]].cumsum()])

    def _spread(self, per_unit: NDArray[np.generic]) -> torch.Tensor:
        grid = torch.from_numpy(per_unit).to(self.layer.work_device).view(self._down, 1, self._across, 1)
        spread = grid.expand(-1, self._height, -1, self._width).reshape(self._down * self._height, -1)
        return spread[: self._rows, : self._columns]


def _summed_in_runs(matrix: arrays.Array, length: int) -> arrays.Array:
    """The sum of each `length` rows. The last run may be shorter."""
    whole = len(matrix) // length * length
    sums = [matrix[:whole].reshape(-1, length, matrix.shape[1]).sum(1)] if whole else []
    if whole < len(matrix):
        sums.append(matrix[whole:].sum(0)[None])
    return arrays.concatenate(sums)
