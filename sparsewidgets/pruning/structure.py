"""What a ranking under width or depth knows beyond its rows, and how its counts become a smaller model."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..analysis.calibration import Calibration
from ..checkpoints.transformers_adapter.saving import CONFIG_CANNOT_SAY, is_hugging_face
from ..model.model import Model
from ..narrowing.blocks import Blocks
from ..narrowing.channels import Channels
from ..narrowing.dimension import Arrangement, Dimension
from ..narrowing.groups import Group, shrinking_tensors
from ..narrowing.removal import Removal, as_model
from ..numerics.arrays import Ints
from .channel_scores import channel_scores
from .patterns import Pattern
from .patterns.channels import GroupOrder
from .recipe import Recipe
from .scores import Scores
from .selection import select_groups

DIMENSIONS: dict[str, Callable[[Calibration], Dimension]] = {"width": Channels, "depth": Blocks}


class Structure:
    """The groups that a recipe narrows. `counts` are a plan's: by row, in weights of the group's first layer."""

    def __init__(self, calibration: Calibration, recipe: Recipe, pattern: Pattern) -> None:
        self._calibration, model = calibration, calibration.model
        dimension = self._dimension = DIMENSIONS[pattern.structure or ""](calibration)
        self.unit, found = dimension.unit, dimension.coupling
        in_config = {group for setting in dimension.settings for group in setting.groups}
        self.selection, self.groups = select_groups(model, recipe, found, in_config)
        scores, self.missed = dimension.own_scores(self.groups), list[str]()
        if scores is None:
            scores, self.missed = channel_scores(calibration, recipe, self.groups, found.groups)
        # A pinned group counts as less useful than any other, so that it goes by its pin if it can.
        by_use = np.lexsort(([own[0] for own in scores], [pin is None for pin in self.selection.pins]))
        may_vanish, method = dimension.may_vanish([self.groups[row] for row in by_use]), (recipe.score, recipe.seed)
        self.orders = []
        for group, own in zip(self.groups, scores, strict=True):
            kept = np.arange(0 if group in may_vanish else pattern.multiple, group.units, pattern.multiple)
            self.orders.append(GroupOrder(Scores(group.lead, group.lead.dtype, method), group, own, model.layers, kept))
        self.tensors = shrinking_tensors(model, self.groups)
        #: The parameters that lose anything with some group.
        self.members = [each.name for each in self.tensors if each.is_parameter]
        self._arrangements: dict[bytes, Arrangement] = {}

    def removal(self, counts: Ints) -> Removal:
        removed = {order.group: order.removed(count) for order, count in zip(self.orders, counts, strict=True)}
        return Removal(removed, lambda: self.check(counts).bypasses is None)

    def lost(self, counts: Ints) -> dict[str, int]:
        """How many values each tensor loses."""
        removed = self.units(counts)
        return {each.name: each.size - each.left(removed) for each in self.tensors}

    @cached_property
    def macs(self) -> list[float]:
        """For each of `tensors`, the MACs that go with all of it. A block's attention counts with its first layer."""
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
        return as_model(self.check(counts).module(masked, self.removal(counts)), masked)

    def check_zeroing(self, masked: Model, counts: Ints) -> None:
        """Raise if the masked model does not give the narrowed one's outputs."""
        if counts.any():
            self._dimension.check_zeroing(masked, lambda: self.narrowed(masked, counts))

    def units(self, counts: Ints) -> list[int]:
        return [int(count) // order.unit_size for order, count in zip(self.orders, counts, strict=True)]

    def _removed(self, counts: Ints) -> dict[Group, int]:
        return {group: units for group, units in zip(self.groups, self.units(counts), strict=True) if units}
