"""The one place where weights are rounded to a grid with scales."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ..errors import Error
from ..model.layer import Layer, Whole
from ..model.model import Model
from ..model.quantised import Codes, Quantised, scaled
from ..numerics.formats import dtype_name
from ..numerics.precisions import BlockPrecision, MultiplesPrecision, Precision
from . import block_scales, multiples
from .casting import cast_values

_SHRINKS = (1, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7)


@dataclass(frozen=True, eq=False)
class Grid:
    """How one layer is rounded. Its methods take float32 matrices of outputs × inputs."""

    layer: Layer
    precision: Precision
    group: int

    @staticmethod
    def of(layer: Layer, precision: Precision) -> "Grid":
        """For a layer whose inputs fill one of the precision's groups."""
        group = precision.group_for(layer.layout.columns)
        assert group
        return Grid(layer, precision, group)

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
        if isinstance(self.precision, MultiplesPrecision):
            return multiples.fitted(matrix, None, self.group)
        if isinstance(self.precision, BlockPrecision):
            self._check_scales(largest / self.precision.reach)
            return block_scales.widest(matrix, self.precision)
        return self._storable(largest / self.precision.reach)

    def fitted_scales(self, matrix: Tensor, costs: Tensor | None = None) -> Tensor:
        """With few levels, a finer step is worth cutting the largest weights off. `costs` are by input."""
        best = widest = self.scales(matrix)
        if isinstance(self.precision, BlockPrecision):
            return block_scales.fitted(matrix, costs, self.precision) if self.precision.bits < 8 else widest
        if costs is None or not self.precision.groups:
            return widest
        if isinstance(self.precision, MultiplesPrecision):
            return multiples.fitted(matrix, costs, self.group)
        least = torch.full_like(widest, torch.inf, dtype=torch.float32)
        for shrink in _SHRINKS:
            scales = self._storable(widest.float() * shrink)
            errors = self.values(self.levels(matrix, scales), scales).sub_(matrix).square_() * costs
            cost = errors.unflatten(-1, (-1, self.group)).sum(-1)
            best, least = scales.where(cost < least, best), torch.fmin(cost, least)
        return best

    def _storable(self, scales: Tensor) -> Tensor:
        """The scales in the layer's dtype, and never zero."""
        limits = torch.finfo(self.layer.dtype)
        return scales.clamp(min=max(limits.tiny * limits.eps, torch.finfo().tiny)).to(self.layer.dtype)

    def levels(self, matrix: Tensor, scales: Tensor) -> Tensor:
        grouped = matrix.unflatten(-1, (scales.shape[-1], -1))
        return self.precision.nearest(grouped / scales[..., None].float()).flatten(-2)

    def nearest(self, matrix: Tensor, scales: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each weight's nearest level, and the scales."""
        scales = self.scales(matrix) if scales is None else scales
        levels = self.levels(matrix, scales)
        # Only the level below zero that has no twin above it can lie beyond the largest weight.
        if scales.max().double() * 2 * self.precision.reach > torch.finfo(scales.dtype).max:
            self._check_finite(levels, scales)
        return levels, scales

    def values(self, levels: Tensor, scales: Tensor) -> Tensor:
        return scaled(levels, scales).float()

    def codes(self, levels: Tensor, scales: Tensor) -> Codes:
        return Codes(self.precision.encode(levels).contiguous(), scales.contiguous())

    def _check_scales(self, scales: Tensor) -> None:
        if scales.max() > torch.finfo(torch.float16).max:
            raise Error(
                f"{self.layer.name!r} holds weights that are too large for {self.precision.name}, whose scales are in "
                "fp16. Leave the layer out with exclude=."
            )

    def _check_finite(self, levels: Tensor, scales: Tensor) -> None:
        if self.precision.is_scaled and not scaled(levels, scales).isfinite().all():
            raise Error(
                f"In {self.precision.name}, a weight of {self.layer.name!r} would be rounded past the largest "
                f"{dtype_name(scales.dtype)} number. Leave the layer out with exclude=, or convert it to float32 first."
            )


def rounded_model(model: Model, grids: Mapping[str, Grid]) -> Model:
    """The model with each weight at its nearest level, still as floats."""

    def values(layer: Layer, grid: Grid) -> Tensor:
        return layer.layout.stored(grid.values(*grid.nearest(_matrix(layer))).to(layer.dtype))

    fetches = {name: Whole(partial(values, model.layers[name], grid)) for name, grid in grids.items()}
    return _with_fetches(model, fetches)


def quantised_model(model: Model, grids: Mapping[str, Grid], known: Mapping[str, Callable[[], Codes]]) -> Model:
    """`known` has the codes that a repair chose. Any other layer is rounded as it is read."""

    def rounded(layer: Layer, precision: Precision, group: int) -> Codes:
        grid, matrix = Grid(layer, precision, group), _matrix(layer)
        return grid.codes(*grid.nearest(matrix, grid.fitted_scales(matrix)))

    fetches = {}
    for name, grid in grids.items():
        layer = model.layers[name]
        read = known.get(name) or partial(rounded, layer, grid.precision, grid.group)
        fetches[name] = Quantised(grid.precision, layer.layout, grid.group, read, layer.dtype)
    return _with_fetches(model, fetches)


def _matrix(layer: Layer) -> Tensor:
    return layer.layout.matrix(layer.read()).float()


def _with_fetches(model: Model, fetches: Mapping[str, Whole | Quantised]) -> Model:
    layers = {name: replace(model.layers[name], fetch=fetch, computed=True) for name, fetch in fetches.items()}
    return replace(model, layers={**model.layers, **layers})
