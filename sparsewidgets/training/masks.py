"""Masks that come from outside a recipe: `sw.masks_from_zeros`, and checks of those that a user hands in."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from .. import checks
from ..checkpoints.loading import Source, load
from ..errors import Error
from ..model.model import Model
from ..numerics import devices
from ..pruning.masks import Masks
from ..pruning.recipe import Recipe
from ..pruning.selection import select


@checks.strict_options
def masks_from_zeros(source: Source, *, include: str | Iterable[str] = (), exclude: str | Iterable[str] = ()) -> Masks:
    """Read the masks of a model that is already pruned.

    Args:
        source: Anything that `sw.load` takes.
        include: Names or globs of layers to take besides the usual ones, as in a recipe.
        exclude: Names or globs of layers to leave out.

    Returns:
        A mask per selected layer, True where a weight is not zero.

    Example:
        >>> sw.masks_from_zeros({"fc.weight": torch.eye(2)})["fc.weight"].tolist()
        [[True, False], [False, True]]
    """
    layers = select(load(source), Recipe(include=include, exclude=exclude)).layers
    return Masks({layer.name: devices.moved(layer.read() != 0, layer.device) for layer in layers})


def checked_masks(model: Model, masks: Any) -> dict[str, torch.Tensor]:
    """Boolean copies, each under its layer's own name and on its device."""
    if not isinstance(masks, Mapping):
        raise Error(f"masks must map layer names to masks, as sw.masks_from_zeros does, not {masks!r:.80}.")
    found: dict[str, torch.Tensor] = {}
    for name, mask in masks.items():
        layer = model.layer(name)
        if not isinstance(mask, torch.Tensor) or mask.shape != layer.shape or not ((mask == 0) | (mask == 1)).all():
            raise Error(f"masks[{name!r}] must be a tensor of True (kept) and False, with the shape {layer.shape}.")
        found[layer.name] = devices.moved(mask != 0, layer.device) & found.get(layer.name, True)
    return found
