"""The one place where weights are rounded to a grid with scales."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from ..errors import Error
from ..model.layer import ALL_ROWS, Layer, Whole
from ..model.model import Model
from ..model.quantised import Codes, Quantised, scaled
from ..numerics.formats import dtype_name
from ..numerics.precisions import Precision
from .casting import cast_values


@dataclass(frozen=True, eq=False)
class Grid:
    """How one layer is rounded. Its methods take float32 matrices of outputs × the columns that stay."""

    layer: Layer
    precision: Precision
    group: int
    #: The outputs and columns that a narrowed layer keeps. Its groups are made of those alone.
    outputs: Tensor | slice = field(default_factory=lambda: ALL_ROWS)
    columns: Tensor | slice = field(default_factory=lambda: ALL_ROWS)

    def scales(self, matrix: Tensor) -> Tensor:
        """The scales that put the largest weight of each group at the end of the grid."""
        if self.precision.format and not self.precision.is_scaled:
            cast_values(self.layer.name, matrix, self.precision.format)  # it raises where a level would saturate
            return matrix.new_ones(*matrix.shape[:-1], 1, dtype=self.layer.dtype)
        largest = matrix.abs().unflatten(-1, (-1, self.group)).amax(-1)
        if not largest.isfinite().all():
            raise Error(
                f"{self.layer.name!r} holds NaN or infinite weights, which {self.precision.name} has no level for. "
                "Mend them, or leave the layer out with exclude=."
            )
        return self.storable(largest / self.precision.reach)

    def storable(self, scales: Tensor) -> Tensor:
        """The scales in the layer's dtype, and never zero."""
        limits = torch.finfo(self.layer.dtype)
        return scales.clamp(min=max(limits.tiny * limits.eps, torch.finfo().tiny)).to(self.layer.dtype)

    def levels(self, matrix: Tensor, scales: Tensor) -> Tensor:
        grouped = matrix.unflatten(-1, (scales.shape[-1], -1))
        return self.precision.nearest(grouped / scales[..., None].float()).flatten(-2)

    def nearest(self, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """Each weight's nearest level, and the scales."""
        scales = self.scales(matrix)
        levels = self.levels(matrix, scales)
        # Only the level below zero that has no twin above it can lie beyond the largest weight.
        if scales.max().double() * 2 * self.precision.reach > torch.finfo(scales.dtype).max:
            self._check_finite(levels, scales)
        return levels, scales

    def widened(self, levels: Tensor, scales: Tensor) -> Tensor:
        """The values as a matrix with all of the layer's columns."""
        matrix = levels.new_zeros(*levels.shape[:-1], self.layer.layout.columns)
        matrix[..., self.columns] = scaled(levels, scales).float()
        return matrix

    def codes(self, levels: Tensor, scales: Tensor) -> Codes:
        return Codes(self.precision.encode(levels[self.outputs]), scales[self.outputs].contiguous())

    def _check_finite(self, levels: Tensor, scales: Tensor) -> None:
        if self.precision.is_scaled and not scaled(levels, scales).isfinite().all():
            raise Error(
                f"In {self.precision.name}, a weight of {self.layer.name!r} would be rounded past the largest "
                f"{dtype_name(scales.dtype)} number. Leave the layer out with exclude=, or convert it to float32 first."
            )


def rounded_model(model: Model, grids: Mapping[str, Grid]) -> Model:
    """A model that is only masked so far, with the values that it will have once it is narrowed and rounded."""

    def values(layer: Layer, grid: Grid) -> Tensor:
        return layer.layout.stored(grid.widened(*grid.nearest(_matrix(layer)[:, grid.columns])).to(layer.dtype))

    fetches = {name: Whole(partial(values, model.layers[name], grid)) for name, grid in grids.items()}
    return _with_fetches(model, fetches)


def quantised_model(model: Model, grids: Mapping[str, Grid], known: Mapping[str, Callable[[], Codes]]) -> Model:
    """`known` has the codes that a repair chose. Any other layer is rounded as it is read."""

    def rounded(layer: Layer, precision: Precision, group: int) -> Codes:
        grid = Grid(layer, precision, group)
        return grid.codes(*grid.nearest(_matrix(layer)))

    fetches = {}
    for name, grid in grids.items():
        layer = model.layers[name]
        read = known.get(name) or partial(rounded, layer, grid.precision, grid.group)
        fetches[name] = Quantised(grid.precision, layer.layout, grid.group, read)
    return _with_fetches(model, fetches)


def _matrix(layer: Layer) -> Tensor:
    return layer.layout.matrix(layer.read()).float()


def _with_fetches(model: Model, fetches: Mapping[str, Whole | Quantised]) -> Model:
    layers = {name: replace(model.layers[name], fetch=fetch, computed=True) for name, fetch in fetches.items()}
    return replace(model, layers={**model.layers, **layers})
