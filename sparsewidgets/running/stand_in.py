"""A twin of a module to run data through, so that the user's own is never called or changed.

`deepcopy` would double the memory and fails on torch-pruned modules, and `functional_call` changes the module while it
runs.
"""

import copy
import functools
import types
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from ..errors import Error
from ..model.live import children, unwrap, walk
from ..model.model import Model
from ..model.reparametrised import slots
from .guard import Guard

_RESOLVED_HOOKS = (prune.BasePruningMethod, SpectralNorm, WeightNorm)


def why_not_runnable(model: Model) -> str | None:
    if model.module is None:
        return f"{model.name} holds weights but no architecture. Load them into their nn.Module and pass that."
    if any(isinstance(part, torch.jit.ScriptModule) for part in model.module.modules()):
        return "A TorchScript module cannot be run without touching it. Pass the nn.Module that it was made from."
    return next((f"{layer.name!r} is {layer.unreadable}." for layer in model.layers.values() if layer.unreadable), None)


def stand_in(model: Model, weights: Mapping[str, torch.Tensor] | None = None) -> nn.Module:
    """The model in eval mode, with `weights` in place of the layers of those names.

    All other weights share the model's memory, so it is only run inside `guard.guarding`. Its buffers are its own,
    reparametrised weights are plain parameters, and no parameter requires a gradient.
    """
    if (reason := why_not_runnable(model)) or model.module is None:
        raise Error(f"Cannot run data through the model. {reason}")
    parameters = {}
    for layer in model.layers.values():
        value = weights[layer.name] if weights and layer.name in weights else layer.read()
        parameters.update(dict.fromkeys((layer.name, *layer.aliases), nn.Parameter(value, requires_grad=False)))
    guard = Guard(model, {name: parameters[name] for name in model.layers if name not in (weights or ())})
    devices = {layer.device for layer in model.layers.values()}
    twins = _Twins(devices.pop() if len(devices) == 1 else None)
    parts = {id(part): (prefix, part) for prefix, part in reversed(list(walk(model.module)))}.values()
    for prefix, part in parts:
        twins.add_shell(part, {name: parameters[prefix + name] for name in slots(part)})
    for _, part in parts:
        twins.fill(part)
    twin: nn.Module = twins.of(model.module)
    # A module from torch.export has its mode built in, and refuses this.
    with guard, suppress(NotImplementedError):
        twin.eval()
    guard.protect(twin)
    return twin


class _Twins:
    """The stand-in for each module and tensor, by identity, so that whatever was shared still is."""

    def __init__(self, device: torch.device | None) -> None:
        self._device = device
        self._made: dict[int, Any] = {}

    def add_shell(self, module: nn.Module, parameters: dict[str, nn.Parameter]) -> None:
        shell: nn.Module = object.__new__(parametrize.type_before_parametrizations(module))
        if getattr(module, "max_norm", None) is not None and "weight" in parameters:
            # Such an embedding rescales its own weights in the forward pass.
            parameters["weight"].data = parameters["weight"].data.clone()
        absent = {name: None for name, value in module._parameters.items() if value is None}
        vars(shell)["_parameters"] = parameters | absent
        self._made[id(module)] = shell
        self._made.update(
            {id(module._parameters[name]): parameters[name] for name in parameters if name in module._parameters}
        )

    def fill(self, module: nn.Module) -> None:
        fields, own = vars(self._made[id(module)]), slots(module)
        helpers = {name for slot in own.values() for name in slot.buffers}
        source = {name: value for name, value in vars(module).items() if name not in own and name != "_parameters"}
        source["_modules"] = {name: None for name, child in module._modules.items() if child is None} | dict(
            children(module)
        )
        source["_buffers"] = {name: buffer for name, buffer in module._buffers.items() if name not in helpers}
        source.pop("_compiled_call_impl", None)
        fields.update(self.of(source))
        for key, hook in module._forward_pre_hooks.items():
            if isinstance(hook, _RESOLVED_HOOKS):
                del fields["_forward_pre_hooks"][key]

    def of(self, value: Any) -> Any:
        if isinstance(value, nn.Module):
            return self._made.get(id(unwrap(value)), value)
        if id(value) in self._made:
            return self._made[id(value)]
        if isinstance(value, torch.Tensor):
            return self._made.setdefault(id(value), value.detach().to(self._device or value.device, copy=True))
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self.of(value.__self__))
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if type(value) is types.SimpleNamespace:
            twin = self._made[id(value)] = types.SimpleNamespace()
            vars(twin).update({name: self.of(item) for name, item in vars(value).items()})
            return twin
        if type(value) is functools.partial:
            return functools.partial(self.of(value.func), *self.of(value.args), **self.of(value.keywords))
        if type(value) in (list, tuple, set):
            return type(value)(map(self.of, value))
        if isinstance(value, dict) and type(value).__module__ in ("builtins", "collections"):
            copied = copy.copy(value)
            copied.update({key: self.of(item) for key, item in value.items()})
            return copied
        return value

    def _function(self, function: types.FunctionType) -> Any:
        """A wrapped `forward` or a lambda holds on to the user's module. Its twin holds the stand-in instead."""
        if uncompiled := getattr(function, "_torchdynamo_orig_callable", None):
            return self.of(uncompiled)
        self._made[id(function)] = function  # for one that refers to itself
        cells = list(function.__closure__ or ())
        for place, cell in enumerate(cells):
            with suppress(ValueError):  # an empty cell
                if (held := self._part(cell.cell_contents)) is not cell.cell_contents:
                    cells[place] = types.CellType(held)
        scope = function.__globals__
        named = {name: scope[name] for name in function.__code__.co_names if isinstance(scope.get(name), nn.Module)}
        moved = {name: self.of(part) for name, part in named.items() if self.of(part) is not part}
        if moved or any(new is not old for new, old in zip(cells, function.__closure__ or (), strict=True)):
            twin = types.FunctionType(
                function.__code__, scope | moved if moved else scope, None, function.__defaults__, tuple(cells)
            )
            twin.__kwdefaults__ = function.__kwdefaults__
            self._made[id(function)] = functools.update_wrapper(twin, function)
        return self._made[id(function)]

    def _part(self, value: Any) -> Any:
        """The twin of what belongs to the model. Whatever else a function holds stays the user's."""
        if isinstance(value, types.MethodType):
            return value if self._part(value.__self__) is value.__self__ else self.of(value)
        if isinstance(value, nn.Module | types.FunctionType):
            return self.of(value)
        return self._made.get(id(value), value) if isinstance(value, nn.Parameter) else value
