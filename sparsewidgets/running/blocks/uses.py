"""An operation as a linear map by one layer's weights: rows of inputs in, and rows of outputs out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...model.layer import Layer
from ...model.layout import Layout
from ..products import CONVOLUTIONS, GROUPED_PRODUCTS, Operation
from .weights import Weights

KINDS = ("linear", "convolution", "attention")  # of the layers whose uses can be found

Rows = dict[range, Tensor]  # by the outputs of the layer that take part: groups × rows × features


class Use(ABC):
    """`seed` and `per_sample` choose among a convolution's patches, alike for its inputs and its outputs."""

    layer: Layer
    outputs_come_second: bool  # in the result, where a BatchNorm looks for its channels

    @abstractmethod
    def inputs(self, per_sample: int, seed: int) -> Rows:
        """The rows that go in, which may share the model's memory."""

    @abstractmethod
    def outputs(self, result: Tensor, per_sample: int, seed: int) -> Rows:
        """The rows that come out, without any bias, in float32 and in memory of their own."""

    @abstractmethod
    def like_outputs(self, values: Tensor, per_sample: int, seed: int) -> Rows:
        """The same rows of any values in the shape of the result, such as its gradient."""

    @abstractmethod
    def zeros(self) -> Tensor:
        """Zeros in the shape of the result."""


def find_use(operation: Operation, weights: Weights) -> Use | None:
    """None unless one operand is a layer's stored weights, or some whole rows of its matrix."""
    name, args = operation.name, operation.args
    if name in CONVOLUTIONS:
        layer = weights.layers.get(args[1])
        if layer is None or layer.kind != "convolution" or layer.layout != Layout(layer.shape, args[6], args[8]):
            return None
        is_whole = (args[1].shape, args[1].stride()) == (layer.shape, weights.parameters[layer.name].stride())
        return _Convolution(layer, args) if is_whole else None
    added = ends = None
    if name in ("addmm", "baddbmm") and all(factor == 1 for factor in operation.kwargs.values()):
        added, left, right = args
    elif name in GROUPED_PRODUCTS and len(args) == 3 and not operation.kwargs and args[0].ndim < args[1].ndim:
        left, right, ends = args
    elif name in ("mm", "bmm"):
        left, right = args[:2]
    else:
        return None
    flipped = weights.layers.get(right) is None and ends is None
    left, right = (right.mT, left.mT) if flipped else (left, right)
    layer = weights.layers.get(right)
    if layer is None or not weights.parameters[layer.name].is_contiguous():
        return None
    parts = _outputs_in(right, layer.layout)
    return _MatrixProduct(layer, parts, left, added, ends, flipped) if parts else None


def _outputs_in(matrices: Tensor, layout: Layout) -> list[range] | None:
    """For each matrix of inputs × outputs in a view of a layer, which of the layer's outputs it has."""
    (inputs, outputs), strides = matrices.shape[-2:], matrices.stride()[-2:]
    if inputs != layout.columns or not outputs or (layout.kernel > 1 and layout.transposed):
        return None
    if layout.groups > 1 and not layout.stacked:
        return None
    width = layout.outputs // layout.groups
    expected = (width, 1) if layout.transposed else (1, inputs)
    if any(side > 1 and own != due for side, own, due in zip((inputs, outputs), strides, expected, strict=True)):
        return None
    parts = []
    for index in range(len(matrices) if matrices.ndim == 3 else 1):
        group, offset = divmod(int(matrices.storage_offset()) + index * matrices.stride(0), width * inputs)
        first, rest = (offset, 0) if layout.transposed else divmod(offset, inputs)
        if rest or first + outputs > width:
            return None
        parts.append(range(group * width + first, group * width + first + outputs))
    return parts


class _MatrixProduct(Use):
    def __init__(
        self, layer: Layer, parts: list[range], left: Tensor, added: Tensor | None, ends: Tensor | None, flipped: bool
    ) -> None:
        self.layer, self.outputs_come_second = layer, left.ndim == 2 and not flipped
        self._parts, self._left, self._added, self._ends, self._flipped = parts, left, added, ends, flipped

    def inputs(self, per_sample: int, seed: int) -> Rows:
        return self._by_part(self._left)

    def outputs(self, result: Tensor, per_sample: int, seed: int) -> Rows:
        own = result.to(torch.float32, copy=True) if self._added is None else result.float() - self._added.float()
        return self.like_outputs(own, per_sample, seed)

    def like_outputs(self, values: Tensor, per_sample: int, seed: int) -> Rows:
        return self._by_part(values.mT if self._flipped else values)

    def zeros(self) -> Tensor:
        zeros = self._left.new_zeros(*self._left.shape[:-1], len(self._parts[0]))
        return zeros.mT.contiguous() if self._flipped else zeros

    def _by_part(self, values: Tensor) -> Rows:
        if self._ends is not None:
            pieces: Sequence[Tensor] = values.tensor_split(self._ends.tolist())[:-1]
        elif len(set(self._parts)) == 1:
            return {self._parts[0]: values.reshape(1, -1, values.shape[-1])}
        else:
            pieces = values.unbind()
        return {part: piece[None] for part, piece in zip(self._parts, pieces, strict=True)}


class _Convolution(Use):
    """A convolution is a linear map over patches. A transposed one is too, with gaps in its patches."""

    outputs_come_second = True

    def __init__(self, layer: Layer, args: Sequence[Any]) -> None:
        self._source: Tensor = args[0]
        self.layer, self._bias = layer, args[2]
        self._kernel = layer.shape[2:]
        self._stride, self._padding, self._dilation, extra = (
            list(each) * (len(self._kernel) // len(each)) for each in (*args[3:6], args[7])
        )
        self._size = []
        for axis, side in enumerate(self._source.shape[2:]):
            reach = self._dilation[axis] * (self._kernel[axis] - 1) + 1 - 2 * self._padding[axis]
            grown, shrunk = (side - 1) * self._stride[axis] + reach + extra[axis], (side - reach) // self._stride[axis]
            self._size.append(grown if layer.layout.transposed else shrunk + 1)

    def inputs(self, per_sample: int, seed: int) -> Rows:
        source, places = self._source, self._places(per_sample, seed)
        taps = torch.unravel_index(torch.arange(math.prod(self._kernel), device="cpu"), self._kernel)
        flat = torch.zeros((), dtype=torch.int64, device="cpu")
        inside = flat == 0
        for axis, place in enumerate(torch.unravel_index(places[..., None], self._size)):
            side, shift = source.shape[2 + axis], taps[axis] * self._dilation[axis] - self._padding[axis]
            if self.layer.layout.transposed:
                inside = inside & ((place - shift) % self._stride[axis] == 0)
                met = (place - shift) // self._stride[axis]
            else:
                met = place * self._stride[axis] + shift
            inside, flat = inside & (met >= 0) & (met < side), flat * side + met.clamp(0, side - 1)
        patches: Tensor = _gathered(source, flat.flatten(1)).unflatten(2, flat.shape[1:])
        if not inside.all():
            patches.masked_fill_(~inside[:, None].to(source.device), 0)
        return self._by_group(patches.transpose(1, 2))

    def outputs(self, result: Tensor, per_sample: int, seed: int) -> Rows:
        rows = _gathered(result, self._places(per_sample, seed)).transpose(1, 2).float()
        return self._by_group(rows if self._bias is None else rows - self._bias.float())

    def like_outputs(self, values: Tensor, per_sample: int, seed: int) -> Rows:
        return self._by_group(_gathered(values, self._places(per_sample, seed)).transpose(1, 2))

    def zeros(self) -> Tensor:
        return self._source.new_zeros((len(self._source), self.layer.layout.outputs, *self._size))

    def _places(self, per_sample: int, seed: int) -> Tensor:
        """For each sample, some flat positions in the output."""
        draws = torch.rand(
            len(self._source), math.prod(self._size), generator=torch.Generator().manual_seed(seed), device="cpu"
        )
        return draws.topk(min(per_sample, draws.shape[1]), sorted=False).indices.sort().values

    def _by_group(self, values: Tensor) -> Rows:
        layout = self.layer.layout
        grouped = values.reshape(
            len(values) * values.shape[1], layout.groups, math.prod(values.shape[2:]) // layout.groups
        )
        return {range(layout.outputs): grouped.transpose(0, 1)}


def _gathered(maps: Tensor, places: Tensor) -> Tensor:
    return maps.flatten(2).gather(2, places.to(maps.device)[:, None].expand(-1, maps.shape[1], -1))
