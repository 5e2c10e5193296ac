"""A bias goes with its output channel."""

from functools import partial

import torch

from .layer import Layer
from .masking import MaskCache
from .model import Model
from .parts import any_by_output


def bias_of(model: Model, layer: Layer) -> Layer | None:
    owner, dot, attribute = layer.name.rpartition(".")
    bias = model.layers.get(
        owner + dot + (attribute.replace("weight", "bias") if "weight" in attribute else f"{attribute}_bias")
    )
    fits = bias and bias.kind == "bias" and bias.shape == _bias_shape(layer) and not bias.unreadable
    return bias if fits else None


def own_bias_of(model: Model, layer: Layer) -> Layer | None:
    """The bias, if it can be changed for this layer's sake: no other layer adds it, and it is stored as it is."""
    bias = bias_of(model, layer)
    fits = bias and len(bias.aliases) == len(layer.aliases) and bias.dtype.is_floating_point and not bias.computed
    return bias if fits else None


def layers_with_own_bias(model: Model) -> set[str]:
    return {name for name, layer in model.layers.items() if own_bias_of(model, layer)}


def bias_mask(layer: Layer, masks: MaskCache) -> torch.Tensor:
    return any_by_output(layer, partial(masks.rows, layer)).view(_bias_shape(layer))


def _bias_shape(layer: Layer) -> tuple[int, ...]:
    layout = layer.layout
    return (layout.groups, layout.outputs // layout.groups) if layout.stacked else (layout.outputs,)
