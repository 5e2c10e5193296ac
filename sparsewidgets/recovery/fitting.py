"""One layer's repair: rows in, and the refitted weights out, with their error on the rows that were set aside."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..model.layer import Layer
from ..model.quantised import Codes
from ..numerics.multiplying import times_transposed
from ..quantisation.grids import Grid
from . import solving
from .gptq import compensated
from .moments import Moments, Statistics, finite_rows, row_weights

NOTHING_PRUNED = "nothing is pruned"
OTHER_KIND = "not a linear, convolution or attention layer"
OTHER_USE = "the model does not only multiply by it as it is stored"
NOT_REACHED = "no example reached it"
NOTHING_ASIDE = "too few examples to check a repair"
NO_BETTER = "no better on the examples set aside"
NOT_FINITE = "its weights or its repair are not finite"
_MIN_AGREEMENT = 0.05


@dataclass(frozen=True)
class Outcome:
    """`reason` says why the layer stays as masked, and is empty if it is repaired."""

    reason: str
    error_before: float = math.nan
    error_after: float = math.nan
    rows: int = 0  # fitted on, for each expert on average


@dataclass(frozen=True)
class Refitted:
    weights: Tensor  # as stored
    shift: Tensor  # to add to each output
    codes: Codes | None = None


@dataclass(frozen=True)
class _Solution:
    part: range
    rows: int
    weights: Tensor
    gains: Tensor
    input_mean: Tensor
    output_mean: Tensor
    gram: Tensor | None  # for rounding, unless the layer is too wide


class Fit:
    """`shifts` is True for each output whose mean a bias or a BatchNorm can correct, or None if there is neither."""

    def __init__(
        self, dense: Layer, masked: Tensor, shifts: Tensor | None, settings: solving.Settings, grid: Grid | None = None
    ) -> None:
        self._layer, self._shifts, self._settings, self._grid = dense, shifts, settings, grid
        self._weights = dense.layout.matrix(dense.read()).float().contiguous()
        # A weight that was zero already stays so, or the model would be less sparse than its preview.
        self._kept = dense.layout.matrix(masked != 0).contiguous()
        self._moments = defaultdict[range, Moments](lambda: Moments(dense.layout, centred=shifts is not None))
        self._aside = defaultdict[range, list[tuple[Tensor, Tensor]]](list)

    def add(self, part: range, inputs: Tensor, outputs: Tensor | None, aside: int) -> None:
        """`outputs` are the dense model's for the same rows, if known. The last `aside` rows are not fitted."""
        inputs = inputs.to(torch.float32, copy=True)
        if outputs is None:
            outputs = times_transposed(inputs, _of(self._weights, part, inputs))
        if fitted := inputs.shape[1] - aside:
            self._moments[part].add(inputs[:, :fitted], outputs[:, :fitted])
        if aside:
            self._aside[part].append((inputs[:, fitted:], outputs[:, fitted:]))

    def finish(self) -> tuple[Outcome, Refitted | None]:
        if not self._weights.sum(1).isfinite().all():
            return Outcome(NOT_FINITE), None
        masked, solutions = self._weights * self._kept, []
        for part in _without_overlaps(list(self._moments)):
            if statistics := self._moments.pop(part).finish():
                solutions.append(self._solve(part, statistics))
        if not solutions:
            return Outcome(NOTHING_ASIDE if self._aside else NOT_REACHED), None
        rows = sum(each.rows for each in solutions) // len(solutions)
        joined = {part: finite_rows(*map(_joined, zip(*own, strict=True))) for part, own in self._aside.items() if own}
        aside = {part: both for part, both in joined.items() if both[0].shape[1]}
        if not aside:
            return Outcome(NOTHING_ASIDE, rows=rows), None
        grid = self._grid
        plain = grid.values(*grid.nearest(masked)) if grid else masked
        before = _error(aside, plain, masked.new_zeros(len(masked)))
        # The gains cost a little error. Where that is more than the fit wins, the plain fit may still help.
        for with_gains in (True, False):
            fitted = [each.weights * each.gains if with_gains else each.weights for each in solutions]
            weights, codes = (
                self._on_grid(masked, solutions, fitted, grid)
                if grid
                else (self._in_dtype(masked, solutions, fitted), None)
            )
            shift = self._shift(weights, solutions)
            is_finite = (weights.sum(1) + shift).isfinite().all()
            if is_finite and (after := _error(aside, weights, shift)) < before:
                stored = self._layer.layout.stored(weights.to(self._layer.dtype))
                return Outcome("", before, after, rows), Refitted(stored, shift, codes)
        return Outcome(NO_BETTER if is_finite else NOT_FINITE, before, before, rows), None

    def _solve(self, part: range, statistics: Statistics) -> _Solution:
        dense, kept = (_of(each, part, statistics.cross) for each in (self._weights, self._kept))
        # Rows that are other tokens than the dense model's, as after a router, have nothing to do with its outputs.
        is_aligned = bool((statistics.cross * dense).sum() >= _MIN_AGREEMENT * statistics.output_variance.sum())
        gram = statistics.gram if self._grid and isinstance(statistics.gram, Tensor) else None
        settings = self._settings if is_aligned else self._settings._replace(aim=0)
        solved, variances = solving.refit(dense, kept, statistics, settings)
        if is_aligned:
            gains, mean = solving.gains(variances, statistics.output_variance.mT), statistics.output_mean
        else:
            gains, mean = torch.ones_like(variances), statistics.input_mean @ dense.mT
            self._aside[part] = [(inputs, times_transposed(inputs, dense)) for inputs, _ in self._aside[part]]
        return _Solution(part, statistics.rows, solved, gains, statistics.input_mean, mean, gram)

    def _in_dtype(self, masked: Tensor, solutions: list[_Solution], fitted: list[Tensor]) -> Tensor:
        """The layer's matrix, rounded as its dtype will round it."""
        weights = masked.clone()
        for each, values in zip(solutions, fitted, strict=True):
            rounded = values.to(self._layer.dtype).float()
            _of(weights, each.part, rounded).copy_(rounded.where(rounded != 0, _of(masked, each.part, rounded)))
        return weights

    def _on_grid(
        self, masked: Tensor, solutions: list[_Solution], fitted: list[Tensor], grid: Grid
    ) -> tuple[Tensor, Codes | None]:
        levels, scales = grid.nearest(masked)
        for each, values in zip(solutions, fitted, strict=True):
            if not values.sum().isfinite():
                return masked + torch.nan, None
            own = slice(each.part.start, each.part.stop)
            found = compensated(values, _of(self._kept, each.part, values), each.gram, grid)
            levels[own], scales[own] = (part.flatten(0, 1) for part in found)
        return grid.values(levels, scales), grid.codes(levels, scales) if grid.precision.is_scaled else None

    def _shift(self, weights: Tensor, solutions: list[_Solution]) -> Tensor:
        shift = weights.new_zeros(len(weights))
        for each in solutions if self._shifts is not None else ():
            found = each.output_mean - each.input_mean @ _of(weights, each.part, each.weights).mT
            shift[each.part.start : each.part.stop] = found.flatten()
        return shift if self._shifts is None else shift * self._shifts


def _error(aside: Mapping[range, tuple[Tensor, ...]], weights: Tensor, shift: Tensor) -> float:
    """The relative error of the outputs without the bias, with the rows weighted as in the fit."""
    size = error = 0.0
    for part, (inputs, outputs) in aside.items():
        scale = row_weights(inputs)
        found = times_transposed(inputs, _of(weights, part, inputs)).add_(_of(shift[:, None], part, inputs).mT)
        size, error = size + _energy(outputs, scale), error + _energy(found.sub_(outputs), scale)
    return math.sqrt(error / (size or 1))


def _joined(pieces: Sequence[Tensor]) -> Tensor:
    return torch.cat(tuple(pieces), 1)


def _of(matrix: Tensor, part: range, grouped: Tensor) -> Tensor:
    """Some rows of a matrix, in as many groups as `grouped` has."""
    return matrix[part.start : part.stop].reshape(len(grouped), -1, matrix.shape[1])


def _energy(values: Tensor, scale: Tensor) -> float:
    return float((torch.linalg.vector_norm(values, dim=2, keepdim=True) * scale).double().square().sum())


def _without_overlaps(parts: list[range]) -> list[range]:
    """Outputs that are used both whole and in pieces are fitted to one use, and checked on all."""
    chosen: list[range] = []
    for part in parts:
        if all(part.stop <= other.start or other.stop <= part.start for other in chosen):
            chosen.append(part)
    return chosen
