"""The order in which a group loses its heads or channels under the `obs` score, and what each costs.

With G the inverse covariance of a reader's inputs, removing the inputs c and refitting the others costs
tr(W_cᵀ G_cc⁻¹ W_c). The cheapest units go, W and G are updated as that refit would leave them, and so on.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .. import progress
from ..narrowing.groups import Group, Member
from ..numerics.arrays import Floats, Ints
from .readers import Reader
from .solving import damp

ROUNDS = 24


def columns_of(member: Member, kernel: int) -> Ints:
    """Units × the columns of a reader's matrix that each has."""
    columns: Ints = member.places[..., None] * kernel + np.arange(kernel)
    return columns.reshape(len(member.places), -1)


def unit_costs(group: Group, readers: Mapping[Member, Reader]) -> Floats | None:
    """What each unit adds to the error, given those that go before it. They rise strictly in the order of removal.

    With gradients that is the error of the model's output, and otherwise that of the readers', relative to those.
    None if no reader has inputs that can be inverted.
    """
    from scipy.optimize import isotonic_regression

    states = [found for member, reader in readers.items() if (found := _start(member, reader))]
    if not states:
        return None
    left, sequence, costs = torch.arange(group.units), list[Tensor](), list[Tensor]()
    while len(left):
        progress.check()
        alone = torch.stack([each.costs() for each in states]).sum(0).nan_to_num(math.inf).cpu()
        goes, stays = alone.argsort(stable=True).tensor_split([math.ceil(group.units / ROUNDS)])
        stays = stays.sort().values
        costs.append(torch.stack([each.remove(goes, stays) for each in states]).sum(0).cpu())
        sequence.append(left[goes])
        left = left[stays]
    in_order = torch.cat(costs).double().numpy()
    # A cheap unit cannot go before a dearer one that it waits for, so the two share their mean.
    rising = isotonic_regression(np.nan_to_num(in_order, nan=0, posinf=0)).x
    rising += 1e-9 * (rising + 1e-9 * (rising[-1] or 1)) * np.arange(len(rising))
    by_unit: Floats = rising[torch.cat(sequence).argsort().numpy()]
    return by_unit


@dataclass
class _Elimination:
    """Only the inputs of the units that are left, with each unit's side by side."""

    weights: Tensor  # inputs × outputs
    inverse: Tensor
    width: int  # inputs per unit

    def costs(self) -> Tensor:
        """For each unit, if it alone were removed."""
        count, width = len(self.inverse) // self.width, self.width
        if width == 1:
            alone: Tensor = torch.linalg.vector_norm(self.weights, dim=1).square() / self.inverse.diagonal()
            return alone
        blocks = self.inverse.view(count, width, count, width).diagonal(dim1=0, dim2=2).permute(2, 0, 1)
        weights = self.weights.view(count, width, -1)
        costs: Tensor = torch.linalg.solve_ex(blocks, weights @ weights.mT).result.diagonal(dim1=1, dim2=2).sum(1)
        return costs

    def remove(self, goes: Tensor, stays: Tensor) -> Tensor:
        """Returns the cost of each unit that goes, after those before it."""
        places = torch.arange(len(self.inverse), device=self.inverse.device).view(-1, self.width)
        gone, left = places[goes].flatten(), places[stays].flatten()
        rows = self.inverse.index_select(0, gone)
        factor = torch.linalg.cholesky_ex(rows[:, gone]).L
        across, lost = (
            torch.linalg.solve_triangular(factor, each, upper=False) for each in (rows[:, left], self.weights[gone])
        )
        self.weights = self.weights.index_select(0, left).addmm_(across.T, lost, alpha=-1)
        self.inverse = submatrix(self.inverse, left).addmm_(across.T, across, alpha=-1)
        costs: Tensor = lost.square().sum(1).view(len(goes), -1).sum(1)
        return costs


@dataclass
class _Independent:
    """A reader with too many inputs to invert their covariance, so that no unit stands in for another."""

    by_unit: Tensor

    def costs(self) -> Tensor:
        return self.by_unit

    def remove(self, goes: Tensor, stays: Tensor) -> Tensor:
        costs, self.by_unit = self.by_unit[goes], self.by_unit[stays]
        return costs


def submatrix(square: Tensor, places: Tensor) -> Tensor:
    rows = square.index_select(0, places)
    return rows.gather(1, places.expand(len(places), -1))  # several times quicker than indexing


def _start(member: Member, reader: Reader) -> _Elimination | _Independent | None:
    layout, statistics = reader.layer.layout, reader.statistics
    weights = layout.matrix(reader.layer.read()).float()
    if reader.root is None:
        size = float((statistics.times_gram(weights[None]) * weights).sum())
        weights = weights / math.sqrt(size) if size > 0 else weights + math.nan
    else:
        weights = reader.root.T @ weights if reader.root.ndim else reader.root * weights
    if not weights.sum().isfinite():
        return None
    columns = torch.from_numpy(columns_of(member, layout.kernel)).to(weights.device)
    if not isinstance(statistics.gram, Tensor):
        return _Independent(torch.stack([statistics.gram.variance_of(weights[:, own], own) for own in columns]))
    gram = statistics.gram.clone()
    scale = damp(gram, reader.damping)[0]
    factor, failed = torch.linalg.cholesky_ex(gram[0])
    if failed:
        return None
    inverse = submatrix(torch.cholesky_inverse(factor).mT, columns.flatten())
    return _Elimination((weights * scale).T[columns.flatten()].contiguous(), inverse, columns.shape[1])
