"""What a ranking under width or depth knows beyond its rows, and how its counts become a smaller model."""

from functools import cached_property

import numpy as np

from ...analysis.coupling.groups import Group
from ...analysis.coupling.stacks import stack_of
from ...checkpoints.transformers_adapter.saving import CONFIG_CANNOT_SAY, is_hugging_face
from ...checkpoints.transformers_adapter.sizes import write_settings
from ...compression.narrowing import Removal, as_model, narrowed_module
from ...errors import Error
from ...model.model import Model
from ...numerics.arrays import Ints
from ...running.batches import sample_count
from ...running.stand_in import stand_in
from ..calibration import Calibration
from ..patterns import Pattern
from ..patterns.channels import GroupOrder
from ..recipe import Recipe
from ..scores import Scores
from .finding import alike, coupling, influences, output_of, trial_batch
from .scoring import unit_scores
from .selecting import select_groups
from .settings import settings_of
from .sizes import shrinking_tensors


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
        # A list keeps its most useful block, unless it keeps another anyway.
        ranked = [self.groups[row] for row in np.argsort([own[0] for own in scores], kind="stable")]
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

    def removal(self, counts: Ints) -> Removal:
        return Removal({order.group: order.removed(count) for order, count in zip(self.orders, counts, strict=True)})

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

    def why_not_from_pretrained(self, counts: Ints) -> str | None:
        is_fine = not is_hugging_face(self._calibration.model) or self._new_settings(counts) is not None
        return None if is_fine else CONFIG_CANNOT_SAY

    def narrowed(self, masked: Model, counts: Ints) -> Model:
        """It has been run once, so a model that its own code cannot take is never handed out."""
        removal, batch = self.removal(counts), trial_batch(self._calibration)
        module = narrowed_module(masked, removal)
        if settings := self._new_settings(counts):
            kept = {each.name: self._blocks_kept(each.groups[0], removal) for each in self._settings if self.is_depth}
            write_settings(module, settings, kept)
        model = as_model(module, masked)
        try:
            # On a copy, since a pass may leave state behind.
            with stand_in(model) as trial:
                shape = output_of(trial, batch).shape
            if shape != (expected := self._dense_shape()):
                raise Error(f"Its output has the shape {tuple(shape)}, and not {tuple(expected)}.")
        except Error as error:
            raise Error(f"{masked.name} does not run at these sizes. {error}") from error
        return model

    def check_zeroing(self, masked: Model, counts: Ints) -> None:
        """A block of zeros is a removed one only if its result is added to its input, with no norm after that."""
        if self.is_depth and counts.any():
            batch = trial_batch(self._calibration)
            with stand_in(masked) as zeroed, stand_in(self.narrowed(masked, counts)) as removed:
                if not alike(masked, output_of(zeroed, batch), output_of(removed, batch)):
                    raise Error(
                        f"In {masked.name}, a block of zeros does not pass its input on, and apply only zeroes. "
                        "Use plan.to_module()."
                    )

    def _dense_shape(self) -> tuple[int, ...]:
        def run() -> tuple[int, ...]:
            with stand_in(self._calibration.model) as module:
                return output_of(module, trial_batch(self._calibration)).shape

        return self._calibration.once("output shape", run)

    def units(self, counts: Ints) -> list[int]:
        return [int(count) // order.unit_size for order, count in zip(self.orders, counts, strict=True)]

    def _new_settings(self, counts: Ints) -> dict[str, int] | None:
        """None if the config cannot say these sizes."""
        removed = {group: units for group, units in zip(self.groups, self.units(counts), strict=True) if units}
        values = {each.name: each.value_without(removed) for each in self._settings}
        said = {group for each in self._settings for group in each.groups}
        new = {name: value for name, value in values.items() if value is not None}
        return new if len(new) == len(values) and removed.keys() <= said else None

    def _blocks_of(self, stack: str) -> list[str]:
        module = self._calibration.model.module
        assert module is not None
        return [f"{stack}.{name}".lstrip(".") for name in module.get_submodule(stack)._modules]

    def _is_all_selected(self, stack: str) -> bool:
        return set(self._blocks_of(stack)) <= {group.block for group in self.groups}

    def _blocks_kept(self, group: Group, removal: Removal) -> list[bool]:
        return [block not in removal.blocks for block in self._blocks_of(stack_of(group.block or ""))]
