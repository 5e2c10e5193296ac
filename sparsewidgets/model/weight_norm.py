"""Weight-normed layers in an export: as lengths and directions, which is what their architecture loads."""

import re
from dataclasses import replace

import torch

from .layer import Layer

_OWN_PART = re.compile(r"(parametrizations\.\w+\.original\d|\w+)$")


def lengths(weight: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """The norms that weight norm stores in a tensor of this shape."""
    over = [axis for axis in range(weight.ndim) if not shape or shape[axis] == 1]
    wide = weight.to(torch.promote_types(weight.dtype, torch.float32))
    norms: torch.Tensor = torch.linalg.vector_norm(wide, dim=over, keepdim=True) if over else wide.abs()
    return norms.reshape(shape)


def beside(name: str, key: str) -> str:
    """A key of a layer's length or direction, under the same module as the layer's name."""
    return name[: name.rfind(".") + 1] + str(_OWN_PART.findall(key)[0])


def exported_as(layer: Layer, keys: tuple[str, str], length: torch.Tensor, extras: dict[str, torch.Tensor]) -> Layer:
    """The weights are their own direction. `keys` are the length's and the direction's. The first joins `extras`."""
    if layer.aliases:
        return layer
    extras[keys[0]] = length.detach()
    return replace(layer, keys=keys[1:], length_key=keys[0])
