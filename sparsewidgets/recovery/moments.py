"""The rows that a repair is fitted on, and the weighted means and covariances that are gathered from them."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..model.layer import Layer
from ..model.layout import Layout
from ..numerics.multiplying import add_gram, mirrored, times_transposed
from ..running.batches import Batch, sample_count

_ROWS_AT_ONCE = 1024
# A covariance of more values than this (1 GiB) is only formed if the layer's own weights are of that order.
_MAX_GRAM_VALUES, _MAX_GRAM_PER_WEIGHT = 2**28, 16
_MAX_ROW_VALUES = 2**27


def is_too_wide(layout: Layout) -> bool:
    """Whether the covariance is too large to form. That of a flattened map of 65,536 inputs would take 17 GB."""
    values = layout.groups * layout.columns**2
    return values > max(_MAX_GRAM_VALUES, _MAX_GRAM_PER_WEIGHT * layout.outputs * layout.columns)


def row_weights(inputs: Tensor) -> Tensor:
    """Rows larger than the median are scaled down to it, so that a few huge tokens do not own the fit."""
    norms: Tensor = torch.linalg.vector_norm(inputs, dim=(0, 2))
    median = norms.where(norms > 0, torch.nan).nanmedian()
    return (median / norms).nan_to_num(1, 1).clamp(max=1)[:, None]


def finite_rows(*stacks: Tensor) -> tuple[Tensor, ...]:
    finite = torch.stack([each.sum((0, 2)) for each in stacks]).sum(0).isfinite()
    return stacks if finite.all() else tuple(each[:, finite] for each in stacks)


@dataclass(frozen=True)
class FactoredGram:
    """A covariance that is never formed: the sum of `part.mT @ part` over the parts, less `mean.mT @ mean`."""

    parts: list[Tensor]  # groups × rows × inputs
    mean: Tensor

    def variance_of(self, weights: Tensor, columns: Tensor) -> Tensor:
        """The variance of what these weights make of some of the inputs, summed over the outputs."""
        mean, *parts = ((each[..., columns] @ weights.mT).square().sum() for each in (self.mean, *self.parts))
        return torch.stack(parts).sum() - mean


@dataclass(frozen=True)
class Statistics:
    """Each has a first axis for the groups of a convolution. Without centring, the means are taken to be zero."""

    rows: int
    gram: Tensor | FactoredGram  # inputs × inputs
    cross: Tensor  # outputs × inputs
    output_variance: Tensor
    input_mean: Tensor
    output_mean: Tensor

    @property
    def input_variance(self) -> Tensor:
        if isinstance(self.gram, Tensor):
            return self.gram.diagonal(dim1=1, dim2=2)
        squares = sum(torch.linalg.vector_norm(part, dim=1).square() for part in self.gram.parts)
        return (-self.gram.mean[:, 0].square() + squares).clamp_(min=0)

    def times_gram(self, rows: Tensor) -> Tensor:
        if isinstance(self.gram, Tensor):
            return times_transposed(rows, self.gram)
        product = -(rows @ self.gram.mean.mT) @ self.gram.mean
        for part in self.gram.parts:
            product.baddbmm_(rows @ part.mT, part)
        return product


class Moments:
    """Running sums of groups × rows × features. `centred` is for a layer whose bias can take up the means.

    For a layer that is too wide, the first rows are kept in place of their covariance, and the others are left out.
    """

    def __init__(self, layout: Layout, *, centred: bool) -> None:
        self._is_wide, self._parts = is_too_wide(layout), list[Tensor]()
        self._centred, self._rows, self._weight = centred, 0, 0.0
        self._waiting: list[tuple[Tensor, Tensor, Tensor]] = []
        self._shifts: list[Tensor] = []
        self._sums: list[Tensor] = []

    def add(self, inputs: Tensor, outputs: Tensor, emphasis: Tensor | None = None) -> None:
        """Add rows in float32, which are changed in place. `outputs` may have no features.

        `emphasis`, as 1 × rows × 1, says how much each row counts.
        """
        emphasis = inputs.new_ones(1, inputs.shape[1], 1) if emphasis is None else emphasis
        if self._is_wide:
            taken = self._rows + sum(each.shape[1] for each, _, _ in self._waiting)
            room = _MAX_ROW_VALUES // (len(inputs) * inputs.shape[2]) - taken
            if room <= 0:
                return
            inputs, outputs, emphasis = inputs[:, :room], outputs[:, :room], emphasis[:, :room]
        self._waiting.append((inputs, outputs, emphasis))
        if sum(each.shape[1] for each, _, _ in self._waiting) >= _ROWS_AT_ONCE:
            self._gather()

    def finish(self) -> Statistics | None:
        """None if no row came. The moments are used up."""
        self._gather()
        if not self._rows:
            return None
        gram, cross, squares, inputs, outputs = (each.div_(self._weight) for each in self._sums)
        self._sums = []
        if self._centred:
            cross.baddbmm_(outputs.mT, inputs, alpha=-1)
            squares -= outputs.square()
        covariance: Tensor | FactoredGram
        if self._is_wide:
            covariance = FactoredGram([part.div_(self._weight**0.5) for part in self._parts], inputs * self._centred)
            self._parts = []
        else:
            covariance = mirrored(gram).baddbmm_(inputs.mT, inputs, alpha=-1) if self._centred else mirrored(gram)
        means = [(mean + shift) * self._centred for mean, shift in zip((inputs, outputs), self._shifts, strict=True)]
        return Statistics(self._rows, covariance, cross, squares.clamp_(min=0), *means)

    def _gather(self) -> None:
        if not self._waiting:
            return
        joined = [each[0] if len(each) == 1 else torch.cat(each, 1) for each in zip(*self._waiting, strict=True)]
        self._waiting = []
        inputs, outputs, emphasis = finite_rows(*joined)
        if not inputs.shape[1]:
            return
        weights = row_weights(inputs) * emphasis[0].sqrt()
        total = float(weights.square().sum())
        if not self._rows:
            # Sums about a rough mean keep their precision in float32, however large the mean is.
            self._shifts = [weights.square().mT @ each * (self._centred / total) for each in (inputs, outputs)]
            groups, columns, width = len(inputs), inputs.shape[2], outputs.shape[2]
            side = 0 if self._is_wide else columns
            shapes = (side, side), (width, columns), (1, width), (1, columns), (1, width)
            self._sums = [inputs.new_zeros(groups, *shape) for shape in shapes]
        inputs, outputs = (
            _transposed(each.sub_(shift).mul_(weights))
            for each, shift in zip((inputs, outputs), self._shifts, strict=True)
        )
        gram, cross, squares, input_sum, output_sum = self._sums
        if self._is_wide:
            self._parts.append(inputs.mT)
        else:
            add_gram(gram, inputs)
        cross += times_transposed(outputs, inputs)
        squares += torch.linalg.vector_norm(outputs, dim=2).square()[:, None]
        input_sum += (inputs @ weights).mT
        output_sum += (outputs @ weights).mT
        self._rows, self._weight = self._rows + len(weights), self._weight + total


def _transposed(stack: Tensor) -> Tensor:
    """torch has a quick way to transpose one matrix, and not a stack."""
    return stack[0].T.contiguous()[None] if len(stack) == 1 else stack.mT


_ONE_IN = 12
_MIN_BATCHES = 6
_MIN_PATCHES, _PATCHES_PER_INPUT = 8192, 6


class Sampling:
    """Whole batches are set aside, since the rows of one example are alike. Of a few batches, the end of each is."""

    def __init__(self, data: Sequence[Batch]) -> None:
        self.samples = max(1, sum(map(sample_count, data)))
        count = max(1, round(len(data) / _ONE_IN)) if len(data) >= _MIN_BATCHES else 0
        self._aside = {(2 * place + 1) * len(data) // (2 * count) for place in range(count)}

    def checked(self, batches: int) -> list[int]:
        """The batches that have rows set aside."""
        return sorted(self._aside or range(batches))

    def aside(self, batch: int, rows: int) -> int:
        """How many of a batch's last rows are set aside."""
        if self._aside:
            return rows if batch in self._aside else 0
        return math.ceil(rows / _ONE_IN) if rows > 1 or batch else 0

    def patches(self, layer: Layer, call: object) -> tuple[int, int]:
        """For a convolution: how many patches to take from each sample, and the seed that chooses them."""
        wanted = max(_MIN_PATCHES, _PATCHES_PER_INPUT * layer.layout.columns)
        return math.ceil(wanted / self.samples), zlib.crc32(repr(call).encode(errors="replace"))
