"""Masks as bits, and values with a mask applied."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from . import arrays


def pack(mask: torch.Tensor) -> NDArray[np.uint8]:
    """Eight weights a byte, row-major as stored, the first in the lowest bit."""
    return np.packbits(arrays.host(mask), axis=None, bitorder="little")


def unpack(packed: NDArray[np.uint8], shape: tuple[int, ...]) -> torch.Tensor:
    size = math.prod(shape)
    if packed.shape != (math.ceil(size / 8),):
        raise ValueError(f"{packed.size} bytes for a mask of shape {shape}")
    flat = np.unpackbits(packed, count=size, bitorder="little")
    return torch.from_numpy(flat.view(np.bool_)).reshape(shape)


def masked(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """A pruned copy. Multiplying the bits by 0 or 1 is quick, and right for infinities and for every dtype."""
    return (values.view(arrays.INTEGER_OF_SIZE[values.element_size()]) * mask).view(values.dtype)
