"""Weight-normed layers as lengths and directions, which is the form that their architecture loads."""

import re
import warnings
from dataclasses import replace

import torch
from torch import nn

from .layer import Layer
from .reparametrised import Slot, slots

_OWN_PART = re.compile(r"(parametrizations\.\w+\.original\d|\w+)$")


def lengths(weight: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """The norms that weight norm stores in a tensor of this shape."""
    over = [axis for axis in range(weight.ndim) if not shape or shape[axis] == 1]
    wide = weight.to(torch.promote_types(weight.dtype, torch.float32))
    norms: torch.Tensor = torch.linalg.vector_norm(wide, dim=over, keepdim=True) if over else wide.abs()
    return norms.reshape(shape)


def direction_and_length(weight: torch.Tensor, old_length: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The two parts that give these weights. torch divides by the direction's norm, so that is never 0."""
    length = lengths(weight, tuple(old_length.shape))
    return weight.masked_fill(length == 0, 1), length.to(old_length.dtype)


def add_weight_norm(owner: nn.Module, attribute: str, like: Slot) -> None:
    """Give a plain parameter the form of weight norm that `like` has, with its values unchanged."""
    weight, shape = owner.get_parameter(attribute), like.parts[0].shape
    sides = like.parts[1].shape  # the weight may have lost channels since
    axis = next((axis for axis, side in enumerate(shape) if side == shape.numel() == sides[axis]), -1)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # the older form is deprecated
        older = like.weight_norm == (f"{attribute}_g", f"{attribute}_v")
        (nn.utils.weight_norm if older else nn.utils.parametrizations.weight_norm)(owner, attribute, axis)
    made = slots(owner)[attribute]
    for part, values in zip(reversed(made.parts), direction_and_length(weight.detach(), made.parts[0]), strict=True):
        part.requires_grad_(weight.requires_grad).data = values
    if older:
        setattr(owner, attribute, made.value())


def beside(name: str, key: str) -> str:
    """A key of a layer's length or direction, under the same module as the layer's name."""
    return name[: name.rfind(".") + 1] + str(_OWN_PART.findall(key)[0])


def exported_as(layer: Layer, keys: tuple[str, str], length: torch.Tensor, extras: dict[str, torch.Tensor]) -> Layer:
    """The weights are their own direction. `keys` are the length's and the direction's. The first joins `extras`."""
    if layer.aliases:
        return layer
    extras[keys[0]] = length.detach()
    return replace(layer, keys=keys[1:], length_key=keys[0])
