"""One parameter of a model: what it is, and how its values are read."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, Protocol

import torch

from ..errors import Error
from ..numerics import arrays, chunks, devices
from .layout import Layout

Kind = Literal["linear", "convolution", "attention", "recurrent", "embedding", "norm", "bias", "other"]


ALL_ROWS = slice(None)


class Fetch(Protocol):
    def __call__(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        """Some rows of a tensor, in its stored order. A scalar comes whole."""


@dataclass(frozen=True)
class Whole:
    """A `Fetch` for a tensor that is at hand, or can only be made, as a whole."""

    make: Callable[[], torch.Tensor]

    def __call__(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        values = self.make().detach()
        return devices.for_work(values[rows] if values.ndim else values)


@dataclass(frozen=True, eq=False)
class Layer:
    """One parameter of a `Model`. Tied parameters are one layer.

    Attributes:
        kind: "linear", "convolution", "attention", "recurrent", "embedding", "norm", "bias" or "other".
        type: The class of its module, or its kind where that is not known.
        aliases: The other names of a tied parameter.
        unreadable: Why it has no values to read, or None.
    """

    name: str
    kind: Kind
    type: str
    layout: Layout
    dtype: torch.dtype
    device: torch.device  # where the model runs it
    fetch: Fetch = field(repr=False)
    requires_grad: bool = True
    aliases: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()  # its names in the checkpoint, where those are not its name and aliases
    computed: bool = False  # `fetch` makes all of it anew, whichever rows are asked for
    unreadable: str | None = None
    length_key: str | None = None  # under weight norm, the extra that holds its lengths

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def work_device(self) -> torch.device:
        """Where its values are read to, ranked and masked."""
        return devices.work_device(self.device)

    def read(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        """Some rows as stored. They may share the user's memory: never write to them."""
        if self.unreadable:
            raise Error(f"Cannot read {self.name!r}: {self.unreadable}.")
        return self.fetch(rows).to(self.work_device)

    def copy(self, *, scratch: bool = False) -> torch.Tensor:
        """All values, on its device, in memory that nothing else uses. `scratch` is for a copy that is soon dropped."""
        values = None
        for rows in self.slabs():
            slab = self.read(rows)
            if values is None:
                values = arrays.empty_for(slab, self.shape, scratch=scratch)
            (values[rows] if self.shape else values).copy_(slab)
        assert values is not None
        return devices.moved(values, self.device)

    def slabs(self) -> list[slice]:
        """Ranges of stored rows that cover the layer, each about one chunk."""
        if self.computed or not self.shape or not self.size:
            return [slice(0, None)]
        step = max(1, arrays.chunk_size(self.work_device) * self.shape[0] // self.size)
        return [slice(start, start + step) for start in range(0, self.shape[0], step)]

    def chunks(self) -> Iterator[torch.Tensor]:
        """All values, flat, a chunk at a time."""
        for rows in self.slabs():
            yield from chunks.split(self.read(rows))
