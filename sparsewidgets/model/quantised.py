"""A layer that is held as the levels of a grid and their scales, and read as the values that those stand for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..numerics.precisions import Precision
from .layer import ALL_ROWS, Whole
from .layout import Layout
from .model import Model


class Codes(NamedTuple):
    codes: Tensor  # outputs × columns, a byte each
    scales: Tensor  # outputs × groups, in the layer's dtype. Those of GGUF's grids are fp16 values in float32


@dataclass(frozen=True, eq=False)
class Quantised:
    """A `Fetch` that makes the whole layer at each read."""

    precision: Precision
    layout: Layout
    group: int  # how many inputs share a scale
    read: Callable[[], Codes]
    dtype: torch.dtype | None = None  # the layer's, where that may not be the scales'

    def __call__(self, rows: slice = ALL_ROWS) -> Tensor:
        codes, scales = self.read()
        return self.layout.stored(scaled(self.precision.decode(codes), scales))[rows].to(self.dtype or scales.dtype)


def scaled(levels: Tensor, scales: Tensor) -> Tensor:
    """The levels times their scales, in the scales' dtype as in compressed-tensors. Adding 0 turns −0 into 0."""
    grouped = levels.to(scales.dtype).unflatten(-1, (scales.shape[-1], -1))
    return torch.mul(grouped, scales[..., None]).add_(0).flatten(-2)


def quantised_layers(model: Model) -> dict[str, Quantised]:
    return {name: layer.fetch for name, layer in model.layers.items() if isinstance(layer.fetch, Quantised)}


def as_floats(model: Model, names: Iterable[str] | None = None) -> Model:
    """The model with the same values, in which these layers, or all, are no longer stored as codes."""
    found = quantised_layers(model)
    plain = {
        name: replace(model.layers[name], fetch=Whole(found[name])) for name in (found if names is None else names)
    }
    return replace(model, layers={**model.layers, **plain})
