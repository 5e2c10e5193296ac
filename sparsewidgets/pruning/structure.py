"""What a ranking under width or depth knows beyond its rows, and how its counts become a smaller model."""

from functools import cached_property

import numpy as np
from torch import nn

from ..analysis.calibration import Calibration
from ..checkpoints.transformers_adapter.saving import CONFIG_CANNOT_SAY, is_hugging_face
from ..errors import Error
from ..model.model import Model
from ..model.resizing import is_skipped
from ..narrowing.arranging import Arrangement, arrange, influences
from ..narrowing.blocks import blocks_of, stack_of
from ..narrowing.finding import coupling
from ..narrowing.groups import Group
from ..narrowing.removal import Removal, as_model
from ..narrowing.settings import settings_of, sizes_without, stock_without
from ..narrowing.sizes import shrinking_tensors
from ..narrowing.trial import Outputs, trial_batch, trial_of
from ..numerics.arrays import Ints
from ..running.batches import sample_count
from ..running.stand_in import stand_in
from .group_scores import unit_scores
from .group_selection import select_groups
from .patterns import Pattern
from .patterns.channels import GroupOrder
from .recipe import Recipe
from .scores import Scores


class Structure:
    """`counts` are a plan's: by row, in weights of the group's first layer."""

    def __init__(self, calibration: Calibration, recipe: Recipe, pattern: Pattern) -> None:
        self._calibration, model = calibration, calibration.model
        self.is_depth, found = pattern.structure == "depth", coupling(calibration, pattern.structure or "")
        self.unit = "block" if self.is_depth else "channel"
        self._settings = calibration.once(("settings", pattern.structure), lambda: settings_of(model, found.groups))
        in_config = {group for setting in self._settings for group in setting.groups}
        self.selection, self.groups = select_groups(model, recipe, found, in_config)
        scores, self.missed = unit_scores(calibration, recipe, self.groups)
        # A list keeps its most useful block, unless it keeps another anyway. A pinned one goes by its pin if it can.
        is_free = [pin is None for pin in self.selection.pins]
        ranked = [self.groups[row] for row in np.lexsort(([own[0] for own in scores], is_free))]
        last = {stack_of(each.block): each for each in ranked if each.block}
        staying = [each for stack, each in last.items() if self._is_all_selected(stack)]
        method = (recipe.score, recipe.seed)
        self.orders = [
            GroupOrder(
                Scores(each.lead, each.lead.dtype, method),
                each,
                own,
                model.layers,
                pattern.multiple,
                stays=each in staying,
            )
            for each, own in zip(self.groups, scores, strict=True)
        ]
        self.tensors = shrinking_tensors(model, self.groups)
        #: The parameters that lose anything with some group.
        self.members = [each.name for each in self.tensors if each.is_parameter]
        self._arrangements: dict[bytes, Arrangement] = {}
        self._stocks: dict[bytes, nn.Module | None] = {}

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
        macs: dict[str, float] = dict(self._calibration.macs().by_layer)
        if self.is_depth:
            own, samples = influences(self._calibration).own_macs, max(1, sample_count(trial_batch(self._calibration)))
            for group in self.groups:
                macs[group.lead.name] = macs.get(group.lead.name, 0) + own[group.block or ""] / samples
        return [macs.get(each.name, 0) for each in self.tensors]

    def macs_lost(self, counts: Ints) -> int:
        lost = self.lost(counts)
        return round(
            sum(macs * lost[each.name] / each.size for each, macs in zip(self.tensors, self.macs, strict=True))
        )

    def check(self, counts: Ints) -> Arrangement:
        """Try the very model that these counts leave, so that none is handed out that gives other outputs."""
        key = counts.tobytes()
        if key not in self._arrangements:
            self._arrangements[key] = arrange(self._calibration, self.removal(counts), self._stock(counts))
        return self._arrangements[key]

    def why_not_from_pretrained(self, counts: Ints) -> str | None:
        """It runs no model, since it is asked at each stop of the slider. So it is only final after `check`."""
        if not is_hugging_face(self._calibration.model) or not counts.any():
            return None
        checked = self._arrangements.get(counts.tobytes())
        if checked or self.is_depth:
            is_said = (checked.stock if checked else self._stock(counts)) is not None
        else:
            is_said = sizes_without(self._settings, self._removed(counts)) is not None
        return None if is_said else CONFIG_CANNOT_SAY

    def narrowed(self, masked: Model, counts: Ints) -> Model:
        return as_model(self.check(counts).module(masked, self.removal(counts)), masked)

    def check_zeroing(self, masked: Model, counts: Ints) -> None:
        """A block of zeros is a removed one only if its result is added to its input, with no norm after that."""
        if self.is_depth and counts.any():
            trial = trial_of(self._calibration)
            with stand_in(masked) as zeroed, stand_in(self.narrowed(masked, counts)) as removed:
                if not trial.agree(Outputs(trial.run(zeroed).main), Outputs(trial.run(removed).main), same_sums=False):
                    raise Error(
                        f"In {masked.name}, a block of zeros does not pass its input on, and apply only zeroes. "
                        "Use plan.to_module()."
                    )

    def units(self, counts: Ints) -> list[int]:
        return [int(count) // order.unit_size for order, count in zip(self.orders, counts, strict=True)]

    def _removed(self, counts: Ints) -> dict[Group, int]:
        return {group: units for group, units in zip(self.groups, self.units(counts), strict=True) if units}

    def _stock(self, counts: Ints) -> nn.Module | None:
        if (key := counts.tobytes()) not in self._stocks and counts.any():
            self._stocks[key] = stock_without(self._calibration.model, self._settings, self._removed(counts))
        return self._stocks.get(key)

    def _is_all_selected(self, stack: str) -> bool:
        model, selected = self._calibration.model, {group.block for group in self.groups}
        others = [block for block in blocks_of(model, stack) if block not in selected]
        assert model.module is not None
        return all(is_skipped(model.module.get_submodule(each)) for each in others)
