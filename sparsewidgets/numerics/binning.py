"""Choosing the edges of bins, and counting values below limits exactly."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from . import arrays, parallel
from .arrays import Floats, Ints

_SAMPLE = 2**14
# Steps of the golden ratio do not fall in line with a matrix's rows, as a plain stride would.
_SPREAD = np.sort(np.arange(_SAMPLE) * 0.6180339887498949 % 1)
COUNTING = "Counting values"


@dataclass(frozen=True)
class Counted:
    below: Ints  # how many finite values lie below each limit
    finite: int
    zeros: int
    nans: int
    infs: int

    @classmethod
    def of(cls, by_chunk: Iterable[Ints], limits: Floats) -> "Counted":
        """Add up what `count_chunk` gives."""
        totals = sum(by_chunk, np.zeros(len(limits) + 4, np.int64))
        return cls(totals[:-4], *totals[-4:].tolist())


def count_below(parts: Iterable[torch.Tensor], limits: Floats) -> Counted:
    """A list of chunks is counted on several threads, and any other iterable on this one."""
    count = partial(count_chunk, limits=limits)
    return Counted.of(parallel.each(count, parts, COUNTING) if isinstance(parts, list) else map(count, parts), limits)


def just_above(limits: Any) -> Floats:
    """Limits that count the values equal to these too."""
    with np.errstate(over="ignore"):
        return np.asarray(np.nextafter(np.asarray(limits, np.float64), np.inf))


def edges_for(values: torch.Tensor, low: float, high: float, bins: int) -> tuple[Floats, tuple[bool, bool]]:
    """Edges over the finite range of flat values, and which ends have a wide bin for outliers."""
    return _edges(low, high, _bulk(values), bins)


def sampled_places(size: int) -> Ints:
    """The places of the values that `edges_for` looks at. Given only those, it chooses the same edges."""
    return (_SPREAD * size).astype(np.int64) if size > _SAMPLE else np.arange(size)


def _bulk(values: torch.Tensor) -> tuple[float, float] | None:
    """Where all but a thousandth at each end lie, from a fixed sample. Zeros would hide a pruned layer's spread."""
    if len(values) > _SAMPLE:
        picks = sampled_places(len(values))
        codes = values.view(arrays.INTEGER_OF_SIZE.get(values.element_size(), values.dtype))
        values = arrays.as_tensor(arrays.native(codes)[picks]).view(values.dtype)
    sample = arrays.host(arrays.numbers(values))
    sample = np.sort(sample[np.isfinite(sample) & (sample != 0)])
    if len(sample) < 50:
        return None
    skipped = max(1, len(sample) // 1000)
    return float(sample[skipped]), float(sample[-1 - skipped])


def _edges(low: float, high: float, bulk: tuple[float, float] | None, bins: int) -> tuple[Floats, tuple[bool, bool]]:
    if low == high:
        margin, largest = max(0.5, abs(low) / 1024), float(np.finfo(np.float64).max)
        return evenly(max(low - margin, -largest), min(high + margin, largest), bins), (False, False)
    if bulk is None or bins < 8 or bulk[0] == bulk[1]:
        return evenly(low, high, bins), (False, False)
    width = bulk[1] - bulk[0]
    below, above = low < bulk[0] - width, high > bulk[1] + width
    start, stop = bulk[0] - width / 8 if below else low, bulk[1] + width / 8 if above else high
    inner = evenly(start, stop, bins - below - above)
    return np.concatenate([[low] if below else [], inner, [high] if above else []]), (below, above)


def evenly(low: float, high: float, bins: int) -> Floats:
    if math.isfinite(2 * (high - low)):
        return np.linspace(low, high, bins + 1)
    return np.linspace(low / 4, high / 4, bins + 1) * 4


def _rounded_up(edges: Floats, itemsize: int) -> NDArray[Any]:
    """The edges in the values' own dtype, such that `x >= edge` is unchanged."""
    if itemsize == 8:
        return edges
    with np.errstate(over="ignore"):
        near = edges.astype(np.float32)
        return np.where(near < edges, np.nextafter(near, np.float32(np.inf)), near)


def count_chunk(chunk: torch.Tensor, limits: Floats) -> Ints:
    """The fields of `Counted`, in one array."""
    values = arrays.numbers(chunk)
    nans = arrays.count_nans(values)
    ordered = arrays.sort(values[values == values] if nans else values)
    below = arrays.count_below(ordered, _rounded_up(limits, ordered.itemsize))
    start, past_zero = arrays.count_below(ordered, np.array([-np.inf, 0]), inclusive=True)
    negatives, stop = arrays.count_below(ordered, np.array([0, np.inf]))
    rest = [stop - start, past_zero - negatives, nans, start + len(ordered) - stop]
    return np.concatenate([np.minimum(np.maximum(below, start), stop) - start, rest])


_MIN_VALUES = 2**17
_BLOCK = 2**18


@dataclass(frozen=True)
class EvenBins:
    """Counts into bins of equal width by arithmetic, which on a CPU is about twice as fast as sorting.

    Rounding would put a few values on the wrong side of an edge. But the rounded bin number never falls as the value
    rises, so it has exact edges of its own, a rounding error from the wanted ones. Those edges are reported.
    """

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
            values = arrays.host(arrays.numbers(block))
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
