"""What one pass tells of a reader, which is a layer that takes removable heads or channels as its inputs.

With gradients, a row of inputs x whose outputs have the gradient g counts by w = ‖g‖. A change Δ of the weights then
moves the model's output by about tr(Δᵀ H Δ S), where H is the weighted covariance of x, and S = mean(w) Σ g gᵀ / w.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..model.layer import Layer
from ..numerics import devices
from ..numerics.multiplying import add_gram, mirrored
from .moments import Moments, Statistics, finite_rows, row_weights

_ROWS_ASIDE = 256
_MAX_OUTPUTS = 8192  # above this, S is taken to be the same in all directions
# The pull towards the old weights, as a share of each input's variance. It grows with the inputs per row of data.
# Neighbouring patches are alike, so a convolution's rows tell less.
DAMPING, DAMPING_PER_SHORTAGE, DAMPING_PER_SHORTAGE_OF_PATCHES = 0.02, 0.05, 0.2
FLOOR = 0.1  # of S's mean eigenvalue, which is added to each, since few examples show only some directions


@dataclass(frozen=True)
class Reader:
    layer: Layer
    statistics: Statistics
    rows: int
    #: A matrix M with M Mᵀ = S, or a number for a multiple of the identity. None without gradients.
    root: Tensor | None
    aside: Tensor  # rows of inputs that were not gathered
    aside_weights: Tensor  # as rows × 1
    effective_rows: float  # so many rows of equal weight would tell as much

    @property
    def damping(self) -> float:
        growth = DAMPING_PER_SHORTAGE_OF_PATCHES if self.layer.kind == "convolution" else DAMPING_PER_SHORTAGE
        return DAMPING + growth * min(1, self.layer.layout.columns / self.effective_rows)


class ReaderRows:
    """Gathers the rows of one reader, for one use of it after another."""

    def __init__(self, layer: Layer, *, centred: bool, batches_aside: int) -> None:
        self._layer, self._moments = layer, Moments(layer.layout, centred=centred)
        self._aside, self._aside_per_batch = list[tuple[Tensor, Tensor]](), math.ceil(_ROWS_ASIDE / batches_aside)
        self._rows, self._emphasis, self._squares = 0, 0.0, 0.0
        self._products: Tensor | None = None

    def add(self, inputs: Tensor, gradients: Tensor | None, aside: int, stand_for: float = 1) -> None:
        """Both are 1 × rows × features, and `inputs` is used up. Each row stands for so many of a convolution's."""
        fitted = inputs.shape[1] - aside
        self._rows += fitted
        if gradients is None:
            emphasis = inputs.new_ones(1, inputs.shape[1], 1)
        else:
            gradients = devices.for_work(gradients).float()
            emphasis = torch.linalg.vector_norm(gradients, dim=2, keepdim=True).nan_to_num(0, 0)
        counts = emphasis[0, :, 0].nonzero()[:, 0]  # in a classifier's last block, only one token of a text does
        own, others = counts[counts < fitted], counts[counts >= fitted]
        if len(others):
            chosen = torch.randperm(len(others), generator=torch.Generator().manual_seed(self._rows))
            others = others[chosen[: self._aside_per_batch]]
            self._aside.append((inputs[:, others], emphasis[:, others]))
        if not len(own):
            return
        rows: slice | Tensor = slice(fitted) if len(own) == fitted else own
        inputs, emphasis = inputs[:, rows], emphasis[:, rows]
        self._moments.add(inputs, inputs[..., :0], emphasis)
        self._emphasis += float(emphasis.double().sum())
        self._squares += float(emphasis.double().square().sum())
        if gradients is not None:
            self._add_gradients(gradients[:, rows] * (stand_for / emphasis).sqrt())

    def finish(self) -> Reader | None:
        """None if no row came that counts. The rows are used up."""
        if (statistics := self._moments.finish()) is None:
            return None
        nothing = statistics.input_mean[:, :0], statistics.input_mean[:, :0, :1]
        aside, emphasis = finite_rows(*(torch.cat(each, 1) for each in zip(nothing, *self._aside, strict=True)))
        weights = row_weights(aside) * emphasis[0].sqrt() if aside.shape[1] else emphasis[0]
        return Reader(
            self._layer, statistics, self._rows, self._root(), aside[0], weights, self._emphasis**2 / self._squares
        )

    def _add_gradients(self, scaled: Tensor) -> None:
        side = scaled.shape[2] if scaled.shape[2] <= _MAX_OUTPUTS else 1
        if self._products is None:
            self._products = scaled.new_zeros(1, side, side)
        if side > 1:
            add_gram(self._products, scaled.mT)
        else:
            self._products += scaled.square().mean(2).sum()

    def _root(self) -> Tensor | None:
        if self._products is None:
            return None
        products = mirrored(self._products)[0]
        size = products.diagonal().mean()
        products.div_(size).diagonal().add_(FLOOR)
        root: Tensor = torch.linalg.cholesky_ex(products).L * size.sqrt() * math.sqrt(self._emphasis / self._rows)
        return root.squeeze()
