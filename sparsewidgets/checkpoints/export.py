"""An export: a pruned model's weights, its masks and its recipe in one folder, written a layer at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from .. import progress
from ..errors import Error
from ..model.layer import Layer
from ..model.lazy_tensors import without_reading
from ..model.model import Model
from ..model.weight_norm import direction_and_length
from ..numerics import arrays, devices
from ..numerics.masks import pack
from ..paths import replacing
from . import mask_file
from .export_layout import compact_header_size, contents, keys_of, needed_extras
from .folders import WEIGHT_FILES
from .safetensors_writer import Append, writing
from .transformers_adapter.saving import write_companions

WEIGHTS, COMPACT, RECIPE = "model.safetensors", "model.bitmask.safetensors", "recipe.json"


@dataclass(frozen=True)
class Pruning:
    """How a model was pruned."""

    recipe: str  # the text of its file
    step: int | None
    kept: Mapping[str, int]  # how many weights each selected layer keeps
    masked_layers: Sequence[str]  # the selected layers, and the biases that go with them
    mask: Callable[[str], torch.Tensor]


def write_export(model: Model, pruning: Pruning, folder: Path, *, overwrite: bool, compact: bool) -> None:
    """`model` has the pruned weights."""
    if broken := next((layer for layer in model.layers.values() if layer.unreadable), None):
        raise Error(f"Cannot export {broken.name!r}: {broken.unreadable}.")
    extras = without_reading(model.extras)
    if sparse := next((key for key, value in extras.items() if value.layout != torch.strided), None):
        raise Error(f"Cannot export the sparse buffer {sparse!r}. Make it dense, or register it with persistent=False.")
    # An earlier export's other form would be found in place of this one.
    superseded = [WEIGHTS, COMPACT] if (folder / mask_file.NAME).is_file() else []
    ahead = [name for name in WEIGHT_FILES[: WEIGHT_FILES.index(COMPACT)] if name not in superseded]
    if compact and (other := next((name for name in ahead if (folder / name).exists()), None)):
        raise Error(f"{folder} holds {other}, which would be read in place of a compact export. Choose another folder.")

    with replacing(folder, overwrite=overwrite, superseded=superseded) as draft:
        draft.mkdir()
        _write_tensors(model, pruning, draft, compact=compact)
        (draft / RECIPE).write_text(pruning.recipe, encoding="utf-8")
        write_companions(model, draft)


def _write_tensors(model: Model, pruning: Pruning, folder: Path, *, compact: bool) -> None:
    selected = [model.layers[name] for name in pruning.kept]
    bitmasks = {each.name: kept for each in selected if compact and (kept := pruning.kept[each.name]) < each.size}
    entries, metadata = contents(model, bitmasks if compact else None)
    header_size = compact_header_size(model, selected) if compact else 0
    shapes = {name: model.layers[name].shape for name in pruning.masked_layers}
    extras = dict(needed_extras(model) if compact else model.extras)
    with (
        writing(folder / (COMPACT if compact else WEIGHTS), entries, metadata, header_size) as write,
        mask_file.writing_masks(folder, shapes, pruning.step) as write_mask,
    ):
        for done, layer in enumerate(model.layers.values()):
            progress.report("Exporting", done / len(model.layers))
            keys = keys_of(model, layer, compact=compact)
            if layer.length_key:
                direction, extras[layer.length_key] = direction_and_length(layer.read(), extras[layer.length_key])
            if layer.name in bitmasks:
                _write_kept(write, layer, keys[0], pruning.mask(layer.name))
            elif layer.length_key:
                write(keys[0], direction)
            else:
                _write_whole(write, layer, keys)
            if layer.name in shapes:
                write_mask(layer.name, torch.from_numpy(pack(pruning.mask(layer.name))))
        for key, tensor in extras.items():
            write(key, devices.for_work(tensor))


def _write_whole(write: Append, layer: Layer, keys: tuple[str, ...]) -> None:
    for rows in layer.slabs():
        values = layer.read(rows)
        for key in keys:
            write(key, values)


def _write_kept(write: Append, layer: Layer, key: str, mask: torch.Tensor) -> None:
    for rows in layer.slabs():
        bits = layer.read(rows).view(arrays.INTEGER_OF_SIZE[layer.dtype.itemsize])  # 8-bit floats cannot be indexed
        write(f"{key}:values", bits[mask[rows] if mask.ndim else mask])
    write(f"{key}:mask", torch.from_numpy(pack(mask)))
