"""A ranking from a sample, which a widget shows of a large model until the exact one is there."""

import math
import time
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch

from .. import progress
from ..model.layer import Layer, layer_of
from ..model.limits import is_large
from ..model.model import Model
from ..model.parts import pieces
from ..numerics import parallel, quantiles
from ..numerics.arrays import Floats, Ints
from ..numerics.keys import key_bits
from .allocations import ALLOCATIONS
from .census import Census, known_censuses
from .patterns import Order, parse_pattern
from .patterns.order import Shares
from .patterns.weights import count_keys
from .ranking import Ranking
from .recipe import Recipe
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
        """Each unpinned layer's estimate of how many weights have a key up to some limits, and the keys' bits."""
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


SECONDS = 1.0  # for reading. A slow disk gives a smaller sample
_MIN_PIECES, _FIRST_PIECES, MAX_PIECES = 16, 1024, 4096  # of each layer
_SIZE = 2**17
_MAX_GROWTH = 4  # of a sample of blocks or channels, which has fewer things to rank
_MAX_GRAIN = 64


def samples(orders: Sequence[Order]) -> list[Layer]:
    """For each order a small layer, in which the weights that its pattern ranks together are still neighbours.

    Real layers have rows and columns of very different scale, so a little of many rows tells more than all of a few.
    """
    found = [order.layer for order in orders]
    rows = [row for row, layer in enumerate(found) if not _is_read_whole(layer)]
    deadline, count = time.perf_counter() + SECONDS, float(_FIRST_PIECES)
    for done, row in enumerate(rows):
        began = time.perf_counter()
        found[row] = _sample(orders[row], int(count))
        # The next layer gets as many pieces as fit into its share of the time. One slow read changes little.
        now = time.perf_counter()
        room = (deadline - now) / max(1, len(rows) - done - 1) / max(now - began, 1e-6)
        count = np.clip(count * np.clip(room, 0.8, 2), _MIN_PIECES, MAX_PIECES)
    return found


def _is_read_whole(layer: Layer) -> bool:
    return layer.computed or layer.size <= 2 * _SIZE


def _sample(order: Order, count: int) -> Layer:
    progress.check()
    layer, layout = order.layer, order.layer.layout
    lines, line_length = layout.sides[0], layer.size // layout.sides[0]
    height, width = order.grain[::-1] if layout.transposed else order.grain
    # A unit that is as tall as the layer is met by every piece, if all start at the same place.
    is_tall, height = height > _MAX_GRAIN, height if height <= _MAX_GRAIN else 1
    count = min(count // 8 if is_tall or width > _MAX_GRAIN * layout.kernel else count, lines)
    groups = max(1, count // height)
    step = math.lcm(width if width <= _MAX_GRAIN * layout.kernel else 1, layout.kernel)
    size = _SIZE * min(_MAX_GROWTH, order.unit_size)
    tiles = max(1, round(line_length * groups * height / size))
    length = min(line_length, math.ceil(line_length / (tiles * step)) * step)
    random = np.random.default_rng(zlib.crc32(layer.name.encode(errors="replace")))
    strata = np.arange(groups + 1) * (lines // height) // groups
    firsts = random.integers(strata[:-1], strata[1:]) * height
    # The pieces take the tiles of a line in turn, so that every column is met equally often.
    places = np.minimum(np.arange(0, line_length, length), (line_length - length) // step * step)
    offsets = np.resize(random.permutation(places), 1 if is_tall else groups)
    starts = (firsts * line_length + offsets)[:, None] + np.arange(height) * line_length
    values = pieces(layer, starts.ravel(), length)
    return layer_of(values.T if layout.transposed else values.view(len(values), -1, layout.kernel), layer.name)
