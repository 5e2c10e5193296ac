"""A run's gradients, kept sorted, so that what a cast does to a step's values is a search and not a pass."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..errors import Error
from ..numerics.formats import Limits
from .formats import dense_floats

MAX_VALUES = 200_000_000
BINS_PER_OCTAVE = 2
LOWEST_OCTAVE = -150
# The bins cover every magnitude that float32 has.
BIN_EDGES = np.exp2(np.arange(LOWEST_OCTAVE * BINS_PER_OCTAVE, 128 * BINS_PER_OCTAVE + 1) / BINS_PER_OCTAVE)


@dataclass(frozen=True)
class Spectra:
    """Histograms of magnitude, as rows × kinds × bins. A step shows one row, moved up by some octaves."""

    kinds: tuple[str, ...]
    counts: np.ndarray
    row: np.ndarray
    octaves: np.ndarray


class Pools:
    """Sets of float32 gradients. Of each, the finite nonzero magnitudes lie sorted in one long array."""

    def __init__(self, values: Sequence[np.ndarray]) -> None:
        self.values = values
        sets = [np.sort(abs(each[np.isfinite(each) & (each != 0)])) for each in values]
        self.sizes = np.array([len(each) for each in values])
        self.broken = np.array([len(each) - np.isfinite(each).sum() for each in values])
        self.peaks = np.where(self.broken, np.nan, [each[-1] if len(each) else 0 for each in sets]).astype(np.float32)
        self.starts = np.cumsum([0, *map(len, sets)])
        self.sorted = np.concatenate([*sets, np.zeros(1, np.float32)])
        self.counts = np.array([np.diff(np.searchsorted(each, BIN_EDGES)) for each in sets], np.uint32)


@dataclass(frozen=True)
class Windows:
    """For each step, its largest micro-batch as a pool times a factor, and the norm of the micro-batches' mean."""

    pools: Pools
    row: np.ndarray
    factor: np.ndarray
    norm: np.ndarray

    @property
    def peaks(self) -> np.ndarray:
        return np.asarray(self.pools.peaks[self.row] * self.factor)

    def fates(self, scales: np.ndarray, limits: Limits) -> dict[str, np.ndarray]:
        """The number of values in each of the first steps, and the shares that are lost, subnormal and not finite."""
        pools, row, factor = self.pools, self.row[: len(scales)], self.factor[: len(scales)]
        first, end, scales = pools.starts[row], pools.starts[row + 1], scales.astype(np.float32)

        def below(limit: float) -> np.ndarray:
            found = first
            for bit in reversed(range(int((end - first).max()).bit_length())):
                further = np.minimum(found + (1 << bit), end)
                found = np.where(pools.sorted[further - 1] * factor * scales < limit, further, found)
            return np.asarray(found - first)

        kept, normal, finite = map(below, limits)
        sizes = pools.sizes[row]
        counts = {"lost": kept, "subnormal": normal - kept, "overflowed": end - first - finite + pools.broken[row]}
        return {"values": sizes} | {name: count / sizes for name, count in counts.items()}

    def spectra(self, scales: np.ndarray) -> Spectra:
        octaves = np.log2(self.factor[: len(scales)]) + np.log2(scales)
        return Spectra(("gradients",), self.pools.counts[:, None], self.row[: len(scales)], octaves)


def given_pools(batches: Sequence[Any]) -> Pools:
    """A copy of the user's gradients. Each batch's are a tensor, or a dict or list of them."""
    values, total = [], 0
    for place, batch in enumerate(batches):
        parts = list(_parts(batch))
        total += sum(math.prod(getattr(part, "shape", ())) for part in parts)
        if total > MAX_VALUES:
            raise Error(f"A scenario holds at most {MAX_VALUES:,} gradient values. Pass fewer steps, or fewer layers.")
        flat = [dense_floats(part, f"The gradients of step {place}").float().flatten().cpu() for part in parts]
        if not sum(map(len, flat)):
            raise Error(f"Step {place} has no gradient values. Were they collected after backward()?")
        values.append(torch.cat(flat).numpy())
    return Pools(values)


def given_windows(pools: Pools, accumulate: int) -> Windows:
    """Each `accumulate` batches make a step. A short last window is averaged over what it has."""
    rows, shares, norms = [], [], []
    for start in range(0, len(pools.values), accumulate):
        window = pools.values[start : start + accumulate]
        if len({len(each) for each in window}) > 1:
            raise Error(f"The gradients from batch {start} on differ in size, so they cannot be accumulated.")
        rows.append(start + int(pools.peaks[start : start + accumulate].argmax()))
        shares.append(1 / len(window))
        total = sum((each.astype(np.float64) for each in window), np.zeros(1))
        norms.append(math.sqrt(np.square(total).sum()) / len(window))
    return Windows(pools, np.array(rows), np.array(shares, np.float32), np.array(norms))


def _parts(batch: Any) -> Iterator[Any]:
    if isinstance(batch, Mapping | list | tuple):
        for item in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _parts(item)
    elif batch is not None:
        yield batch
