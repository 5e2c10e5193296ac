"""Which groups a recipe narrows. `include`, `exclude` and the pins take a group by the name of any of its members."""

from collections.abc import Collection, Iterable

from ..errors import Error
from ..model.layer import Layer
from ..model.model import Model
from ..model.roles import without_roles
from ..narrowing.groups import Coupling, Group
from .recipe import Recipe
from .selection import EXCLUDED, Selection, matching

NOT_IN_CONFIG = "the config cannot say another size for it"


def select_groups(
    model: Model, recipe: Recipe, found: Coupling, in_config: Collection[Group]
) -> tuple[Selection, list[Group]]:
    """Where a config can say the size of most groups, the few others stay unless they are asked for."""
    names = {name: layer for layer in model.layers.values() for name in (layer.name, *layer.aliases)}

    def named(option: str, patterns: Iterable[str]) -> list[Group]:
        layers = {layer.name for pattern in patterns for layer in matching(names, option, pattern)}
        leading = [group for group in found.groups if group.lead.name in layers]
        # A layer that reads one group and makes the next stands for the one that it makes.
        layers -= {group.lead.name for group in leading}
        return leading + [group for group in found.groups if any(each.name in layers for each in group.members)]

    pinned = {pin: named("The pin", [pin]) for pin in sorted(recipe.pins, key=lambda pin: pin in names)}
    include = without_roles(recipe.include)
    asked, excluded = named("include", include), named("exclude", without_roles(recipe.exclude))
    for pattern in include:
        if not named("include", [pattern]) and not recipe.precision:  # which rounds it
            layer = matching(names, "include", pattern)[0]
            raise Error(f"The {recipe.pattern} pattern cannot take {layer.name!r}: {_why(layer, found, {})}.")
    is_mostly_said = 2 * sum(each.lead.size for each in in_config) > sum(each.lead.size for each in found.groups)
    left = {group: NOT_IN_CONFIG for group in found.groups if is_mostly_said and group not in (*in_config, *asked)}
    left |= dict.fromkeys(excluded, EXCLUDED)
    groups = [group for group in found.groups if group not in left]
    by_member = {member.name: why for group, why in left.items() for member in group.members}
    members = {member.name for group in groups for member in group.members}
    skipped = {name: _why(layer, found, by_member) for name, layer in model.layers.items() if name not in members}
    if not groups:
        examples = {why: name for name, why in reversed(skipped.items()) if len(model.layers[name].shape) > 1}
        listed = "; ".join(f"{name!r}: {why}" for why, name in list(examples.items())[::-1][:4])
        raise Error(f"The {recipe.pattern} pattern finds nothing to remove in {model.name} ({listed}).")
    governing = {group: pin for pin, matched in pinned.items() for group in matched}
    if idle := next((pin for pin, matched in pinned.items() if not set(matched) & set(groups)), None):
        raise Error(f"The pin {idle!r} matches only layers that keep their size. Remove the pin.")
    return Selection(tuple(group.lead for group in groups), tuple(map(governing.get, groups)), skipped), groups


def _why(layer: Layer, found: Coupling, left: dict[str, str]) -> str:
    kinds = {"embedding": "an embedding", "norm": "a norm", "bias": "a bias"}
    return left.get(layer.name) or kinds.get(layer.kind) or found.declined.get(layer.name) or "in no removable part"
