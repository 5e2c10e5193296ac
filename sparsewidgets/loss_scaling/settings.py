"""A scaler's settings: checked, filled in from its rules' defaults, and carried over to other rules."""

import math
from typing import Any

from .. import checks
from ..errors import Error
from .rules import RULES, Settings, float32


def resolved(rules: str, given: Settings) -> Settings:
    """Every setting that `rules` have. None stands for the default."""
    own = RULES[rules]
    given = {name: value for name, value in given.items() if value is not None}
    for name in given.keys() - own.defaults.keys():
        others = " or ".join(repr(other) for other in RULES if name in RULES[other].defaults)
        raise Error(
            f"The {rules} rules have no {name}. Leave it out" + (f", or use rules={others}." if others else ".")
        )
    settings = own.defaults | {name: _checked(name, value) for name, value in given.items()}
    if own.one_factor:
        backoff = 1 / settings["growth_factor"]
        if not math.isclose(given.get("backoff_factor", backoff), backoff):
            raise Error(
                f"The {rules} rules have no backoff_factor of their own: they divide by growth_factor. "
                f"Set growth_factor={1 / settings['backoff_factor']:g} instead."
            )
        settings["backoff_factor"] = backoff
    start = settings["init_scale"]
    if own.float32_scale and not 0 < float32(start) < math.inf:
        raise Error(f"The {rules} rules keep the scale in float32, which cannot hold init_scale={start:g}.")
    if settings["dynamic"] and start < settings.get("min_scale", 0):
        raise Error(f"init_scale ({start:g}) is under min_scale ({settings['min_scale']:g}). Raise it, or lower that.")
    return settings


def changed(rules: str, settings: Settings) -> Settings:
    """The settings that are not the rules' defaults."""
    return accepted(rules, {name: value for name, value in settings.items() if value != RULES[rules].defaults[name]})


def accepted(rules: str, settings: Settings) -> Settings:
    """The settings that `rules` have."""
    names = RULES[rules].defaults.keys() - ({"backoff_factor"} if RULES[rules].one_factor else set())
    return {name: value for name, value in settings.items() if name in names}


def positive(name: str, value: Any) -> float:
    number = checks.number(name, value)
    if number <= 0:
        raise Error(f"{name} must be above 0, not {number:g}.")
    return number


def _checked(name: str, value: Any) -> Any:
    if name in ("dynamic", "enabled", "consecutive_hysteresis"):
        if not isinstance(value, bool):
            raise Error(f"{name} must be True or False, not {value!r:.80}.")
        return value
    if name in ("growth_interval", "hysteresis"):
        return checks.whole(name, value, minimum=1)
    if name == "tolerance":
        return checks.fraction(name, value)
    number = positive(name, value)
    if name == "growth_factor" and number < 1:
        raise Error(f"growth_factor must be 1 or more, not {number:g}: it multiplies the scale after clean steps.")
    if name == "backoff_factor" and number > 1:
        raise Error(f"backoff_factor must be at most 1, not {number:g}: it multiplies the scale after an overflow.")
    return number
