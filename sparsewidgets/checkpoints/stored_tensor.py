"""A tensor in a file: a small picklable reference, whose rows are read by position and never mapped."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..errors import Error
from ..model.layer import ALL_ROWS
from ..numerics import arrays
from ..numerics.arrays import Ints
from .checkpoint_file import CheckpointFile

_BYTE = torch.empty(0, dtype=torch.uint8, device="cpu")


class StoredTensor(NamedTuple):
    """A `Fetch`. Two that are equal are the same values, as tied weights are."""

    file: CheckpointFile
    start: int  # of its first value, in bytes
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in values
    swapped: bool = False  # the file's byte order is not the processor's

    @property
    def end(self) -> int:
        """Where its last value ends, in bytes."""
        return self.start + _span(self.shape, self.strides) * self.dtype.itemsize

    @property
    def interleaved(self) -> bool:
        """Whether the rows lie among each other, as in a transposed matrix. Then a few cost as much to read as all."""
        return len(self.shape) > 1 and self.shape[0] > 1 and _span(self.shape[1:], self.strides[1:]) > self.strides[0]

    def __call__(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        if not self.shape:
            return self._read()
        wanted, stride = range(self.shape[0])[rows], self.strides[0]
        return self._replace(
            start=self.start + wanted.start * stride * self.dtype.itemsize,
            shape=(len(wanted), *self.shape[1:]),
            strides=(stride * wanted.step, *self.strides[1:]),
        )._read()

    def pieces(self, starts: Ints, length: int) -> torch.Tensor | None:
        """A row of `length` values from each flat position. None unless the values are stored plainly."""
        if self.swapped or self.strides != row_major(self.shape):
            return None
        raw = self.file.read_pieces((self.start + starts * self.dtype.itemsize).tolist(), length * self.dtype.itemsize)
        return torch.frombuffer(raw, dtype=self.dtype).view(len(starts), length)

    def _read(self) -> torch.Tensor:
        size = self.end - self.start
        try:
            raw = arrays.empty_for(_BYTE, (size,), scratch=True)
        except MemoryError as error:
            raise Error(
                f"A tensor of {size / 1e9:,.1f} GB in {self.file.path} does not fit in memory. "
                "Leave that layer out, or use a machine with more memory."
            ) from error
        self.file.read_into(raw.numpy().data, self.start)
        if not size:
            return _BYTE.new_empty(self.shape, dtype=self.dtype)
        if self.swapped:
            raw.numpy().view(f"u{self.dtype.to_real().itemsize}").byteswap(inplace=True)
        values = raw.view(self.dtype).as_strided(self.shape, self.strides)
        # A narrow view would keep all the bytes between its values alive.
        return values.clone() if values.nbytes < size else values


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of a contiguous tensor."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The number of values from the first to the last, with any gaps."""
    return 0 if 0 in shape else 1 + sum((side - 1) * stride for side, stride in zip(shape, strides, strict=True))


@dataclass(frozen=True)
class Entry:
    """What a file's header says of a tensor."""

    dtype: torch.dtype
    shape: tuple[int, ...]

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize
