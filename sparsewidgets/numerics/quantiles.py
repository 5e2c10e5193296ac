"""Exact order statistics of more keys than can be sorted at once.

Counting the keys' leading bits shows which narrow range of keys holds each wanted rank. While those ranges hold too
many keys, they are split by further bits. A last pass keeps what lies inside them, and only that is sorted together.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from . import arrays
from .arrays import Array, Ints

Chunk = Callable[[], Array]  # makes its keys anew, so that they may be sorted in place

MAX_KEPT = 2**24
_LEADING_BITS = 21
_LABEL = "Ranking weights"


@dataclass(frozen=True)
class Split:
    """For each group (row) and rank (column): how many of its keys are taken, and a key that none of those exceeds.

    Keys below `limits` are all taken. Of those equal to it, the first ones may be.
    """

    counts: Ints
    limits: Ints


@dataclass(frozen=True)
class _Ranges:
    """For each rank, the keys whose bits above `shift` equal its prefix; `offsets` is its place among those."""

    shift: int
    prefixes: Ints
    offsets: Ints
    sizes: Ints

    def distinct(self) -> tuple[Ints, Ints, Ints, Ints]:
        """The lowest key, highest key and size of each distinct range, and which of them each rank lies in."""
        prefixes, first, which = np.unique(self.prefixes, return_index=True, return_inverse=True)
        lows = prefixes << self.shift
        return lows, lows + (2**self.shift - 1), self.sizes[first], which


class _Sieve:
    """Picks out the keys inside the ranges. A look-up by leading bits drops most others, so that few are sorted."""

    def __init__(self, ranges: _Ranges, bits: int) -> None:
        self._lows, self._highs, _, _ = ranges.distinct()
        self._shift = max(0, bits - _LEADING_BITS)
        self._gaps: NDArray[np.int16] | None = None
        if ranges.shift <= self._shift and len(self._lows) < np.iinfo(np.int16).max:
            wanted, self._wanted_of = np.unique(self._lows >> self._shift, return_inverse=True)
            # Leading bits that a range has get 0, and others the number of the gap that they lie in, from 1.
            widths = np.diff(wanted, prepend=0, append=2 ** (bits - self._shift))
            self._gaps = np.repeat(np.arange(1, len(widths) + 1, dtype=np.int16), widths)
            self._gaps[wanted] = 0

    def inside(self, keys: Array) -> tuple[Ints, Ints, Array]:
        """How many keys lie below each range, how many in it, and the keys in all of them, sorted."""
        keys, dropped_below = self._thinned(arrays.widen(keys))
        ordered = arrays.sort(keys, in_place=True)
        starts = arrays.count_below(ordered, self._lows)
        lengths = arrays.count_below(ordered, self._highs, inclusive=True) - starts
        if lengths.sum() < len(ordered):
            picks = np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
            ordered = ordered[arrays.beside(picks, ordered)]
        return starts + dropped_below, lengths, ordered

    def _thinned(self, keys: Array) -> tuple[Array, Ints | int]:
        # On a GPU, sorting everything is faster than sending the table to it.
        if self._gaps is None or not isinstance(keys, np.ndarray):
            return keys, 0
        gaps = self._gaps.take(keys >> self._shift, mode="clip")
        counts = torch.from_numpy(gaps).bincount(minlength=len(self._lows) + 2).numpy()
        return keys.compress(gaps == 0), counts[1:].cumsum()[self._wanted_of]


def split(groups: Sequence[Sequence[Chunk]], total: int, bits: int, ranks: Ints) -> Split:
    """Share out the `rank` smallest of `total` keys of `bits` bits, for each rank. Equal keys go in group order."""
    chunks = [chunk for group in groups for chunk in group]
    zeros = np.zeros_like(ranks)
    ranges = _Ranges(bits, zeros, np.maximum(ranks - 1, 0), zeros + total)
    # With more keys than counters, counting is faster than sorting. For 16-bit keys one count is already exact.
    if total > 2 ** min(bits, _LEADING_BITS):
        ranges = _narrowed(chunks, ranges, bits)
    while ranges.shift and ranges.distinct()[2].sum() > MAX_KEPT:
        ranges = _narrowed(chunks, ranges, bits)
    limits, below, equal = _resolve(chunks, ranges, bits)

    starts = np.cumsum([0] + [len(group) for group in groups[:-1]])
    below, equal = (np.add.reduceat(counts, starts, dtype=np.int64) for counts in (below, equal))
    ties_before = equal.cumsum(0) - equal
    ties_taken = (ranks - below.sum(0) - ties_before).clip(0, equal)
    return Split(below + ties_taken, limits - (ties_taken == 0))


def _narrowed(chunks: Sequence[Chunk], ranges: _Ranges, bits: int) -> _Ranges:
    lows, _, sizes, which = ranges.distinct()
    sieve = _Sieve(ranges, bits)
    # More counters miss the cache more, but on a large model they spare a whole further pass.
    counter_bits = 22 if sizes.sum() > 2**27 else _LEADING_BITS
    step = min(ranges.shift, max(1, counter_bits - (len(lows) - 1).bit_length()))
    shift = ranges.shift - step
    counters: dict[tuple[int, torch.device], torch.Tensor] = {}

    def count(chunk: Chunk) -> None:
        keys = chunk()
        if ranges.shift == bits:
            bins = keys >> shift if shift else keys
        else:
            _, lengths, inside = sieve.inside(keys)
            first_bins = np.repeat(np.arange(len(lows)) << step, lengths)
            bins = arrays.beside(first_bins, inside) + ((inside >> shift) & (2**step - 1))
        owner = (threading.get_ident(), arrays.as_tensor(bins).device)
        if owner not in counters:
            counters[owner] = torch.zeros(len(lows) << step, dtype=torch.int64, device=owner[1])
        arrays.tally(counters[owner], bins)

    list(arrays.each(count, chunks, _LABEL))
    counts = np.sum([arrays.host(counter) for counter in counters.values()], axis=0)
    running = counts.cumsum()
    places = (sizes.cumsum() - sizes)[which] + ranges.offsets
    bins = running.searchsorted(places, "right")
    prefixes = (ranges.prefixes << step) + (bins & (2**step - 1))
    return _Ranges(shift, prefixes, places - (running[bins] - counts[bins]), counts[bins])


def _resolve(chunks: Sequence[Chunk], ranges: _Ranges, bits: int) -> tuple[Ints, Ints, Ints]:
    """The key at each rank, and per chunk how many keys lie below it and how many equal it."""
    shape = (len(chunks), len(ranges.prefixes))
    below, equal = np.empty(shape, np.int64), np.empty(shape, np.int64)
    if not ranges.shift:
        for row, found in enumerate(arrays.each(lambda chunk: _around(chunk(), ranges.prefixes, bits), chunks, _LABEL)):
            below[row], equal[row] = found
        return ranges.prefixes, below, equal

    _, _, sizes, which = ranges.distinct()
    sieve = _Sieve(ranges, bits)

    def keep(row: int) -> NDArray[np.integer]:
        starts, lengths, inside = sieve.inside(chunks[row]())
        below[row] = (starts - (lengths.cumsum() - lengths))[which]
        return arrays.host(inside)

    kept = list(arrays.each(keep, range(len(chunks)), _LABEL))
    merged = np.concatenate(kept)
    merged.sort()
    limits = merged[(sizes.cumsum() - sizes)[which] + ranges.offsets]
    for row, inside in enumerate(kept):
        lower = inside.searchsorted(limits)
        below[row] += lower
        equal[row] = inside.searchsorted(limits, "right") - lower
    return limits.astype(np.int64), below, equal


def _around(keys: Array, limits: Ints, bits: int) -> tuple[Ints, Ints]:
    """How many keys lie below each limit, and how many equal it."""
    if bits < 16 and len(keys) > 2**bits:
        counter = torch.zeros(2**bits, dtype=torch.int64, device=arrays.as_tensor(keys).device)
        arrays.tally(counter, keys)
        counts = arrays.host(counter)
        return counts.cumsum()[limits] - counts[limits], counts[limits]
    ordered = arrays.sort(arrays.widen(keys), in_place=True)
    below = arrays.count_below(ordered, limits)
    return below, arrays.count_below(ordered, limits, inclusive=True) - below
