"""What every file format is read into: tensors by key, whose values are fetched when they are needed."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from ..model.layer import Kind, Layer, Whole
from ..model.layout import Layout
from ..model.modules import memory_of, unreadable
from ..model.weight_norm import beside, exported_as


@dataclass(frozen=True, eq=False)
class Stored:
    key: str  # as the source spells it
    shape: tuple[int, ...]
    dtype: torch.dtype
    fetch: Callable[[], torch.Tensor]
    memory: Hashable = field(default_factory=object)  # equal for tied tensors
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    computed: bool = False
    unreadable: str | None = None
    requires_grad: bool = True
    weight_norm: tuple["Stored", "Stored"] | None = None  # the lengths and directions that it is made from

    def layer(self, name: str, kind: Kind, type: str, layout: Layout, device: torch.device | None) -> Layer:
        return Layer(
            name=name,
            kind=kind,
            type=type,
            layout=layout,
            dtype=self.dtype,
            device=device or self.device,
            fetch=Whole(self.fetch),
            requires_grad=self.requires_grad,
            computed=self.computed,
            unreadable=self.unreadable,
        )

    def exported(self, layer: Layer, extras: dict[str, torch.Tensor]) -> Layer:
        """The layer made from this, set to be exported in the form in which it was stored."""
        if self.weight_norm is None:
            return layer
        length, direction = self.weight_norm
        keys = beside(layer.name, length.key), beside(layer.name, direction.key)
        return exported_as(layer, keys, length.fetch(), extras)


@dataclass
class Checkpoint:
    tensors: dict[str, Stored]
    notes: list[str] = field(default_factory=list)
    config: Mapping[str, Any] = field(default_factory=dict)
    described: dict[str, Any] = field(default_factory=dict)  # what an export says about its layers


def stored(key: str, tensor: torch.Tensor, check: Callable[[], None] = lambda: None) -> Stored:
    """`check` runs before each read, and raises if the tensor's memory may no longer be touched."""
    if torch.nn.parameter.is_lazy(tensor):
        return Stored(key, (0,), tensor.dtype, lambda: tensor, unreadable=unreadable(tensor))
    sparse = tensor.layout != torch.strided and not tensor.is_meta

    def fetch() -> torch.Tensor:
        check()
        return tensor.to_dense() if sparse else tensor

    reason = None if sparse else unreadable(tensor)
    memory = memory_of(tensor)
    trainable = tensor.requires_grad or not isinstance(tensor, torch.nn.Parameter)
    return Stored(key, tuple(tensor.shape), tensor.dtype, fetch, memory, tensor.device, sparse, reason, trainable)
