"""Checks of a Pruner's saved state."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .. import checks
from ..errors import Error
from ..model.roles import without_roles
from ..pruning.recipe import Recipe
from ..pruning.recipe_file import upgraded

VERSION = 3  # that of the recipe which it holds


def current_form(saved: Any) -> Mapping[str, Any]:
    """The state as this version writes it."""
    if not isinstance(saved, Mapping) or saved.get("version") not in range(1, VERSION + 1):
        raise Error(f"Expected what Pruner.state_dict() returned, in version 1 to {VERSION}.")
    if not isinstance(saved.get("recipe"), Mapping) or not isinstance(saved.get("layer"), Mapping):
        raise Error("The saved state is damaged (it lacks its recipe or its layers). Use an earlier checkpoint.")
    return {**saved, "recipe": upgraded(saved["recipe"], saved["version"])}


def with_saved_roles(recipe: Recipe, saved: Mapping[str, Any]) -> Recipe:
    """A run goes on with the layers that it began with, also where the default ones have changed since."""
    chosen = {option: checks.names(option, saved["recipe"].get(option, ())) for option in ("include", "exclude")}
    is_alike = all(without_roles(names) == without_roles(getattr(recipe, option)) for option, names in chosen.items())
    return replace(recipe, include=chosen["include"], exclude=chosen["exclude"]) if is_alike else recipe


def check_settings(saved: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    for key, value in own.items():
        if saved.get(key) != value:
            raise Error(
                f"The saved state has other {key} settings: {saved.get(key)!r:.300}. Make the Pruner as it was "
                "made then. To go on in another way, start a new one with masks=."
            )
