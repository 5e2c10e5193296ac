"""The table behind the slider: how many weights each layer loses at each stop."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..analysis.calibration import Calibration
from ..analysis.gradients import why_too_large
from ..errors import Error
from ..model import roles
from ..model.biases import bias_of
from ..model.layer import each_layer
from ..narrowing.trial import trial_batch
from ..numerics import arrays
from ..numerics.arrays import Ints
from ..quantisation.rounding import Rounding
from .allocations import ALLOCATIONS, Layers
from .blending import FINE_STOPS, Nesting, best_blend
from .census import Census, census, known_censuses
from .patterns import parse_pattern
from .patterns.experts import order_by_expert
from .patterns.order import Order, Shares
from .recipe import Recipe
from .schedule import STOPS, is_stop, nearest_stop, sparsity_at
from .scores import SCORES
from .selection import LeftOut, left_out, select
from .structure import Structure

_HALF_GROUP = 32


def ranking_key(recipe: Recipe) -> tuple[object, ...]:
    """What a ranking depends on. Sparsity, pins and schedule are look-ups. Repair and precision come after."""
    method = (recipe.score, recipe.allocation, recipe.pattern, recipe.seed)
    return (*method, tuple(recipe.pins), recipe.include, recipe.exclude)


def check_needs(calibration: Calibration, recipe: Recipe) -> None:
    structure = parse_pattern(recipe.pattern).structure
    if structure and (reason := calibration.model.why_cannot_run()):
        raise Error(f"The {structure} pattern runs the model. {reason}")
    if structure and roles.adapters(calibration.model):
        raise Error(f"The {structure} pattern would not fit the adapters. Merge them first, as merge_and_unload does.")
    if reason := calibration.why_cannot_run():
        if structure == "depth":
            raise Error(f"The depth pattern measures which blocks matter least. {reason}")
        if structure:
            trial_batch(calibration)
        if SCORES[recipe.score].measure:
            raise Error(f"The {recipe.score} score runs the model. {reason}")
        if ALLOCATIONS[recipe.allocation].needs_data:
            raise Error(f"The {recipe.allocation} allocation runs the model. {reason}")
        if recipe.repair:
            raise Error(f"Repair runs the model. {reason}")
        if recipe.distill:
            raise Error(f"Distillation runs the model. {reason}")
    elif recipe.score == "gradient" and structure != "depth" and (reason := why_too_large(calibration.model)):
        raise Error(reason)


class Ranking:
    """Serves every recipe with the same `ranking_key`. Without `all_stops`, each sparsity is worked out when asked."""

    is_estimate = False

    def __init__(self, calibration: Calibration, recipe: Recipe, *, all_stops: bool = True) -> None:
        check_needs(calibration, recipe)
        self.calibration, self.model, self._recipe = calibration, calibration.model, recipe
        self.pattern = parse_pattern(recipe.pattern)
        #: Where the pattern removes parts of the model, a row is a coupled group, and its layer is the group's first.
        self.structure = Structure(calibration, recipe, self.pattern) if self.pattern.structure else None
        self.selection = self.structure.selection if self.structure else select(self.model, recipe)
        self.layers = self.selection.layers
        self.rows = {layer.name: row for row, layer in enumerate(self.layers)}
        self.sizes = np.array([layer.size for layer in self.layers])
        self._censuses = self._take_censuses()
        self.zeros, self.nonfinite = (
            [each.zeros for each in self._censuses],
            [each.nonfinite for each in self._censuses],
        )

        self.score = SCORES[recipe.score]
        self.orders, self.missed = (
            (self.structure.orders, self.structure.missed) if self.structure else self._ordered(recipe)
        )
        self._prepare()
        #: For each row, the weights in what sparsity counts: one, or those of a channel or a block.
        self.unit_sizes = np.array([order.unit_size for order in self.orders])
        self.units = np.array([order.units for order in self.orders])
        # The biases that go with their output channels, each with the row of its layer.
        biases = [bias_of(self.model, layer) for layer in self.layers] if self.pattern.prunes_biases else []
        self.biases = {bias.name: row for row, bias in enumerate(biases) if bias and not self.selection.excludes(bias)}

        self._allocate = ALLOCATIONS["global" if self.pattern.structure == "depth" else recipe.allocation].share
        self._pinned = {row: pin for row, pin in enumerate(self.selection.pins) if pin is not None}
        self.free_rows = [row for row in range(len(self.layers)) if row not in self._pinned]
        self._nesting = self._nested_models()
        self._at_stops = self._share(STOPS) if all_stops else None
        self._between_stops: dict[float, Shares] = {}
        self._roundings: dict[str, Rounding] = {}

    @cached_property
    def table(self) -> Ints:
        """Layers × stops. A pinned layer's row goes by its own sparsity, not by the slider's."""
        table = np.empty((len(self.layers), len(STOPS)), np.int64)
        self._at_stops = self._at_stops or self._share(STOPS)
        table[self.free_rows] = self._at_stops.counts
        for row in self._pinned:
            table[row] = self.orders[row].counts(STOPS)
        return table

    def rounding(self, precision: str | None) -> Rounding | None:
        if precision and precision not in self._roundings:
            # It takes the layers that single weights could be pruned from, whatever the pattern is.
            single_weights = replace(self._recipe, pattern="unstructured", pins={})
            layers = select(self.model, single_weights).layers
            self._roundings[precision] = Rounding(self.model, precision, layers, self._largest_group())
        return self._roundings.get(precision or "")

    @cached_property
    def left_out(self) -> LeftOut:
        found = left_out(self.model, self.selection)
        # Most of any model keeps its size under these patterns.
        return replace(found, surprising=False) if self.structure else found

    @cached_property
    def output_rows(self) -> list[int]:
        """The layers in which this pattern removes whole results of the model, such as classes."""
        outputs = roles.output_layers(self.model) if self.pattern.prunes_biases else ()
        return [row for row, layer in enumerate(self.layers) if layer in outputs]

    @property
    def measured_rows(self) -> list[int]:
        """The groups whose share of what goes comes from the costs that the one pass found."""
        by_costs = self._recipe.allocation not in ("uniform", "erk")
        return self.free_rows if by_costs and self.structure and self.structure.one_pass else []

    @cached_property
    def total(self) -> int:
        return self.amount(self.units * self.unit_sizes)

    def amount(self, counts: Ints) -> int:
        """What sparsity counts of these weights by row: weights, heads, channels, blocks or multiplications."""
        units = counts // self.unit_sizes
        return round(self.structure.amount(units[:, None])[0]) if self.structure else int(units.sum())

    def macs_per_weight(self) -> arrays.Floats:
        by_layer = self.calibration.macs().by_layer
        return np.array([by_layer.get(layer.name, 0) / layer.size for layer in self.layers])

    def look_up(self, recipe: Recipe, step: int | None) -> tuple[Ints, dict[int, int]]:
        """The weights that each layer loses, and the key limits that are known, by row."""
        shares, column = self._column(sparsity_at(recipe.schedule, step, recipe.sparsity))
        counts = np.empty(len(self.layers), np.int64)
        counts[self.free_rows] = shares.counts[:, column]
        for row, pin in self._pinned.items():
            counts[row] = self.orders[row].counts(np.array([sparsity_at(recipe.schedule, step, recipe.pins[pin])]))[0]
        limits = (
            {} if shares.limits is None else dict(zip(self.free_rows, shares.limits[:, column].tolist(), strict=True))
        )
        return counts, limits

    def _largest_group(self) -> float:
        """Of inputs that share a scale. A model of transformers has one size, which its narrowed layers should fill."""
        if self.structure is None or self.pattern.structure == "depth":
            return math.inf
        orders = self.structure.orders
        steps = [each.steps * member.places.shape[1] for each in orders for member in each.group.readers]
        return _HALF_GROUP if np.gcd.reduce(np.concatenate([[2 * _HALF_GROUP], *steps])) <= _HALF_GROUP else math.inf

    def _take_censuses(self) -> list[Census]:
        """Each layer's is kept, so work that was cancelled goes on where it stopped."""
        self.calibration.checksums.verify(self.layers)
        known = known_censuses(self.calibration)
        unread = [layer for layer in self.layers if layer.name not in known]
        for layer, found in zip(unread, each_layer(census, unread), strict=True):
            known[layer.name] = found
        return [known[layer.name] for layer in self.layers]

    def _prepare(self) -> None:
        for kind in {type(order) for order in self.orders}:
            kind.prepare([order for order in self.orders if type(order) is kind], guess=self.is_estimate)

    def _ordered(self, recipe: Recipe) -> tuple[Sequence[Order], list[str]]:
        """And the layers that the score's data did not reach."""
        together, scored = (
            ALLOCATIONS[recipe.allocation].ranks_together,
            self.score.of(self.layers, self.calibration, recipe.seed),
        )
        scored = [
            replace(scores, counted=found.counted) if not scores.formula and scores.dtype == found.dtype else scores
            for scores, found in zip(scored, self._censuses, strict=True)
        ]
        orders = [
            self.pattern.order(scores) if together and pin is None else order_by_expert(scores, self.pattern.order)
            for scores, pin in zip(scored, self.selection.pins, strict=True)
        ]
        reached = self.score.measure(self.calibration) if self.score.measure else self.rows
        return orders, [name for name in self.rows if name not in reached]

    def _column(self, sparsity: float) -> tuple[Shares, int]:
        if self._at_stops and is_stop(sparsity):
            return self._at_stops, nearest_stop(sparsity)
        shares = self._between_stops.get(sparsity)
        if shares is None:
            self.calibration.checksums.verify(self.layers)
            shares = self._share(np.array([sparsity]))
            self._between_stops = {sparsity: shares}
        return shares, 0

    def _share(self, sparsities: arrays.Floats) -> Shares:
        if not self.free_rows:
            return Shares(np.empty((0, len(sparsities)), np.int64))
        if self._nesting:
            return Shares(self._nesting.at(sparsities))
        return self._allocate(self._free_layers, np.minimum(sparsities, self.pattern.max_sparsity))

    @property
    def _free_layers(self) -> Layers:
        return Layers([self.orders[row] for row in self.free_rows], self.pattern, self.calibration)

    def _nested_models(self) -> Nesting | None:
        """For the recipes whose allocation does not come out at the sparsity that it is asked for."""
        structure, rows = self.structure, self.free_rows
        if structure is None or not rows:
            return None
        if structure.one_pass and self._recipe.allocation == "measured":
            return best_blend(structure, rows, self._free_layers)
        if structure.multiplications is not None:
            counts = self._allocate(self._free_layers, FINE_STOPS).counts
            return Nesting.through(structure, rows, counts, in_step=self._recipe.allocation == "uniform")
        return None
