"""A cut: what a recipe takes from a ranking at one sparsity. Its masks, shapes and grids are made when asked for."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property

import torch

from ..model.biases import bias_mask
from ..model.layer import workers_for
from ..model.masking import Mask, MaskCache
from ..narrowing.removal import Removal
from ..numerics import parallel
from ..numerics.masks import PackedMask
from ..quantisation.grids import Grid
from ..recovery.result import Repair
from .patterns import Order
from .ranking import Ranking, ranking_key
from .recipe import Recipe

_Row = tuple[Order, int, int | None]  # with its count, and its limit if that is known


class Cut:
    def __init__(self, ranking: Ranking, recipe: Recipe, step: int | None) -> None:
        self.ranking, self.recipe, self.step = ranking, recipe, step
        #: How many weights each of `ranking.layers` loses.
        self.counts, self._limits = ranking.look_up(recipe, step)
        self.total, self.pruned = ranking.total, ranking.amount(self.counts)
        self.sparsity, self.rounding = self.pruned / self.total, ranking.rounding(recipe.precision)
        self.ranking_key = ranking_key(recipe), ranking.is_estimate
        #: Equal for cuts that remove the same weights. None for one that removes none.
        self.key: Hashable = (self.ranking_key, self.counts.tobytes()) if self.counts.any() else None
        #: Masks that no longer depend on the weights.
        self.frozen: dict[str, PackedMask] = {}

    @property
    def rounding_key(self) -> Hashable:
        recipe = self.recipe
        return (recipe.precision, recipe.include, recipe.exclude, self.rounding.file) if self.rounding else None

    @property
    def in_compact(self) -> "Cut":
        """The same cut, with those layers rounded too that only the compact file holds as codes."""
        if not self.rounding or self.rounding.in_compact is self.rounding:
            return self
        twin = copy.copy(self)
        twin.rounding = self.rounding.in_compact
        vars(twin).pop("_rounded", None)
        return twin

    @property
    def in_floats(self) -> "Cut":
        """The same cut without the recipe's precision."""
        if not self.rounding:
            return self
        twin = copy.copy(self)
        twin.recipe, twin.rounding, twin._rounded = replace(self.recipe, precision=None), None, ({}, {})
        return twin

    def distilled_for(self, steps: int) -> "Cut":
        twin = copy.copy(self)
        twin.recipe = replace(self.recipe, distill=steps)
        return twin

    @cached_property
    def removal(self) -> Removal:
        return self.ranking.structure.removal(self.counts) if self.ranking.structure else Removal({})

    @property
    def masked_layers(self) -> dict[str, bool]:
        """The selected layers and the biases that go with them: whether each loses anything."""
        return {name: bool(self.counts[row]) for name, row in (self.ranking.rows | self.ranking.biases).items()}

    @cached_property
    def kept(self) -> dict[str, int]:
        """How many weights stay, by layer that a repair may refit."""
        ranking = self.ranking
        if not ranking.structure:
            return dict(zip(ranking.rows, (ranking.sizes - self.counts).tolist(), strict=True))
        lost = ranking.structure.lost(self.counts)
        return {name: ranking.model.layers[name].size - lost[name] for name in ranking.structure.readers}

    def outcomes(self, repair: Repair) -> dict[str, tuple[float, float, str]]:
        """By row: the errors before and after a repair, and why it changed nothing if that is so."""
        # What a group loses shows in the layer that reads its channels.
        structure, rows = self.ranking.structure, self.ranking.rows
        found = (
            repair.outcomes[name]
            for name in ([each.readers[0].name for each in structure.groups] if structure else rows)
        )
        return {row: (each.error_before, each.error_after, each.reason) for row, each in zip(rows, found, strict=True)}

    @property
    def grids(self) -> dict[str, Grid]:
        return self._rounded[0]

    @property
    def not_rounded(self) -> dict[str, str]:
        return self._rounded[1]

    @property
    def coded(self) -> list[Grid]:
        """The grids of the layers that are stored as codes and scales."""
        return [grid for grid in self.grids.values() if grid.precision.is_scaled]

    @cached_property
    def _rounded(self) -> tuple[dict[str, Grid], dict[str, str]]:
        return self.rounding.grids(self.removal) if self.rounding else ({}, {})

    def freeze(self, names: Sequence[str]) -> None:
        """Before the weights that were ranked are overwritten."""
        self.frozen = self.frozen or {name: self.masks().packed(name) for name in names}

    def masks(self) -> MaskCache:
        return MaskCache(self._lean_mask, self._verify)

    @contextmanager
    def masks_made_ahead(self) -> Iterator[MaskCache]:
        """For a caller that goes through the layers in order. The model's workers, if it has any, make the masks."""
        ranking = self.ranking
        workers = None if self.frozen or ranking.structure else workers_for(order.layer for order in ranking.orders)
        rows = [self._row(row) for row in ranking.rows.values()] if workers else []
        waiting = dict.fromkeys(order.layer.name for order, _, _ in rows)
        with closing(parallel.each(_packed, rows, "", workers=workers)) as masks:

            def make(name: str) -> Mask:
                while name in waiting:
                    del waiting[first := next(iter(waiting))]
                    mask = next(masks)
                    if first == name:
                        return mask
                return self._lean_mask(name)

            yield MaskCache(make)

    def mask(self, name: str) -> torch.Tensor:
        """On the device where array work is done."""
        ranking, layer = self.ranking, self.ranking.model.layer(name)
        if layer.name in self.frozen:
            return self.frozen[layer.name].rows().to(layer.work_device)
        if ranking.structure:
            self._verify(layer.name)
            return self.removal.mask(layer)
        if layer.name in ranking.biases:
            return bias_mask(ranking.layers[ranking.biases[layer.name]], MaskCache(self._lean_mask))
        if layer.name not in ranking.rows:
            return torch.ones(layer.shape, dtype=torch.bool, device=layer.work_device)
        self._verify(layer.name)
        order, count, limit = self._row(ranking.rows[layer.name])
        return order.mask(count, limit)

    def _lean_mask(self, name: str) -> Mask:
        """Packed, if the layer is large."""
        row = self.ranking.rows.get(name)
        if name in self.frozen:
            return self.frozen[name]
        if row is None or not self.ranking.orders[row].is_large:
            return self.mask(name)
        self._verify(name)
        return _packed(self._row(row))

    def _verify(self, name: str) -> None:
        """Raise if a masked layer's weights are no longer those that were ranked."""
        ranking = self.ranking
        if not self.frozen and ranking.structure:
            ranking.calibration.checksums.verify([ranking.model.layers[name]])
        elif not self.frozen:
            row = ranking.rows[name] if name in ranking.rows else ranking.biases[name]
            ranking.calibration.checksums.verify([ranking.layers[row]])

    def _row(self, row: int) -> _Row:
        return self.ranking.orders[row], int(self.counts[row]), self._limits.get(row)


def _packed(row: _Row) -> PackedMask:
    order, count, limit = row
    return order.packed_mask(count, limit)
