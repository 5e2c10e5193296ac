"""Exact order statistics of more keys than can be sorted at once.

Counting the keys' leading bits shows which narrow range of keys holds each wanted rank. While those ranges hold too
many keys, they are split by further bits. A last pass keeps what lies inside them, and only that is sorted together.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from .. import progress
from ..workers import Workers
from . import arrays, parallel
from .arrays import Array, Ints

R = TypeVar("R")

MAX_KEPT = 2**24
RANKING = "Ranking weights"
_LEADING_BITS = 21
_MAX_BATCH = 2**27  # weights
_SHARE_SENT = 2**-11  # of the keys, at most, from workers


class Chunk(NamedTuple):
    """Keys that each stand for as many weights, such as those of a block. They may be sorted in place."""

    keys: Array
    weights: int = 1


@dataclass(frozen=True)
class Part:
    """Some of a group's keys, which `chunks` makes anew for each pass."""

    chunks: Callable[[], Iterable[Chunk]]
    keys: int
    weights: int


@dataclass(frozen=True)
class Split:
    """For each group (row) and rank (column): how many of its weights are taken, and a key that none of those exceeds.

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
        self._bits, self._shift = bits, max(0, bits - _LEADING_BITS)
        self._thins = ranges.shift <= self._shift and len(self._lows) < np.iinfo(np.int16).max
        self._wanted, self._wanted_of = np.unique(self._lows >> self._shift, return_inverse=True)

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
        if not self._thins or not isinstance(keys, np.ndarray):
            return keys, 0
        gaps = self._gaps.take(keys >> self._shift, mode="clip")
        counts = arrays.occurrences(gaps, len(self._lows) + 2)
        return keys.compress(gaps == 0), counts[1:].cumsum()[self._wanted_of]

    @cached_property
    def _gaps(self) -> NDArray[np.int16]:
        """Leading bits that a range has get 0, and others the number of the gap that they lie in, from 1."""
        widths = np.diff(self._wanted, prepend=0, append=2 ** (self._bits - self._shift))
        gaps = np.repeat(np.arange(1, len(widths) + 1, dtype=np.int16), widths)
        gaps[self._wanted] = 0
        return gaps


@dataclass(frozen=True)
class _Counters:
    """Most are zero or small, so they travel from a worker in a hundredth of their size."""

    counts: NDArray[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        narrow = self.counts.astype(np.min_scalar_type(self.counts.max()))
        return _inflated, (zlib.compress(narrow.view(np.uint8).reshape(len(narrow), -1).T.tobytes(), 1), narrow.dtype)


def _inflated(planes: bytes, dtype: np.dtype[Any]) -> _Counters:
    raw = np.frombuffer(zlib.decompress(planes), np.uint8).reshape(dtype.itemsize, -1)
    return _Counters(raw.T.copy().view(dtype).ravel().astype(np.int64))


Batch = Sequence[tuple[int, Part]]  # with the number of its group


class _Passes:
    """Passes over all the keys, in batches that are large enough to be worth a set of counters each."""

    def __init__(self, groups: Sequence[Sequence[Part]], workers: Workers | None) -> None:
        parts = [(number, part) for number, group in enumerate(groups) for part in group]
        sizes = [part.weights for _, part in parts]
        self.groups, self.keys, self.weights = len(groups), sum(part.keys for _, part in parts), sum(sizes)
        threads = parallel.threads(workers)
        size = min(_MAX_BATCH, self.weights / (1 if threads == 1 else 2 * threads))
        self._batches = parallel.batches(parts, sizes, max(size, arrays.CHUNK))
        self._workers, self._done = workers, 0

    def run(self, function: Callable[[Batch], R], take: Callable[[R], object], *, to_come: int) -> None:
        """`to_come` is how many further passes are expected, for the progress."""
        sizes = [sum(part.weights for _, part in batch) for batch in self._batches]
        with progress.stage(self._done, self._done + 1 + to_come):
            for result in parallel.each(function, self._batches, RANKING, sizes=sizes, workers=self._workers):
                take(result)
        self._done += 1


def split(groups: Sequence[Sequence[Part]], bits: int, ranks: Ints, workers: Workers | None = None) -> Split:
    """For each rank, share out that many weights, those of the smallest keys. Equal keys go in group order."""
    passes, zeros = _Passes(groups, workers), np.zeros_like(ranks)
    ranges = _Ranges(bits, zeros, np.maximum(ranks - 1, 0), zeros + passes.weights)
    max_kept = min(MAX_KEPT, passes.keys * _SHARE_SENT) if workers else MAX_KEPT
    # With more keys than counters, counting is faster than sorting.
    if passes.keys > 2**_LEADING_BITS:
        ranges = _narrowed(passes, ranges, bits, to_come=1 + (passes.keys > 16 * max_kept))
    while ranges.shift and ranges.distinct()[2].sum() * (passes.keys / passes.weights) > max_kept:
        ranges = _narrowed(passes, ranges, bits, to_come=1)
    return _shared(ranks, *_resolved(passes, ranges, bits))


def split_counted(groups: Sequence[Callable[[Ints], Ints]], bits: int, ranks: Ints) -> Split:
    """Do as `split` does, for groups that can tell how many of their weights have a key up to any limits."""
    limits = np.zeros_like(ranks)
    for bit in reversed(range(bits)):
        progress.check()
        tried = limits + (2**bit - 1)
        limits = np.where(sum(up_to(tried) for up_to in groups) < ranks, tried + 1, limits)
    below = np.stack([up_to(limits - 1) for up_to in groups])
    return _shared(ranks, limits, below, np.stack([up_to(limits) for up_to in groups]) - below)


def _shared(ranks: Ints, limits: Ints, below: Ints, equal: Ints) -> Split:
    ties_before = equal.cumsum(0) - equal
    ties_taken = (ranks - below.sum(0) - ties_before).clip(0, equal)
    return Split(below + ties_taken, limits - (ties_taken == 0))


def _chunks_of(batch: Batch) -> Iterator[tuple[int, Chunk]]:
    for group, part in batch:
        for chunk in part.chunks():
            progress.check()
            yield group, chunk


def _narrowed(passes: _Passes, ranges: _Ranges, bits: int, *, to_come: int) -> _Ranges:
    lows, _, sizes, which = ranges.distinct()
    # More counters miss the cache more, but on a large model they spare a whole further pass.
    counter_bits = 22 if sizes.sum() > 2**27 else min(_LEADING_BITS, max(14, math.ceil(math.log2(passes.keys))))
    step = min(ranges.shift, max(1, counter_bits - (len(lows) - 1).bit_length()))
    counts = np.zeros(len(lows) << step, np.int64)
    passes.run(partial(_count, ranges, bits, step), lambda more: np.add(counts, more.counts, counts), to_come=to_come)
    running = counts.cumsum()
    places = (sizes.cumsum() - sizes)[which] + ranges.offsets
    bins = running.searchsorted(places, "right")
    prefixes = (ranges.prefixes << step) + (bins & (2**step - 1))
    return _Ranges(ranges.shift - step, prefixes, places - (running[bins] - counts[bins]), counts[bins])


def _count(ranges: _Ranges, bits: int, step: int, batch: Batch) -> _Counters:
    """The weights in each range, by the next `step` bits of their keys."""
    sieve, shift, first_bins = _Sieve(ranges, bits), ranges.shift - step, np.arange(len(ranges.distinct()[0])) << step
    dtype = np.int32 if sum(part.weights for _, part in batch) < 2**31 else np.int64
    on_host: NDArray[Any] = np.zeros(len(first_bins) << step, dtype)
    counters = {torch.device("cpu"): torch.from_numpy(on_host)}
    for _, (keys, weights) in _chunks_of(batch):
        if ranges.shift == bits:
            keys >>= shift
        else:
            _, lengths, inside = sieve.inside(keys)
            keys = arrays.beside(np.repeat(first_bins, lengths), inside) + ((inside >> shift) & (2**step - 1))
        if (device := arrays.as_tensor(keys).device) not in counters:
            counters[device] = torch.zeros(len(on_host), dtype=torch.int64, device=device)
        arrays.tally(counters[device], keys, weights)
    for counts in list(counters.values())[1:]:
        on_host += arrays.host(counts)
    return _Counters(on_host)


@dataclass
class _Found:
    """One group's keys inside the ranges, sorted, and for each range its weights below it that are in no range.

    Where each range is a single key, only their weights are `inside`.
    """

    below: Ints
    inside: Ints
    kept: list[Chunk]


def _sift(ranges: _Ranges, bits: int, batch: Batch) -> dict[int, _Found]:
    sieve, count = _Sieve(ranges, bits), len(ranges.distinct()[0])
    found = defaultdict[int, _Found](lambda: _Found(np.zeros(count, np.int64), np.zeros(count, np.int64), []))
    for group, (keys, weights) in _chunks_of(batch):
        starts, lengths, inside = sieve.inside(keys)
        if ranges.shift:
            found[group].below += (starts - (lengths.cumsum() - lengths)) * weights
            found[group].kept.append(Chunk(arrays.host(inside), weights))
        else:
            found[group].below += starts * weights
            found[group].inside += lengths * weights
    return dict(found)


def _resolved(passes: _Passes, ranges: _Ranges, bits: int) -> tuple[Ints, Ints, Ints]:
    """The key at each rank, and per group how many weights lie below it and how many at it."""
    _, _, sizes, which = ranges.distinct()
    below, equal = np.zeros((2, passes.groups, len(which)), np.int64)
    kept: list[tuple[int, Chunk]] = []

    def take(by_group: dict[int, _Found]) -> None:
        for group, found in by_group.items():
            below[group] += found.below[which]
            equal[group] += found.inside[which]
            kept.extend((group, chunk) for chunk in found.kept)

    passes.run(partial(_sift, ranges, bits), take, to_come=0)
    if not ranges.shift:
        return ranges.prefixes, below, equal
    limits = _keys_at([chunk for _, chunk in kept], (sizes.cumsum() - sizes)[which] + ranges.offsets)
    for group, (keys, weights) in kept:
        lower = arrays.count_below(keys, limits)
        below[group] += lower * weights
        equal[group] += (arrays.count_below(keys, limits, inclusive=True) - lower) * weights
    return limits, below, equal


def _keys_at(chunks: Sequence[Chunk], places: Ints) -> Ints:
    """The keys of the weights at these places, if all were sorted."""
    keys: NDArray[Any] = np.concatenate([chunk.keys for chunk in chunks])
    if len({chunk.weights for chunk in chunks}) == 1:
        keys.sort()
        return keys[places // chunks[0].weights].astype(np.int64)
    sequence = keys.argsort()
    running = np.repeat([chunk.weights for chunk in chunks], [len(chunk.keys) for chunk in chunks])[sequence].cumsum()
    return keys[sequence[running.searchsorted(places, "right")]].astype(np.int64)
