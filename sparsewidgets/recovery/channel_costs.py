"""What the `obs` score needs under the width pattern: the cost of each channel, given those that go before it.

With G the inverse covariance of a reader's inputs, removing the columns c and refitting the others costs
tr(W_c G_cc⁻¹ W_cᵀ). The cheapest channels go, W and G are updated as that refit would leave them, and so on.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .. import progress
from ..model.model import Model
from ..narrowing.groups import Group, Member
from ..numerics.arrays import Floats
from ..running.batches import Batch
from .moments import Moments, Statistics
from .saliency import each_steps_moments
from .solving import damp

DAMPING = 0.02
ROUNDS = 24


def channel_costs(
    model: Model, groups: Sequence[Group], biased: Collection[str], data: Sequence[Batch]
) -> dict[Group, Floats]:
    """By group, the error that each channel adds to its readers' outputs, relative to those. The order nests."""
    readers = {member.name for group in groups for member in group.readers}
    waiting, gathered, found = list(groups), dict[str, Statistics | None](), dict[Group, Floats]()

    def finish(group: Group) -> None:
        known = {member: own for member in group.readers if (own := gathered.get(member.name))}
        if (costs := _costs(model, group, known)) is not None:
            found[group] = costs

    def take(moments: Mapping[str, dict[range, Moments]]) -> None:
        gathered.update({name: parts[max(parts, key=len)].finish() for name, parts in moments.items() if parts})
        for group in [each for each in waiting if all(member.name in gathered for member in each.readers)]:
            finish(group)
            waiting.remove(group)
        for name in gathered.keys() - {member.name for group in waiting for member in group.readers}:
            del gathered[name]

    each_steps_moments(model, readers, biased, data, take)
    for group in waiting:
        finish(group)
    return found


@dataclass
class _Reader:
    """Only the columns of the channels that are left, with each channel's side by side."""

    weights: Tensor
    inverse: Tensor
    width: int  # columns per channel

    def costs(self) -> Tensor:
        count, width = len(self.inverse) // self.width, self.width
        blocks = self.inverse.view(count, width, count, width).diagonal(dim1=0, dim2=2).permute(2, 0, 1)
        weights = self.weights.view(-1, count, width).permute(1, 2, 0)
        costs: Tensor = (torch.linalg.solve(blocks, weights @ weights.mT)).diagonal(dim1=1, dim2=2).sum(1)
        return costs

    def remove(self, goes: Tensor) -> None:
        goes = goes.repeat_interleave(self.width)
        gone, left = goes.nonzero()[:, 0], (~goes).nonzero()[:, 0]
        rows = self.inverse[gone]
        across = rows[:, left]
        update = torch.linalg.solve(rows[:, gone], across)
        self.weights = self.weights[:, left].addmm_(self.weights[:, gone], update, alpha=-1)
        self.inverse = self.inverse[left[:, None], left].addmm_(across.T, update, alpha=-1)


@dataclass
class _WideReader:
    """It has too many inputs to invert their covariance, so no channel stands in for another."""

    by_channel: Tensor

    def costs(self) -> Tensor:
        return self.by_channel

    def remove(self, goes: Tensor) -> None:
        self.by_channel = self.by_channel[~goes]


def _costs(model: Model, group: Group, gathered: Mapping[Member, Statistics]) -> Floats | None:
    """None if no reader has inputs that can be inverted."""
    readers = [found for member, own in gathered.items() if (found := _reader(model, member, own))]
    if not readers:
        return None
    costs, left, reached = np.empty(group.units), np.arange(group.units), 0.0
    step = math.ceil(group.units / ROUNDS)
    while len(left):
        progress.check()
        own = torch.stack([reader.costs() for reader in readers]).sum(0).clamp(min=0).nan_to_num(math.inf)
        cheapest = own.argsort(stable=True)[:step]
        # A cost may fall as others go, and the order must not.
        for channel, cost in zip(left[cheapest.tolist()], own[cheapest].tolist(), strict=True):
            costs[channel] = reached = max(cost, math.nextafter(reached, math.inf))
        goes = torch.zeros_like(own, dtype=torch.bool).index_fill_(0, cheapest, True)
        left = left[~goes.cpu().numpy()]
        for reader in readers if len(left) else ():
            reader.remove(goes)
    return costs


def _reader(model: Model, member: Member, statistics: Statistics) -> _Reader | _WideReader | None:
    layer = model.layers[member.name]
    weights, kernel = layer.layout.matrix(layer.read()).float(), layer.layout.kernel
    size = float((statistics.times_gram(weights[None]) * weights).sum())
    if not 0 < size < math.inf:
        return None
    columns = torch.from_numpy((member.places[..., None] * kernel + np.arange(kernel)).ravel()).to(weights.device)
    if not isinstance(statistics.gram, Tensor):
        errors = [statistics.gram.variance_of(weights[:, own], own) for own in columns.view(len(member.places), -1)]
        return _WideReader(torch.stack(errors).double() / size)
    gram = statistics.gram.clone()
    scale = damp(gram, DAMPING)[0]
    factor, failed = torch.linalg.cholesky_ex(gram[0].double())
    if failed:
        return None
    inverse = torch.cholesky_inverse(factor)[columns[:, None], columns]
    return _Reader(
        (weights * scale)[:, columns].double() / math.sqrt(size), inverse, len(columns) // len(member.places)
    )
