"""Scores as integers. Without its sign, a float's bit pattern sorts as its magnitude does."""

import functools
import math
from collections.abc import Iterable

import numpy as np
import torch

from . import arrays
from .arrays import Array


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
