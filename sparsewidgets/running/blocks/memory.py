"""Telling tensors apart by their memory, which views share and which operations in place keep."""

from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import torch

from ..products import Operation

T = TypeVar("T")


class ByMemory(Generic[T]):
    """Notes on tensors, each of which lasts as long as its memory does."""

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
