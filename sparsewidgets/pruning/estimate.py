"""A ranking from a sample, which a widget shows of a large model until the exact one is there."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch

from ..model.limits import is_large
from ..model.model import Model
from ..numerics import parallel, quantiles
from ..numerics.arrays import Floats, Ints
from ..numerics.keys import key_bits
from .allocations import ALLOCATIONS
from .census import Census, known_censuses
from .patterns import parse_pattern
from .patterns.counted import count_keys
from .patterns.order import Shares
from .ranking import Ranking
from .recipe import Recipe
from .sampling import samples
from .scores import SCORES


def can_estimate(model: Model, recipe: Recipe) -> bool:
    """A method that runs the model needs all of it."""
    runs = SCORES[recipe.score].measure or ALLOCATIONS[recipe.allocation].needs_data
    return is_large(model.layers.values()) and not runs and not parse_pattern(recipe.pattern).structure


class EstimatedRanking(Ranking):
    """Only its counts are of use. Its plans are never handed out."""

    is_estimate = True

    def _take_censuses(self) -> list[Census]:
        return [known_censuses(self.calibration).get(layer.name) or Census(0, 0, layer.dtype) for layer in self.layers]

    def _share(self, sparsities: Floats) -> Shares:
        if not self.free_rows or not ALLOCATIONS[self._recipe.allocation].ranks_together:
            return super()._share(sparsities)
        layers, bits = self._sampled
        ranks = np.rint(np.minimum(sparsities, self.pattern.max_sparsity) * self.sizes[self.free_rows].sum())
        return Shares(quantiles.split_counted(layers, bits, ranks.astype(np.int64)).counts)

    @cached_property
    def _sampled(self) -> tuple[list[Callable[[Ints], Ints]], int]:
        """For each unpinned layer, about how many of its weights have a key up to some limits. And the keys' bits."""
        orders, lamp = [self.orders[row] for row in self.free_rows], self._recipe.allocation == "lamp"
        small = [
            self.pattern.order(each) for each in self.score.of(samples(orders), self.calibration, self._recipe.seed)
        ]
        counted = list(parallel.each(count_keys, small, "Sampling weights"))
        bits = key_bits(torch.float32) if lamp else counted[0].bits

        def scaled(up_to: Callable[[Ints], Ints], prunable: int) -> Callable[[Ints], Ints]:
            factor = prunable / up_to(np.array([2**bits - 1]))[0]
            return lambda limits: np.rint(up_to(limits) * factor).astype(np.int64)

        return [
            scaled(own.up_to(lamp=lamp, scale=order.ranked / sample.ranked), int(order.counts(np.ones(1))[0]))
            for order, sample, own in zip(orders, small, counted, strict=True)
        ], bits
