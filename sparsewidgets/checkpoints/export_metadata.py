"""The metadata of safetensors files: ties, and what our own exports say about layers and bitmask storage."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

import torch

from ..errors import Error
from ..model.experts import with_experts
from ..model.layer import Kind
from ..model.layout import Layout
from ..model.lazy_tensors import LazyTensors
from ..model.model import Model
from ..model.resizing import is_kept_heads
from .checkpoint import Checkpoint, CheckpointTensor
from .coded_layers import decoded, expanded
from .key_names import natural

KEY = "sparsewidgets"
VERSION = 3


def with_metadata(path: str, tensors: dict[str, CheckpointTensor], metadata: Mapping[str, str]) -> Checkpoint:
    try:
        ours: dict[str, Any] = json.loads(metadata[KEY]) if KEY in metadata else {"version": VERSION}
        if ours["version"] > VERSION:
            raise Error(
                f"{path} is in version {ours['version']} of the export format, and this sparsewidgets reads up to "
                f"version {VERSION}. Upgrade sparsewidgets."
            )
        for key, packing in ours.get("bitmask", {}).items():
            tensors[key] = expanded(
                path, key, packing["shape"], tensors.pop(f"{key}:values"), tensors.pop(f"{key}:mask")
            )
        described, narrowed = ours.get("layers", {}), ours.get("narrowed")
        for key, facts in ours.get("quantised", {}).items():
            _check(described[key], key, tuple(facts["shape"]))
            decoded(path, key, facts, _layout(described[key], tuple(facts["shape"])), tensors)
        if narrowed is not None and not is_kept_blocks(narrowed):
            raise ValueError("the blocks that are kept")
        for key, facts in described.items():
            _check(facts, key, tensors[key if key in tensors else metadata[key]].shape)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Error(f"The {KEY} metadata of {path} is damaged ({error!r:.120}). Export it again.") from error
    if "quantised" in ours:  # they were put at the end
        tensors = {key: tensors[key] for key in sorted(tensors, key=natural)}
    # safetensors stores tied tensors once, and lists the other names.
    dropped = {
        name: tensors[kept] for name, kept in sorted(metadata.items()) if kept in tensors and name not in tensors
    }
    tensors |= {name: value for name, value in dropped.items() if name != "format"}
    stored = Counter(facts["precision"] for facts in ours.get("quantised", {}).values())
    notes = [f"{count:,} layers are stored in {name}, and are read as their values." for name, count in stored.items()]
    return Checkpoint(tensors, notes, described=described, narrowed=narrowed)


def is_kept_blocks(narrowed: Mapping[str, Any]) -> bool:
    return all(is_kept_heads(kept) or (kept and set(map(type, kept)) <= {bool, dict}) for kept in narrowed.values())


def _layout(facts: dict[str, Any], shape: tuple[int, ...]) -> Layout:
    return Layout(shape, bool(facts.get("transposed")), facts.get("groups", 1), "stacked" in facts)


def _check(facts: dict[str, Any], key: str, shape: tuple[int, ...]) -> None:
    groups, aliases = facts.get("groups", 1), facts.get("aliases", [])
    names = [facts["type"], *aliases]
    if facts["kind"] not in get_args(Kind) or not isinstance(aliases, list) or any(type(n) is not str for n in names):
        raise ValueError(f"the kind, type or aliases of {key}")
    if type(groups) is not int or groups < 1:
        raise ValueError(f"the groups of {key}")
    if "stacked" in facts and (len(shape) != 3 or shape[0] != groups):
        raise ValueError(f"the experts of {key}")
    if facts.get("transposed") and (len(shape) < 2 or shape[0] % groups):
        raise ValueError(f"the layout of {key}")


def from_description(
    name: str, checkpoint: Checkpoint, plain: Mapping[str, CheckpointTensor], device: torch.device | None
) -> Model:
    """`plain` has the same tensors with reparametrisations resolved."""
    normed = {whole.weight_norm[1].memory: (key, whole) for key, whole in plain.items() if whole.weight_norm}
    layers, seen, lengths = {}, set[str](), dict[str, torch.Tensor]()
    for key, facts in checkpoint.described.items():
        own, tensor = normed.get(checkpoint.tensors[key].memory, (key, checkpoint.tensors[key]))
        if key not in seen:
            layout = _layout(facts, tensor.shape)
            aliases = tuple(alias for alias in facts.get("aliases", ()) if alias != key)
            layer = replace(tensor.layer(own, facts["kind"], facts["type"], layout, device), aliases=aliases)
            layers[own] = tensor.exported(layer, lengths)
            seen.update((key, *aliases, *lengths))
    memories = {checkpoint.tensors[key].memory for key in checkpoint.described}
    rest = {key: value for key, value in checkpoint.tensors.items() if key not in seen and value.memory not in memories}
    extras = {key: value.lazily() for key, value in rest.items()}
    buffers = LazyTensors({key: extras[key] for key, value in rest.items() if value.key == key})
    return Model(
        name, with_experts(layers), buffers, "the export's own description", extras=LazyTensors(extras | lengths)
    )
