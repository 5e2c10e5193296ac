"""Keeps a stand-in's run away from the user's own tensors, whatever the model's code does.

Some modules write to their weights as they run, such as a masked convolution or an adapter that merges itself. Watching
every operator is slow, so each kind of run is watched once per model, and later stand-ins copy what it wrote to.
"""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ..errors import Error
from ..model.model import Model
from .watcher import OperatorWatcher


@dataclass
class _Known:
    written: set[str] = field(default_factory=set)
    watched: set[Hashable] = field(default_factory=set)


_known: "WeakKeyDictionary[Model, _Known]" = WeakKeyDictionary()
_guards: "WeakKeyDictionary[nn.Module, Guard]" = WeakKeyDictionary()


class Guard(OperatorWatcher):
    def __init__(self, model: Model, shared: Mapping[str, nn.Parameter]) -> None:
        """`shared` are the stand-in's parameters that lie in the model's memory."""
        super().__init__()
        self._known = _known.setdefault(model, _Known())
        self._watched = set(self._known.watched)
        self._shared: dict[int, list[tuple[str, nn.Parameter]]] = {}
        self._copies: dict[int, torch.UntypedStorage] = {}
        for name, parameter in shared.items():
            if name in self._known.written:
                parameter.data = parameter.data.clone()
            elif parameter.numel():
                self._shared.setdefault(_memory(parameter), []).append((name, parameter))
        own = () if model.module is None else (*model.module.named_parameters(), *model.module.named_buffers())
        self._own = {id(tensor): (name, tensor) for name, tensor in own}
        self._may_read_own = True

    def protect(self, twin: nn.Module) -> None:
        _guards[twin] = self

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._may_read_own and (name := next((self._own[id(a)][0] for a in args if id(a) in self._own), None)):
            raise Error(
                f"The model reaches {name!r} through an object that is no submodule, so it cannot be run without "
                "touching it. Call submodules as attributes of the module, or keep them in an nn.ModuleList."
            )
        for target in _written(func, args, kwargs):
            self._move_to_copy(target)
        return func(*args, **kwargs)

    def _move_to_copy(self, target: Tensor) -> None:
        memory = _memory(target)
        if memory not in self._shared:
            return
        if memory not in self._copies:
            self._copies[memory] = target.untyped_storage().clone()
            self._known.written.update(name for name, _ in self._shared[memory])
        for tensor in (target, *(parameter for _, parameter in self._shared[memory])):
            if _memory(tensor) == memory:
                place = (int(tensor.storage_offset()), tensor.shape, tensor.stride())
                tensor.data = tensor.new_empty(0).set_(self._copies[memory], *place)


@contextmanager
def guarding(twin: nn.Module, function: object = None) -> Iterator[None]:
    """For a forward pass, or for a function of the user's that gets the stand-in. That may read their model too."""
    guard = _guards.get(twin)
    run: Any = getattr(function, "__code__", type(function))
    if guard is None or run in guard._watched:
        yield
        return
    before, guard._may_read_own = guard._may_read_own, function is not None
    try:
        with guard:
            yield
    finally:
        guard._may_read_own = before
    guard._watched.add(run)
    guard._known.watched.add(run)


def _memory(tensor: Tensor) -> int:
    plain = tensor.layout == torch.strided and type(tensor) in (Tensor, nn.Parameter)
    return tensor.untyped_storage().data_ptr() if plain else 0


def _written(func: Any, args: Any, kwargs: Mapping[str, Any]) -> Iterator[Tensor]:
    schema = getattr(func, "_schema", None)
    for place, argument in enumerate(schema.arguments if schema and schema.is_mutable else ()):
        if argument.alias_info and argument.alias_info.is_write:
            value = args[place] if place < len(args) else kwargs.get(argument.name)
            yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, Tensor))
