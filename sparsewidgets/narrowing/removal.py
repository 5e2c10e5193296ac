"""The one place where removed channels, heads and blocks become a smaller model."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ..model.copying import copy_module, restore_weight_norm, unfreeze
from ..model.layer import Layer
from ..model.live import from_module
from ..model.model import Model
from ..model.placing import as_a_whole, placed_like
from ..model.resizing import Bypass, keep_heads, refresh_sizes, remove_blocks
from ..numerics import devices
from ..numerics.arrays import Ints
from ..running.stand_in import scratch_copy
from .groups import Group, stack_of
from .head_counts import kept_heads

Copy = Callable[[Layer], torch.Tensor]


class Removal:
    """Some units of some groups, as places in tensors. `moves_up` says whether later blocks are renumbered."""

    def __init__(self, removed: Mapping[Group, Ints], moves_up: Callable[[], bool] = lambda: True) -> None:
        self._moves_up = moves_up
        self.blocks = [group.block for group, units in removed.items() if group.block and len(units)]
        self.heads = {group.layout: units for group, units in removed.items() if group.layout and len(units)}
        self._places = defaultdict[str, defaultdict[int | None, list[Ints]]](lambda: defaultdict(list))
        for group, units in removed.items():
            for member in group.members if len(units) else ():
                self._places[member.name][member.axis].append(member.places[units].ravel())

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def mask(self, layer: Layer) -> torch.Tensor:
        mask = torch.full(layer.shape, not self.is_gone(layer.name), device=layer.work_device)
        for axis, kept in self._kept(layer.name, layer.shape).items():
            mask &= torch.from_numpy(kept).to(mask.device).view(-1, *[1] * (mask.ndim - axis - 1))
        return mask

    def narrowed(self, name: str, values: torch.Tensor) -> torch.Tensor:
        for axis, kept in self._kept(name, values.shape).items():
            values = values.index_select(axis, torch.from_numpy(np.flatnonzero(kept)).to(values.device))
        return values

    def copy(self, layer: Layer, whole: Copy = scratch_copy) -> torch.Tensor:
        """What is left of a layer, in memory of its own. `whole` copies one that loses nothing."""
        if layer.name not in self:
            return whole(layer)
        if self.is_gone(layer.name):
            return torch.empty(0, dtype=layer.dtype)
        return devices.moved(self.narrowed(layer.name, layer.read()), layer.device)

    def is_gone(self, name: str) -> bool:
        return None in self._places.get(name, ())

    def new_name(self, name: str, model: Model) -> str:
        """What a parameter is called once the blocks before its own are gone."""
        for stack in {stack_of(block) for block in self.blocks if self._moves_up()}:
            assert model.module is not None
            prefix, own = f"{stack}.".lstrip("."), list(model.module.get_submodule(stack)._modules)
            place, _, rest = name.removeprefix(prefix).partition(".")
            if name.startswith(prefix) and place in own and all(each.isdigit() for each in own):
                return f"{prefix}{[each for each in own if prefix + each not in self.blocks].index(place)}.{rest}"
        return name

    def _kept(self, name: str, shape: tuple[int, ...]) -> dict[int, NDArray[np.bool_]]:
        places: Mapping[int | None, list[Ints]] = self._places.get(name, {})
        return {
            at: np.bincount(np.hstack(own), minlength=shape[at]) == 0 for at, own in places.items() if at is not None
        }


def narrowed_module(
    model: Model, removal: Removal, bypasses: Mapping[str, Bypass] | None = None, whole: Copy = scratch_copy
) -> nn.Module:
    """A new module without the removed units. With `bypasses`, the other blocks keep their places."""
    assert model.module is not None
    with torch.inference_mode(False), model.using_devices():
        layers, values = as_a_whole(model).layers.values(), partial(removal.copy, whole=whole)
        module = unfreeze(copy_module(model.module, layers, model.changed_buffers, values), layers)
        buffers = {id(old): removal.narrowed(name, old) for name, old in module.named_buffers()}
        for part in module.modules():
            part._buffers.update({name: buffers[id(old)] for name, old in part._buffers.items() if old is not None})
        refresh_sizes(module)
        for layout, units in removal.heads.items():
            attention = module.get_submodule(layout.module)
            keep_heads(attention, kept_heads(attention, layout, units))
        restore_weight_norm(module, model.module)
    remove_blocks(module, removal.blocks, bypasses)
    return module


def as_model(module: nn.Module, source: Model) -> Model:
    """It keeps the source's origin, where an export finds the tokenizer, and its devices."""
    model = placed_like(from_module(module), source)
    return replace(model, name=source.name, origin=source.origin, path=source.path, notes=source.notes)
