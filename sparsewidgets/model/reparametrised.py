"""Parameters as a module's forward pass sees them, with reparametrisations resolved and without side effects."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from ..numerics import devices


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
