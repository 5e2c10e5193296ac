"""An export: a pruned model's weights, its masks and its recipe in one folder, written a layer at a time."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from .. import progress
from ..checkpoints import mask_file, peft_adapter
from ..checkpoints.coded_layers import coded_tensors
from ..checkpoints.folders import COMPACT, WEIGHTS, file_names
from ..checkpoints.safetensors_file import Append, writing
from ..checkpoints.transformers_adapter.compressed_tensors import write_precision
from ..checkpoints.transformers_adapter.saving import missing_processor, wrapper_warnings
from ..errors import Error
from ..model.layer import Layer
from ..model.lazy_tensors import without_reading
from ..model.masking import MaskCache
from ..model.model import Model
from ..model.quantised import Quantised
from ..model.reparametrised import direction_and_length
from ..numerics import arrays, devices
from ..numerics.masks import PackedMask
from ..paths import replacing
from ..pruning.cut import Cut
from ..pruning.recipe import to_fields
from ..pruning.recipe_file import RECIPE, recipe_text
from ..running.runnable import ModelFile
from .card_file import README, inherited_metadata, write_card
from .companions import is_licence, write_companions
from .export_layout import compact_header_size, contents, for_other_loaders, keys_of, needed_extras
from .overwriting import Overwriting
from .shards import split, write_index


@dataclass(frozen=True)
class Draft:
    """An export that has all but its card, and is not in place yet."""

    folder: Path
    base: Model  # what the files of weights hold: the model, without any adapter that lies beside them
    weights: str  # the name of their file, or the name that it would have without shards
    bytes: int
    metadata: Mapping[str, Any]  # what its card takes over from the source's
    facts: Sequence[str] = ()  # what another runtime's file adds to the card


def write_export(
    model: Model,
    cut: Cut,
    masks: MaskCache,
    folder: Path,
    weights: str | ModelFile,
    finish: Callable[[Draft], str],
    *,
    overwrite: bool,
    shard_bytes: float,
) -> list[str]:
    """`weights` names the file that `model` is written to, or is another runtime's. Returns warnings on the folder.

    `finish` checks the draft, and returns the text of its card.
    """
    is_bare, facts = (weights.is_self_contained, weights.facts) if isinstance(weights, ModelFile) else (False, [])
    made, weights = (weights.files, weights.path.name) if isinstance(weights, ModelFile) else ([], weights)
    compact, is_ordinary = weights == COMPACT, weights == WEIGHTS
    if broken := next((layer for layer in model.layers.values() if layer.unreadable), None):
        raise Error(f"Cannot export {broken.name!r}: {broken.unreadable}.")
    extras = without_reading(model.extras)
    if sparse := next((key for key, value in extras.items() if value.layout != torch.strided), None):
        raise Error(f"Cannot export the sparse buffer {sparse!r}. Make it dense, or register it with persistent=False.")
    model = model if compact else for_other_loaders(model)
    base, adapter = peft_adapter.split(model) if is_ordinary else (model, None)
    with replacing(folder, overwrite=overwrite, superseded=lambda: overwriting.superseded(draft)) as draft:
        draft.mkdir()
        sentences = write_companions(base, draft, only_licence=is_bare)
        is_cast = bool(cut.rounding and not cut.rounding.precision.is_scaled and not made)
        sentences += [] if is_bare else write_precision(base, draft, is_cast=is_cast, compact=compact)
        if is_ordinary and peft_adapter.is_adapter_among(model, file_names(draft)):
            weights = peft_adapter.WEIGHTS
        if adapter:
            adapter.write(draft)
        peft_adapter.point_at_base(draft, folder)
        overwriting = Overwriting(folder, base, weights)
        overwriting.superseded(draft)  # what it refuses is refused before the weights are written
        shards = split(base, shard_bytes) if weights == WEIGHTS else {}
        parts = shards or ({} if made else {weights: base})
        if shards:
            write_index(shards, draft)
        for file in made:
            shutil.copyfile(file, draft / file.name)
        files = sorted({*parts, *(name for name in file_names(draft) if name != README and not is_licence(name))})
        _write_weights_and_masks(model, parts, cut, masks, draft, overwriting.own_files(files, draft))
        (draft / RECIPE).write_text(recipe_text(to_fields(cut.recipe), cut.step), encoding="utf-8")
        size = sum(file.stat().st_size for file in made or [draft / name for name in parts])
        card = finish(Draft(draft, base, weights, size, inherited_metadata(base, draft), facts))
        sentences += write_card(card, draft, folder, is_source=overwriting.is_source)
        for name in filter(is_licence, file_names(draft)):
            if (folder / name).exists():  # people edit these
                (draft / name).unlink()
    sentences += wrapper_warnings(base) if is_ordinary else []
    sentences += [] if is_bare else missing_processor(base, folder)
    return sentences + overwriting.warnings(files)


def _write_weights_and_masks(
    model: Model, parts: Mapping[str, Model], cut: Cut, masks: MaskCache, draft: Path, files: Sequence[str]
) -> None:
    """A mask is written beside its layer, while it is at hand."""
    # In a narrowed model, nothing is left to mask.
    masked, kept = ({}, {}) if cut.ranking.structure else (cut.masked_layers, cut.kept)
    shapes = {name: model.layers[name].shape for name in masked}
    left = dict.fromkeys(name for name, loses in masked.items() if loses)
    with mask_file.writing_masks(draft, shapes, left, files) as write_mask:
        done = chain.from_iterable(
            _write_tensors(part, model, kept, masks, draft / name) for name, part in parts.items()
        )
        for name in chain(done, shapes):
            if name in left:
                del left[name]
                write_mask(name, torch.from_numpy(masks.packed(name).bits))


def _write_tensors(model: Model, masked: Model, kept: Mapping[str, int], masks: MaskCache, path: Path) -> Iterator[str]:
    """`model` is `masked`, or the part of it that goes into this file. Yields each layer's name once it is written."""
    compact = path.name == COMPACT
    selected = [masked.layers[name] for name in kept]
    bitmasks = {each.name: kept[each.name] for each in selected if compact and kept[each.name] < each.size}
    entries, metadata = contents(model, bitmasks if compact else None)
    header_size = compact_header_size(model, selected) if compact else 0
    extras = dict(needed_extras(model) if compact else model.extras)
    places = {name: place for place, name in enumerate(masked.layers)}
    with writing(path, entries, metadata, header_size) as write:
        for layer in model.layers.values():
            progress.report("Exporting", places.get(layer.name, 0) / len(places))
            keys = keys_of(model, layer, compact=compact)
            if layer.length_key:
                direction, extras[layer.length_key] = direction_and_length(layer.read(), extras[layer.length_key])
            if isinstance(layer.fetch, Quantised):
                mask = masks.packed(layer.name).rows().to(layer.work_device) if layer.name in bitmasks else None
                for key, tensor in coded_tensors(keys[0], layer.fetch, mask):
                    write(key, tensor)
            elif layer.name in bitmasks:
                _write_kept(write, layer, keys[0], masks.packed(layer.name))
            elif layer.length_key:
                write(keys[0], direction)
            else:
                _write_whole(write, layer, keys)
            yield layer.name
        for key, tensor in extras.items():
            write(key, devices.for_work(tensor))


def _write_whole(write: Append, layer: Layer, keys: tuple[str, ...]) -> None:
    for rows in layer.slabs():
        values = layer.read(rows)
        for key in keys:
            write(key, values)


def _write_kept(write: Append, layer: Layer, key: str, mask: PackedMask) -> None:
    for rows in layer.slabs():
        bits = layer.read(rows).view(arrays.INTEGER_OF_SIZE[layer.dtype.itemsize])  # 8-bit floats cannot be indexed
        write(f"{key}:values", bits[mask.rows(rows).to(bits.device)])
    write(f"{key}:mask", torch.from_numpy(mask.bits))
