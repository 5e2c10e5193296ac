"""Masks as bits, and values with a mask applied."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from . import arrays


def pack(mask: torch.Tensor) -> NDArray[np.uint8]:
    """Pack eight weights into a byte, row-major as stored, with the first in the lowest bit."""
    return np.packbits(arrays.host(mask), axis=None, bitorder="little")


def unpack(packed: NDArray[np.uint8], shape: tuple[int, ...]) -> torch.Tensor:
    size = math.prod(shape)
    if packed.shape != (math.ceil(size / 8),):
        raise ValueError(f"{packed.size} bytes for a mask of shape {shape}")
    flat = np.unpackbits(packed, count=size, bitorder="little")
    return torch.from_numpy(flat.view(np.bool_)).reshape(shape)


@dataclass(frozen=True)
class PackedMask:
    """A mask as `pack` leaves it, of which a few rows can be had at a time."""

    bits: NDArray[np.uint8]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, slabs: Iterable[torch.Tensor], shape: tuple[int, ...]) -> "PackedMask":
        """Pack a mask that is given some rows at a time."""
        bits, done = np.zeros(math.ceil(math.prod(shape) / 8), np.uint8), 0
        for slab in slabs:
            flat = arrays.host(slab).ravel()
            own = np.packbits(np.append(np.zeros(done % 8, np.bool_), flat) if done % 8 else flat, bitorder="little")
            bits[done // 8 : done // 8 + len(own)] |= own
            done += len(flat)
        return cls(bits, shape)

    def rows(self, rows: slice = slice(None)) -> torch.Tensor:
        """Unpack some rows, on the CPU."""
        if not self.shape:
            return unpack(self.bits, ())
        (first, end, step), width = rows.indices(self.shape[0]), math.prod(self.shape[1:])
        count, (start, skipped) = max(0, end - first), divmod(first * width, 8)
        flat = np.unpackbits(self.bits[start:], count=skipped + count * width, bitorder="little")[skipped:]
        return torch.from_numpy(flat.view(np.bool_)).reshape(count, *self.shape[1:])[::step]


def masked(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """A pruned copy. Multiplying the bits by 0 or 1 is quick, and right for infinities and for every dtype."""
    return (values.view(arrays.INTEGER_OF_SIZE[values.element_size()]) * mask).view(values.dtype)
