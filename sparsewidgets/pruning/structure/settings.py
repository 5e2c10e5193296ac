"""Whether a transformers config can say the sizes that a plan leaves."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...analysis.coupling.groups import Group
from ...analysis.coupling.stacks import stack_of
from ...checkpoints.transformers_adapter.sizes import setting_candidates, tensors_changed_by
from ...model.model import Model

_MAY_DIFFER = re.compile(r"^layer_(idx|id|number)$|drop|relative_attention_bias|^_")


@dataclass(frozen=True)
class Setting:
    """One number in the config: the width of all these groups, or the length of the list that has these blocks."""

    name: str
    value: int
    groups: tuple[Group, ...]

    def value_without(self, removed: Mapping[Group, int]) -> int | None:
        """None if the groups would need different values."""
        counts = [removed.get(group, 0) for group in self.groups]
        if self.groups[0].block:
            return self.value - sum(counts)
        return self.value - counts[0] if len(set(counts)) == 1 else None


def settings_of(model: Model, groups: Sequence[Group]) -> list[Setting]:
    """Each setting that has a fitting value is tried, on a module without weights."""
    sizes = {group: _size(model, group) for group in groups}
    found = []
    for name, value in setting_candidates(model, set(sizes.values())):
        changed = tensors_changed_by(model, name, value)
        own = [group for group in groups if group.lead.name in changed and sizes[group] == value]
        if own and changed == {member.name for group in own for member in group.members} & model.layers.keys():
            stacks = {stack_of(group.block) for group in own if group.block}
            own = [group for group in groups if group.block and stack_of(group.block) in stacks] or own
            found += [Setting(name, value, tuple(own))] * (
                len(stacks) < 2 and all(_is_even(model, each) for each in stacks)
            )
    return found


def _size(model: Model, group: Group) -> int:
    assert model.module is not None
    return len(model.module.get_submodule(stack_of(group.block))._modules) if group.block else group.units


def _is_even(model: Model, stack: str) -> bool:
    """Whether the blocks of a list are set up alike, so that their number says all, or the config lists their kinds."""
    assert model.module is not None
    blocks = list(model.module.get_submodule(stack).children())
    if any(
        "layer" in name and isinstance(value, list) and len(value) == len(blocks)
        for name, value in model.config.items()
    ):
        return True
    known: dict[tuple[str, str], object] = {}
    return all(
        known.setdefault((part_name, name), value) == value
        for block in blocks
        for part_name, part in block.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, bool | int | float | str) and not _MAY_DIFFER.search(name)
    )
