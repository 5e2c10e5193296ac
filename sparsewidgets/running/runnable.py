"""What can be measured: a model in any precision, or a file that another runtime runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ..model.model import Model
from ..numerics import devices
from ..paths.scratch import Scratch
from .stand_in import stand_in
from .streaming import measuring_stand_in

_PRODUCTS = {"linear", "addmm", "conv1d", "conv2d", "conv3d", "matmul", "bmm", "baddbmm"}


class Stopwatch(NamedTuple):
    """A model that is open for timing."""

    seconds: Callable[[], float]  # runs it once more
    device: str  # in words


@dataclass(frozen=True, eq=False)
class ModelFile(ABC):
    """A model in the file of another runtime than torch."""

    path: Path
    warnings: list[str] = field(default_factory=list)  # for whoever exports it
    scratch: Scratch | None = None  # its folder, if that is a temporary one
    facts: list[str] = field(default_factory=list)  # sentences for its card

    #: Whether it holds its config and its tokenizer too.
    is_self_contained: ClassVar = False
    #: Whether its runtime writes text, and is timed by that.
    writes: ClassVar = False

    @property
    def files(self) -> list[Path]:
        return [self.path]

    @property
    def bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    @abstractmethod
    def open(self) -> nn.Module:
        """Its runtime behind the interface of a module, which takes the dense model's batches."""

    def in_torch(self) -> Model | None:
        """The model with the file's values, where that is measured in the place of its runtime."""
        return None

    def why_not_timed(self) -> str | None:
        return None

    def writing(self, prompt: list[int], beside: torch.device) -> AbstractContextManager[Stopwatch]:
        """For a file that `writes`: its runtime, which gives the seconds of a token. `beside` has the dense model."""
        raise NotImplementedError


Runnable = Model | ModelFile


@contextmanager
def opened(runnable: Runnable, *, timed: bool = False) -> Iterator[nn.Module]:
    """A private module that takes the dense model's batches. `timed` leaves it to the kernels that a user would get."""
    if isinstance(runnable, ModelFile):
        if (values := runnable.in_torch()) is None:
            yield runnable.open()
            return
        runnable = values
    floats = [layer for layer in runnable.layers.values() if layer.dtype.is_floating_point]
    is_slow = any(_is_emulated(layer.dtype) and layer.device.type == "cpu" for layer in floats)
    # Weights that are sent to a GPU for each operation would time the bus.
    copy = stand_in(runnable) if timed else measuring_stand_in(runnable)
    with copy as module, _WideProducts() if is_slow and not timed else nullcontext():
        if floats and floats[0].dtype.itemsize == 2:
            module.register_forward_pre_hook(partial(_cast_inputs, floats[0].dtype), with_kwargs=True)
        yield module


def _cast_inputs(dtype: torch.dtype, module: nn.Module, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    def cast(value: Any) -> Any:
        is_data = isinstance(value, torch.Tensor) and value.is_floating_point() and value.ndim > 1
        return value.to(dtype) if is_data else value

    return tuple(map(cast, args)), {name: cast(value) for name, value in named.items()}


def _is_emulated(dtype: torch.dtype) -> bool:
    """Whether this CPU multiplies in it many times slower than in float32."""
    return dtype == torch.float16 or (dtype == torch.bfloat16 and not devices.cpu_has_bf16())


class _WideProducts(TorchFunctionMode):
    """Most CPUs multiply 16-bit floats up to 60 times slower. They sum in float32 and round once, as this does."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = [each for each in args if isinstance(each, torch.Tensor)]
        is_alike = tensors and all(each.dtype == tensors[0].dtype and each.is_cpu for each in tensors)
        if (
            kwargs
            or not is_alike
            or not _is_emulated(tensors[0].dtype)
            or getattr(func, "__name__", "") not in _PRODUCTS
        ):
            return func(*args, **(kwargs or {}))
        return func(*(each.float() if isinstance(each, torch.Tensor) else each for each in args)).to(tensors[0].dtype)
