"""A new module with the structure of a model's own, which shares no tensor, submodule or setting with it.

`copy.deepcopy` alone will not do. It fails on a module that torch has pruned, and a wrapped `forward` or a lambda
in the copy would still call the original.
"""

import copy
import functools
import types
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from .. import progress
from .layer import Layer
from .modules import children, distinct_parts, unwrap, walk
from .reparametrised import add_weight_norm, slots

_REPARAMETRISING_HOOKS = (prune.BasePruningMethod, SpectralNorm, WeightNorm)
_ATOMS = {bool, int, float, str, type(None)}


def copy_module(
    original: nn.Module,
    layers: Collection[Layer],
    buffers: Mapping[str, torch.Tensor],
    values: Callable[[Layer], torch.Tensor] = Layer.copy,
) -> nn.Module:
    """The copy is in eval mode, and has the layers' `values` as plain parameters that require no gradient.

    `buffers` has values, by name, that take the place of the original's.
    """
    parameters: dict[str, nn.Parameter] = {}
    for layer in layers:
        progress.check()
        parameter = nn.Parameter(values(layer), requires_grad=False)
        parameters |= dict.fromkeys(layer.names, parameter)
    devices = {layer.device for layer in layers}
    copier = _Copier(devices.pop() if len(devices) == 1 else None)
    parts = distinct_parts(original)
    for prefix, part in parts:
        copier.add_shell(part, {name: parameters[prefix + name] for name in slots(part)})
    for _, part in parts:
        copier.fill(part)
    module: nn.Module = copier.copy(original)
    for name, buffer in buffers.items():
        own = module.get_buffer(name)
        own.data = buffer.to(own.device, copy=True)  # it may have another dtype
    with suppress(NotImplementedError):  # a module from torch.export has its mode built in
        module.eval()
    return module


def unfreeze(module: nn.Module, layers: Collection[Layer]) -> nn.Module:
    """Make a copy trainable. Frozen layers stay frozen, unless all are."""
    floats = [layer for layer in layers if layer.dtype.is_floating_point or layer.dtype.is_complex]
    trainable = {layer.name for layer in [layer for layer in floats if layer.requires_grad] or floats}
    for name, parameter in module.named_parameters(remove_duplicate=False):
        if name in trainable:
            parameter.requires_grad_()
    return module


def restore_weight_norm(module: nn.Module, original: nn.Module) -> None:
    """Give a copy the original's weight norm, or what it saves would not load into the architecture."""
    for (_, part), (_, old) in zip(list(walk(module)), walk(original), strict=True):
        for attribute, slot in slots(old).items():
            # The weights of a block that is being removed are empty.
            if slot.weight_norm and not (own := slots(part)[attribute]).weight_norm and own.parts[0].numel():
                add_weight_norm(part, attribute, slot)


class _Copier:
    def __init__(self, device: torch.device | None) -> None:
        self._device = device
        # By the identity of the original, as `deepcopy` keeps them, so that whatever was shared still is.
        self._copies: dict[int, Any] = {}

    def add_shell(self, module: nn.Module, parameters: dict[str, nn.Parameter]) -> None:
        """All modules and their tensors exist before any is filled, because attributes may point anywhere."""
        shell: nn.Module = object.__new__(parametrize.type_before_parametrizations(module))
        helpers = {name for slot in slots(module).values() for name in slot.buffers}
        absent = {name: None for name, value in module._parameters.items() if value is None}
        vars(shell)["_parameters"] = parameters | absent
        vars(shell)["_buffers"] = {name: self.copy(old) for name, old in module._buffers.items() if name not in helpers}
        self._copies[id(module)] = shell
        self._copies |= {id(old): parameters[name] for name, old in module._parameters.items() if name in parameters}

    def fill(self, module: nn.Module) -> None:
        shell = self._copies[id(module)]
        fields = vars(shell)
        done = {*fields, *fields["_parameters"], "_compiled_call_impl"}
        own = {name: value for name, value in vars(module).items() if name not in done}
        own["_modules"] = {name: None for name, child in module._modules.items() if child is None}
        own["_modules"].update(children(module))
        outside = _outside_state(shell, own)
        fields.update({name: value if name in outside else self.copy(value) for name, value in own.items()})
        for key, hook in module._forward_pre_hooks.items():
            if isinstance(hook, _REPARAMETRISING_HOOKS):
                del fields["_forward_pre_hooks"][key]

    def copy(self, value: Any) -> Any:
        if type(value) in _ATOMS:
            return value
        if id(key := unwrap(value) if isinstance(value, nn.Module) else value) in self._copies:
            return self._copies[id(key)]
        if type(value) is OrderedDict and not value:  # each module has a dozen, for hooks
            return self._remember(value, OrderedDict())
        if isinstance(value, torch.Tensor):
            return self._remember(value, value.detach().to(self._device or value.device, copy=True))
        if isinstance(value, types.MethodType):
            return types.MethodType(self.copy(value.__func__), self.copy(value.__self__))
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if type(value) is functools.partial:
            new = functools.partial(self.copy(value.func), *self.copy(value.args), **self.copy(value.keywords))
            vars(self._remember(value, new)).update(self.copy(vars(value)))  # which holds its signature
            return new
        if type(value) in (list, tuple, set):
            return type(value)(map(self.copy, value))
        if isinstance(value, dict) and type(value).__module__ in ("builtins", "collections"):
            new_dict = self._remember(value, copy.copy(value))
            new_dict.update({key: self.copy(item) for key, item in value.items()})
            return new_dict
        return self._deep_copy(value)

    def _remember(self, original: Any, new: Any) -> Any:
        self._copies[id(original)] = new
        # An identity is only unique while its object lives. `deepcopy` keeps its originals in the same place.
        self._copies.setdefault(id(self._copies), []).append(original)
        return new

    def _deep_copy(self, value: Any) -> Any:
        known = len(self._copies)
        try:
            return copy.deepcopy(value, self._copies)
        except Exception:  # it holds a lock, an open file or the like, so it is a tool and not a part of the model
            while len(self._copies) > known:
                self._copies.popitem()
            return self._remember(value, value)

    def _function(self, function: types.FunctionType) -> Any:
        """The same code, which holds and names the copies where the original has parts of the model."""
        if uncompiled := getattr(function, "_torchdynamo_orig_callable", None):
            return self.copy(uncompiled)
        self._remember(function, function)  # for one that refers to itself
        cells = list(function.__closure__ or ())
        for place, cell in enumerate(cells):
            with suppress(ValueError):  # an empty cell
                if (held := self._held(cell.cell_contents)) is not cell.cell_contents:
                    cells[place] = types.CellType(held)
        defaults = tuple(map(self._held, function.__defaults__ or ()))
        scope = function.__globals__
        named = {name: scope[name] for name in function.__code__.co_names if isinstance(scope.get(name), nn.Module)}
        moved = {name: self._held(part) for name, part in named.items() if self._held(part) is not part}
        before = (*(function.__closure__ or ()), *(function.__defaults__ or ()))
        if not moved and all(new is old for new, old in zip((*cells, *defaults), before, strict=True)):
            return function
        new = types.FunctionType(function.__code__, scope | moved if moved else scope, None, defaults, tuple(cells))
        new.__kwdefaults__ = function.__kwdefaults__
        return self._remember(function, functools.update_wrapper(new, function))

    def _held(self, value: Any) -> Any:
        """The copy of what belongs to the model. Whatever else a function holds stays the user's."""
        if isinstance(value, types.MethodType):
            return value if self._held(value.__self__) is value.__self__ else self.copy(value)
        if isinstance(value, types.FunctionType):
            return self._function(value) if id(value) not in self._copies else self._copies[id(value)]
        if isinstance(value, nn.Module):
            return self._copies.get(id(unwrap(value)), value)
        return self._copies.get(id(value), value) if isinstance(value, torch.Tensor) else value


def _outside_state(shell: nn.Module, fields: dict[str, Any]) -> set[str]:
    """The attributes that a class leaves out of its own copies, as Lightning does with a whole trainer."""
    if type(shell).__getstate__.__module__.startswith("torch."):
        return set()
    probe: nn.Module = object.__new__(type(shell))
    vars(probe).update(fields | vars(shell))
    with suppress(Exception):  # some classes refuse to be pickled
        state = probe.__getstate__()
        return {name for name in fields.keys() - vars(nn.Module()).keys() if state.get(name) is None}
    return set()
