"""A stack of experts in which each loses the same share, as separate linear layers would."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch

from ...model.layout import Window
from ...numerics import parallel
from ...numerics.arrays import Floats, Ints
from ...numerics.quantiles import RANKING
from ..scores import Scores
from .order import Band, Order, Shares


class PerExpert(Order):
    """The experts take turns: first the first weight of each, then the second of each, and so on."""

    def __init__(self, scores: Scores, experts: list[Order]) -> None:
        super().__init__(replace(scores, method=(scores.method, "per expert")))
        self._experts, self.grain = experts, experts[0].grain
        self._outputs = experts[0].layer.layout.outputs

    def counts(self, fractions: Floats) -> Ints:
        return self._experts[0].counts(fractions) * len(self._experts)

    def order(self) -> torch.Tensor:
        shifted = [expert.order() + number * expert.layer.size for number, expert in enumerate(self._experts)]
        return torch.stack(shifted, 1).flatten()

    def bands(self) -> list[Band]:
        return [
            Band(replace(band.window, top=number * self._outputs + band.window.top), band.order)
            for number, expert in enumerate(self._experts)
            for band in (expert.bands() if expert.is_large else [Band(self._windows(0)[0], expert)])
        ]

    def share_among(self, bands: Sequence[Band], counts: Ints) -> Shares:
        each = counts // len(self._experts)
        if len(bands) == len(self._experts):
            return Shares(np.tile(each, (len(bands), 1)))
        by_expert = [list(own) for _, own in groupby(bands, lambda band: band.window.top // self._outputs)]
        shares = parallel.each(lambda own: self._experts[0].share_among(own, each).counts, by_expert, RANKING)
        return Shares(np.concatenate(list(shares)))

    def on(self, scores: Scores) -> Order:
        return self._experts[0].on(scores)

    def _mask(self, count: int, limit: int | None) -> torch.Tensor:
        return self.layer.layout.stored(torch.cat([each.mask(count // len(self._experts)) for each in self._experts]))

    def _windows(self, size: int) -> list[Window]:
        layout = self.layer.layout
        return [Window(top, 0, self._outputs, layout.columns) for top in range(0, layout.outputs, self._outputs)]


def order_by_expert(scores: Scores, order: Callable[[Scores], Order]) -> Order:
    """The order of a layer, in which each expert of a stack loses the same share."""
    layout = scores.layer.layout
    if not layout.stacked:
        return order(scores)
    experts = [order(scores.part(outputs)) for outputs in np.arange(layout.outputs).reshape(layout.shape[0], -1)]
    # Blocks of unequal size cannot be shared out evenly, so those are ranked over the whole stack.
    return PerExpert(scores, experts) if experts[0].has_equal_units and len(experts) > 1 else order(scores)
