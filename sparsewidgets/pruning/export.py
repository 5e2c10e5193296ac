"""`plan.save` and `sw.load_masks`: a pruned checkpoint, its masks and its recipe in one folder."""

import copy
import json
import math
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from .. import progress
from ..checkpoints import export_metadata
from ..checkpoints.export_layout import compact_header_size, contents, is_hugging_face, keys_of, needed_extras
from ..checkpoints.folders import WEIGHT_FILES
from ..checkpoints.safetensors_writer import Append, Entry, writing
from ..errors import Error
from ..model.layer import Layer
from ..model.model import Model
from ..model.weight_norm import lengths
from ..numerics.masks import masked, pack
from ..paths import PathLike, replacing, typed_path
from .masks import MASKS, MASKS_VERSION

# The first release kept these here, and pickles from it name this module.
from .masks import Masks as Masks
from .masks import _mask_output_projection as _mask_output_projection

if TYPE_CHECKING:
    from .plan import Plan

WEIGHTS, COMPACT, RECIPE = "model.safetensors", "model.bitmask.safetensors", "recipe.json"
_COMPANION_FILES = (
    "*config.json",
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "*_tokens*.json",
    "chat_template.*",
    "*.model",
    "*.spm",
    "normalizer.json",
)


def save(plan: "Plan", folder: PathLike, *, overwrite: bool, compact: bool) -> Path:
    ranking, target = plan.ranking, typed_path(folder)
    model = ranking.model
    if broken := next((layer for layer in model.layers.values() if layer.unreadable), None):
        raise Error(f"Cannot export {broken.name!r}: {broken.unreadable}.")
    if sparse := next((key for key, value in model.extras.items() if value.layout != torch.strided), None):
        raise Error(f"Cannot export the sparse buffer {sparse!r}. Make it dense, or register it with persistent=False.")
    counts = zip(ranking.layers, plan.counts.tolist(), strict=True)
    kept = {layer.name: layer.size - count for layer, count in counts if count} if compact else None
    masked_layers = {name: model.layers[name] for name in plan.masked_layers}
    mask_entries = {name: Entry(torch.uint8, (math.ceil(layer.size / 8),)) for name, layer in masked_layers.items()}
    shapes = {name: layer.shape for name, layer in masked_layers.items()}
    mask_facts = {export_metadata.KEY: json.dumps({"version": MASKS_VERSION, "step": plan.step, "masks": shapes})}
    header_size = compact_header_size(model, ranking.layers) if compact else 0
    # An earlier export's other form would be found in place of this one.
    superseded = [WEIGHTS, COMPACT] if (target / MASKS).is_file() else []

    ahead = [name for name in WEIGHT_FILES[: WEIGHT_FILES.index(COMPACT)] if name not in superseded]
    if compact and (other := next((name for name in ahead if (target / name).exists()), None)):
        raise Error(f"{target} holds {other}, which would be read in place of a compact export. Choose another folder.")

    with replacing(target, overwrite=overwrite, superseded=superseded) as draft:
        draft.mkdir()
        with (
            writing(draft / (COMPACT if compact else WEIGHTS), *contents(model, kept), header_size) as weights,
            writing(draft / MASKS, mask_entries, mask_facts) as masks,
        ):
            extras = needed_extras(model) if compact else dict(model.extras)
            for done, layer in enumerate(model.layers.values()):
                progress.report("Exporting", done / len(model.layers))
                mask = plan.mask(layer.name) if layer.name in masked_layers else None
                keys = keys_of(model, layer, compact=compact)
                as_bitmask = layer.name in (kept or ())
                if layer.length_key:
                    direction, extras[layer.length_key] = _normed(layer, mask, extras[layer.length_key])
                if layer.length_key and not as_bitmask:
                    weights(keys[0], direction)
                else:
                    _write_layer(weights, layer, keys, mask, as_bitmask=as_bitmask)
                if mask is not None:
                    masks(layer.name, torch.from_numpy(pack(mask)))
            for key, tensor in extras.items():
                weights(key, tensor)
        plan.recipe.save(draft / RECIPE)
        _write_config(model, draft)
    return target


def _normed(layer: Layer, mask: torch.Tensor | None, old: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The direction and the length of the pruned weights. torch divides by the direction's norm, so none may be 0."""
    values = layer.read() if mask is None else masked(layer.read(), mask)
    length = lengths(values, tuple(old.shape))
    return values.masked_fill(length == 0, 1), length.to(old.dtype)


def _write_layer(
    write: Append, layer: Layer, keys: tuple[str, ...], mask: torch.Tensor | None, *, as_bitmask: bool
) -> None:
    for rows in layer.slabs():
        values = layer.read(rows)
        if mask is not None:
            kept = mask[rows] if mask.ndim else mask
            values = values.view(_raw(values))[kept] if as_bitmask else masked(values, kept)
        for key in keys:
            write(f"{key}:values" if as_bitmask else key, values)
    if as_bitmask and mask is not None:
        write(f"{keys[0]}:mask", torch.from_numpy(pack(mask)))


def _raw(values: torch.Tensor) -> torch.dtype:
    return torch.uint8 if values.element_size() == 1 else values.dtype


def _write_config(model: Model, folder: Path) -> None:
    if model.path is not None and (model.config or is_hugging_face(model)):
        source = model.path if model.path.is_dir() else model.path.parent
        patterns = (*_COMPANION_FILES, "*.py") if "auto_map" in model.config else _COMPANION_FILES
        for file in {file for pattern in patterns for file in source.glob(pattern) if file.is_file()}:
            shutil.copyfile(file, folder / file.name)
    elif is_hugging_face(model):
        module: Any = model.module
        config = copy.deepcopy(module.config)
        config.architectures, config.dtype = [type(module).__name__], module.dtype
        config.save_pretrained(folder)
        if module.can_generate():
            module.generation_config.to_json_file(folder / "generation_config.json")
