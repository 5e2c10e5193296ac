"""A bias goes with its output channel."""

import torch

from ..model.layer import Layer
from ..model.model import Model


def bias_of(model: Model, layer: Layer) -> Layer | None:
    owner, dot, attribute = layer.name.rpartition(".")
    bias = model.layers.get(owner + dot + attribute.replace("weight", "bias"))
    fits = bias and bias.kind == "bias" and bias.shape == (layer.layout.outputs,) and not bias.unreadable
    return bias if fits else None


def bias_mask(layer: Layer, mask: torch.Tensor) -> torch.Tensor:
    return layer.layout.matrix(mask).any(1)
