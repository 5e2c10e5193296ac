"""What a ranking of heads, channels or blocks knows beyond its rows, and how its counts become a smaller model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..analysis.calibration import Calibration
from ..analysis.macs import count_macs
from ..checkpoints.transformers_adapter.saving import CONFIG_CANNOT_SAY, is_hugging_face
from ..model.model import Model
from ..model.placing import on_cpu, placement_of
from ..narrowing.blocks import Blocks
from ..narrowing.channels import Channels
from ..narrowing.dimension import Arrangement, Dimension
from ..narrowing.groups import Group, shrinking_tensors
from ..narrowing.heads import Heads
from ..narrowing.removal import Removal, as_model
from ..narrowing.structured import HeadsAndChannels
from ..narrowing.trial import trial_batch
from ..numerics.arrays import Floats, Ints
from .channel_scores import channel_scores, one_pass
from .patterns import Pattern, parse_pattern
from .patterns.channels import GroupOrder
from .recipe import Recipe
from .scores import Scores
from .selection import select_groups

DIMENSIONS: dict[str, Callable[[Calibration], Dimension]] = {
    "width": Channels,
    "heads": Heads,
    "structured": HeadsAndChannels,
    "depth": Blocks,
}
# From so many channels, the multiple that a group keeps. Kernels like round sizes, and small groups need fine steps.
_MULTIPLES = {512: 32, 256: 16, 64: 8, 32: 2, 0: 1}


class Structure:
    """The groups that a recipe narrows. `counts` are a plan's: by row, in weights of the group's first layer."""

    def __init__(self, calibration: Calibration, recipe: Recipe, pattern: Pattern) -> None:
        self._calibration, model = calibration, calibration.model
        dimension = self._dimension = DIMENSIONS[pattern.structure or ""](calibration)
        self.unit, found = dimension.unit, dimension.coupling
        self.selection, self.groups = select_groups(model, recipe, found, dimension.in_config)
        self.tensors = shrinking_tensors(model, self.groups)
        #: If sparsity counts multiplications: for each of `tensors`, those that its weights take part in.
        self.multiplications = self._multiplications() if pattern.structure == "structured" else None
        #: What one unit of each group counts for, while all other groups are whole.
        self.unit_costs = self.amount(np.eye(len(self.groups), dtype=np.int64))
        #: Under the obs score, it has the order and the repaired weights.
        self.one_pass = one_pass(calibration, found.groups) if recipe.score == "obs" and pattern.narrows else None
        scores, self.missed = dimension.own_scores(self.groups), list[str]()
        if scores is None:
            scores, self.missed = channel_scores(calibration, recipe, self.groups, self.one_pass, self.unit_costs)
        # A pinned group counts as less useful than any other, so that it goes by its pin if it can.
        by_use = np.lexsort(([own[0] for own in scores], [pin is None for pin in self.selection.pins]))
        may_vanish, method = dimension.may_vanish([self.groups[row] for row in by_use]), (recipe.score, recipe.seed)
        self.orders = []
        for group, own, cost in zip(self.groups, scores, self.unit_costs.tolist(), strict=True):
            multiple, lead = _multiple(group, pattern), Scores(group.lead, group.lead.dtype, method)
            kept = np.arange(0 if group in may_vanish else multiple, group.units, multiple)
            self.orders.append(GroupOrder(lead, group, own, model.layers, kept, cost))
        #: The parameters that lose anything with some group.
        self.members = [each.name for each in self.tensors if each.is_parameter]
        self._arrangements: dict[bytes, Arrangement] = {}

    def amount(self, units: Ints) -> Floats:
        """What sparsity counts of these removed units, which are groups × cases: the units, or multiplications."""
        if self.multiplications is None:
            heads: Floats = np.array([group.heads_per_unit for group in self.groups], float) @ units
            return heads
        rows: Sequence[Any] = list(units)
        lost = [1 - each.left(rows) / each.size for each in self.tensors]
        found: Floats = np.array(self.multiplications, float) @ np.array(lost)
        return found

    def whole(self, rows: Sequence[int]) -> float:
        """What sparsity counts of all the units of these groups."""
        units = [[group.units * (row in rows)] for row, group in enumerate(self.groups)]
        return float(self.amount(np.array(units))[0])

    @property
    def readers(self) -> list[str]:
        return list(dict.fromkeys(member.name for group in self.groups for member in group.readers))

    def removal(self, counts: Ints) -> Removal:
        removed = {order.group: order.removed(count) for order, count in zip(self.orders, counts, strict=True)}
        return Removal(removed, lambda: self.check(counts).bypasses is None)

    def lost(self, counts: Ints) -> dict[str, int]:
        """How many values each tensor loses."""
        removed = self.units(counts)
        return {each.name: each.size - each.left(removed) for each in self.tensors}

    @cached_property
    def macs(self) -> list[float]:
        """For each of `tensors`, the MACs that go with all of it. Attention counts with one of its layers."""
        by_layer, others = self._calibration.macs().by_layer, self._dimension.weightless_macs(self.groups)
        return [by_layer.get(each.name, 0) + others.get(each.name, 0) for each in self.tensors]

    def macs_lost(self, counts: Ints) -> int:
        lost = self.lost(counts)
        return round(
            sum(macs * lost[each.name] / each.size for each, macs in zip(self.tensors, self.macs, strict=True))
        )

    def check(self, counts: Ints) -> Arrangement:
        """Try the very model that these counts leave, so that none is handed out that gives other outputs."""
        key = counts.tobytes()
        if key not in self._arrangements:
            stock = self._dimension.stock(self._removed(counts))
            self._arrangements[key] = self._dimension.arrange(self.removal(counts), stock)
        return self._arrangements[key]

    def why_not_from_pretrained(self, counts: Ints) -> str | None:
        """The answer is only final after `check`, since no model is run for it."""
        if not is_hugging_face(self._calibration.model) or not counts.any():
            return None
        checked = self._arrangements.get(counts.tobytes())
        is_said = checked.stock is not None if checked else self._dimension.config_can_say(self._removed(counts))
        return None if is_said else CONFIG_CANNOT_SAY

    def narrowed(self, masked: Model, counts: Ints) -> Model:
        # Its weights may be held for long, and each run copies them to the device anyway.
        source = on_cpu(masked) if placement_of(masked) else masked
        return as_model(self.check(counts).module(source, self.removal(counts)), masked)

    def check_zeroing(self, masked: Model, counts: Ints) -> None:
        """Raise if the masked model does not give the narrowed one's outputs."""
        if counts.any():
            self._dimension.check_zeroing(masked, lambda: self.narrowed(masked, counts))

    def units(self, counts: Ints) -> list[int]:
        return [int(count) // order.unit_size for order, count in zip(self.orders, counts, strict=True)]

    def _multiplications(self) -> list[int]:
        """Attention's own products are left out, since they would make a share depend on the length of the texts."""
        calibration = self._calibration
        has_data = calibration.task.data is not None
        macs = calibration.macs() if has_data else count_macs(calibration.model, trial_batch(calibration))
        return [macs.by_layer.get(each.name, 0) for each in self.tensors]

    def _removed(self, counts: Ints) -> dict[Group, int]:
        return {group: units for group, units in zip(self.groups, self.units(counts), strict=True) if units}


def _multiple(group: Group, pattern: Pattern) -> int:
    """Of the units that the group may keep."""
    return _kept_multiple(pattern, group.units) if group.unit == "channel" else 1


def _kept_multiple(pattern: Pattern, channels: int) -> int:
    return pattern.multiple or next(each for least, each in _MULTIPLES.items() if channels >= least)


def in_multiples(recipe: Recipe, model: Model, step: int) -> Recipe:
    """The recipe, leaving multiples of `step` channels in the widest layers, so that they fill groups for rounding."""
    pattern = parse_pattern(recipe.pattern)
    widest = max((each.layout.columns for each in model.layers.values() if each.kind == "linear"), default=0)
    if pattern.structure not in ("structured", "width") or _kept_multiple(pattern, widest) % step == 0:
        return recipe
    return replace(recipe, pattern=f"{pattern.structure}:{math.lcm(step, pattern.multiple or 1)}")
