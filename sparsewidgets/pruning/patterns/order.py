"""What every pattern makes of one layer: a fixed order in which its weights go."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from ...model.layer import Layer
from ...numerics import arrays
from ...numerics.arrays import Array, Floats, Ints
from ..scores import Scores

_LAMP_PIECE = 2**15


@dataclass(frozen=True)
class Shares:
    """Per layer (row) and sparsity (column): the weights lost, and the largest key pruned, where it is known."""

    counts: Ints
    limits: Ints | None = None


class Order(ABC):
    """A mask depends only on how many weights the layer loses, so masks nest."""

    #: Whether everything that it removes at once, such as a block, has the same number of weights.
    has_equal_units = True
    #: Sparsity is a share of units. One is a weight, or else this many: those of a channel or a block.
    unit_size = 1

    def __init__(self, scores: Scores) -> None:
        self.scores = scores
        self.layer = scores.layer

    @abstractmethod
    def counts(self, fractions: Floats) -> Ints:
        """How many weights the layer loses at each of these sparsities of its own."""

    @abstractmethod
    def order(self) -> torch.Tensor:
        """Positions in the flattened outputs × inputs view, in the order in which they are pruned."""

    def mask(self, count: int, limit: int | None = None) -> torch.Tensor:
        """In the stored shape: True for all but the first `count` weights. A `limit` from `Shares` saves time."""
        if count in (0, self.layer.size):
            return torch.full(self.layer.shape, not count, device=self.layer.work_device)
        return self._mask(count, limit)

    @property
    def coupled(self) -> list[Layer]:
        """The other layers that lose weights with this one."""
        return []

    def masks(self, count: int) -> dict[str, torch.Tensor]:
        """Its own, and those of `coupled`."""
        return {self.layer.name: self.mask(count)}

    @abstractmethod
    def _mask(self, count: int, limit: int | None) -> torch.Tensor: ...

    @classmethod
    def rank_together(cls, orders: Sequence[Self], sparsities: Floats, *, lamp: bool) -> Shares:
        """One ranking over all these layers, of their scores or of the LAMP form of their scores."""
        raise NotImplementedError

    def _matrix(self, keys: Array) -> Array:
        return arrays.native(self.layer.layout.matrix(arrays.as_tensor(keys)))


def lamp_scores(ascending: Array) -> Array:
    """In place: each float32 score squared, over the sum of the squares from it on. Infinities and NaN stay last."""
    end = arrays.count_true(ascending < np.inf)
    beyond = 0.0
    # From the top down, in pieces that stay in a CPU's cache.
    size = _LAMP_PIECE if isinstance(ascending, np.ndarray) else max(end, 1)
    for stop in range(end, 0, -size) if end and ascending[end - 1] > 0 else ():
        piece = ascending[max(0, stop - size) : stop]
        squares = arrays.doubles(piece)
        squares *= squares
        before = squares.cumsum(0)
        beyond += float(before[-1])
        before -= squares
        squares /= beyond - before
        arrays.copy_into(piece, squares)
    return ascending
