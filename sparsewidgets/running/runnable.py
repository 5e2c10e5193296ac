"""What can be measured: a model in any precision, or an ONNX file."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ..model.model import Model
from .onnx_runtime import OnnxFile, OnnxModule
from .stand_in import stand_in

Runnable = Model | OnnxFile
_PRODUCTS = {"linear", "addmm", "conv1d", "conv2d", "conv3d", "matmul", "bmm", "baddbmm"}


@contextmanager
def opened(runnable: Runnable, *, timed: bool = False) -> Iterator[nn.Module]:
    """A private module that takes the dense model's batches. `timed` leaves it to the kernels that a user would get."""
    if isinstance(runnable, OnnxFile):
        yield OnnxModule(runnable)
        return
    floats = [layer for layer in runnable.layers.values() if layer.dtype.is_floating_point]
    is_slow = any(layer.dtype == torch.float16 and layer.device.type == "cpu" for layer in floats)
    with stand_in(runnable) as module, _WideProducts() if is_slow and not timed else nullcontext():
        if floats and floats[0].dtype.itemsize == 2:
            module.register_forward_pre_hook(partial(_cast_inputs, floats[0].dtype), with_kwargs=True)
        yield module


def _cast_inputs(dtype: torch.dtype, module: nn.Module, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    def cast(value: Any) -> Any:
        is_data = isinstance(value, torch.Tensor) and value.is_floating_point() and value.ndim > 1
        return value.to(dtype) if is_data else value

    return tuple(map(cast, args)), {name: cast(value) for name, value in named.items()}


class _WideProducts(TorchFunctionMode):
    """Most CPUs multiply in fp16 up to 60 times slower. Their kernels sum in float32 and round once, as this does."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = [each for each in args if isinstance(each, torch.Tensor)]
        is_half = tensors and all(each.dtype == torch.float16 and each.is_cpu for each in tensors)
        if kwargs or not is_half or getattr(func, "__name__", "") not in _PRODUCTS:
            return func(*args, **(kwargs or {}))
        return func(*(each.float() if isinstance(each, torch.Tensor) else each for each in args)).half()
