"""The order in which a coupled group loses its heads or channels, or a model its blocks."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch

from ...model.layer import Layer
from ...narrowing.groups import Group
from ...narrowing.removal import Removal
from ...numerics.arrays import Floats, Ints
from ..scores import Scores
from .lamp import Lamp
from .order import Order, Shares


class GroupOrder(Order):
    """It counts in the weights of the group's first layer, of which each unit has `unit_size`.

    `kept` has the numbers of units, rising, that the group may be cut down to.
    """

    def __init__(
        self, scores: Scores, group: Group, by_unit: Floats, layers: Mapping[str, Layer], kept: Ints, unit_cost: float
    ) -> None:
        super().__init__(scores)
        self.group, self.unit_cost = group, unit_cost
        self.unit_size = (
            self.layer.size if group.block else group.members[0].places.shape[1] * self.layer.layout.columns
        )
        self._layers = {each.name: layers[each.name] for each in group.members if each.name in layers}
        self._sequence = by_unit.argsort(kind="stable")
        self._scores = by_unit[self._sequence]
        #: How many units it can lose.
        self.steps = np.append(0, group.units - kept[::-1])

    @property
    def units(self) -> int:
        return self.group.units

    @property
    def coupled(self) -> list[Layer]:
        return [layer for layer in self._layers.values() if layer is not self.layer]

    @property
    def is_large(self) -> bool:
        return False

    def masks(self, count: int) -> dict[str, torch.Tensor]:
        removal = Removal({self.group: self.removed(count)})
        return {name: removal.mask(layer) for name, layer in self._layers.items()}

    def removed(self, count: int) -> Ints:
        return self._sequence[: count // self.unit_size]

    def counts(self, fractions: Floats) -> Ints:
        units: Ints = self.steps[nearest(self.steps, fractions * self.group.units)]
        return units * self.unit_size

    def order(self) -> torch.Tensor:
        layout = self.layer.layout
        going = np.arange(0) if self.group.block else self.group.members[0].places[self._sequence].ravel()
        rows = np.append(going, np.setdiff1d(np.arange(layout.outputs), going))  # fused keys and values may stay
        return torch.from_numpy((rows[:, None] * layout.columns + np.arange(layout.columns)).ravel())

    @classmethod
    def rank_together(cls, orders: Sequence[Self], sparsities: Floats, *, lamp: bool) -> Shares:
        scores = [
            (Lamp().of_scores(each._scores.copy()) if lamp else each._scores)[each.steps[1:] - 1] for each in orders
        ]
        sequence = np.concatenate(scores).argsort(kind="stable")
        spent = np.append(
            0, np.concatenate([np.diff(each.steps) * each.unit_cost for each in orders])[sequence].cumsum()
        )
        taken = nearest(spent, sparsities * sum(each.group.units * each.unit_cost for each in orders))
        places = np.split(sequence.argsort(), np.cumsum([len(each) for each in scores[:-1]], dtype=int))
        counts = [
            each.steps[np.sort(own).searchsorted(taken)] * each.unit_size
            for each, own in zip(orders, places, strict=True)
        ]
        return Shares(np.stack(counts))

    def _mask(self, count: int, limit: int | None) -> torch.Tensor:
        return Removal({self.group: self.removed(count)}).mask(self.layer)


def nearest(rising: Ints | Floats, wanted: Floats) -> Ints:
    """The place of the nearest value, for each that is wanted."""
    return ((rising[:-1] + rising[1:]) / 2).searchsorted(wanted)
