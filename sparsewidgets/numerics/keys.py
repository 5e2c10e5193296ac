"""Scores as integer keys, and counts of them. Without its sign, a float's bit pattern sorts as its magnitude does."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from . import arrays
from .arrays import Array, Ints


def common_dtype(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    """The narrowest float type that holds all of these exactly. bfloat16 holds every 8-bit float."""
    return functools.reduce(torch.promote_types, {torch.bfloat16 if each.itemsize == 1 else each for each in dtypes})


def key_bits(dtype: torch.dtype) -> int:
    return dtype.itemsize * 8 - 1


@functools.cache
def infinity_key(dtype: torch.dtype) -> int:
    return int(arrays.bits(torch.full((1,), math.inf, dtype=dtype, device="cpu"))[0])


def to_keys(scores: torch.Tensor) -> Array:
    """A new flat array that sorts as |scores| does, with infinity and then NaN last. All NaN are equal."""
    keys: Array = arrays.bits(scores.reshape(-1)) & (2 ** key_bits(scores.dtype) - 1)
    nan = infinity_key(scores.dtype) + 1
    if not isinstance(keys, np.ndarray):
        return keys.clamp_(max=nan)
    if keys.max() > nan:
        keys.clip(max=nan, out=keys)
    return keys


@dataclass(frozen=True)
class KeyCounts:
    """How often each key occurs. Keys of 16 bits have so few values that this holds all there is to rank."""

    keys: Ints  # rising
    counts: Ints

    @classmethod
    def of(cls, chunks: Iterable[Array], bits: int) -> "KeyCounts":
        counts = np.zeros(2**bits, np.int64)
        for keys in chunks:
            counts += arrays.occurrences(keys, len(counts))
        keys = np.flatnonzero(counts)
        return cls(keys, counts[keys])

    def up_to(self, limits: Ints) -> Ints:
        """How many keys are at most each limit."""
        return self._running[self.keys.searchsorted(limits, "right")]

    def kth_smallest(self, k: int) -> int:
        """The k-th smallest key, counting from 1."""
        return int(self.keys[self._running.searchsorted(k) - 1])

    @cached_property
    def _running(self) -> Ints:
        return np.append(0, self.counts.cumsum())
