"""A layer as the bytes of a GGUF tensor, and back."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from ...errors import Error
from ...model.layer import Layer
from ...model.quantised import Quantised
from .layout import BLOCK, Placement

#: Types of tensor go by the names that the gguf package has for them.
FLOAT_TYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_BLOCK_BYTES = {"Q8_0": 2 + BLOCK, "Q4_0": 2 + BLOCK // 2, "IQ4_NL": 2 + BLOCK // 2}  # an fp16 scale, then the codes

Bytes = NDArray[np.uint8]


def byte_shape(shape: tuple[int, ...], kind: str) -> tuple[int, ...]:
    row = shape[-1] * FLOAT_TYPES[kind].itemsize if kind in FLOAT_TYPES else shape[-1] // BLOCK * _BLOCK_BYTES[kind]
    return (*shape[:-1], row)


def byte_count(shape: tuple[int, ...], kind: str) -> int:
    return math.prod(byte_shape(shape, kind))


def packed(layer: Layer, place: Placement, kind: str, offset: float) -> Bytes:
    """The file holds each value plus `offset`. Codes are written as they are, so that nothing is rounded twice."""
    if kind in FLOAT_TYPES:
        values = layer.read().cpu()
        stored = (values.float() + offset if offset else values).to(FLOAT_TYPES[kind])
        if stored.dtype != values.dtype and (stored.isinf() & values.isfinite()).any():
            raise Error(f"{layer.name!r} has weights that are too large for fp16. Choose bf16.")
        return _placed(stored, place).contiguous().view(torch.uint8).numpy()
    assert isinstance(layer.fetch, Quantised)
    codes, scales = (each.cpu() for each in layer.fetch.read())
    # A block of padding has a scale of 0, so its codes do not matter.
    blocks = _placed(codes ^ 128 if kind == "Q8_0" else codes, place).unflatten(1, (-1, BLOCK))
    if kind != "Q8_0":
        blocks = blocks[..., : BLOCK // 2] | blocks[..., BLOCK // 2 :] << 4
    scales = _placed(scales.half(), place, BLOCK)[..., None].contiguous().view(torch.uint8)
    return torch.cat([scales, blocks], -1).flatten(1).numpy()


def unpacked(content: Bytes, place: Placement, kind: str, offset: float) -> torch.Tensor:
    """The layer's values in float32, as the gguf package reads them."""
    from gguf import GGMLQuantizationType
    from gguf.quants import dequantize

    values = torch.from_numpy(dequantize(content.reshape(byte_shape(place.shape, kind)), GGMLQuantizationType[kind]))
    if place.rows is not None:
        values = values[place.rows]
    if place.columns is not None:
        values = values[:, place.columns]
    return values - offset if offset else values


def _placed(values: torch.Tensor, place: Placement, per_column: int = 1) -> torch.Tensor:
    if place.rows is not None:
        whole = values.new_zeros(place.shape[0], *values.shape[1:])
        return whole.index_copy_(0, torch.from_numpy(place.rows), values)
    if place.columns is not None:
        whole = values.new_zeros(place.shape[0], place.shape[1] // per_column)
        return whole.index_copy_(1, torch.from_numpy(place.columns[::per_column] // per_column), values)
    return values
