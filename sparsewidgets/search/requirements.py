"""What a search is asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..errors import Error
from ..targets.target import Target

GOALS = ("size", "speed")
MINUTES = 3
WITHIN = 0.01


@dataclass(frozen=True)
class Requirements:
    goal: Literal["size", "speed"]
    #: None until the dense model has been measured, if it follows from `within`.
    bound: float | None
    within: float | None
    higher_is_better: bool
    minutes: float
    targets: Sequence[Target]
    #: Whether a smaller model will do if none is faster, since nobody named the goal.
    settles_for_size: bool = False

    def allows(self, metric: float) -> bool:
        assert self.bound is not None
        return metric >= self.bound if self.higher_is_better else metric <= self.bound

    def loss(self, metric: float, dense: float) -> float:
        """How much worse than the dense figure it is. NaN is worst."""
        return math.inf if math.isnan(metric) else dense - metric if self.higher_is_better else metric - dense


def bound_within(dense: float, within: float, *, higher_is_better: bool) -> float:
    """The figure that is worse than the dense one by this share of it."""
    # Only the built-in error without labels is 0 by construction, and it is a share of the outputs' variance already.
    if dense == 0 and hasattr(dense, "dense"):
        return 0.0 if higher_is_better else within
    if dense == 0 or not math.isfinite(dense):
        raise Error(f"The dense model's figure is {dense:g}, so no bound can be relative to it. Give a bound instead.")
    return float(dense + (-1 if higher_is_better else 1) * within * abs(dense))
