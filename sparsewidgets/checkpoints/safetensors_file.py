"""The safetensors format: a header as references to its tensors, and a file that is written piece by piece.

The library's own reader maps the whole file and does not tell where a tensor lies. Its writer needs every tensor in
memory at once.
"""

import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import torch

from ..errors import Error
from ..model import limits
from ..numerics.formats import dtype_name
from .checkpoint import Checkpoint, in_file
from .checkpoint_file import CheckpointFile
from .export_metadata import with_metadata
from .key_names import natural
from .stored_tensor import Entry, StoredTensor, row_major

MAX_HEADER_BYTES = 100_000_000  # the format's own limit

# The format's code for each of torch's dtypes.
DTYPE_CODES = {
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{"bfloat16": "BF16", "bool": "BOOL", "complex64": "C64", "float8_e8m0fnu": "F8_E8M0"},
    **{"float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2"},
    **{"float8_e4m3fnuz": "F8_E4M3FNUZ", "float8_e5m2fnuz": "F8_E5M2FNUZ"},
}
_DTYPES = {code: getattr(torch, name, None) for name, code in (DTYPE_CODES | {"float4_e2m1fn_x2": "F4"}).items()}


def read_safetensors(file: CheckpointFile) -> Checkpoint:
    stored, metadata = read_header(file)
    return with_metadata(file.path, {key: in_file(key, tensor) for key, tensor in stored.items()}, metadata)


def read_header(file: CheckpointFile) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    """The tensors by key, and the metadata."""
    try:
        header, start = _parsed(file)
        metadata = header.pop("__metadata__", None) or {}
        if not all(isinstance(value, str) for value in metadata.values()):
            raise ValueError("its metadata is not all text")
        limits.check_count(file.path, len(header))
        stored = {key: _reference(file, start, key, header[key]) for key in sorted(header, key=natural)}
        for tensor in sorted(stored.values(), key=lambda tensor: (tensor.start, tensor.end)):
            if tensor.start != start:
                raise ValueError("its tensors overlap or leave gaps")
            start = tensor.end
        if start != file.size:
            raise ValueError(f"it has {file.size:,} bytes, and its header describes {start:,}")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        reason = error if isinstance(error, ValueError) else "its header is malformed"
        raise Error(f"{file.path} is a cut-off or damaged safetensors file ({reason}). Download it again.") from error
    return stored, metadata


def _parsed(file: CheckpointFile) -> tuple[dict[str, Any], int]:
    """The header as JSON, and where the values start."""
    with file.reading() as stream:
        length = int.from_bytes(stream.read(8), "little")
        if length > min(MAX_HEADER_BYTES, file.size - 8):
            raise ValueError(f"its header is said to have {length:,} bytes")
        return json.loads(stream.read(length).decode()), 8 + length


def _reference(file: CheckpointFile, start: int, key: str, entry: dict[str, Any]) -> StoredTensor:
    code, shape, (first, last) = entry["dtype"], tuple(entry["shape"]), entry["data_offsets"]
    counts = (*shape, first, last)
    if len(shape) > limits.MAX_DEPTH or any(type(count) is not int or count < 0 for count in counts):
        raise ValueError(f"the shape or the place of {key!r:.80} is not valid")
    if (dtype := _DTYPES.get(code)) is None:
        raise Error(
            f"{file.path} holds {key!r:.80} as {code!r:.20}, a dtype that this version of torch lacks. "
            "Upgrade torch, or load the float model."
        )
    if code == "F4":  # the file counts values, and torch counts pairs of them
        shape = (*shape[:-1], shape[-1] // 2)
    # An empty tensor's other sides take no bytes, but torch must still be able to multiply them.
    if last - first != math.prod(shape) * dtype.itemsize or math.prod(filter(None, shape)) > sys.maxsize:
        raise ValueError(f"the shape of {key!r:.80} does not fit its bytes")
    return StoredTensor(file, start + first, dtype, shape, row_major(shape), sys.byteorder != "little")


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
