"""The one place where masks become pruned weights: as a model is read, or in place in a module."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import nn

from ..errors import Error, suggest
from ..numerics import devices
from ..numerics.masks import PackedMask, masked, pack
from .layer import ALL_ROWS, Layer
from .model import Model
from .modules import spellings, unreadable, walk
from .quantised import as_floats
from .reparametrised import Slot, slots
from .sentence_wrapper import part_with

Mask = torch.Tensor | PackedMask


class MaskCache:
    """Masks by layer name, made when they are needed. A layer is read in slabs, so each thread keeps its last mask."""

    def __init__(self, make: Callable[[str], Mask], verify: Callable[[str], object] = lambda name: None) -> None:
        """`verify` raises if a layer's mask is out of date. `make` is trusted to check that itself."""
        self._make, self._verify = make, verify
        self._last = threading.local()

    def rows(self, layer: Layer, rows: slice = ALL_ROWS, *, verify: bool = False) -> torch.Tensor:
        mask = self._get(layer.name, verify=verify)
        if isinstance(mask, PackedMask):
            return mask.rows(rows).to(layer.work_device)
        return mask[rows] if mask.ndim else mask

    def packed(self, name: str) -> PackedMask:
        mask = self._get(name)
        return mask if isinstance(mask, PackedMask) else PackedMask(pack(mask), tuple(mask.shape))

    def _get(self, name: str, *, verify: bool = False) -> Mask:
        if getattr(self._last, "name", None) != name:
            self._last.mask, self._last.name = self._make(name), name
        elif verify:
            self._verify(name)
        mask: Mask = self._last.mask
        return mask


@dataclass(frozen=True)
class _Masked:
    dense: Layer
    masks: MaskCache

    def __call__(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        mask = self.masks.rows(self.dense, rows, verify=not rows.start)
        return masked(self.dense.read(rows), mask)


def masked_model(model: Model, names: Iterable[str], masks: MaskCache) -> Model:
    """The model with zeros where the masks of these layers are False. Nothing is read or copied yet."""
    model = as_floats(model)  # whether anything is stored as codes is for the new recipe to say
    pruned = {name: replace(model.layers[name], fetch=_Masked(model.layers[name], masks)) for name in names}
    return replace(model, layers={**model.layers, **pruned}, reopen=None)


@dataclass(frozen=True)
class PrunableParameter:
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
) -> dict[str, list[PrunableParameter]]:
    """Find each layer's parameters in `module`, tied ones too, by its names and shape. It changes nothing."""
    if not isinstance(module, nn.Module):
        raise Error(f"Masks are applied to a torch.nn.Module, not to a {type(module).__name__}.")
    module = part_with(module, wanted)
    present = {
        prefix + name: (owner, name, slot) for prefix, owner in walk(module) for name, slot in slots(owner).items()
    }
    uses: dict[int, dict[tuple[int, str], str]] = {}
    for name, (owner, attribute, slot) in present.items():
        uses.setdefault(id(slot.parts[0]), {})[id(owner), attribute] = name
    targets = {}
    for layer, (own_names, shape) in wanted.items():
        names = [name for name in own_names if name in present]
        names = names or [name for name in spellings(module, layer)[1:] if name in present]
        if not names:
            raise Error(f"The module has no parameter {layer!r}.{suggest(layer, present)}")
        tied = dict.fromkeys(other for name in names for other in uses[id(present[name][2].parts[0])].values())
        targets[layer] = [_target(layer, shape, *present[name]) for name in tied]
    return targets


def find_buffers(module: nn.Module, values: Mapping[str, torch.Tensor]) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Each buffer of the module that `values` names, with its value."""
    module = part_with(module, values)
    present = {prefix + name: each for prefix, owner in walk(module) for name, each in owner._buffers.items()}
    found = []
    for name, value in values.items():
        buffer = next((present[each] for each in spellings(module, name) if each in present), None)
        if buffer is None or unreadable(buffer) or buffer.shape != value.shape:
            raise Error(f"The module has no buffer {name!r} of shape {tuple(value.shape)}.{suggest(name, present)}")
        found.append((buffer, value))
    return found


def belong_to(model: Model, targets: Mapping[str, Sequence[PrunableParameter]]) -> bool:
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


def _target(name: str, shape: tuple[int, ...], owner: nn.Module, attribute: str, slot: Slot) -> PrunableParameter:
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
    return PrunableParameter(owner, attribute, slot, tensor)
