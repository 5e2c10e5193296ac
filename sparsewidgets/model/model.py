"""A model as the core sees it: named layers that can be read, and never written."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch

from ..errors import Error, suggest
from ..numerics import arrays
from .layout import Layout

Kind = Literal["linear", "convolution", "attention", "recurrent", "embedding", "norm", "bias", "other"]


@dataclass(frozen=True, eq=False)
class Layer:
    """One parameter. Tied parameters are one layer, with their other names in `aliases`."""

    name: str
    kind: Kind
    type: str
    layout: Layout
    dtype: torch.dtype
    device: torch.device  # where work on it is done
    fetch: Callable[[], torch.Tensor] = field(repr=False)
    requires_grad: bool = True
    aliases: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()  # its names in the checkpoint, where those are not its name and aliases
    computed: bool = False  # `fetch` makes it anew from a reparametrisation
    unreadable: str | None = None  # why it has no values to read
    length_key: str | None = None  # under weight norm, the extra that holds its lengths

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self, rows: slice = slice(None)) -> torch.Tensor:
        """Some rows as stored. They may share the user's memory: never write to them."""
        if self.unreadable:
            raise Error(f"Cannot read {self.name!r}: {self.unreadable}.")
        values = self.fetch().detach()
        return (values[rows] if values.ndim else values).to(self.device)

    def slabs(self) -> list[slice]:
        """Ranges of stored rows that cover the layer, each about one chunk."""
        if self.computed or not self.shape or not self.size:
            return [slice(0, None)]
        step = max(1, arrays.chunk_size(self.device) * self.shape[0] // self.size)
        return [slice(start, start + step) for start in range(0, self.shape[0], step)]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `sw.load` returns. Wherever a source is asked for, it can stand in."""

    name: str
    layers: Mapping[str, Layer]
    buffers: Mapping[str, torch.Tensor]
    structure: str  # where the kinds of the layers come from, in words
    # The architecture. For a checkpoint its parameters are empty: run data through `standin.stand_in`.
    module: torch.nn.Module | None = None
    # What a checkpoint of it holds besides the layers, by key: persistent buffers, and tensors that nothing uses.
    extras: Mapping[str, torch.Tensor] = field(default_factory=dict)
    path: Path | None = None  # the file or folder, if it came from one
    reopen: Callable[[], "Model"] | None = None  # reads the same source again
    notes: tuple[str, ...] = ()  # sentences on what was chosen or left out while loading
    config: Mapping[str, Any] = field(default_factory=dict)

    @property
    def total_parameters(self) -> int:
        return sum(layer.size for layer in self.layers.values())

    def layer(self, name: Any) -> Layer:
        """The layer with this name or alias."""
        if not isinstance(name, str):
            raise Error(f"A layer is named by a string, not by {name!r:.80}.")
        if name in self.layers:
            return self.layers[name]
        for layer in self.layers.values():
            if name in layer.aliases:
                return layer
        raise Error(f"{self.name} has no layer {name!r}.{suggest(name, self.layers)}")

    def __repr__(self) -> str:
        return f"<Model {self.name}: {self.total_parameters:,} parameters in {len(self.layers):,} tensors>"


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
