"""Blocks that can be removed whole.

The later blocks move up. Where that would change the outputs, each removed block leaves a `Skipped` in its place.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from .. import progress
from ..checkpoints.transformers_adapter.saving import is_hugging_face
from ..checkpoints.transformers_adapter.sizes import (
    setting_candidates,
    tensors_changed_by,
)
from ..errors import Error, listed
from ..model.model import Model
from ..model.resizing import is_skipped
from ..numerics.arrays import Floats
from ..running.batches import Batch, sample_count
from ..running.stand_in import stand_in
from .dimension import Arrangement, Dimension, Setting, bisect_failures
from .groups import Coupling, Group, Member, stack_of
from .influence import Influences, block_influences, pass_over
from .removal import Removal
from .trial import Outputs, for_trials, trial_batch, trial_of

_WHOLE = np.zeros((1, 1), np.int64)
_MAY_DIFFER = re.compile(r"drop|^_")
_NEEDED = "the model's own code needs more of its block than the output"


class Blocks(Dimension):
    """Each group is one block, which is its only unit."""

    pattern, unit = "depth", "block"

    def own_scores(self, groups: Sequence[Group]) -> list[Floats]:
        return [np.array([np.mean(self._influences.changes[group.block])]) for group in groups]

    def may_vanish(self, groups: Sequence[Group]) -> set[Group]:
        """A list keeps its most useful block, unless it keeps one that is not selected."""
        selected, staying = {group.block for group in groups}, {stack_of(group.block): group for group in groups}
        for stack in list(staying):
            if any(name not in selected and not is_skipped(part) for name, part in _members(self.model, stack).items()):
                del staying[stack]
        return set(groups) - set(staying.values())

    def weightless_macs(self, groups: Sequence[Group]) -> dict[str, float]:
        samples = max(1, sample_count(trial_batch(self.calibration)))
        return {group.lead.name: self._influences.own_macs[group.block] / samples for group in groups}

    def config_can_say(self, removed: Mapping[Group, int]) -> bool:
        return self.stock(removed) is not None

    def check_zeroing(self, masked: Model, narrowed: Callable[[], Model]) -> None:
        """A block of zeros is a removed one only if its result is added to its input, with no norm after that."""
        trial = trial_of(self.calibration)
        with stand_in(for_trials(masked)) as zeroed, stand_in(for_trials(narrowed())) as removed:
            if not trial.agree(Outputs(trial.run(zeroed).main), Outputs(trial.run(removed).main), same_sums=False):
                raise Error(
                    f"In {masked.name}, a block of zeros does not pass its input on, and apply only zeroes. "
                    "Use plan.to_module()."
                )

    def arrange(self, removal: Removal, stock: nn.Module | None) -> Arrangement:
        if not removal.blocks:
            return Arrangement()
        if found := self._first_right(removal, [*self._moving_up(removal, stock), *self._in_place(removal)]):
            return found
        raise Error(f"{self.model.name} cannot do without {listed(removal.blocks)}: the other blocks would change.")

    @property
    def _influences(self) -> Influences:
        def measure() -> Influences:
            blocks = [group.block for group in _block_groups(self.model).groups]
            return self.calibration.without_padding(partial(block_influences, self.model, blocks))

        return self.calibration.once("block influences", measure)

    def _candidates(self, batch: Batch) -> Coupling:
        progress.report("Finding the blocks")
        found, changes = _block_groups(self.model), self._influences.changes
        others = [each.lead.name for each in found.groups if each.block not in changes]
        declined = found.declined | dict.fromkeys(others, "its block changes the shape, or is not run")
        return Coupling([each for each in found.groups if each.block in changes], declined)

    def _failures(self, groups: Sequence[Group]) -> dict[Group, str]:
        """The blocks that are left can all go in one and the same way, so that every plan has a model.

        Every second block is tried at a time, so that a block is there to show what its neighbour's loss does to it.
        """

        def why_not_in_place(tried: Sequence[Group]) -> str | None:
            removal = Removal(dict.fromkeys(tried, np.arange(1)))
            return None if self._first_right(removal, self._in_place(removal)) else _NEEDED

        def can_move_up(tried: Sequence[Group]) -> bool:
            removal = Removal(dict.fromkeys(tried, np.arange(1)))
            stock = self._stock_without(self._settings_of(groups), dict.fromkeys(tried, 1))
            return self._first_right(removal, self._moving_up(removal, stock)) is not None

        halves = [each for each in (groups[::2], groups[1::2]) if each]
        failed = {group: why for half in halves for group, why in bisect_failures(half, why_not_in_place).items()}
        return {} if failed and all(map(can_move_up, halves)) else failed

    def _settings_of(self, groups: Sequence[Group]) -> list[Setting]:
        found, stacks = [], [list(_members(self.model, stack)) for stack in {stack_of(each.block) for each in groups}]
        for place, value in setting_candidates(self.model, set(map(len, stacks))):
            changed = tensors_changed_by(self.model, {place: [True] * (value - 1) + [False]})
            for blocks in stacks:
                if changed and len(blocks) == value and all(name.startswith(f"{blocks[-1]}.") for name in changed):
                    found.append(Setting(place, tuple(each for each in groups if each.block in blocks)))
        return found

    def _size_without(self, setting: Setting, removed: Mapping[Group, int]) -> list[bool]:
        gone = {group.block for group in removed}
        return [block not in gone for block in _members(self.model, stack_of(setting.groups[0].block))]

    def _stock_without(self, settings: Sequence[Setting], removed: Mapping[Group, int]) -> nn.Module | None:
        """The new config must also set each block up as it was."""
        if (stock := super()._stock_without(settings, removed)) is None:
            return None
        gone, stacks = {group.block for group in removed}, {stack_of(each.groups[0].block) for each in settings}
        return stock if all(_is_set_up_alike(self.model, stock, stack, gone) for stack in stacks) else None

    def _moving_up(self, removal: Removal, stock: nn.Module | None) -> list[Arrangement]:
        """Blocks never move up under a config that still describes them by their old places."""
        if stock is None and (is_hugging_face(self.model) or _varies_by_place(self.model, removal.blocks)):
            return []
        return [Arrangement(stock)]

    def _in_place(self, removal: Removal) -> list[Arrangement]:
        bypasses = self._influences.bypasses
        return [Arrangement(bypasses=bypasses)] if bypasses.keys() >= set(removal.blocks) else []

    def _first_right(self, removal: Removal, options: Sequence[Arrangement]) -> Arrangement | None:
        """Without its blocks, a model must give what the dense one gives when they are passed over."""
        trial = trial_of(self.calibration)
        with stand_in(for_trials(self.model), trial.copy) as module:
            pass_over(module, removal.blocks, self._influences.branches)
            try:
                expected = trial.run(module)
            except Error:
                return None
        del module
        return next((each for each in options if self._gives(expected, removal, each)), None)


def _block_groups(model: Model) -> Coupling:
    """The members of the outermost lists that have the same tensors as another member."""
    groups, declined, found = [], dict[str, str](), list[str]()
    for name, stack in model.module.named_modules() if model.module else ():
        prefix = f"{name}." if name else ""
        if not isinstance(stack, nn.ModuleList | nn.Sequential) or any(map(prefix.startswith, found)):
            continue
        blocks = {prefix + own: block for own, block in stack.named_children()}
        shapes = {own: _shapes(block) for own, block in blocks.items()}
        # A plain layer between activations is no block, and neither is an expert.
        alike = Counter(each for each in shapes.values() if sum(len(shape) > 1 for _, shape in each) > 1)
        usual, count = next(iter(alike.most_common(1)), ((), 0))
        if count < 2 or prefix.endswith("experts."):
            continue
        found.append(prefix)
        for block, own in shapes.items():
            names = [f"{block}.{each}" for each, _ in own]
            layers = [model.layers.get(each) for each in names]
            lead = next((each for each in layers if each and len(each.shape) > 1), None)
            if own != usual or lead is None:
                declined |= dict.fromkeys(names, "its block differs from the others")
            elif not all(each and not each.aliases for each in layers):
                declined |= dict.fromkeys(names, "its block shares weights")
            else:
                buffers = [each for each, _ in blocks[block].named_buffers(block)]
                groups.append(Group(lead, tuple(Member(each, None, _WHOLE) for each in names + buffers), block=block))
    return Coupling(groups, declined)


def _members(model: Model, stack: str) -> dict[str, nn.Module]:
    """The blocks of a list, by their full names."""
    assert model.module is not None
    members: dict[str, Any] = model.module.get_submodule(stack)._modules
    return {f"{stack}.{name}".lstrip("."): block for name, block in members.items()}


def _shapes(block: nn.Module) -> tuple[tuple[str, tuple[int, ...]], ...]:
    return tuple((name, tuple(each.shape)) for name, each in block.named_parameters())


def _is_set_up_alike(model: Model, stock: nn.Module, stack: str, gone: set[str]) -> bool:
    """Outputs cannot show everything: a window of 4,096 tokens changes nothing in a short text."""
    old, new = _members(model, stack), list(stock.get_submodule(stack).children())
    kept, varying = [block for name, block in old.items() if name not in gone], _varying(list(old.values()))

    def set_up(block: nn.Module) -> tuple[object, ...]:
        settings = _plain_settings(block)
        return sorted(shape for _, shape in _shapes(block)), [settings.get(name) for name in varying]

    return list(map(set_up, kept)) == list(map(set_up, new))


def _varies_by_place(model: Model, blocks: Sequence[str]) -> bool:
    """Whether one of these blocks is in a list that a config sets up unevenly, as in a wrapped transformers model."""
    assert model.module is not None
    return any(
        "config" in vars(model.module.get_submodule(stack_of(stack)))
        and _varying(list(model.module.get_submodule(stack).children()))
        for stack in set(map(stack_of, blocks))
    )


def _varying(blocks: Sequence[nn.Module]) -> list[str]:
    """The settings that differ between the blocks of a list, and do not merely count them."""
    by_name = defaultdict[str, dict[int, object]](dict)
    for place, block in enumerate(blocks):
        for name, value in _plain_settings(block).items():
            by_name[name][place] = value
    return [
        name
        for name, values in by_name.items()
        if len(set(values.values())) > 1
        and not any(all(value == place + start for place, value in values.items()) for start in (0, 1))
    ]


def _plain_settings(block: nn.Module) -> dict[str, object]:
    return {
        f"{part_name}.{name}": value
        for part_name, part in block.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, int | float | str | None) and not _MAY_DIFFER.search(name) and "drop" not in part_name
    }
