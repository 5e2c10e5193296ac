"""What every source of bare tensors is read into: tensors by key, whose values are fetched when they are needed."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from ..model.layer import ALL_ROWS, Fetch, Kind, Layer
from ..model.layout import Layout
from ..model.lazy_tensors import Unread
from ..model.modules import PACKED, memory_of, unreadable
from ..model.reparametrised import beside, exported_as
from ..model.resizing import KeptBlocks
from ..numerics import devices
from .stored_tensor import StoredTensor


@dataclass(frozen=True, eq=False)
class InMemory:
    """A `Fetch` for a tensor of a state dict, or of a file that had to be read whole."""

    tensor: torch.Tensor

    def dense(self) -> torch.Tensor:
        return self.tensor.to_dense() if _is_sparse(self.tensor) else self.tensor

    def __call__(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        values = self.dense().detach()
        return devices.for_work(values[rows] if values.ndim else values)


@dataclass(frozen=True, eq=False)
class CheckpointTensor:
    """One tensor of a checkpoint, before it is known whether it is a layer, a buffer or unused."""

    key: str  # as the source spells it
    shape: tuple[int, ...]
    dtype: torch.dtype
    fetch: Fetch
    memory: Hashable = field(default_factory=object)  # equal for tied tensors
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    computed: bool = False  # a few rows cost as much as all of them
    unreadable: str | None = None
    requires_grad: bool = True
    # The lengths and the directions that it is made from.
    weight_norm: tuple["CheckpointTensor", "CheckpointTensor"] | None = None

    def layer(self, name: str, kind: Kind, type: str, layout: Layout, device: torch.device | None) -> Layer:
        return Layer(
            name=name,
            kind=kind,
            type=type,
            layout=layout,
            dtype=self.dtype,
            home=device or self.device,
            fetch=self.fetch,
            requires_grad=self.requires_grad,
            computed=self.computed,
            unreadable=self.unreadable,
        )

    def read(self) -> torch.Tensor:
        """Read the whole tensor. That of a state dict is returned as it is, even if it has no values yet."""
        return self.fetch.dense() if isinstance(self.fetch, InMemory) else self.fetch()

    def lazily(self) -> torch.Tensor | Unread:
        """The tensor as an entry of `LazyTensors`."""
        if isinstance(self.fetch, InMemory) or self.unreadable:
            return self.read()
        return Unread(self.shape, self.dtype, self.fetch, self.memory)

    def exported(self, layer: Layer, lengths: dict[str, torch.Tensor]) -> Layer:
        """The layer made from this, set to be exported in the form in which it was stored."""
        if self.weight_norm is None:
            return layer
        length, direction = self.weight_norm
        keys = beside(layer.name, length.key), beside(layer.name, direction.key)
        return exported_as(layer, keys, length.read(), lengths)


@dataclass
class Checkpoint:
    tensors: dict[str, CheckpointTensor]
    notes: list[str] = field(default_factory=list)
    config: Mapping[str, Any] = field(default_factory=dict)
    described: dict[str, Any] = field(default_factory=dict)  # what an export says about its layers
    narrowed: KeptBlocks | None = None  # of an export of a model that has lost channels or blocks


def in_memory(key: str, tensor: torch.Tensor) -> CheckpointTensor:
    if torch.nn.parameter.is_lazy(tensor):
        return CheckpointTensor(key, (0,), tensor.dtype, InMemory(tensor), unreadable=unreadable(tensor))
    return CheckpointTensor(
        key,
        tuple(tensor.shape),
        tensor.dtype,
        InMemory(tensor),
        memory=memory_of(tensor),
        device=tensor.device,
        computed=_is_sparse(tensor),
        unreadable=None if _is_sparse(tensor) else unreadable(tensor),
        requires_grad=is_trainable(tensor),
    )


def in_file(key: str, stored: StoredTensor, *, requires_grad: bool = True) -> CheckpointTensor:
    return CheckpointTensor(
        key,
        stored.shape,
        stored.dtype,
        stored,
        memory=object() if 0 in stored.shape else stored,
        computed=stored.interleaved,
        unreadable=PACKED if "float4" in str(stored.dtype) else None,
        requires_grad=requires_grad,
    )


def is_trainable(tensor: torch.Tensor) -> bool:
    """A state dict's tensors are detached, so only a Parameter can say that it is frozen."""
    return tensor.requires_grad or not isinstance(tensor, torch.nn.Parameter)


def _is_sparse(tensor: torch.Tensor) -> bool:
    return tensor.layout != torch.strided and not tensor.is_meta
