"""A stand-in for a model that its device cannot hold. Each weight is sent there for the operation that reads it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from ..model.layer import Layer
from ..model.model import Model
from ..model.placing import is_by_blocks
from ..numerics import devices
from .stand_in import scratch_copy, stand_in, stand_in_on_device

# These need no values.
_FACTS = {
    *("device", "dtype", "shape", "ndim", "layout", "is_cuda", "is_cpu", "is_meta", "is_nested", "is_sparse", "grad"),
    *("requires_grad", "requires_grad_", "grad_fn", "is_leaf", "itemsize", "nbytes", "element_size", "size", "dim"),
    *("numel", "is_floating_point", "is_complex", "untyped_storage", "__len__", "__hash__"),
}


@contextmanager
def measuring_stand_in(model: Model) -> Iterator[nn.Module]:
    """For forward passes that no tracer watches. It is on the model's device, even if that has no room for it."""
    with stand_in_on_device(model, _streamed) if is_by_blocks(model) else stand_in(model) as module:
        yield module


class _Streamed(torch.Tensor):
    """A blank on the device, whose values are on the CPU."""

    kept: list[torch.Tensor]  # one tensor, in a list that its aliases share

    @staticmethod
    def of(blank: torch.Tensor, kept: list[torch.Tensor]) -> "_Streamed":
        new = blank.as_subclass(_Streamed)
        new.kept = kept
        return new

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        asked = getattr(func.__self__, "__name__", "") if name in ("__get__", "__set__") else name
        with torch._C.DisableTorchFunctionSubclass():
            if asked in _FACTS:
                return func(*args, **kwargs)
            if name == "__set__" and asked == "data":  # as `module.half()` does
                return args[0].replace_with(args[1])
            if asked in ("detach", "data"):
                return _Streamed.of(args[0].detach(), args[0].kept)
            sent: list[tuple[_Streamed, torch.Tensor, int]] = []

            def send(weight: _Streamed) -> torch.Tensor:
                with torch.inference_mode(False):  # so that it has a version
                    values = weight.kept[0].to(weight.device, copy=True)
                sent.append((weight, values, values._version))
                return values

            args, kwargs = tree_map_only(_Streamed, send, (args, kwargs))
            result = func(*args, **kwargs)
            for weight, values, version in sent:
                if values._version != version:  # some models rescale their own weights
                    weight.kept[0] = values.cpu()
            return result

    def replace_with(self, new: torch.Tensor) -> None:
        self.kept[0] = new.kept[0] if isinstance(new, _Streamed) else new.detach().cpu()
        self.data = new.new_zeros(()).expand(new.shape)


def _streamed(layer: Layer) -> torch.Tensor:
    blank = torch.zeros((), dtype=layer.dtype, device=layer.device).expand(layer.shape)
    return _Streamed.of(blank, [scratch_copy(replace(layer, held_on=devices.CPU))])
