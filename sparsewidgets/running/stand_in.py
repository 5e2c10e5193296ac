"""The stand-in: a private copy of a model, which is all that the model's code and the user's ever get to run.

Each run gets a new one, so nothing that a run writes, by whatever means, reaches the user's weights or a later run.
"""

import gc
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from .. import progress
from ..errors import Error
from ..model.copying import copy_module, unfreeze
from ..model.layer import Layer
from ..model.model import Model
from ..model.placing import as_a_whole

_WORTH_COLLECTING_BYTES = 2**26

# By identity, each with its name. The tensors are held, since an identity is only unique while its object lives.
_Tensors = dict[int, tuple[str, torch.Tensor]]
# The tensors of the module that each stand-in was copied from, and the stand-ins that are large.
_originals: "weakref.WeakKeyDictionary[nn.Module, _Tensors]" = weakref.WeakKeyDictionary()
_large: "weakref.WeakSet[torch.UntypedStorage]" = weakref.WeakSet()
_is_fence_open = ContextVar("sparsewidgets_fence_open", default=False)


def scratch_copy(layer: Layer) -> torch.Tensor:
    return layer.copy(scratch=True)


def stand_in(model: Model, values: Callable[[Layer], torch.Tensor] = scratch_copy) -> AbstractContextManager[nn.Module]:
    """A copy in eval mode, whose plain parameters require no gradient. It takes the memory of the model's weights.

    So it is on the CPU if the model's device has no room for that. `values` makes each parameter, in memory that
    nothing else uses.
    """
    return stand_in_on_device(as_a_whole(model), values)


@contextmanager
def stand_in_on_device(model: Model, values: Callable[[Layer], torch.Tensor]) -> Iterator[nn.Module]:
    """For `values` that take next to none of the device's memory."""
    if (reason := model.why_cannot_run()) or model.module is None:
        raise Error(f"Cannot run data through the model. {reason}")
    with model.using_devices():
        yield _copy(model, model.module, values)


def _copy(model: Model, original: nn.Module, values: Callable[[Layer], torch.Tensor]) -> nn.Module:
    if _large:
        gc.collect()  # one that refers to itself would otherwise stay, and a curve would pile up twenty of them
    module = copy_module(original, model.layers.values(), model.changed_buffers, values)
    named = (*original.named_parameters(), *original.named_buffers())
    _originals[module] = {id(each): (name, each) for name, each in named}
    weights = list(module.parameters())
    if sum(weight.untyped_storage().nbytes() for weight in weights) > _WORTH_COLLECTING_BYTES:
        _large.add(weights[0].untyped_storage())
    if progress.listener():  # in a widget, a long pass can be paused or cancelled between modules
        for part in module.modules():
            part.register_forward_pre_hook(_check_progress)
    return module


def trainable_copy(model: Model) -> nn.Module:
    """A private copy to keep and to train, in eval mode."""
    if (reason := model.why_cannot_run()) or model.module is None:
        raise Error(f"Cannot train the model. {reason}")
    layers = as_a_whole(model).layers.values()
    with model.using_devices():
        return unfreeze(copy_module(model.module, layers, model.changed_buffers), layers)


def _check_progress(module: nn.Module, inputs: object) -> None:
    progress.check()


@contextmanager
def fenced(module: nn.Module) -> Iterator[None]:
    """Refuse a stand-in's forward pass if its code finds the original, such as by a global name."""
    if (own := _originals.get(module)) is None:
        yield
        return
    with _Fence(own):
        yield


@contextmanager
def unfenced() -> Iterator[None]:
    """Let our own code read the original's weights in the middle of a stand-in's pass."""
    token = _is_fence_open.set(True)
    try:
        yield
    finally:
        _is_fence_open.reset(token)


class _Fence(TorchFunctionMode):
    def __init__(self, own: _Tensors) -> None:
        super().__init__()
        self._own = own

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for argument in (*args, *kwargs.values()):
            for each in argument if type(argument) in (list, tuple) else (argument,):
                if id(each) in self._own and not _is_fence_open.get() and not _asks_for_a_fact(func, args):
                    raise Error(
                        f"The model reaches {self._own[id(each)][0]!r} through an object that is no submodule, so it "
                        "cannot be run without touching it. Call submodules as attributes of the module, or keep "
                        "them in an nn.ModuleList."
                    )
        return func(*args, **kwargs)


def _asks_for_a_fact(func: Any, args: Any) -> bool:
    """Whether the call only reads an attribute such as the device or the dtype, which is harmless."""
    return getattr(func, "__name__", "") == "__get__" and not isinstance(func(*args), torch.Tensor)
