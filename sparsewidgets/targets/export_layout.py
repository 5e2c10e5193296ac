"""Which tensors an export holds, under which keys. export_metadata.py reads this format."""

import json
import math
from collections.abc import Hashable, Mapping, Sequence

import torch

from ..checkpoints import export_metadata
from ..checkpoints.coded_layers import coded_entries, description
from ..checkpoints.safetensors_file import header
from ..checkpoints.stored_tensor import Entry
from ..checkpoints.transformers_adapter.compressed_tensors import not_held
from ..checkpoints.transformers_adapter.saving import is_hugging_face
from ..model.layer import Layer
from ..model.lazy_tensors import LazyTensors, Unread, without_reading
from ..model.model import Model
from ..model.modules import unreadable
from ..model.quantised import Quantised, as_floats, quantised_layers


def keys_of(model: Model, layer: Layer, *, compact: bool) -> tuple[str, ...]:
    """Tied weights stand under each name, as `load_state_dict` expects, except where the reader ties them itself."""
    keys = layer.keys or (layer.name, *layer.aliases)
    return keys[:1] if compact or (is_hugging_face(model) and not layer.keys) else keys


def needed_extras(model: Model) -> LazyTensors:
    """Without what a checkpoint holds but the model never reads, such as GPT-2's stored attention masks."""
    needed = {_place(buffer) for buffer in without_reading(model.buffers).values()}
    lengths = {layer.length_key for layer in model.layers.values()}
    stored = {key: value for key, value in without_reading(model.extras).items() if _place(value) is not None}
    return LazyTensors({key: value for key, value in stored.items() if key in lengths or _place(value) in needed})


def _place(tensor: torch.Tensor | Unread) -> Hashable | None:
    """Where its values are. None if it has none that can be read."""
    if isinstance(tensor, Unread):
        return tensor.memory
    return None if unreadable(tensor) else tensor.data_ptr()


def contents(model: Model, kept: Mapping[str, int] | None) -> tuple[dict[str, Entry], dict[str, str]]:
    """The entries and the metadata. `kept` makes it compact, and counts the kept weights of the bitmask layers."""
    entries: dict[str, Entry] = {}
    layers, bitmask, quantised, ties = {}, {}, {}, {}
    for layer in model.layers.values():
        keys = keys_of(model, layer, compact=kept is not None)
        aliases = list(layer.keys[1:] if layer.keys else layer.aliases)
        layout = {flag: True for flag in ("transposed", "stacked") if getattr(layer.layout, flag)}
        optional = {"groups": layer.layout.groups} if layer.layout.groups > 1 else {}
        layers[keys[0]] = {"kind": layer.kind, "type": layer.type, **layout, **optional, "aliases": aliases}
        ties.update({alias: keys[0] for alias in aliases if alias not in keys})
        if isinstance(layer.fetch, Quantised):
            count = (kept or {}).get(layer.name)
            quantised[keys[0]] = description(layer.fetch, count)
            entries |= coded_entries(keys[0], layer.fetch, layer.dtype, count)
        elif kept is not None and layer.name in kept:
            bitmask[keys[0]] = {"shape": layer.shape}
            entries[f"{keys[0]}:values"] = Entry(layer.dtype, (kept[layer.name],))
            entries[f"{keys[0]}:mask"] = Entry(torch.uint8, (math.ceil(layer.size / 8),))
        else:
            entries.update(dict.fromkeys(keys, Entry(layer.dtype, layer.shape)))
    extras = without_reading(model.extras if kept is None else needed_extras(model))
    entries.update({key: Entry(value.dtype, tuple(value.shape)) for key, value in extras.items()})
    ours = {"version": export_metadata.VERSION, "layers": layers, "bitmask": bitmask}
    ours |= {"narrowed": model.narrowed} if model.narrowed is not None else {}
    ours |= {"quantised": quantised} if quantised else {}
    return entries, {**ties, "format": "pt", export_metadata.KEY: json.dumps(ours, separators=(",", ":"))}


def for_other_loaders(model: Model) -> Model:
    """As an export that is not compact holds it: with floats wherever its loader could not read codes."""
    if not (quantised := quantised_layers(model)):
        return model
    layers, precision = [model.layers[name] for name in quantised], next(iter(quantised.values())).precision
    return as_floats(model, [layer.name for layer in not_held(model, layers, precision)])


def export_size(model: Model, *, compact: bool = False) -> int:
    """The bytes of an export's file of weights. A compact one is taken to have no masks."""
    entries, metadata = contents(model, {}) if compact else contents(for_other_loaders(model), None)
    room = compact_header_size(model, []) if compact else len(header(entries, metadata)[0])
    return room + sum(entry.bytes for entry in entries.values())


def compact_header_size(model: Model, selected: Sequence[Layer]) -> int:
    """Room for the longest header that any sparsity gives. The file is padded to it, so its size is known ahead."""
    # Codes have other entries with a mask than without one, so they get room for both.
    all_kept = {layer.name: layer.size for layer in selected}
    ends = [all_kept, {}] if quantised_layers(model) else [all_kept]
    return sum(len(header(*contents(model, kept), widest=True)[0]) for kept in ends)
