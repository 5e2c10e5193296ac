"""Exact counts of one tensor over any range, by value or by magnitude, and against the limits of narrow formats."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch

from ..model.layer import Layer, layer_of
from ..model.parts import each_chunk
from ..numerics import arrays
from ..numerics.arrays import Array, Floats, Ints
from ..numerics.binning import COUNTING, Counted, count_chunk, evenly, just_above
from ..numerics.formats import FORMATS
from ..numerics.statistics import Statistics
from .histogram import layer_edges

Span = tuple[float, float]


@dataclass(frozen=True)
class Closeup:
    """Bins of equal width over `span`, which holds values, or log10 of magnitudes. Zeros have no magnitude."""

    span: Span
    positive: Ints
    negative: Ints
    below: int
    above: int


class Values:
    def __init__(self, layer: Layer, found: Statistics) -> None:
        self._layer = layer_of(layer.read().reshape(-1)) if layer.computed else layer
        self._found = found

    def whole(self, log: bool) -> Span:
        """The span that holds every value."""
        low, high = self._found.min, self._found.max
        if not log:
            return (low, high) if low < high else self.bulk
        least = self._least
        if not math.isfinite(least):
            return -1, 1
        return max(math.floor(math.log10(least) - 1e-9), -323), min(math.floor(math.log10(max(-low, high))) + 1, 308)

    @cached_property
    def _least(self) -> float:
        return min(each_chunk(_least_magnitude, self._layer, COUNTING), default=math.inf)

    @cached_property
    def bulk(self) -> Span:
        """The span that holds every value but the far outliers."""
        low, high = np.nan_to_num([self._found.min, self._found.max]).tolist()
        edges, tails = layer_edges(self._layer, 64, (low, high))
        return float(edges[int(tails[0])]), float(edges[-1 - tails[1]])

    def closeup(self, span: Span, bins: int, log: bool) -> Closeup:
        edges = 10 ** evenly(*span, bins) if log else evenly(*span, bins)
        limits = np.append(edges[:-1], just_above(edges[-1]))
        if log:
            positive, negative, nonzero = self._smaller(limits)
            smaller = positive + negative
            return Closeup(span, np.diff(positive), np.diff(negative), int(smaller[0]), nonzero - int(smaller[-1]))
        counted = self._count_below(np.append(limits, 0))
        below, negatives = counted.below[:-1], counted.below[-1]
        negative = np.diff(np.minimum(below, negatives))
        return Closeup(span, np.diff(below) - negative, negative, int(below[0]), counted.finite - int(below[-1]))

    @cached_property
    def outside_formats(self) -> list[tuple[int, int]]:
        """For each format: how many nonzero values round to zero in it, and how many exceed its largest."""
        ranges = [[each.smallest / 2, each.largest] for each in FORMATS.values()]
        positive, negative, nonzero = self._smaller(just_above(ranges).ravel())
        return [(lost, nonzero - fitting) for lost, fitting in (positive + negative).reshape(-1, 2).tolist()]

    def _count_below(self, limits: Floats) -> Counted:
        return Counted.of(each_chunk(partial(count_chunk, limits=limits), self._layer, COUNTING), limits)

    def _smaller(self, limits: Floats) -> tuple[Ints, Ints, int]:
        """The positive and the negative values of a magnitude below each limit, and all nonzero finite ones."""
        counted = self._count_below(np.concatenate([limits, just_above(-limits), [0]]))
        upper, lower, negatives = np.split(counted.below, [len(limits), -1])
        return upper - negatives - counted.zeros, negatives - lower, counted.finite - counted.zeros


def _least_magnitude(chunk: torch.Tensor) -> float:
    sizes = arrays.magnitudes(arrays.numbers(chunk))
    zero_or_nan: Array = ~(sizes > 0)
    sizes[zero_or_nan] = math.inf
    return float(sizes.min())
