"""The header of a safetensors file, as references to its tensors.

The library's own reader maps the whole file and does not tell where a tensor lies, so the header is parsed here.
"""

import json
import math
import sys
from typing import Any

import torch

from ..errors import Error
from ..model import limits
from .checkpoint import Checkpoint, in_file
from .checkpoint_file import CheckpointFile
from .export_metadata import with_metadata
from .key_names import natural
from .stored_tensor import StoredTensor, row_major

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
