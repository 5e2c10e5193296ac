"""Quantised layers in an export: their tensors, which are laid out as compressed-tensors has them."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from ..errors import Error
from ..model.layer import Fetch
from ..model.layout import Layout
from ..model.quantised import Codes, Quantised
from ..numerics.masks import pack, unpack
from ..numerics.precisions import PRECISIONS, WORD_BYTES, Precision
from .checkpoint import CheckpointTensor
from .entries import Entry


def coded_entries(key: str, layer: Quantised, dtype: torch.dtype, kept: int | None) -> dict[str, Entry]:
    """With `kept`, only that many codes are stored, beside a bitmask."""
    precision, outputs, columns = layer.precision, layer.layout.outputs, layer.layout.columns
    entries = {f"{key}_scale": Entry(dtype, (outputs, columns // layer.group))}
    if kept is not None:
        sizes = {f"{key}:values": kept * precision.bits, f"{key}:mask": outputs * columns}
        return entries | {name: Entry(torch.uint8, (math.ceil(bits / 8),)) for name, bits in sizes.items()}
    if precision.format:
        return entries | {key: Entry(precision.format.dtype, (outputs, columns))}
    words = precision.row_bytes(columns) // WORD_BYTES
    return entries | {f"{key}_packed": Entry(torch.int32, (outputs, words)), f"{key}_shape": Entry(torch.int64, (2,))}


def coded_bytes(precision: Precision, outputs: int, columns: int, item_bytes: int) -> int:
    """The size of those tensors without a bitmask, or of the floats if the inputs fill no group."""
    if not outputs or not (group := precision.group_for(columns)):
        return outputs * columns * item_bytes
    shape = 0 if precision.format else 2 * torch.int64.itemsize
    return outputs * (precision.row_bytes(columns) + columns // group * item_bytes) + shape


def coded_tensors(key: str, layer: Quantised, mask: torch.Tensor | None) -> Iterator[tuple[str, torch.Tensor]]:
    precision, (codes, scales) = layer.precision, layer.read()
    yield f"{key}_scale", scales
    if mask is not None:
        kept = layer.layout.stored(codes)[mask.to(codes.device)]
        yield f"{key}:values", precision.pack(kept, math.ceil(len(kept) * precision.bits / 8))
        yield f"{key}:mask", torch.from_numpy(pack(mask))
    elif precision.format:
        yield key, codes
    else:
        yield f"{key}_packed", precision.pack(codes, precision.row_bytes(codes.shape[1]))
        yield f"{key}_shape", torch.tensor(codes.shape, device="cpu")


def description(layer: Quantised, kept: int | None) -> dict[str, Any]:
    facts = {"precision": layer.precision.name, "shape": layer.layout.shape, "group": layer.group}
    return facts if kept is None else facts | {"kept": kept}


def decoded(path: str, key: str, facts: dict[str, Any], layout: Layout, tensors: dict[str, CheckpointTensor]) -> None:
    """Put one tensor of values in the place of a layer's parts. Raises ValueError if they do not fit each other."""
    precision, group, kept = PRECISIONS[facts["precision"]], facts["group"], facts.get("kept")
    counts, dtype = [*layout.shape, group, 1 + (kept or 0)], tensors[f"{key}_scale"].dtype
    if any(type(count) is not int or count < 1 for count in counts) or layout.columns % group:
        raise ValueError(f"the shape of {key}")
    expected = coded_entries(key, Quantised(precision, layout, group, NotImplemented), dtype, kept)
    parts = {name: tensors.pop(name) for name in expected}
    found = {name: Entry(part.dtype, part.shape) for name, part in parts.items()}
    if found != expected or not (precision.is_scaled and dtype.is_floating_point and dtype.itemsize > 1):
        raise ValueError(f"the codes of {key}")
    fetches = {name.removeprefix(key): part.fetch for name, part in parts.items()}
    fetch = Quantised(precision, layout, group, partial(_read, f"{key!r} in {path}", precision, layout, kept, fetches))
    tensors[key] = CheckpointTensor(key, layout.shape, dtype, fetch, computed=True)


def _read(where: str, precision: Precision, layout: Layout, kept: int | None, parts: dict[str, Fetch]) -> Codes:
    if kept is None:
        packed = parts["" if precision.format else "_packed"]().view(torch.uint8)
        return Codes(precision.unpack(packed, layout.columns), parts["_scale"]())
    mask = unpack(parts[":mask"]().numpy(), layout.shape)
    if (count := int(mask.count_nonzero())) != kept:
        raise Error(f"{where} is damaged: it has {kept:,} values for {count:,} kept weights.")
    codes = precision.encode(torch.zeros(layout.shape, device="cpu"))
    codes[mask] = precision.unpack(parts[":values"](), kept)
    return Codes(layout.matrix(codes), parts["_scale"]())
