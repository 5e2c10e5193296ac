"""Which layers a recipe prunes, which pin governs each, and why the others stay dense."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ..errors import Error, suggest
from ..model.layer import Layer, by_any_name
from ..model.model import Model
from ..model.roles import ROLES, without_roles
from ..narrowing.groups import Coupling, Group
from ..numerics.formats import dtype_name
from .patterns import parse_pattern
from .recipe import Recipe

EXCLUDED = "excluded"
_DENSE_KINDS = {
    "embedding": "an embedding",
    "norm": "a norm",
    "bias": "a bias",
    "other": "not the weights of a linear, convolution, attention or recurrent layer",
}
#: The roles that stay dense unless they are asked for, each with the reason.
_SPARED = {
    "role:vocabulary-head": "a vocabulary head",
    "role:adapter": "an adapter",
    "role:router": "a router of experts",
    "role:output": "an output layer, whose channels are the model's results",
}
#: Why layers stay dense in any usual model. Other reasons are worth a warning.
USUAL_REASONS = (EXCLUDED, "an embedding", "a norm", "a bias", *_SPARED.values())


@dataclass(frozen=True)
class Selection:
    layers: tuple[Layer, ...]
    pins: tuple[str | None, ...]  # per layer, the key of `recipe.pins` that governs it
    skipped: dict[str, str]

    def excludes(self, layer: Layer) -> bool:
        return self.skipped.get(layer.name) == EXCLUDED


def select(model: Model, recipe: Recipe) -> Selection:
    names = by_any_name(model.layers.values())
    included = _matching_any(names, "include", recipe.include)
    excluded = _matching_any(names, "exclude", recipe.exclude)
    excluded |= {layer for role in recipe.exclude if role in ROLES for layer in ROLES[role](model)} - included
    pinned = {pin: matching(names, "The pin", pin) for pin in sorted(recipe.pins, key=lambda pin: pin in names)}
    unfit = parse_pattern(recipe.pattern).unfit
    reasons = {
        layer: EXCLUDED if layer in excluded else _why_dense(layer, layer in included) or unfit(layer)
        for layer in model.layers.values()
    }
    prunable = {layer for layer, reason in reasons.items() if reason is None}
    reasons |= _spared(model, recipe, prunable, included, pinned.values())
    skipped = {layer.name: reason for layer, reason in reasons.items() if reason}
    layers = tuple(layer for layer in model.layers.values() if layer.name not in skipped)
    if not layers:
        raise Error(f"{model.name} has nothing to prune: {_why_nothing(skipped)}")

    governing: dict[Layer, str] = {}
    for pin, matched in pinned.items():
        if all(layer.name in skipped for layer in matched):
            name = matched[0].name
            raise Error(
                f"The pin {pin!r} matches only layers that stay dense ({name!r}: {skipped[name]}). "
                "Remove the pin, or change the recipe so that the layer is selected."
            )
        governing.update(dict.fromkeys(matched, pin))
    return Selection(layers, tuple(governing.get(layer) for layer in layers), skipped)


def excluded_layers(model: Model, recipe: Recipe) -> list[str]:
    return list(by_any_name(_matching_any(by_any_name(model.layers.values()), "exclude", recipe.exclude)))


def _spared(
    model: Model, recipe: Recipe, prunable: set[Layer], included: set[Layer], pinned: Iterable[list[Layer]]
) -> dict[Layer, str]:
    """Layers with a special role, unless they are asked for or are all that there is."""
    roles = [role for role in reversed(_SPARED) if role not in recipe.include]
    if "role:output" in roles and not parse_pattern(recipe.pattern).prunes_biases:  # only whole outputs are a loss
        roles.remove("role:output")
    found = {layer: _SPARED[role] for role in roles for layer in ROLES[role](model) & prunable}
    ordinary = prunable - found.keys()
    # A pin that reaches no ordinary layer can only mean these.
    asked = included.union(*(matched for matched in pinned if ordinary.isdisjoint(matched)))
    return {layer: reason for layer, reason in found.items() if layer not in asked} if ordinary else {}


def matching(names: dict[str, Layer], option: str, pattern: str) -> list[Layer]:
    # An exact name goes first: it may hold characters that a glob would read otherwise.
    matched = [names[pattern]] if pattern in names else [names[name] for name in names if fnmatchcase(name, pattern)]
    if not matched:
        likely = [name for name in names if name.startswith(f"{pattern}.") and name.endswith("weight")]
        raise Error(f"{option} {pattern!r} matches no layer.{suggest(pattern, likely or [*names, *ROLES])}")
    return matched


def _matching_any(names: dict[str, Layer], option: str, patterns: Iterable[str]) -> set[Layer]:
    return {layer for pattern in without_roles(patterns) for layer in matching(names, option, pattern)}


def _why_dense(layer: Layer, included: bool) -> str | None:
    if layer.unreadable:
        return layer.unreadable
    if not layer.dtype.is_floating_point:
        return f"{dtype_name(layer.dtype)}, not floating point"
    if not layer.size:
        return "empty"
    if included or layer.kind not in _DENSE_KINDS:
        return None
    return _DENSE_KINDS[layer.kind] + (f", tied to {', '.join(layer.aliases)}" if layer.aliases else "")


def _why_nothing(skipped: dict[str, str]) -> str:
    if not skipped:
        return "it has no parameters."
    examples = {reason: name for name, reason in reversed(skipped.items())}
    listed = "; ".join(f"{name!r}: {reason}" for reason, name in list(examples.items())[::-1][:3])
    return f"every parameter stays dense ({listed}). Change the pattern, include or exclude."


_MUCH = 0.25  # of the parameters, for any reasons
_SURPRISING = 0.1  # for reasons that a user would not expect
_REASONS_SHOWN = 3


@dataclass(frozen=True)
class LeftOut:
    """How much of a model a recipe does not touch, and why."""

    parameters: dict[str, int]  # by reason, the most first
    sentence: str | None  # None if it is too little to mention
    surprising: bool


def left_out(model: Model, selection: Selection) -> LeftOut:
    sizes, examples, total = Counter[str](), dict[str, str](), model.total_parameters
    for name, why in selection.skipped.items():
        reason = why.partition(", tied to")[0]
        sizes[reason] += model.layers[name].size
        examples[reason] = max(examples.get(reason, name), name, key=lambda each: model.layers[each].size)
    unusual = sum(size for reason, size in sizes.items() if reason not in USUAL_REASONS)
    # Weights that cannot be read, such as offloaded ones, are a surprise however few they are.
    surprising = unusual > _SURPRISING * total or any(
        layer.unreadable and layer.size for layer in model.layers.values()
    )
    if not surprising and sizes.total() <= _MUCH * total:
        return LeftOut(dict(sizes.most_common()), None, surprising=False)
    unreadable = [layer.unreadable for layer in model.layers.values() if layer.unreadable and layer.size]
    largest = [reason for reason, size in sizes.most_common(_REASONS_SHOWN) if size >= total / 200]
    parts = [
        f"{sizes[reason] / total:.1%} in layers like {examples[reason]!r} ({reason})"
        for reason in dict.fromkeys([*largest, *unreadable])
        if sizes[reason]
    ]
    sentence = f"{sizes.total() / total:.1%} of the model's parameters are left out of pruning: {', '.join(parts)}."
    return LeftOut(dict(sizes.most_common()), sentence, surprising)


NOT_IN_CONFIG = "the config cannot say another size for it"


def select_groups(
    model: Model, recipe: Recipe, found: Coupling, in_config: Collection[Group]
) -> tuple[Selection, list[Group]]:
    """The groups that a recipe narrows. `include`, `exclude` and the pins take one by the name of any of its members.

    Where a config can say the size of most groups, the few others stay unless they are asked for.
    """
    names = by_any_name(model.layers.values())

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
            raise Error(f"The {recipe.pattern} pattern cannot take {layer.name!r}: {_why_kept(layer, found, {})}.")
    is_mostly_said = 2 * sum(each.lead.size for each in in_config) > sum(each.lead.size for each in found.groups)
    left = {group: NOT_IN_CONFIG for group in found.groups if is_mostly_said and group not in (*in_config, *asked)}
    left |= dict.fromkeys(excluded, EXCLUDED)
    groups = [group for group in found.groups if group not in left]
    by_member = {member.name: why for group, why in left.items() for member in group.members}
    members = {member.name for group in groups for member in group.members}
    skipped = {name: _why_kept(layer, found, by_member) for name, layer in model.layers.items() if name not in members}
    if not groups:
        examples = {why: name for name, why in reversed(skipped.items()) if len(model.layers[name].shape) > 1}
        listed = "; ".join(f"{name!r}: {why}" for why, name in list(examples.items())[::-1][:4])
        raise Error(f"The {recipe.pattern} pattern finds nothing to remove in {model.name} ({listed}).")
    governing = {group: pin for pin, matched in pinned.items() for group in matched}
    if idle := next((pin for pin, matched in pinned.items() if not set(matched) & set(groups)), None):
        raise Error(f"The pin {idle!r} matches only layers that keep their size. Remove the pin.")
    return Selection(tuple(group.lead for group in groups), tuple(map(governing.get, groups)), skipped), groups


def _why_kept(layer: Layer, found: Coupling, left: dict[str, str]) -> str:
    kinds = {"embedding": "an embedding", "norm": "a norm", "bias": "a bias"}
    return left.get(layer.name) or kinds.get(layer.kind) or found.declined.get(layer.name) or "in no removable part"
