"""`sw.histogram`: every finite value counted once, in any dtype and at any size."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .. import checks, progress
from ..errors import Error
from ..model.live import unreadable
from ..numerics import arrays, chunks
from ..numerics.arrays import Floats, Ints
from ..numerics.chunks import comparable as comparable
from ..numerics.even_bins import EvenBins

MOST_BINS = 100_000
_SAMPLE = 2**14
# Steps of the golden ratio do not fall in line with a matrix's rows, as a plain stride would.
_SPREAD = np.sort(np.arange(_SAMPLE) * 0.6180339887498949 % 1)
_LABEL = "Counting values"


@dataclass(frozen=True, eq=False, repr=False)
class Histogram:
    """Bin `i` holds `edges[i] <= x < edges[i + 1]`, and the last also its right edge, as in numpy.

    Far outliers get a wide first or last bin, so that the others stay narrow. `tails` says which ends have one.
    """

    counts: Ints
    edges: Floats
    zeros: int
    nans: int
    infs: int
    tails: tuple[bool, bool] = (False, False)

    @property
    def bulk(self) -> slice:
        """The bins of equal width."""
        return slice(int(self.tails[0]), len(self.counts) - self.tails[1])

    def __repr__(self) -> str:
        return (
            f"<Histogram: {self.counts.sum():,} values from {self.edges[0]:.3g} to {self.edges[-1]:.3g} "
            f"in {len(self.counts)} bins; {self.zeros:,} zeros, {self.nans:,} NaN, {self.infs:,} infinite>"
        )


@checks.strict_options
def histogram(tensor: Any, *, bins: int = 64) -> Histogram:
    """Count a tensor's finite values into `bins` bins, on its device. NaN and infinite values are counted apart."""
    bins = checks.whole("bins", bins, 1, MOST_BINS)
    values = _flat(tensor)
    parts = chunks.split(values)
    plain = _plain_range(values)
    ranges = [plain] if plain else [found for found in arrays.each(_finite_range, parts, _LABEL) if found]
    low, high = min((low for low, _ in ranges), default=0.0), max((high for _, high in ranges), default=0.0)
    edges, tails = edges_for(values, low, high, bins)
    if plain and (even := EvenBins.fitting(values, edges)):
        totals = np.zeros(bins + 1, np.int64)
        for done, part in enumerate(parts):  # its steps are too short for threads to help
            progress.report(_LABEL, done / len(parts))
            totals += even.count(part)
        return Histogram(totals[:-1], even.exact(edges), int(totals[-1]), 0, 0, tails)
    counted = count_below(parts, edges[1:-1])
    counts = np.diff(counted.below, prepend=0, append=counted.finite)
    return Histogram(counts, edges, counted.zeros, counted.nans, counted.infs, tails)


@dataclass(frozen=True)
class Counted:
    below: Ints  # how many finite values lie below each limit
    finite: int
    zeros: int
    nans: int
    infs: int


def count_below(parts: Iterable[torch.Tensor], limits: Floats) -> Counted:
    """A list of chunks is counted on several threads, and any other iterable on this one."""
    count = partial(_count, limits=limits)
    totals = np.zeros(len(limits) + 4, np.int64)
    for counted in arrays.each(count, parts, _LABEL) if isinstance(parts, list) else map(count, parts):
        totals += counted
    return Counted(totals[:-4], *totals[-4:].tolist())


def just_above(limits: Any) -> Floats:
    """Limits that count the values equal to these too."""
    with np.errstate(over="ignore"):
        return np.asarray(np.nextafter(np.asarray(limits, np.float64), np.inf))


def edges_for(values: torch.Tensor, low: float, high: float, bins: int) -> tuple[Floats, tuple[bool, bool]]:
    """Edges over the finite range of flat values, and which ends have a wide bin for outliers."""
    return _edges(low, high, _bulk(values), bins)


def _flat(tensor: Any) -> torch.Tensor:
    try:
        values = tensor if isinstance(tensor, torch.Tensor) else torch.from_numpy(np.array(tensor, order="C"))
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"A histogram needs a tensor or an array of numbers, not a {type(tensor).__name__}.") from error
    if values.is_quantized:
        values = values.dequantize()
    if reason := unreadable(values):
        raise Error(f"Cannot count this tensor: {reason}.")
    if values.is_complex():
        raise Error("Complex values have no order to bin them by. Pass tensor.abs() or tensor.real.")
    return values.detach().reshape(-1)


def _plain_range(values: torch.Tensor) -> tuple[float, float] | None:
    """The range in one quick call, where all values are finite and torch can."""
    if not len(values) or not values.is_floating_point() or values.element_size() < 2:
        return None
    low, high = map(float, values.aminmax())
    return (low, high) if math.isfinite(low) and math.isfinite(high) else None


def _finite_range(chunk: torch.Tensor) -> tuple[float, float] | None:
    values = chunks.numbers(chunk)
    low, high = float(values.min()), float(values.max())
    if math.isfinite(low) and math.isfinite(high):
        return low, high
    finite = values[abs(values) < math.inf]
    return (float(finite.min()), float(finite.max())) if len(finite) else None


def _bulk(values: torch.Tensor) -> tuple[float, float] | None:
    """Where all but a thousandth at each end lie, from a fixed sample. Zeros would hide a pruned layer's spread."""
    if len(values) > _SAMPLE:
        picks = (_SPREAD * len(values)).astype(np.int64)
        codes = values.view(arrays.INTEGER_OF_SIZE.get(values.element_size(), values.dtype))
        values = arrays.as_tensor(arrays.native(codes)[picks]).view(values.dtype)
    sample = arrays.host(chunks.numbers(values))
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
    return np.concatenate([[low] * below, inner, [high] * above]), (below, above)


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


def _count(chunk: torch.Tensor, limits: Floats) -> Ints:
    """The fields of `Counted`, in one array."""
    values = chunks.numbers(chunk)
    nans = arrays.count_true(values != values)
    ordered = arrays.sort(values[values == values] if nans else values)
    below = arrays.count_below(ordered, _rounded_up(limits, ordered.itemsize))
    start, past_zero = arrays.count_below(ordered, np.array([-np.inf, 0]), inclusive=True)
    negatives, stop = arrays.count_below(ordered, np.array([0, np.inf]))
    rest = [stop - start, past_zero - negatives, nans, start + len(ordered) - stop]
    return np.concatenate([np.minimum(np.maximum(below, start), stop) - start, rest])
