"""Tensors that are kept in a temporary file, so that memory does not grow with their number."""

import math
import tempfile
import threading
import weakref
from dataclasses import dataclass

import torch

from ..errors import Error
from . import devices

MAX_BYTES_IN_MEMORY = 2**24


class Spill:
    """The file has no name, and goes when nothing refers to it any more."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MAX_BYTES_IN_MEMORY)  # noqa: SIM115 - closed by the finaliser
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, values: torch.Tensor) -> "Spilled":
        raw = devices.for_work(values).cpu().contiguous().view(-1).view(torch.uint8).numpy()
        try:
            with self._lock:
                start = self._file.seek(0, 2)
                if start + len(raw) > MAX_BYTES_IN_MEMORY:
                    self._file.rollover()
                self._file.write(raw.data)
                self._file.flush()
        except OSError as error:
            raise Error(
                f"Cannot write to a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space there, or set TMPDIR to another folder before Python starts."
            ) from error
        return Spilled(self, start, tuple(values.shape), values.dtype)

    def read(self, start: int, size: int) -> torch.Tensor:
        raw = torch.empty(size, dtype=torch.uint8, device="cpu")
        with self._lock:
            self._file.seek(start)
            self._file.readinto(raw.numpy().data)
        return raw


@dataclass(frozen=True)
class Spilled:
    spill: Spill
    start: int
    shape: tuple[int, ...]
    dtype: torch.dtype

    def __call__(self, rows: slice = slice(None)) -> torch.Tensor:
        """Some rows, on the CPU."""
        first, end, step = rows.indices(self.shape[0])
        count, row_bytes = max(0, end - first), math.prod(self.shape[1:]) * self.dtype.itemsize
        raw = self.spill.read(self.start + first * row_bytes, count * row_bytes)
        return raw.view(self.dtype).view(count, *self.shape[1:])[::step]
