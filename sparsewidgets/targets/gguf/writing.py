"""A finished model as a GGUF file, written a tensor at a time."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from ... import progress
from ...model import limits
from ...model.layer import Layer, Whole
from ...model.model import Model
from ...paths.scratch import Scratch
from ...pruning.cut import Cut
from .contents import Contents, aligned
from .families import UNEVEN
from .layout import Placement
from .packing import byte_count, byte_shape, packed, unpacked
from .runtime import NAME, GgufFile
from .settings import Value

_UNEVEN = (
    f"Its blocks differ in size, so the file's architecture is {UNEVEN}, which is Llama's with sizes for each block."
)


def layers_in(model: Model, cut: Cut, contents: Contents) -> dict[str, Layer]:
    """The finished model's layers, by their names in the dense one."""
    return {name: model.layer(cut.removal.new_name(name, cut.ranking.model)) for name in contents.types}


def write_gguf(model: Model, cut: Cut) -> GgufFile:
    """The layers that the file holds as codes are rounded already."""
    from gguf import GGMLQuantizationType, GGUFValueType, GGUFWriter

    contents, scratch = Contents(cut), Scratch()
    path, layers = scratch.folder / NAME, layers_in(model, cut, contents)
    writer = GGUFWriter(path, contents.layout.architecture)
    for key, value in contents.values.items():
        writer.add_key_value(key, value, GGUFValueType[_type_of(value)])
    for name, shape, kind in contents.tensors:
        stored = byte_shape(shape, kind)
        writer.add_tensor_info(name, stored, np.dtype(np.uint8), byte_count(shape, kind), GGMLQuantizationType[kind])
    # Float32 holds every value of the file exactly.
    wide = limits.fits_in_memory(model.layers.values(), 3)
    start, read_back = contents.header_bytes, {}
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for done, (name, layer) in enumerate(layers.items()):
            progress.report("Exporting to GGUF", done / len(layers))
            place, kind = contents.layout.placements[name], contents.types[name]
            # Gemma's norms multiply by 1 plus their weights.
            offset = float(contents.layout.family.is_gemma and name.endswith("norm.weight"))
            writer.write_tensor_data(packed(layer, place, kind, offset))
            dtype = torch.float32 if wide else cut.ranking.model.layer(name).dtype
            read = partial(_read, scratch, start, place, kind, offset, dtype)
            read_back[layer.name] = replace(layer, fetch=Whole(read), dtype=dtype, computed=True, files=None)
            start += aligned(byte_count(place.shape, kind))
        for values in contents.settings.tensors.values():
            writer.write_tensor_data(values.numpy())
    finally:
        writer.close()
    assert path.stat().st_size == contents.bytes
    facts = [_UNEVEN] if contents.layout.architecture == UNEVEN else []
    return GgufFile(path, [], scratch, facts, replace(model, layers={name: read_back[name] for name in model.layers}))


def _type_of(value: Value) -> str:
    kinds = {str: "STRING", bool: "BOOL", int: "UINT32", float: "FLOAT32"}
    return kinds.get(type(value), "ARRAY")


def _read(scratch: Scratch, start: int, place: Placement, kind: str, offset: float, dtype: torch.dtype) -> torch.Tensor:
    content = np.fromfile(scratch.folder / NAME, np.uint8, byte_count(place.shape, kind), offset=start)
    return unpacked(content, place, kind, offset).to(dtype)
