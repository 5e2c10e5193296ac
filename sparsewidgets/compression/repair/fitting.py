"""One layer's repair: rows in, and the refitted weights out, with their error on the rows that were set aside."""

import math
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from ...model.layer import Layer
from ...numerics.multiplying import times_transposed
from . import solving
from .moments import Moments, Statistics, finite_rows, row_weights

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


class Fit:
    """`shifts` is True for each output whose mean a bias or a BatchNorm can correct, or None if there is neither."""

    def __init__(self, dense: Layer, mask: Tensor, shifts: Tensor | None) -> None:
        self._layer, self._shifts = dense, shifts
        self._weights = dense.layout.matrix(dense.read()).float().contiguous()
        # A weight that was zero already stays so, or the model would be less sparse than its preview.
        self._kept = dense.layout.matrix(mask) & (self._weights != 0)
        self._moments = defaultdict[range, Moments](lambda: Moments(centred=shifts is not None))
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
        if not self._weights.isfinite().all():
            return Outcome(NOT_FINITE), None
        masked = self._weights * self._kept
        weights, shift, rows = masked.clone(), masked.new_zeros(len(masked)), []
        for part in _without_overlaps(list(self._moments)):
            if statistics := self._moments.pop(part).finish():
                rows.append(statistics.rows)
                self._solve(part, statistics, weights, shift)
        if not rows:
            return Outcome(NOTHING_ASIDE if self._aside else NOT_REACHED), None
        before, after = self._errors(masked, weights, shift)
        count = sum(rows) // len(rows)
        if math.isnan(before):
            return Outcome(NOTHING_ASIDE, rows=count), None
        if not (weights.isfinite().all() and shift.isfinite().all()):
            return Outcome(NOT_FINITE, before, before, count), None
        if not after < before:
            return Outcome(NO_BETTER, before, before, count), None
        return Outcome("", before, after, count), Refitted(
            self._layer.layout.stored(weights.to(self._layer.dtype)), shift
        )

    def _solve(self, part: range, statistics: Statistics, weights: Tensor, shift: Tensor) -> None:
        dense, kept = (_of(each, part, statistics.gram) for each in (self._weights, self._kept))
        # Rows that are other tokens than the dense model's, as after a router, have nothing to do with its outputs.
        is_aligned = (statistics.cross * dense).sum() >= _MIN_AGREEMENT * statistics.output_variance.sum()
        if not is_aligned:
            self._aside[part] = [(inputs, times_transposed(inputs, dense)) for inputs, _ in self._aside[part]]
        solved, variances = solving.refit(dense, kept, statistics, solving.AIM * bool(is_aligned))
        if is_aligned:
            solved *= solving.gains(variances, statistics.output_variance.mT)
        rounded = solved.to(self._layer.dtype).float()
        solved = rounded.where(rounded != 0, dense * kept)
        weights[part.start : part.stop] = solved.flatten(0, 1)
        if self._shifts is not None:
            mean = statistics.output_mean if is_aligned else statistics.input_mean @ dense.mT
            missing = (mean - statistics.input_mean @ solved.mT).flatten()
            shift[part.start : part.stop] = missing * self._shifts[part.start : part.stop]

    def _errors(self, masked: Tensor, repaired: Tensor, shift: Tensor) -> tuple[float, float]:
        """Of the outputs without the bias, relative to the dense ones, with the rows weighted as in the fit."""
        size = before = after = 0.0
        seen = False
        for part, pieces in self._aside.items():
            if not pieces:
                continue
            inputs, outputs = finite_rows(*(torch.cat(each, 1) for each in zip(*pieces, strict=True)))
            if inputs.shape[1]:
                scale, seen = row_weights(inputs), True
                old, new = (times_transposed(inputs, _of(each, part, inputs)) for each in (masked, repaired))
                new += _of(shift[:, None], part, inputs).mT
                size += _energy(outputs, scale)
                before, after = before + _energy(old - outputs, scale), after + _energy(new - outputs, scale)
        return (math.sqrt(before / (size or 1)), math.sqrt(after / (size or 1))) if seen else (math.nan, math.nan)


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
