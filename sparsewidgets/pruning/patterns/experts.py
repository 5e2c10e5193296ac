"""A stack of experts in which each loses the same share, as separate linear layers would."""

from collections.abc import Callable
from dataclasses import replace

import torch

from ...model.layer import ALL_ROWS
from ...numerics.arrays import Floats, Ints
from ..scores import Scores
from .order import Order


class PerExpert(Order):
    """The experts take turns: first the first weight of each, then the second of each, and so on."""

    def __init__(self, scores: Scores, experts: list[Order]) -> None:
        super().__init__(replace(scores, method=(scores.method, "per expert")))
        self._experts = experts

    def counts(self, fractions: Floats) -> Ints:
        return self._experts[0].counts(fractions) * len(self._experts)

    def order(self) -> torch.Tensor:
        shifted = [expert.order() + number * expert.layer.size for number, expert in enumerate(self._experts)]
        return torch.stack(shifted, 1).flatten()

    def _mask(self, count: int, limit: int | None) -> torch.Tensor:
        return torch.cat([expert.mask(count // len(self._experts)) for expert in self._experts])


def order_by_expert(scores: Scores, order: Callable[[Scores], Order]) -> Order:
    """For any layer but a stack of experts, this is just `order`."""
    if not scores.layer.layout.stacked:
        return order(scores)
    experts = [order(_of_one_expert(scores, number)) for number in range(scores.layer.shape[0])]
    # Blocks of unequal size cannot be shared out evenly, so those are ranked over the whole stack.
    return PerExpert(scores, experts) if experts[0].has_equal_units else order(scores)


def _of_one_expert(scores: Scores, number: int) -> Scores:
    stack, own, formula = scores.layer, slice(number, number + 1), scores.formula
    layout = replace(stack.layout, shape=(1, *stack.shape[1:]), groups=1)
    layer = replace(stack, layout=layout, fetch=lambda rows=ALL_ROWS: stack.fetch(own))
    return replace(scores, layer=layer, formula=formula and (lambda rows, weights: formula(own, weights)))
