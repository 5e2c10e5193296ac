"""One parameter of a model: what it is, and how its values are read."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, Literal, Protocol, TypeVar

import torch

from .. import progress
from ..errors import Error
from ..numerics import arrays, devices, parallel
from ..workers import Workers
from .layout import Layout
from .placement import Placement

Kind = Literal["linear", "convolution", "attention", "recurrent", "embedding", "norm", "bias", "other"]


R = TypeVar("R")

ALL_ROWS = slice(None)
READING = "Reading weights"
#: Light work takes this many chunks at once. Its threads would otherwise spend their time passing the GIL on.
FOR_LIGHT_WORK = 4
_WEIGHTS_IN_A_TASK = 2**24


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
class InFiles:
    """Says of one `Fetch` that it reads only files. So it notices a change by itself, and workers can call it."""

    fetch: Fetch
    workers: Workers | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return InFiles, (self.fetch,)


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
    home: torch.device  # the source's device, where a module that is made for the user has it
    fetch: Fetch = field(repr=False)
    requires_grad: bool = True
    aliases: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()  # its names in the checkpoint, where those are not its name and aliases
    computed: bool = False  # `fetch` makes all of it anew, whichever rows are asked for
    unreadable: str | None = None
    length_key: str | None = None  # under weight norm, the extra that holds its lengths
    files: InFiles | None = field(default=None, repr=False)  # it lapses when `fetch` is replaced
    placement: Placement | None = field(default=None, repr=False)  # where the work is done, if that was chosen
    held_on: torch.device | None = field(default=None, repr=False)  # whatever the placement says

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of earlier releases say `device` for its home.
        vars(self).update({"home" if name == "device" else name: value for name, value in state.items()})

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.aliases

    @property
    def device(self) -> torch.device:
        """Where the model runs it."""
        return self.held_on or (self.placement.device if self.placement else self.home)

    @property
    def work_device(self) -> torch.device:
        """Where its values are read to, ranked and masked."""
        return devices.work_device(self.device)

    def read(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        """Some rows as stored. They may share the user's memory: never write to them."""
        if self.unreadable:
            raise Error(f"Cannot read {self.name!r}: {self.unreadable}.")
        if self.placement is None:
            return self.fetch(rows).to(self.work_device)
        return self.placement.attempt(lambda: self.fetch(rows).to(self.work_device))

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

    def slabs(self, times: int = 1) -> list[slice]:
        """Ranges of stored rows that cover the layer, each about `times` as large as a chunk."""
        if self.computed or not self.shape or not self.size:
            return [slice(0, None)]
        step = max(1, times * arrays.chunk_size(self.work_device) * self.shape[0] // self.size)
        return [slice(start, start + step) for start in range(0, self.shape[0], step)]

    def chunks(self, times: int = 1) -> Iterator[torch.Tensor]:
        """All values, flat, in pieces that are `times` as large as a chunk."""
        for rows in self.slabs(times):
            progress.check()
            yield from arrays.in_chunks(self.read(rows), times)


def layer_of(tensor: torch.Tensor, name: str = "") -> Layer:
    """Any tensor, for what takes layers."""
    return Layer(name, "other", "tensor", Layout((*tensor.shape,)), tensor.dtype, tensor.device, Whole(tensor.detach))


def by_any_name(layers: Iterable[Layer]) -> dict[str, Layer]:
    return {name: layer for layer in layers for name in layer.names}


def is_in_files(layer: Layer) -> bool:
    return layer.files is not None and layer.files.fetch is layer.fetch


def workers_for(layers: Iterable[Layer]) -> Workers | None:
    """The workers that can read all these layers, if the model has any."""
    found = {layer.files.workers if layer.files and is_in_files(layer) else None for layer in layers}
    return found.pop() if len(found) == 1 else None


def held(layer: Layer) -> Layer:
    """A layer that can only be made as a whole is made once here, for a caller that reads many parts of it."""
    return replace(layer, fetch=Whole(layer.read().detach), computed=False) if layer.computed else layer


def each_layer(function: Callable[[Layer], R], layers: Sequence[Layer], label: str = READING) -> Iterator[R]:
    """Map a function over layers, on the model's workers or else on threads."""
    sizes, workers = [layer.size for layer in layers], workers_for(layers)
    # A task costs a scheduler milliseconds, so workers get several layers at once.
    size = min(_WEIGHTS_IN_A_TASK, sum(sizes) / (8 * parallel.threads(workers))) if workers else 0
    tasks = parallel.batches(layers, sizes, size)
    sizes = [sum(layer.size for layer in task) for task in tasks]
    with closing(parallel.each(partial(_map, function), tasks, label, sizes=sizes, workers=workers)) as results:
        yield from chain.from_iterable(results)


def _map(function: Callable[[Layer], R], layers: Sequence[Layer]) -> list[R]:
    return [function(layer) for layer in layers]
