"""Running one operation of a model, and telling the tensors that it reads apart by their memory."""

from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import torch

from ...numerics.multiplying import has_quicker_route, linear
from ..products import Operation


def run(operation: Operation) -> Any:
    """Large products take the quickest route."""
    if operation.name in ("mm", "addmm") and not operation.kwargs and all(map(is_plain, operation.args)):
        *added, left, right = operation.args
        is_bias = all(each.shape == right.shape[1:] and each.dtype == right.dtype for each in added)
        if is_bias and left.shape[1] == len(right) and has_quicker_route(left, right.T):
            return linear(left, right.T, *added)
    return operation.run()


def is_view(operation: Operation) -> bool:
    return bool(operation.func.is_view) or operation.name == "_unsafe_view"


def reads_values(operation: Operation) -> bool:
    """A view does not, and neither does an operation that only copies a shape or a dtype."""
    return not (is_view(operation) or operation.name.startswith("new_") or operation.name.endswith("_like"))


T = TypeVar("T")


class ByMemory(Generic[T]):
    """Notes on tensors, each of which lasts as long as its memory does. Views share that memory."""

    def __init__(self) -> None:
        self._notes: WeakKeyDictionary[torch.UntypedStorage, T] = WeakKeyDictionary()

    def get(self, tensor: Any) -> T | None:
        return self._notes.get(tensor.untyped_storage()) if is_plain(tensor) else None

    def put(self, tensor: torch.Tensor, note: T) -> None:
        if is_plain(tensor):
            self._notes[tensor.untyped_storage()] = note

    def read_by(self, operation: Operation) -> list[T]:
        """The notes on the operation's arguments."""
        arguments = (*operation.args, *operation.kwargs.values())
        flat = (each for given in arguments for each in (given if type(given) in (list, tuple) else (given,)))
        return [note for note in map(self.get, flat) if note is not None]


def is_plain(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


def blank(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Zeros that take no memory, in the place of values that nothing should read."""
    return torch.zeros((), dtype=dtype, device=device).expand(shape)
