"""What a model would lose on many examples, judged from a few hundred.

A metric such as accuracy moves in steps, and by luck. The divergence from the dense outputs is smooth, and the loss
grows about in proportion to it. So every measured model says something about every other, and most about those near it.
Distilled models are judged among themselves, since they lose less than repaired ones of the same divergence.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

# How far off a loss is likely to be, in allowances, once it is carried over to a divergence e times as large or small.
_MISFIT = 0.5
_MARGIN = 0.7  # standard errors, which leaves about three chances in four on the confirming examples
# A model that changes a share c of its answers usually loses about this times c², give or take half of that.
_LOSS_BY_CHANGES = 4


class Reading(NamedTuple):
    """One model beside the dense one. Without a divergence and an error, its loss is taken as it is."""

    loss: float
    error: float = 0.0
    divergence: float = math.nan
    is_distilled: bool = False

    @property
    def is_noisy(self) -> bool:
        return all(map(math.isfinite, self)) and self.error > 0 and self.divergence > 0


def expected_loss(own: Reading, readings: Collection[Reading], allowance: float, *, is_perfect: bool) -> float:
    """`own` is among the `readings`. `is_perfect` says that the dense model gets every example right.

    Changed answers grow as the root of the divergence. Where some are gains, what is left grows as the divergence.
    """
    if not own.is_noisy:
        return own.loss
    total = weights = 0.0
    for each in (each for each in readings if each.is_noisy and each.is_distilled == own.is_distilled):
        ratio = own.divergence / each.divergence
        scale = math.sqrt(ratio) if is_perfect else ratio
        weight = 1 / ((scale * each.error) ** 2 + (_MISFIT * allowance * math.log(ratio)) ** 2)
        total, weights = total + weight * scale * each.loss, weights + weight
    return total / weights


def without_good_luck(loss: float, error: float, changed: float) -> float:
    """On few examples, the changed answers may cancel out by luck. The rougher the loss, the more they count."""
    usual = min(changed, _LOSS_BY_CHANGES * changed**2)
    if not usual > loss or not error:
        return loss
    return loss + (usual - loss) * error**2 / (error**2 + (usual / 2) ** 2)


def margin(error: float, allowance: float) -> float:
    """What is left unspent of the allowance, for the luck of other examples."""
    return min(_MARGIN * error, allowance / 2)
