"""`sw.histogram`: every finite value counted once, in any dtype and at any size."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import checks, progress
from ..errors import Error
from ..model.layer import Layer
from ..model.modules import unreadable
from ..model.parts import each_chunk, pieces
from ..numerics import arrays, devices, parallel
from ..numerics.arrays import Floats, Ints
from ..numerics.binning import COUNTING, EvenBins, count_below, edges_for, sampled_places

MAX_BINS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Histogram:
    """What `sw.histogram` returns.

    Bin `i` holds `edges[i] <= x < edges[i + 1]`, and the last also holds its right edge, as in numpy. Far outliers get
    a wide first or last bin, so that the other bins stay narrow.

    Attributes:
        counts: How many finite values each bin holds, zeros included.
        edges: The bins' edges, one more than there are bins.
        zeros: How many values are zero.
        nans: How many values are NaN.
        infs: How many values are infinite.
        tails: Whether the first bin, and whether the last, is a wide one for outliers.

    Example:
        >>> sw.histogram(torch.arange(5.0), bins=2)
        <Histogram: 5 values from 0 to 4 in 2 bins; 1 zeros, 0 NaN, 0 infinite>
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
    """Count every finite value of a tensor into bins, on its own device. NaN and infinite values are counted apart.

    Args:
        tensor: A tensor or an array, of any shape and any real dtype.
        bins: The number of bins, up to 100,000.

    Returns:
        A `Histogram`, which `sw.plots.histogram` draws.

    Example:
        >>> counted = sw.histogram(torch.tensor([0.0, 1.0, 3.0, 4.0, 4.0, torch.nan]), bins=2)
        >>> counted.edges.tolist(), counted.counts.tolist(), counted.nans
        ([0.0, 2.0, 4.0], [2, 3], 1)
    """
    bins = checks.whole("bins", bins, 1, MAX_BINS)
    values = _flat(tensor)
    parts = arrays.in_chunks(values)
    plain = _plain_range(values)
    ranges = [plain] if plain else parallel.each(_finite_range, parts, COUNTING)
    edges, tails = edges_for(values, *_joined(ranges), bins)
    if plain and (even := EvenBins.fitting(values, edges)):
        totals = np.zeros(bins + 1, np.int64)
        for done, part in enumerate(parts):  # its steps are too short for threads to help
            progress.report(COUNTING, done / len(parts))
            totals += even.count(part)
        return Histogram(totals[:-1], even.exact(edges), int(totals[-1]), 0, 0, tails)
    counted = count_below(parts, edges[1:-1])
    counts = np.diff(counted.below, prepend=0, append=counted.finite)
    return Histogram(counts, edges, counted.zeros, counted.nans, counted.infs, tails)


def layer_edges(layer: Layer, bins: int, span: tuple[float, float] | None = None) -> tuple[Floats, tuple[bool, bool]]:
    """The edges and tails of its histogram, without reading it whole. `span` is its finite range, if that is known."""
    span = span or _joined(each_chunk(_finite_range, layer, COUNTING))
    sample = pieces(layer, sampled_places(layer.size), 1) if len(layer.slabs()) > 1 else layer.read()
    return edges_for(sample.reshape(-1), *span, bins)


def _joined(ranges: Iterable[tuple[float, float] | None]) -> tuple[float, float]:
    found = [each for each in ranges if each]
    return min((low for low, _ in found), default=0.0), max((high for _, high in found), default=0.0)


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
    return devices.for_work(values.detach()).reshape(-1)


def _plain_range(values: torch.Tensor) -> tuple[float, float] | None:
    """The range in one quick call, where all values are finite and torch can."""
    if not len(values) or not values.is_floating_point() or values.element_size() < 2:
        return None
    low, high = map(float, values.aminmax())
    return (low, high) if math.isfinite(low) and math.isfinite(high) else None


def _finite_range(chunk: torch.Tensor) -> tuple[float, float] | None:
    values = arrays.numbers(chunk)
    low, high = float(values.min()), float(values.max())
    if math.isfinite(low) and math.isfinite(high):
        return low, high
    finite = arrays.finite(values)
    return (float(finite.min()), float(finite.max())) if len(finite) else None
