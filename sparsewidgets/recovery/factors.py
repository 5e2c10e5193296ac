"""A reader's repaired weights for every size, each from one triangular solve.

H is the damped covariance of its inputs, with the last to go first, and L Lᵀ = H. With Z = Lᵀ W, the least-squares
weights V for the first k inputs solve L[:k, :k]ᵀ V = Z[:k]. Only L and Z are kept, in a temporary file.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..model.layer import Layer
from ..numerics.spill import Spill, Spilled
from . import ordering, solving
from .fitting import NO_BETTER, NOT_FINITE, NOTHING_ASIDE, Outcome, Refitted
from .readers import Reader

# The power of the gain that would give an output its dense variance back. Transformers were better with a part of it.
GAIN, GAIN_OF_CONVOLUTIONS = 0.5, 1.0


@dataclass(frozen=True)
class Factors:
    """The inputs are scaled to a damped variance of 1, so that float32 is enough."""

    rows: int
    columns: Tensor  # of the layer's matrix, in the order of L
    scale: Tensor
    damping: Tensor  # of each scaled input
    lower: Spilled
    projected: Spilled
    input_mean: Tensor  # zeros if nothing can take up a shift
    output_mean: Tensor
    output_variance: Tensor
    aside: Spilled  # the inputs that were set aside, the dense outputs for them, and their weights

    @staticmethod
    def of(reader: Reader, columns: Tensor, spill: Spill) -> "Factors | None":
        """None where the covariance is not formed, or has no factor."""
        layer, statistics = reader.layer, reader.statistics
        if not isinstance(statistics.gram, Tensor):
            return None
        columns = columns.to(statistics.gram.device)
        gram, weights = ordering.submatrix(statistics.gram[0], columns), _matrix(layer)
        variances = gram.diagonal().clamp(min=0)
        scale = solving.damp(gram[None], reader.damping)[0, 0]
        upper, failed = torch.linalg.cholesky_ex(gram.mT, upper=True)
        scaled, damping = weights.T[columns] * scale[:, None], 1 - variances / scale.square()
        projected = upper @ scaled
        if failed or not projected.sum().isfinite():
            return None
        mean = statistics.input_mean[0, 0]
        aside = torch.cat([reader.aside, reader.aside @ weights.T, reader.aside_weights], 1)
        return Factors(
            reader.rows,
            columns,
            scale,
            damping,
            spill.add(upper.mT),
            spill.add(projected),
            mean,
            weights @ mean,
            _variance(projected, scaled, damping),
            spill.add(aside),
        )

    def refit(self, layer: Layer, kept_inputs: Tensor, kept_outputs: Tensor) -> tuple[Outcome, Refitted | None]:
        """The flags are for the columns and for the rows of the layer's matrix. It is solved where they are."""
        device = kept_inputs.device
        moved: dict[str, Any] = {name: own.to(device) for name, own in vars(self).items() if isinstance(own, Tensor)}
        return Factors(**vars(self) | moved)._refit(layer, kept_inputs, kept_outputs)

    def _refit(self, layer: Layer, kept_inputs: Tensor, kept_outputs: Tensor) -> tuple[Outcome, Refitted | None]:
        places = kept_inputs[self.columns].nonzero()[:, 0]
        columns = self.columns[places]
        solved, variance = self._solve(places)
        aside = self.aside().to(solved.device)
        if not len(aside):
            return Outcome(NOTHING_ASIDE, rows=self.rows), None
        inputs, outputs, scale = aside.split([layer.layout.columns, layer.layout.outputs, 1], 1)
        inputs, dense = inputs.index_select(1, columns), _matrix(layer).index_select(1, columns)

        def error(weights: Tensor, shift: Tensor) -> float:
            lost = torch.addmm(shift - outputs, inputs, weights.T).mul_(kept_outputs)
            return float((lost * scale).norm() / ((outputs * kept_outputs * scale).norm() or 1))

        before = error(dense, torch.zeros_like(self.output_mean))
        power = GAIN_OF_CONVOLUTIONS if layer.kind == "convolution" else GAIN
        # The gains cost a little error. Where that is more than the fit wins, the plain fit may still help.
        for gains in (solving.gains(variance, self.output_variance) ** power, torch.ones_like(variance)):
            weights = (solved * (gains * kept_outputs)).T.to(layer.dtype).masked_fill_(dense == 0, 0)
            shift = (self.output_mean - weights.float() @ self.input_mean[columns]) * kept_outputs
            if (after := error(weights.float(), shift)) < before:
                whole = weights.new_zeros(layer.layout.outputs, layer.layout.columns).index_copy_(1, columns, weights)
                return Outcome("", before, after, self.rows), Refitted(layer.layout.stored(whole), shift)
        return Outcome(NO_BETTER if math.isfinite(after) else NOT_FINITE, before, before, self.rows), None

    def _solve(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """The weights, as kept inputs × outputs, and the variance that they give each output."""
        end = int(places[-1]) + 1
        lower, projected = (each(slice(end)).to(places.device) for each in (self.lower, self.projected))
        lower = lower[:, :end]
        if end > len(places):  # a reader of several groups keeps no first run of its inputs
            basis, upper = torch.linalg.qr(lower[places].T)
            lower, projected = upper.T, basis.T @ projected
        solved = torch.linalg.solve_triangular(lower.T, projected, upper=True)
        return solved / self.scale[places, None], _variance(projected, solved, self.damping[places])


def _matrix(layer: Layer) -> Tensor:
    return layer.layout.matrix(layer.read()).float()


def _variance(projected: Tensor, weights: Tensor, damping: Tensor) -> Tensor:
    """Of each output, without what the damping adds."""
    return (projected.square().sum(0) - damping @ weights.square()).clamp_(min=0)
