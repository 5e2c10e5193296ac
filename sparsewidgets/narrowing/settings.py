"""Whether a transformers config can say the sizes that a plan leaves."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import nn

from ..checkpoints.transformers_adapter.sizes import Place, Sizes, setting_candidates, stock_module, tensors_changed_by
from ..model.model import Model
from .blocks import blocks_of, stack_of
from .groups import Group

_MAY_DIFFER = re.compile(r"drop|^_")


@dataclass(frozen=True)
class Setting:
    """One number in the config: the width of all these groups, or the length of the list that has these blocks."""

    place: Place
    groups: tuple[Group, ...]
    blocks: Sequence[str] = ()  # all of that list

    def size_without(self, removed: Mapping[Group, int]) -> int | list[bool] | None:
        """None if the groups would need different values."""
        if self.blocks:
            gone = {group.block for group in removed}
            return [block not in gone for block in self.blocks]
        widths = {group.units - removed.get(group, 0) for group in self.groups}
        return widths.pop() if len(widths) == 1 else None


def settings_of(model: Model, groups: Sequence[Group]) -> list[Setting]:
    """Each setting that has a fitting value is made one less, on a module without weights."""
    return _lengths(model, groups) if groups and groups[0].block else _widths(model, groups)


def _widths(model: Model, groups: Sequence[Group]) -> list[Setting]:
    found = []
    for place, value in setting_candidates(model, {group.units for group in groups}):
        changed = tensors_changed_by(model, {place: value - 1})
        own = tuple(group for group in groups if group.lead.name in changed and group.units == value)
        if own and changed == {member.name for group in own for member in group.members} & model.layers.keys():
            found.append(Setting(place, own))
    return found


def _lengths(model: Model, groups: Sequence[Group]) -> list[Setting]:
    found, stacks = [], {stack: blocks_of(model, stack) for stack in {stack_of(each.block or "") for each in groups}}
    for place, value in setting_candidates(model, {len(blocks) for blocks in stacks.values()}):
        changed = tensors_changed_by(model, {place: [True] * (value - 1) + [False]})
        for blocks in stacks.values():
            if changed and len(blocks) == value and all(name.startswith(f"{blocks[-1]}.") for name in changed):
                found.append(Setting(place, tuple(each for each in groups if each.block in blocks), blocks))
    return found


def sizes_without(settings: Sequence[Setting], removed: Mapping[Group, int]) -> Sizes | None:
    """None if no config can say them."""
    touched = [each for each in settings if not removed.keys().isdisjoint(each.groups)]
    sizes = {each.place: size for each in touched if (size := each.size_without(removed)) is not None}
    if len(sizes) < len(touched) or not removed.keys() <= {group for each in touched for group in each.groups}:
        return None
    return sizes


def stock_without(model: Model, settings: Sequence[Setting], removed: Mapping[Group, int]) -> nn.Module | None:
    """The architecture of a config that says these sizes, if there is one and it sets each block up as it was."""
    if (sizes := sizes_without(settings, removed)) is None or (stock := stock_module(model, sizes)) is None:
        return None
    gone = {group.block for group in removed}
    return stock if all(_is_set_up_alike(model, stock, each.blocks, gone) for each in settings if each.blocks) else None


def _is_set_up_alike(model: Model, stock: nn.Module, blocks: Sequence[str], gone: set[str | None]) -> bool:
    """Outputs cannot show everything: a window of 4,096 tokens changes nothing in a short text."""
    assert model.module is not None
    old = [model.module.get_submodule(block) for block in blocks]
    new = list(stock.get_submodule(stack_of(blocks[0])).children())
    kept = [place for place, block in enumerate(blocks) if block not in gone]
    if [_shapes(old[place]) for place in kept] != [_shapes(block) for block in new]:
        return False
    by_block, varying = [_plain_settings(block) for block in old], _varying(old)
    return all(
        by_block[place].get(name) == now.get(name)
        for place, now in zip(kept, map(_plain_settings, new), strict=True)
        for name in varying
    )


def varies_by_place(model: Model, blocks: Sequence[str]) -> bool:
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


def _shapes(block: nn.Module) -> list[tuple[int, ...]]:
    return sorted(tuple(each.shape) for each in block.parameters())


def _plain_settings(block: nn.Module) -> dict[str, object]:
    return {
        f"{part_name}.{name}": value
        for part_name, part in block.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, int | float | str | None) and not _MAY_DIFFER.search(name) and "drop" not in part_name
    }
