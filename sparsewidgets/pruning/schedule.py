"""`sw.Schedule`: how sparsity rises over training steps, along the stops that a ranking answers by look-up.

js/explorer/schedule.ts repeats this arithmetic, so that a schedule can be dragged while the kernel is busy. A browser
test holds the two to the same stops.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .. import checks
from ..errors import Error

LAST_STOP = 1000
STOPS = np.arange(LAST_STOP + 1) / LAST_STOP  # 0.0% to 100.0%


def nearest_stop(sparsity: float) -> int:
    return round(sparsity * LAST_STOP)


def is_stop(sparsity: float) -> bool:
    return nearest_stop(sparsity) / LAST_STOP == sparsity


DEFAULT_POWER = 2.0


def _raised(base: float, power: float) -> float:
    # Products are the same to the bit in Python and in every browser. `pow` is not.
    return math.prod([base] * int(power)) if power.is_integer() and power <= 16 else math.pow(base, power)


# The share of the way to the target, from the share of the steps and the power.
RAMPS: dict[str, Callable[[float, float], float]] = {
    "constant": lambda done, power: 1.0,
    "linear": lambda done, power: done,
    "polynomial": _raised,
    "exponential": lambda done, power: 1 - math.exp(-5 * done),
    "cubic": lambda done, power: 1 - _raised(1 - done, 3.0),
}


@dataclass(frozen=True, init=False, repr=False)
class Schedule:
    """How sparsity rises over training steps, from `initial` to a recipe's target.

    Args:
        kind: The shape of the rise: "constant", "linear", "polynomial", "exponential" or "cubic".
        start: The last step at `initial`.
        end: The first step at the target.
        power: The exponent of the polynomial kind.
        initial: The sparsity at the start, from 0 to 1.
        every: The number of steps between two changes.

    Example:
        >>> sw.Schedule("linear", 100, 200).sparsity(150, 0.8)
        0.4
    """

    kind: str
    start: int
    end: int
    power: float
    initial: float
    every: int

    @checks.strict_options
    def __init__(
        self,
        kind: str,
        start: int = 0,
        end: int = 1000,
        *,
        power: float = DEFAULT_POWER,
        initial: float = 0.0,
        every: int = 1,
    ) -> None:
        vars(self).update(
            kind=checks.choice("schedule kind", kind, RAMPS),
            start=checks.whole("start", start),
            end=checks.whole("end", end),
            power=checks.positive("power", power),
            initial=checks.fraction("initial", initial),
            every=checks.whole("every", every, 1),
        )
        if self.end < self.start:
            raise Error(f"The schedule's end ({self.end:,}) is before its start ({self.start:,}). Make the end later.")

    def sparsity(self, step: int, target: float) -> float:
        """Work out the exact sparsity at a step.

        Args:
            step: Counted from 0.
            target: The sparsity at the end, from 0 to 1.

        Returns:
            A fraction that is never above the target, whatever `initial` is.
        """
        step, target = checks.whole("step", step), checks.fraction("target", target)
        if self.kind == "constant" or step >= self.end:
            return target
        initial = min(self.initial, target)
        if step < self.start:
            return initial
        done = (step - self.start) // self.every * self.every / (self.end - self.start)
        return initial + (target - initial) * RAMPS[self.kind](done, self.power)

    def __repr__(self) -> str:
        defaults = {"power": DEFAULT_POWER, "initial": 0.0, "every": 1}
        options = "".join(f", {key}={vars(self)[key]!r}" for key in defaults if vars(self)[key] != defaults[key])
        return f"Schedule({self.kind!r}, {self.start}, {self.end}{options})"


def sparsity_at(schedule: Schedule | None, step: int | None, target: float) -> float:
    """What is really pruned at a step: the nearest stop on the way, and the target itself at the end."""
    exact = target if schedule is None or step is None else schedule.sparsity(step, target)
    return target if exact == target else min(nearest_stop(exact) / LAST_STOP, target)
