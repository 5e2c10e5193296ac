"""Parameters as a module's forward pass sees them, with reparametrisations resolved and without side effects."""

import copy
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from ..numerics import devices
from .layer import Layer


@dataclass(frozen=True)
class Slot:
    """One parameter of one module. `parts` are the stored parameters that it is made from."""

    parts: tuple[torch.Tensor, ...]
    buffers: tuple[str, ...] = ()  # those that only serve the reparametrisation
    compute: Callable[[], torch.Tensor] | None = None
    # A stored tensor in which a zero makes the same weight zero.
    writable: torch.Tensor | None = None
    mask: torch.Tensor | None = None  # of torch's own pruning
    weight_norm: tuple[str, str] | None = None  # the keys of its two parts: the length and the direction

    def value(self) -> torch.Tensor:
        if self.compute is None:
            return self.parts[0]
        with torch.no_grad(), devices.using(*(part.device for part in self.parts)):
            return self.compute()


def slots(module: nn.Module) -> dict[str, Slot]:
    """The module's own parameters, without its children's, by their plain names."""
    stored = {name: value for name, value in module._parameters.items() if value is not None}
    found = _parametrised(module) | _hooked(module, stored)
    used = {id(part) for slot in found.values() for part in slot.parts}
    plain = {name: Slot((value,), writable=value) for name, value in stored.items() if id(value) not in used}
    # Reparametrising moves a weight behind its bias. Ties follow layer order, so it goes back in front.
    return found | plain


def _parametrised(module: nn.Module) -> dict[str, Slot]:
    if not parametrize.is_parametrized(module):
        return {}
    chains = dict(module.get_submodule("parametrizations").named_children())
    return {
        name: Slot(parts, compute=partial(_run_chain, chain), weight_norm=_weight_norm_keys(name, chain))
        for name, chain in chains.items()
        if (parts := tuple(chain.parameters()))
    }


def _weight_norm_keys(name: str, chain: nn.Module) -> tuple[str, str] | None:
    alone = [type(step).__name__ for step in chain.children()] == ["_WeightNorm"]
    return (f"parametrizations.{name}.original0", f"parametrizations.{name}.original1") if alone else None


def _run_chain(chain: nn.Module) -> torch.Tensor:
    # Spectral norm updates its buffers at each read in training mode, so a copy does the work.
    shared: dict[int, object] = {id(parameter): parameter for parameter in chain.parameters()}
    value: torch.Tensor = copy.deepcopy(chain, shared).eval()()
    return value


def _hooked(module: nn.Module, stored: dict[str, nn.Parameter]) -> dict[str, Slot]:
    found = {}
    for hook in module._forward_pre_hooks.values():
        if isinstance(hook, prune.BasePruningMethod) and f"{hook._tensor_name}_orig" in stored:
            name = hook._tensor_name
            original, mask = stored[f"{name}_orig"], getattr(module, f"{name}_mask")
            found[name] = Slot((original,), (f"{name}_mask",), partial(masked, original, mask), original, mask)
        elif isinstance(hook, WeightNorm):
            keys = f"{hook.name}_g", f"{hook.name}_v"
            parts = tuple(stored[key] for key in keys if key in stored)
            compute = partial(hook.compute_weight, module)
            found[hook.name] = Slot(parts, compute=compute, weight_norm=keys if len(parts) == 2 else None)
        elif isinstance(hook, SpectralNorm):
            normalised = partial(hook.compute_weight, module, do_power_iteration=False)
            found[hook.name] = Slot((stored[f"{hook.name}_orig"],), (f"{hook.name}_u", f"{hook.name}_v"), normalised)
    return found


def masked(original: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return torch.where(mask != 0, original * mask.to(original.dtype), 0)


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
