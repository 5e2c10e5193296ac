"""Writing a safetensors file piece by piece. The library's own writer needs every tensor in memory at once."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import torch

from ..errors import Error
from ..numerics.formats import dtype_name
from .entries import Entry
from .safetensors_reader import DTYPE_CODES


class Append(Protocol):
    def __call__(self, key: str, piece: torch.Tensor) -> None:
        """Add the next values of a tensor, in row-major order."""


def header(
    entries: Mapping[str, Entry], metadata: Mapping[str, str], *, size: int = 0, widest: bool = False
) -> tuple[bytes, dict[str, int]]:
    """The header, padded to `size`, and where each tensor starts after it. `widest` gives offsets the most digits."""
    starts, described, end = {}, {}, 0
    total = sum(entry.bytes for entry in entries.values())
    # Wider types first keeps every tensor aligned.
    for key, entry in sorted(entries.items(), key=lambda item: -item[1].dtype.itemsize):
        starts[key], end = end, end + entry.bytes
        span = [total, total] if widest else [starts[key], end]
        described[key] = {"dtype": DTYPE_CODES.get(dtype_name(entry.dtype)), "shape": entry.shape, "data_offsets": span}
    text = json.dumps({"__metadata__": metadata, **described}, separators=(",", ":")).encode()
    text = text.ljust(max(size - 8, math.ceil(len(text) / 8) * 8))
    return len(text).to_bytes(8, "little") + text, starts


@contextmanager
def writing(
    path: Path, entries: Mapping[str, Entry], metadata: Mapping[str, str], header_size: int = 0
) -> Iterator[Append]:
    for key, entry in entries.items():
        if dtype_name(entry.dtype) not in DTYPE_CODES:
            raise Error(f"{key!r} is {dtype_name(entry.dtype)}, which safetensors cannot hold. Convert it first.")
    head, places = header(entries, metadata, size=header_size)
    with path.open("wb") as file:

        def append(key: str, piece: torch.Tensor) -> None:
            file.seek(len(head) + places[key])
            if piece.numel():
                raw = piece.detach().resolve_conj().cpu().contiguous().view(-1).view(torch.uint8)
                places[key] += file.write(raw.numpy().data)

        file.write(head)
        yield append
        file.flush()
        os.fsync(file.fileno())
