"""Reading a part of a layer without the rest: short pieces, or some outputs and columns of its matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np
import torch

from ..numerics import arrays, parallel
from ..numerics.arrays import Ints
from .layer import ALL_ROWS, InFiles, Layer, is_in_files, workers_for
from .layout import Layout, Window

R = TypeVar("R")

ALL_COLUMNS = slice(None)
_SLABS_FOR_A_WORKER = 16


@runtime_checkable
class ReadsPieces(Protocol):
    def pieces(self, starts: Ints, length: int) -> torch.Tensor | None:
        """Read as the function `pieces` does, or return None if there is no quicker way than to read whole rows."""


def pieces(layer: Layer, starts: Ints, length: int) -> torch.Tensor:
    """A row of `length` values from each rising, flat position in storage. None may pass the end of a stored row."""
    if isinstance(layer.fetch, ReadsPieces) and (found := layer.fetch.pieces(starts, length)) is not None:
        return found.to(layer.work_device)
    width, slabs = layer.size // layer.shape[0], layer.slabs()
    ends = (starts // width).searchsorted([slab.start for slab in slabs[1:]])
    gathered = []
    for own in filter(len, np.split(starts, ends)):
        first = int(own[0]) // width
        flat = layer.read(slice(first, int(own[-1]) // width + 1)).reshape(-1)
        codes = flat.view(arrays.INTEGER_OF_SIZE.get(flat.element_size(), flat.dtype))  # 8-bit floats take no indexes
        gathered.append(codes.unfold(0, length, 1)[torch.from_numpy(own - first * width)])
    return torch.cat(gathered).view(layer.dtype)


def each_chunk(function: Callable[[torch.Tensor], R], layer: Layer, label: str) -> Iterator[R]:
    """`map` over the layer's flat chunks, on the model's workers or else on threads."""
    slabs, workers = layer.slabs(), workers_for([layer])
    runs = parallel.batches(slabs, [1] * len(slabs), _SLABS_FOR_A_WORKER if workers else 1)
    return chain.from_iterable(parallel.each(partial(_map_chunks, function, layer), runs, label, workers=workers))


def _map_chunks(function: Callable[[torch.Tensor], R], layer: Layer, slabs: list[slice]) -> list[R]:
    return [function(chunk) for rows in slabs for chunk in arrays.in_chunks(layer.read(rows))]


def rectangles(layer: Layer) -> Iterator[tuple[slice, Layout, Window]]:
    """The layer's slabs, each with a layout of its own and its place in the matrix."""
    layout = layer.layout
    if not layer.shape or (layout.transposed and layout.groups > 1 and not layout.stacked):
        yield ALL_ROWS, layout, Window(0, 0, layout.outputs, layout.columns)
        return
    for rows in layer.slabs():
        first, end, _ = rows.indices(layer.shape[0])
        own = replace(layout, shape=(end - first, *layer.shape[1:]), groups=end - first if layout.stacked else 1)
        if layout.transposed and not layout.stacked:
            yield rows, own, Window(0, first * layout.kernel, own.outputs, own.columns)
        else:
            yield rows, own, Window(first * (layout.outputs // layer.shape[0]), 0, own.outputs, own.columns)


def any_by_output(layer: Layer, flags: Callable[[slice], torch.Tensor]) -> torch.Tensor:
    """For each output, whether any of its weights is flagged. `flags` gives those of some stored rows."""
    found = torch.zeros(layer.layout.outputs, dtype=torch.bool, device=layer.work_device)
    for rows, layout, window in rectangles(layer):
        found[window.top : window.top + window.rows] |= layout.matrix(flags(rows)).any(1).to(found.device)
    return found


def part_of(layer: Layer, outputs: Ints, columns: slice = ALL_COLUMNS) -> Layer:
    """Some rising outputs as a layer of their own, stored outputs first. `columns` covers whole kernels."""
    left, right, _ = columns.indices(layer.layout.columns)
    kernel = layer.layout.kernel
    sides = len(outputs), (right - left) // kernel
    shape = (*sides, kernel) if kernel > 1 else sides
    fetch = _Part(layer, outputs, left, shape)
    files = InFiles(fetch, workers_for([layer])) if is_in_files(layer) else None
    return replace(layer, layout=Layout(shape), fetch=fetch, files=files)


@dataclass(frozen=True, eq=False)
class _Part:
    whole: Layer
    outputs: Ints
    left: int
    shape: tuple[int, ...]

    def __call__(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        layout, outputs = self.whole.layout, self.outputs[rows]
        shape, width = (len(outputs), *self.shape[1:]), self.shape[1] * layout.kernel
        if not len(outputs):
            return self.whole.read(slice(0, 0)).reshape(shape)
        if layout.transposed:
            # Neighbouring outputs of one group lie side by side in each stored row.
            gaps = (np.diff(outputs) > 1) | (outputs[1:] % layout.sides[1] == 0)
            runs = [self._transposed(int(run[0]), len(run)) for run in np.split(outputs, np.flatnonzero(gaps) + 1)]
            return torch.cat(runs).view(self.whole.dtype).view(shape)
        if width == layout.columns and not layout.stacked and outputs[-1] - outputs[0] < len(outputs):
            return self.whole.read(slice(int(outputs[0]), int(outputs[-1]) + 1)).reshape(shape)
        return pieces(self.whole, outputs * layout.columns + self.left, width).view(shape)

    def _transposed(self, first: int, count: int) -> torch.Tensor:
        layout = self.whole.layout
        group, output = divmod(first, layout.sides[1])
        inputs = group * layout.inputs + self.left // layout.kernel + np.arange(self.shape[1])
        stored = pieces(self.whole, (inputs * layout.sides[1] + output) * layout.kernel, count * layout.kernel)
        codes = stored.view(arrays.INTEGER_OF_SIZE[stored.element_size()])
        return codes.view(len(inputs), count, layout.kernel).transpose(0, 1).contiguous()
