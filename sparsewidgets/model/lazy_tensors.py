"""Tensors by name that stay in their file until they are looked up, as a checkpoint's buffers and extras do."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import torch

from .layer import Fetch


@dataclass(frozen=True, eq=False)
class Unread:
    """What is known of a tensor without reading it, under the names that a tensor has for it."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    fetch: Fetch
    memory: Hashable  # equal for tied tensors
    layout: torch.layout = torch.strided

    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.numel() * self.dtype.itemsize


class LazyTensors(Mapping[str, torch.Tensor]):
    """Each look-up of an unread tensor reads it again, so none is held."""

    def __init__(self, entries: Mapping[str, torch.Tensor | Unread]) -> None:
        self.entries = entries

    def __getitem__(self, key: str) -> torch.Tensor:
        entry = self.entries[key]
        return entry.fetch() if isinstance(entry, Unread) else entry

    def __contains__(self, key: object) -> bool:
        return key in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        return f"LazyTensors({list(self.entries)})"


def without_reading(tensors: Mapping[str, torch.Tensor]) -> Mapping[str, torch.Tensor | Unread]:
    """The entries as they are, for a caller that needs only shapes, dtypes or sizes."""
    return tensors.entries if isinstance(tensors, LazyTensors) else tensors
