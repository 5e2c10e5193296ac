"""A live `nn.Module` as a Model."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from ..errors import StaleError
from . import limits
from .experts import with_experts
from .layer import Kind, Layer, Whole
from .layout import Layout
from .model import Model
from .modules import PACKED, memory_of, type_name, unreadable, unwrap, walk
from .reparametrised import Slot, exported_as, slots
from .resizing import record_of


def from_module(module: nn.Module) -> Model:
    root = unwrap(module)
    by_identity: dict[Hashable, Layer] = {}
    buffers: dict[int, tuple[str, torch.Tensor]] = {}
    extras: dict[str, torch.Tensor] = {}
    normed = {}
    for count, (prefix, owner) in enumerate(walk(root)):
        limits.check_count("The module", count, "submodules")
        limits.check_count("The module", len(by_identity) + len(owner._parameters))
        for index, layer in enumerate(_packed_layers(owner, prefix)):
            by_identity.setdefault((id(owner), -index), layer)
        own = slots(owner)
        for attribute, slot in own.items():
            layer = _layer(root, owner, prefix, attribute, slot)
            identity = tuple(map(id if slot.compute else memory_of, slot.parts))
            if slot.weight_norm:
                normed[layer.name] = (prefix + slot.weight_norm[0], prefix + slot.weight_norm[1]), slot.parts[0]
            first = by_identity.get(identity)
            by_identity[identity] = tied(first, layer) if first else layer
        helpers = {name for slot in own.values() for name in slot.buffers}
        for name, buffer in owner._buffers.items():
            if buffer is not None and name not in helpers:
                buffers.setdefault(id(buffer), (prefix + name, buffer))
                if name not in owner._non_persistent_buffers_set:
                    extras[prefix + name] = buffer
    layers = with_experts({layer.name: layer for layer in by_identity.values()}, dict(walk(root)))
    layers |= {name: exported_as(layers[name], *normed[name], extras) for name in normed if name in layers}
    model = Model(type_name(root), layers, dict(buffers.values()), "the live module", root, extras)
    return replace(model, config=_config(root), narrowed=record_of(root))


def _config(root: nn.Module) -> Mapping[str, Any]:
    """transformers keeps it in `config`, and Ludwig in `config_obj`."""
    for name in ("config", "config_obj"):
        config = vars(root).get(name)
        if callable(getattr(config, "to_dict", None)):
            config = config.to_dict()  # type: ignore[union-attr]
        if isinstance(config, Mapping):
            return config
    return {}


def _packed_layers(owner: Any, prefix: str) -> Iterator[Layer]:
    """torch's quantised modules keep their weights outside `parameters()`."""
    if not any(base.__module__.startswith("torch.ao.nn.quantized") for base in type(owner).__mro__):
        return
    if hasattr(owner, "get_weight"):
        values = owner.get_weight() | owner.get_bias()
    else:
        values = {name: read() for name in ("weight", "bias") if callable(read := getattr(owner, name, None))}
    for name, value in values.items():
        if value is not None:
            bias = name.startswith("bias")
            yield Layer(
                name=prefix + name,
                kind="bias" if bias else "other",
                type=owner._get_name(),
                layout=Layout(tuple(value.shape)),
                dtype=value.dtype,
                home=value.device,
                fetch=Whole(value.detach),
                requires_grad=False,
                unreadable=None if bias else PACKED,
            )


def tied(first: Layer, other: Layer) -> Layer:
    """One layer for two names of the same values. Whatever is tied to an embedding is an embedding."""
    kind = "embedding" if other.kind == "embedding" else first.kind
    return replace(first, kind=kind, aliases=(*first.aliases, other.name))


def _layer(root: nn.Module, owner: nn.Module, prefix: str, attribute: str, slot: Slot) -> Layer:
    value = slot.value()
    lazy = isinstance(value, nn.parameter.UninitializedParameter)
    shape = (0,) if lazy else tuple(value.shape)
    kind = _kind(owner, attribute, len(shape))
    return Layer(
        name=prefix + attribute,
        kind=kind,
        type=type_name(owner),
        layout=_layout(owner, kind, shape),
        dtype=value.dtype,
        home=value.device,
        fetch=Whole(partial(_fetch, root, prefix, attribute, shape, value.dtype)),
        requires_grad=any(part.requires_grad for part in slot.parts),
        computed=slot.compute is not None,
        unreadable=unreadable(value),
    )


def _fetch(root: nn.Module, prefix: str, attribute: str, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """The parameter is looked up by name at each read, so that a replaced parameter or submodule is noticed."""
    owner: nn.Module | None = root
    for name in prefix.split(".")[:-1]:
        child = None if owner is None else owner._modules.get(name)
        owner = None if child is None else unwrap(child)
    slot = None if owner is None else slots(owner).get(attribute)
    value = None if slot is None else slot.value()
    if value is None or value.shape != shape or value.dtype != dtype or value.is_meta:
        raise StaleError(
            f"{prefix + attribute!r} was removed, reshaped or converted since the model was read. "
            "Load the model again, or refresh the widget."
        )
    return value


def _kind(owner: nn.Module, attribute: str, dimensions: int) -> Kind:
    types = " ".join(base.__name__ for base in type(owner).__mro__)
    if "bias" in attribute.split("_"):
        return "bias"
    if isinstance(owner, nn.Embedding | nn.EmbeddingBag):
        return "embedding"
    if dimensions >= 2:
        if isinstance(owner, nn.MultiheadAttention):
            return "attention"
        if isinstance(owner, nn.RNNBase | nn.RNNCellBase):
            return "recurrent"
        if attribute == "weight" and ("Linear" in types or isinstance(owner, nn.Bilinear) or _is_conv1d(owner)):
            return "linear"
        if attribute == "weight" and "Conv" in types and "Norm" not in types:
            return "convolution"
    if "Norm" in types:
        return "norm"
    return "embedding" if "embed" in attribute else "other"


def _is_conv1d(owner: nn.Module) -> bool:
    """The `Conv1D` of GPT-2 is a linear layer that stores inputs × outputs."""
    return any(base.__name__ == "Conv1D" for base in type(owner).__mro__) and hasattr(owner, "nf")


def _layout(owner: nn.Module, kind: Kind, shape: tuple[int, ...]) -> Layout:
    if kind == "convolution":
        return Layout(shape, bool(getattr(owner, "transposed", False)), getattr(owner, "groups", 1))
    return Layout(shape, kind == "linear" and _is_conv1d(owner))
