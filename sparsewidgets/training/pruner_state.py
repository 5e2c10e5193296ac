"""Checks of a Pruner's saved state."""

from collections.abc import Mapping
from typing import Any

from ..errors import Error

VERSION = 2


def current_form(saved: Any) -> Mapping[str, Any]:
    """The state as this version writes it. Version 1 had no `selection` in its recipe, and went by the first rules."""
    if not isinstance(saved, Mapping) or saved.get("version") not in (1, VERSION):
        raise Error(f"Expected what Pruner.state_dict() returned, in version 1 to {VERSION}.")
    if not isinstance(saved.get("recipe"), Mapping) or not isinstance(saved.get("layer"), Mapping):
        raise Error("The saved state is damaged (it lacks its recipe or its layers). Use an earlier checkpoint.")
    return {**saved, "recipe": {"selection": 1, "repair": False, "precision": None, **saved["recipe"]}}


def check_settings(saved: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    for key, value in own.items():
        if saved.get(key) != value:
            raise Error(
                f"The saved state has other {key} settings: {saved.get(key)!r:.300}. Make the Pruner as it was "
                "made then. To go on in another way, start a new one with masks=."
            )
