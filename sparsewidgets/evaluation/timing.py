"""Other work on the machine can make a model look far faster, so an unsteady timing is taken again."""

from collections.abc import Callable

from ..running.latency import Timing

_STEADY_SPREAD, _MAX_TIMINGS = 0.2, 3


def is_steady(timing: Timing) -> bool:
    return timing.spread <= _STEADY_SPREAD * timing.speed


def steadiest(time: Callable[[], Timing]) -> Timing:
    found = [time()]
    while len(found) < _MAX_TIMINGS and not is_steady(found[-1]):
        found.append(time())
    return min(found, key=lambda each: each.spread / each.speed)
