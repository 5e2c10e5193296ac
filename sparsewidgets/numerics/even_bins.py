"""Counting into bins of equal width by arithmetic, which on a CPU is about twice as fast as sorting.

Rounding would put a few values on the wrong side of an edge. But the rounded bin number never falls as the value rises,
so it has exact edges of its own, a rounding error from the wanted ones. Those are the edges that are reported.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from . import arrays, chunks
from .arrays import Floats, Ints

_MIN_VALUES = 2**17
_BLOCK = 2**18


@dataclass(frozen=True)
class EvenBins:
    start: np.float32
    scale: np.float32
    bins: int

    @classmethod
    def fitting(cls, values: torch.Tensor, edges: Floats) -> "EvenBins | None":
        """The bins for finite values, or None where arithmetic would be slower than sorting, or too coarse."""
        bins, narrow = len(edges) - 1, values.is_floating_point() and values.element_size() <= 4
        if values.device.type not in arrays.NUMPY_DEVICES or not narrow or len(values) < _MIN_VALUES:
            return None
        if not 4 <= bins <= 128 or abs(edges).max() > 1e15:
            return None
        width = edges[2] - edges[1]
        coarse = width < max(1e-15, 1e-3 * abs(edges[1:-1]).max())
        return None if coarse else cls(np.float32(edges[1] - width), np.float32(1 / width), bins)

    def exact(self, edges: Floats) -> Floats:
        """The edges, each moved to the lowest float32 of its bin."""
        wanted, margin = np.arange(1, self.bins), (edges[2] - edges[1]) / 4
        low, high = (_ordinals((edges[1:-1] + shift).astype(np.float32).view(np.int32)) for shift in (-margin, margin))
        while (high - low > 1).any():
            middle = (low + high) // 2
            reached = self._numbers(_floats(middle)) >= wanted
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return np.concatenate([edges[:1], _floats(high), edges[-1:]])

    def count(self, chunk: torch.Tensor) -> Ints:
        """The counts per bin, then of zeros."""
        totals, pairs = np.zeros(self.bins + 1, np.int64), np.zeros(self.bins * 256, np.int64)
        for block in chunk.split(_BLOCK):
            values = arrays.host(chunks.numbers(block))
            totals[-1] += np.count_nonzero(values == 0)
            numbers = self._numbers(values)
            if len(numbers) % 2:
                totals[numbers[-1]] += 1
            # Two bin numbers are counted as one 16-bit number, which halves the slowest step.
            paired = torch.from_numpy(numbers[: len(numbers) // 2 * 2].view(np.int16))
            pairs += paired.bincount(minlength=len(pairs)).numpy()
        table = pairs.reshape(self.bins, 256)[:, : self.bins]
        totals[:-1] += table.sum(0) + table.sum(1)
        return totals

    def _numbers(self, values: NDArray[Any]) -> NDArray[Any]:
        places: NDArray[Any] = values - self.start
        places *= self.scale
        return places.clip(0, self.bins - 1, out=places).astype(np.uint8)


def _ordinals(bits: NDArray[Any]) -> Ints:
    """Map the bits of floats to integers that are in the same order as the floats. It is its own inverse."""
    return np.where(bits < 0, bits ^ 0x7FFFFFFF, bits).astype(np.int64)


def _floats(ordinals: Ints) -> NDArray[Any]:
    return _ordinals(ordinals).astype(np.int32).view(np.float32)
