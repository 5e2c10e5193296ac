"""LAMP: each score squared, over the sum of the squares from it on, within its layer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...numerics import arrays
from ...numerics.arrays import Array, Floats, Ints
from ...numerics.keys import infinity_key, key_bits
from ...numerics.quantiles import Chunk, Part, Split, split
from ...workers import Workers

_PIECE = 2**15  # stays in a CPU's cache


class Lamp:
    """The LAMP scores of one layer, whose own scores must come in sorted pieces, the largest first."""

    def __init__(self) -> None:
        self._beyond = 0.0

    def of_keys(self, ascending: Array) -> Array:
        """Do as `of_scores` does, for the keys of float32 scores."""
        self.of_scores(arrays.native(arrays.as_tensor(ascending).view(torch.float32)))
        return ascending

    def of_scores(self, ascending: Array) -> Array:
        """Turn scores into LAMP scores in place. Infinities and NaN stay last."""
        end = arrays.count_true(ascending < np.inf)
        size = _PIECE if isinstance(ascending, np.ndarray) else max(end, 1)
        for stop in range(end, 0, -size) if end and ascending[end - 1] > 0 else ():
            piece = ascending[max(0, stop - size) : stop]
            squares = arrays.doubles(piece)
            squares *= squares
            before = squares.cumsum(0)
            self._beyond += float(before[-1])
            before -= squares
            squares /= self._beyond - before
            arrays.copy_into(piece, squares)
        return ascending


@dataclass(frozen=True)
class CountedLamp:
    """LAMP over runs of equal scores. The one that has m of its run from it on gets 1 / (m + `beyond`)."""

    first_keys: Ints  # of each run that can be pruned
    counts: Ints
    ends: Ints
    beyond: Floats  # the sum of the squares after the run, in units of its own square. NaN if all of it is alike

    @classmethod
    def of(cls, scores: NDArray[np.float32], counts: Ints, prunable: NDArray[np.bool_]) -> "CountedLamp":
        ordinary = (scores > 0) & (scores < np.inf)
        squares = np.square(np.where(ordinary, scores, 0), dtype=np.float64)
        after = np.append((squares * counts)[:0:-1].cumsum()[::-1], 0)
        beyond = np.divide(after, squares, out=np.full(len(scores), np.nan), where=ordinary)
        first = np.where(ordinary, (1 / (counts + beyond)).astype(np.float32), scores)
        keys = np.minimum(first.view(np.int32), infinity_key(torch.float32) + 1).astype(np.int64)
        return cls(keys[prunable], counts[prunable], counts[prunable].cumsum(), beyond[prunable])

    def up_to(self, limits: Ints) -> Ints:
        """How many have a float32 LAMP score whose key is at most each limit."""
        runs = self.first_keys.searchsorted(limits, "right") - 1
        keys = limits.clip(0, infinity_key(torch.float32) - 2).astype(np.int32)
        # Scores up to the middle between two floats are rounded to the lower.
        highest = (keys.view(np.float32).astype(np.float64) + (keys + 1).view(np.float32)) / 2
        above = np.fmax(np.ceil(1 / highest - self.beyond[runs]) - 1, 0)
        return np.where(runs < 0, 0, self.ends[runs] - np.minimum(above, self.counts[runs] - 1).astype(np.int64))


def lamp_split(layers: Sequence[Part], ranks: Ints, workers: Workers | None) -> Split:
    """Rank LAMP keys, of which each part makes one layer's. Each pass would sort anew, so a small model's are kept."""
    if not workers and sum(layer.keys for layer in layers) <= MAX_REMEMBERED:
        layers = [replace(layer, chunks=remembered(layer.chunks)) for layer in layers]
    return split([[layer] for layer in layers], key_bits(torch.float32), ranks, workers)


MAX_REMEMBERED = 2**27  # keys, at 2 bytes each


def remembered(make: Callable[[], Iterable[Chunk]]) -> Callable[[], Iterator[Chunk]]:
    """Cache sorted 32-bit keys between passes, with their upper halves as run lengths. A GPU makes its keys anew."""
    packed: list[tuple[NDArray[Any], NDArray[Any], NDArray[Any], int]] = []

    def chunks() -> Iterator[Chunk]:
        if packed:
            for uppers, lengths, lowers, weights in packed:
                unpacked = np.repeat(uppers << 16, lengths)
                unpacked |= lowers
                yield Chunk(unpacked, weights)
            return
        for keys, weights in make():
            if isinstance(keys, np.ndarray) and len(keys):
                uppers = keys >> 16
                starts = np.append(0, np.flatnonzero(uppers[1:] != uppers[:-1]) + 1)
                packed.append((uppers[starts], np.diff(starts, append=len(keys)), keys.astype(np.uint16), weights))
            yield Chunk(keys, weights)

    return chunks
