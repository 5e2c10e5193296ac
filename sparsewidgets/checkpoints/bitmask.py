"""A layer of a compact export: one bit for each weight, and the values of those that are kept."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..errors import Error
from ..model.layer import ALL_ROWS, Fetch
from ..numerics.arrays import Ints
from .checkpoint import CheckpointTensor
from .once import Once

_BLOCK_BYTES = 2**16  # of the mask, between two running counts of kept weights


def expanded(
    path: str, key: str, shape: list[int], values: CheckpointTensor, mask: CheckpointTensor
) -> CheckpointTensor:
    """Raises ValueError if the parts do not fit each other."""
    if any(type(side) is not int or side < 0 for side in shape):
        raise ValueError(f"the shape of {key}")
    size = math.prod(shape)
    if mask.dtype != torch.uint8 or mask.shape != ((size + 7) // 8,) or len(values.shape) != 1:
        raise ValueError(f"the mask of {key}")
    counts = Once(partial(_running_counts, path, key, mask.fetch, size, values.shape[0]))
    return CheckpointTensor(key, tuple(shape), values.dtype, _Expanded(tuple(shape), values.fetch, mask.fetch, counts))


class _Expanded(NamedTuple):
    """A `Fetch` that puts zeros between the kept values of some rows."""

    shape: tuple[int, ...]
    values: Fetch
    mask: Fetch
    kept_before_block: Callable[[], Ints]

    def __call__(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        if not self.shape:
            return self._flat(0, 1).reshape(())
        wanted, width = range(self.shape[0])[rows], math.prod(self.shape[1:])
        count = max(0, wanted.stop - wanted.start)
        flat = self._flat(wanted.start * width, (wanted.start + count) * width)
        return flat.reshape(count, *self.shape[1:])[:: wanted.step]

    def _flat(self, start: int, stop: int) -> torch.Tensor:
        block, skipped = divmod(start, 8 * _BLOCK_BYTES)
        bits = _bits(self.mask, block, stop)
        first = int(self.kept_before_block()[block]) + int(np.count_nonzero(bits[:skipped]))
        places = np.flatnonzero(bits[skipped:])
        values = self.values(slice(first, first + len(places)))
        if not len(places):
            return values.new_zeros(stop - start)
        # As integers of the same width, which works for every dtype.
        dense = np.zeros(stop - start, f"u{values.element_size()}")
        dense[places] = values.view(torch.uint8).numpy().view(dense.dtype)
        return torch.from_numpy(dense.view(np.uint8)).view(values.dtype)


def _bits(mask: Fetch, block: int, stop: int) -> NDArray[np.bool]:
    """Whether each weight is kept, from the start of a block up to the weight `stop`."""
    packed = mask(slice(block * _BLOCK_BYTES, (stop + 7) // 8)).numpy()
    return np.unpackbits(packed, count=stop - 8 * block * _BLOCK_BYTES, bitorder="little").view(bool)


def _running_counts(path: str, key: str, mask: Fetch, size: int, stored: int) -> Ints:
    """How many weights are kept before each block. That tells where a row's values start."""
    ends = range(8 * _BLOCK_BYTES, size + 8 * _BLOCK_BYTES, 8 * _BLOCK_BYTES)
    counts = np.cumsum([0, *(np.count_nonzero(_bits(mask, block, min(end, size))) for block, end in enumerate(ends))])
    if counts[-1] != stored:
        raise Error(f"{path} is damaged: {key!r} has {stored:,} values for {counts[-1]:,} kept weights.")
    return counts
