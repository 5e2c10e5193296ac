"""Writing masks into a module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from ..errors import Error, suggest
from ..numerics import devices
from .layer import Layer
from .model import Model
from .modules import unreadable, walk
from .reparametrised import Slot, slots


@dataclass(frozen=True)
class Target:
    """A parameter of a module that can be pruned in place."""

    owner: nn.Module
    attribute: str
    slot: Slot
    tensor: torch.Tensor

    def prune(self, mask: torch.Tensor) -> None:
        zero_where(self.tensor, ~mask)
        self._refresh()

    def write(self, values: torch.Tensor) -> None:
        tensor = self.tensor
        with torch.inference_mode(tensor.is_inference()), torch.no_grad(), devices.using(tensor.device, values.device):
            tensor.copy_(values)
        self._refresh()

    def _refresh(self) -> None:
        if self.slot.compute:
            # torch's pruning keeps the product as an attribute until the next forward pass.
            setattr(self.owner, self.attribute, self.slot.value())


def zero_where(tensor: torch.Tensor, pruned: torch.Tensor) -> None:
    """A product would turn an infinite weight into NaN. As bits, 8-bit floats can be filled too."""
    with torch.inference_mode(tensor.is_inference()), torch.no_grad(), devices.using(tensor.device):
        values = tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor
        values.masked_fill_(pruned.to(tensor.device), 0)


def find_targets(
    module: nn.Module, wanted: Mapping[str, tuple[Sequence[str], tuple[int, ...]]]
) -> dict[str, list[Target]]:
    """From each layer's names and shape to its parameters in `module`, tied ones too. Raises before any change."""
    if not isinstance(module, nn.Module):
        raise Error(f"Masks are applied to a torch.nn.Module, not to a {type(module).__name__}.")
    present = {
        prefix + name: (owner, name, slot) for prefix, owner in walk(module) for name, slot in slots(owner).items()
    }
    uses: dict[int, dict[tuple[int, str], str]] = {}
    for name, (owner, attribute, slot) in present.items():
        uses.setdefault(id(slot.parts[0]), {})[id(owner), attribute] = name
    # A Hugging Face model with a head has the same layers as the bare one, under one more prefix.
    base = f"{getattr(module, 'base_model_prefix', '')}."
    targets = {}
    for layer, (spellings, shape) in wanted.items():
        names = [name for name in spellings if name in present]
        names = names or [name for name in (base + layer, layer.removeprefix(base)) if name in present]
        if not names:
            raise Error(f"The module has no parameter {layer!r}.{suggest(layer, present)}")
        tied = dict.fromkeys(other for name in names for other in uses[id(present[name][2].parts[0])].values())
        targets[layer] = [_target(layer, shape, *present[name]) for name in tied]
    return targets


def find_buffers(module: nn.Module, values: Mapping[str, torch.Tensor]) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Each buffer of the module that `values` names, with its value."""
    present = {prefix + name: each for prefix, owner in walk(module) for name, each in owner._buffers.items()}
    base, found = f"{getattr(module, 'base_model_prefix', '')}.", []
    for name, value in values.items():
        buffer = next((present[each] for each in (name, base + name, name.removeprefix(base)) if each in present), None)
        if buffer is None or unreadable(buffer) or buffer.shape != value.shape:
            raise Error(f"The module has no buffer {name!r} of shape {tuple(value.shape)}.{suggest(name, present)}")
        found.append((buffer, value))
    return found


def belong_to(model: Model, targets: Mapping[str, Sequence[Target]]) -> bool:
    """Whether writing to these would change the model's own weights."""
    owners = {id(part) for _, part in walk(model.module)} if model.module is not None else set()
    return any(
        id(target.owner) in owners or (model.path is None and _same_memory(model.layers[name], target.tensor))
        for name, found in targets.items()
        for target in found
    )


def _same_memory(layer: Layer, tensor: torch.Tensor) -> bool:
    try:
        # Values that are copied as they are read cannot be told apart, so they count as the same.
        return layer.device != layer.work_device or layer.fetch().data_ptr() == tensor.data_ptr()
    except Error:  # the model has changed since, and so its plan will say
        return False


def _target(name: str, shape: tuple[int, ...], owner: nn.Module, attribute: str, slot: Slot) -> Target:
    tensor = slot.writable
    if tensor is None:
        raise Error(
            f"{name!r} is computed by a reparametrisation, so it cannot be set to zero. "
            "Remove that first (torch.nn.utils.parametrize.remove_parametrizations), or exclude the layer."
        )
    if nn.parameter.is_lazy(tensor) or unreadable(tensor):
        raise Error(f"The module's {name!r} has no ordinary values to prune. Load or initialise them first.")
    if tensor.shape != shape:
        raise Error(f"The module's {name!r} has shape {tuple(tensor.shape)}, and its mask has {shape}.")
    return Target(owner, attribute, slot, tensor)
