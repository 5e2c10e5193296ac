"""Weighted means and covariances of a layer's inputs and outputs, gathered a batch at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...numerics.multiplying import add_gram, mirrored, times_transposed

_ROWS_AT_ONCE = 1024


def row_weights(inputs: Tensor) -> Tensor:
    """Rows larger than the median are scaled down to it, so that a few huge tokens do not own the fit."""
    norms: Tensor = torch.linalg.vector_norm(inputs, dim=(0, 2))
    median = norms.where(norms > 0, torch.nan).nanmedian()
    return (median / norms).nan_to_num(1, 1).clamp(max=1)[:, None]


def finite_rows(inputs: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
    finite = (inputs.sum((0, 2)) + outputs.sum((0, 2))).isfinite()
    return (inputs, outputs) if finite.all() else (inputs[:, finite], outputs[:, finite])


@dataclass(frozen=True)
class Statistics:
    """Each has a first axis for the groups of a convolution. Without centring, the means are taken to be zero."""

    rows: int
    gram: Tensor  # inputs × inputs
    cross: Tensor  # outputs × inputs
    output_variance: Tensor
    input_mean: Tensor
    output_mean: Tensor


class Moments:
    """Takes groups × rows × features. `centred` is for a layer whose bias can take up the means."""

    def __init__(self, *, centred: bool) -> None:
        self._centred, self._rows, self._weight = centred, 0, 0.0
        self._waiting: list[tuple[Tensor, Tensor]] = []
        self._shifts: list[Tensor] = []
        self._sums: list[Tensor] = []

    def add(self, inputs: Tensor, outputs: Tensor) -> None:
        """Both are in float32, and are the caller's no longer. `outputs` may have no features."""
        self._waiting.append((inputs, outputs))
        if sum(each.shape[1] for each, _ in self._waiting) >= _ROWS_AT_ONCE:
            self._gather()

    def finish(self) -> Statistics | None:
        """None if no row came. The moments are used up."""
        self._gather()
        if not self._rows:
            return None
        gram, cross, squares, inputs, outputs = (each.div_(self._weight) for each in self._sums)
        self._sums = []
        mirrored(gram)
        if self._centred:
            gram.baddbmm_(inputs.mT, inputs, alpha=-1)
            cross.baddbmm_(outputs.mT, inputs, alpha=-1)
            squares -= outputs.square()
        means = [(mean + shift) * self._centred for mean, shift in zip((inputs, outputs), self._shifts, strict=True)]
        return Statistics(self._rows, gram, cross, squares.clamp_(min=0), *means)

    def _gather(self) -> None:
        if not self._waiting:
            return
        both = [each[0] if len(each) == 1 else torch.cat(each, 1) for each in zip(*self._waiting, strict=True)]
        self._waiting = []
        inputs, outputs = finite_rows(*both)
        if not inputs.shape[1]:
            return
        weights = row_weights(inputs)
        total = float(weights.square().sum())
        if not self._rows:
            # Sums about a rough mean keep their precision in float32, however large the mean is.
            self._shifts = [weights.square().mT @ each * (self._centred / total) for each in (inputs, outputs)]
            groups, columns, width = len(inputs), inputs.shape[2], outputs.shape[2]
            shapes = (columns, columns), (width, columns), (1, width), (1, columns), (1, width)
            self._sums = [inputs.new_zeros(groups, *shape) for shape in shapes]
        inputs, outputs = (
            _transposed(each.sub_(shift).mul_(weights))
            for each, shift in zip((inputs, outputs), self._shifts, strict=True)
        )
        gram, cross, squares, input_sum, output_sum = self._sums
        add_gram(gram, inputs)
        cross += times_transposed(outputs, inputs)
        squares += torch.linalg.vector_norm(outputs, dim=2).square()[:, None]
        input_sum += (inputs @ weights).mT
        output_sum += (outputs @ weights).mT
        self._rows, self._weight = self._rows + len(weights), self._weight + total


def _transposed(stack: Tensor) -> Tensor:
    """torch has a quick way to transpose one matrix, and not a stack."""
    return stack[0].T.contiguous()[None] if len(stack) == 1 else stack.mT
