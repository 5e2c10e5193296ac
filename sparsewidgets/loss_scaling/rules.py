"""How torch, DeepSpeed, Megatron and fairseq move their loss scale, and the settings that each of them takes.

A rule changes the state for one step, in its framework's own arithmetic, and names what it did. `clean` and
`since_rescale` already count that step.
"""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import checks
from ..errors import Error

Settings = dict[str, Any]

_FLOAT32 = struct.Struct("<f")


@dataclass(slots=True)
class State:
    scale: float
    hysteresis_left: int
    clean: int = 0
    since_rescale: int = 0
    overflows_since_cut: int = 0


class Rules(NamedTuple):
    defaults: Settings
    on_overflow: Callable[[State, Settings], str]
    on_clean: Callable[[State, Settings], str]
    float32_scale: bool = False
    # These divide by the growth factor, and have no backoff factor of their own.
    one_factor: bool = False
    growth_delay: int = 0


def float32(value: float) -> float:
    try:
        return _FLOAT32.unpack(_FLOAT32.pack(value))[0]  # type: ignore[no-any-return]
    except OverflowError:
        return math.inf


def _torch_overflow(state: State, settings: Settings) -> str:
    state.scale = float32(state.scale * settings["backoff_factor"])
    return "cut"


def _torch_clean(state: State, settings: Settings) -> str:
    if state.clean % settings["growth_interval"]:
        return "clean"
    grown = float32(state.scale * settings["growth_factor"])
    if grown == math.inf:
        return "ceiling"
    state.scale = grown
    return "grown"


def _deepspeed_overflow(state: State, settings: Settings) -> str:
    if state.hysteresis_left > 1:
        state.hysteresis_left -= 1
        return "hysteresis"
    if state.scale == settings["min_scale"]:
        return "stopped"
    state.scale = max(state.scale / settings["growth_factor"], settings["min_scale"])
    return "cut"


def _deepspeed_clean(state: State, settings: Settings) -> str:
    due = state.clean > 1 and (state.clean - 1) % settings["growth_interval"] == 0
    if due or settings["consecutive_hysteresis"]:
        state.hysteresis_left = settings["hysteresis"]
    if not due:
        return "clean"
    state.scale *= settings["growth_factor"]
    return "grown"


def _megatron_overflow(state: State, settings: Settings) -> str:
    if state.hysteresis_left > 1:
        state.hysteresis_left -= 1
        return "hysteresis"
    floor = float32(settings["min_scale"])
    if state.scale == floor:
        return "floor"
    state.scale = max(float32(state.scale * float32(settings["backoff_factor"])), floor)
    return "cut"


def _megatron_clean(state: State, settings: Settings) -> str:
    if state.clean % settings["growth_interval"]:
        return "clean"
    state.hysteresis_left = settings["hysteresis"]
    state.scale = float32(state.scale * float32(settings["growth_factor"]))
    return "grown"


def _fairseq_overflow(state: State, settings: Settings) -> str:
    state.overflows_since_cut += 1
    if state.overflows_since_cut / state.since_rescale < settings["tolerance"]:
        return "tolerated"
    state.since_rescale = state.overflows_since_cut = 0
    cut = state.scale / settings["growth_factor"]
    if cut <= settings["min_scale"]:
        return "stopped"
    state.scale = cut
    return "cut"


def _fairseq_clean(state: State, settings: Settings) -> str:
    if state.clean % settings["growth_interval"]:
        return "clean"
    state.since_rescale = 0
    state.scale *= settings["growth_factor"]
    return "grown"


def _defaults(init_scale: float, growth_interval: int, **own: Any) -> Settings:
    common = {"init_scale": init_scale, "growth_factor": 2.0, "backoff_factor": 0.5, "growth_interval": growth_interval}
    return common | own | {"dynamic": True, "enabled": True}


RULES = {
    "torch": Rules(_defaults(2.0**16, 2000), _torch_overflow, _torch_clean, float32_scale=True),
    "deepspeed": Rules(
        _defaults(2.0**16, 1000, hysteresis=2, consecutive_hysteresis=False, min_scale=1.0),
        _deepspeed_overflow,
        _deepspeed_clean,
        one_factor=True,
        growth_delay=1,
    ),
    "megatron": Rules(
        _defaults(2.0**32, 1000, hysteresis=2, min_scale=1.0), _megatron_overflow, _megatron_clean, float32_scale=True
    ),
    "fairseq": Rules(
        _defaults(2.0**15, 2000, tolerance=0.0, min_scale=1e-4), _fairseq_overflow, _fairseq_clean, one_factor=True
    ),
}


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


def _checked(name: str, value: Any) -> Any:
    if name in ("dynamic", "enabled", "consecutive_hysteresis"):
        return checks.flag(name, value)
    if name in ("growth_interval", "hysteresis"):
        return checks.whole(name, value, minimum=1)
    if name == "tolerance":
        return checks.fraction(name, value)
    number = checks.positive(name, value)
    if name == "growth_factor" and number < 1:
        raise Error(f"growth_factor must be 1 or more, not {number:g}: it multiplies the scale after clean steps.")
    if name == "backoff_factor" and number > 1:
        raise Error(f"backoff_factor must be at most 1, not {number:g}: it multiplies the scale after an overflow.")
    return number
