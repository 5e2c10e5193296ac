"""A checkpoint with a config.json as a Model: the config's architecture, with the checkpoint's values."""

import math
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ... import progress
from ...errors import listed
from ...model.layer import Layer
from ...model.lazy_tensors import LazyTensors
from ...model.live import from_module
from ...model.model import CONFIG_UNUSED, Model
from ...model.modules import walk
from ...model.reparametrised import exported_as
from ...model.resizing import keep_blocks, shrink_to
from ..checkpoint import Checkpoint, CheckpointTensor, in_memory
from .internals import renamed
from .narrowed import record_shapes
from .saving import is_hugging_face
from .skeletons import skeletons

_MAX_MISSING_SHARE = 0.01  # of the architecture's values
_SAMPLED_ROWS = 16
_MIN_TRANSFORMERS = (5, 1)  # 4 has no rules for renaming tensors, and 5.0 loses GPT-2's head
_FROM_TIMM = (
    "it is timm's. Pass the module itself, from timm.create_model(name, pretrained=True), and its transform as "
    "sw.Examples(..., processor=)."
)


class _MismatchError(Exception):
    """The architecture is not that of the checkpoint."""


def from_config(
    name: str,
    checkpoint: Checkpoint,
    trusted: tuple[str, str | None] | None,
    device: torch.device | None,
    *,
    is_embedder: bool,
) -> Model | None:
    """None, with a note on why, where transformers is missing, lacks the architecture, or expects other tensors."""
    if "pretrained_cfg" in checkpoint.config and "model_type" not in checkpoint.config:
        checkpoint.notes.append(f"{CONFIG_UNUSED}: {_FROM_TIMM}")
    if "model_type" not in checkpoint.config or "input_features" in checkpoint.config:
        return None
    reasons = []
    if find_spec("transformers") is None:
        reasons.append("transformers is not installed (run: pip install transformers)")
    elif tuple(map(int, (installed := version("transformers")).split(".")[:2])) < _MIN_TRANSFORMERS:
        needed = ".".join(map(str, _MIN_TRANSFORMERS))
        reasons.append(f"that needs transformers {needed} or later, and {installed} is installed")
    else:
        progress.report("Reading the architecture")
        try:
            for skeleton in skeletons(
                checkpoint.config, trusted, max(len(checkpoint.tensors), 256), bare_first=is_embedder
            ):
                try:
                    if checkpoint.narrowed is not None:
                        keep_blocks(skeleton, checkpoint.narrowed)
                        _narrow(skeleton, checkpoint.tensors)
                    return _filled(name, skeleton, checkpoint.tensors, device)
                except _MismatchError as mismatch:
                    reasons.append(str(mismatch))
        except Exception as error:  # a config is free text, and each architecture has its own ways to refuse it
            reasons.append(f"{error}".strip().partition("\n")[0].rstrip(".")[:200] or type(error).__name__)
    checkpoint.notes.append(f"{CONFIG_UNUSED}: {next(iter(reasons), 'it names no known architecture')}.")
    return None


def _narrow(skeleton: Any, tensors: Mapping[str, CheckpointTensor]) -> None:
    """Shrink a skeleton to the checkpoint's sizes, which the config could not say."""
    found, _ = renamed(skeleton, set(skeleton.state_dict()), tensors)
    shrink_to(skeleton, {name: tensor.shape for name, tensor in found.items()})
    record_shapes(skeleton, skeleton.config)


def _filled(name: str, skeleton: Any, tensors: Mapping[str, CheckpointTensor], device: torch.device | None) -> Model:
    empty, owners = from_module(skeleton), dict(walk(skeleton))
    parameters = {each for layer in empty.layers.values() for each in layer.names}
    buffers = {prefix + own: (owner, own) for prefix, owner in owners.items() for own in owner._buffers}
    found, used = renamed(skeleton, parameters | buffers.keys(), tensors)
    found = {name: in_memory(name, each) for name, each in skeleton.named_parameters() if not each.is_meta} | found
    missing = _check_fit(empty, found, [value for key, value in tensors.items() if key not in used])

    def put(name: str, parameter: nn.Parameter | None) -> None:
        owner, dot, attribute = name.rpartition(".")
        owners[owner + dot]._parameters[attribute] = parameter

    for layer in empty.layers.values():
        present = [each for each in layer.names if each in found]
        for each in present[1:]:
            if not _same_values(found[present[0]], found[each]):  # transformers does not tie these either
                put(each, nn.Parameter(torch.empty(layer.shape, device="meta")))
        for each in () if present else layer.names:
            put(each, None)
    spare = {key: value for key, value in tensors.items() if key not in used}
    unused = [key for key, value in spare.items() if value.dtype.is_floating_point and not key.endswith("attn.bias")]
    extras = {key: value.lazily() for key, value in spare.items()}
    for full, (owner, own) in buffers.items():
        if full in found and own in owner._non_persistent_buffers_set:
            extras[found[full].key] = found[full].lazily()
        elif full in found:
            extras[found[full].key] = owner._buffers[own] = found[full].read()
    empty = from_module(skeleton)
    lengths: dict[str, torch.Tensor] = {}
    layers = {name: _layer(layer, found, lengths, device) for name, layer in empty.layers.items()}
    notes = [f"{empty.name} does not use {listed(unused)}, so they are not counted."] if unused else []
    notes += [f"The checkpoint lacks {listed(missing)}, which {empty.name} has."] if missing else []
    structure = f"config.json, as transformers' {empty.name}"
    return Model(name, layers, empty.buffers, structure, skeleton, LazyTensors(extras | lengths), notes=tuple(notes))


def _check_fit(empty: Model, found: Mapping[str, CheckpointTensor], unused: list[CheckpointTensor]) -> list[str]:
    """Raise if the checkpoint does not fit the architecture, or return the few parameters that it may lack."""
    missing = []
    for layer in empty.layers.values():
        present = [found[each] for each in layer.names if each in found]
        missing += [] if present else [layer]
        for tensor in present:
            if tensor.shape != layer.shape or not tensor.dtype.is_floating_point:
                raise _MismatchError(f"{tensor.key!r} is not a float tensor of shape {layer.shape}, as in {empty.name}")
    needed = any(layer.kind not in ("other", "embedding") for layer in missing)
    if needed or sum(layer.size for layer in missing) > _MAX_MISSING_SHARE * empty.total_parameters:
        raise _MismatchError(f"the checkpoint lacks {listed([layer.name for layer in missing])} of {empty.name}")
    if sum(math.prod(tensor.shape) for tensor in unused if len(tensor.shape) != 4) > empty.total_parameters:
        raise _MismatchError(f"{empty.name} would use less than half of the checkpoint")
    return [layer.name for layer in missing]


def _same_values(first: CheckpointTensor, other: CheckpointTensor) -> bool:
    """Only some rows are compared, so that neither tensor is read whole."""
    if first.memory == other.memory or first.unreadable or other.unreadable or not first.shape:
        return True
    step = first.shape[0] // _SAMPLED_ROWS + 1
    samples = [slice(row, row + 1) for row in range(0, first.shape[0], step)]
    if first.computed or other.computed:
        samples = [slice(None, None, step)]
    return all(torch.equal(first.fetch(rows).double(), other.fetch(rows).double()) for rows in samples)


def _layer(
    empty: Layer, found: Mapping[str, CheckpointTensor], lengths: dict[str, torch.Tensor], device: torch.device | None
) -> Layer:
    present = [found[each] for each in empty.names if each in found]
    layer = replace(
        present[0].layer(empty.name, empty.kind, empty.type, empty.layout, device),
        requires_grad=empty.requires_grad,
        aliases=empty.aliases,
        keys=tuple(dict.fromkeys(tensor.key for tensor in present)),
    )
    if not (empty.computed and present[0].weight_norm):
        return layer
    length, direction = present[0].weight_norm
    return exported_as(layer, (length.key, direction.key), length.read(), lengths)


def with_pretrained_settings(model: Model, folder: Path, origin: str) -> Model:
    """Its origin, where its tokenizer is found, and its settings for generating text."""
    if not is_hugging_face(model):
        return model
    from transformers import GenerationConfig

    skeleton: Any = model.module
    skeleton.name_or_path = skeleton.config.name_or_path = origin
    if skeleton.can_generate() and (folder / "generation_config.json").is_file():
        try:
            skeleton.generation_config = GenerationConfig.from_pretrained(folder)
        except Exception as error:  # the file is free text, and transformers refuses it in many ways
            return replace(model, notes=(*model.notes, f"generation_config.json was not used: {error!s:.200}"))
    return model
