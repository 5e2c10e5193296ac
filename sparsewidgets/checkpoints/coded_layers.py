"""The layers that an export stores in less room than their floats.

Quantised layers are laid out as compressed-tensors has them. A layer of a compact export has one bit for each weight,
and the values of those that are kept.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..errors import Error
from ..model.layer import ALL_ROWS, Fetch
from ..model.layout import Layout
from ..model.quantised import Codes, Quantised
from ..numerics.arrays import Ints
from ..numerics.masks import pack, unpack
from ..numerics.precisions import PRECISIONS, WORD_BYTES, Precision
from ..turns import lazily
from .checkpoint import CheckpointTensor
from .stored_tensor import Entry


def coded_entries(key: str, layer: Quantised, dtype: torch.dtype, kept: int | None) -> dict[str, Entry]:
    """The tensors that store a quantised layer. With `kept`, only that many codes are stored, beside a bitmask."""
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
    counts = lazily(partial(_running_counts, path, key, mask.fetch, size, values.shape[0]))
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
