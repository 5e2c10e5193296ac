"""One way to prune, measured at a few sparsities, and what that says about the others."""

import math
from dataclasses import replace

import numpy as np

from ..plans.results import Result
from ..pruning.recipe import Recipe
from ..targets.target import TORCH
from .trials import Trials

MOST = 0.95
#: Half a percent apart, so each is a stop of the slider.
SPARSITIES = [step / 200 for step in range(1, round(200 * MOST) + 1)]
_FIRST = 0.5
_MAX_POINTS, _MORE_POINTS = 6, 2  # in the first climb, and in each later one
_CLOSE = {"size": 0.06, "speed": 0.12}  # halvings, or 4% and 8% of what is kept
_NEARLY_SPENT = 0.85
_FAR = 1.5  # times the aim. A sparsity that is foreseen to lose more is not worth a try
_POWER = 1.75  # beyond the measured points, the loss is taken to grow as this power of the halvings


class Curve:
    """Its steps are counted in halvings of what is kept, since the last tenth matters as much as the first half."""

    def __init__(self, trials: Trials, method: Recipe, runtime: str = TORCH) -> None:
        self._trials, self.method, self._runtime = trials, method, runtime
        self.points: dict[float, Result] = {}
        #: Whether the model does not take this method.
        self.has_failed = False

    @property
    def _close(self) -> float:
        return _CLOSE[self._trials.requirements.goal]

    def is_ranked(self) -> bool:
        self.has_failed = self.has_failed or self._trials.plan(self.method) is None
        return not self.has_failed

    def recipe(self, sparsity: float) -> Recipe:
        return replace(self.method, sparsity=sparsity)

    def loss_at(self, sparsity: float) -> float:
        halvings, losses = self._known()
        wanted = _halvings(sparsity)
        if not halvings[0] <= wanted <= halvings[-1]:
            end = 0 if wanted < halvings[0] else -1
            return float(losses[end] * (wanted / halvings[end]) ** _POWER)
        return float(np.exp(np.interp(math.log(wanted), np.log(halvings), np.log(losses))))

    def sparsity_for(self, loss: float) -> float:
        """Where the curve is likely to lose so much, and no further out than twice the last point."""
        if loss <= 0:
            return 0.0
        halvings, losses = self._known()
        if not losses[0] <= loss < losses[-1]:
            end = 0 if loss < losses[0] else -1
            return _sparsity(halvings[end] * min(2, (loss / losses[end]) ** (1 / _POWER)))
        return _sparsity(np.exp(np.interp(math.log(loss), np.log(losses), np.log(halvings))))

    def climb(self, spent: float, least: float) -> None:
        """Measure points from `least` up, until the one is found that just leaves `spent` of the allowance over."""
        for _ in range(min(_MORE_POINTS, _MAX_POINTS) if self.points else _MAX_POINTS):
            sparsity = self._next(spent, least)
            if sparsity is None or sparsity in self.points or not self.measure(sparsity):
                break

    def highest(self, spent: float, least: float) -> float:
        """0 if no measured point will do."""
        return max((each for each in self.points if each >= least and self._is_good(each, spent)), default=0.0)

    def measure(self, sparsity: float) -> bool:
        plan = self._trials.plan(self.recipe(sparsity))
        if result := plan and self._trials.attempt(plan, self._runtime, is_final=False):
            self.points[sparsity] = result
        self.has_failed = not self.points
        return bool(result)

    def _next(self, spent: float, least: float) -> float | None:
        if not self.points:
            return max(_FIRST, least)
        aim, points = self._trials.aim - spent, self.points
        bad = min((each for each in points if self._trials.expected(points[each]) > aim), default=1.0)
        if aim > 0 and self.loss_at(least) > _FAR * aim and min(points) <= least:
            return None
        # A point that has only been unlucky does not end the climb. If it is the last, the next is just below it.
        low = max((each for each in points if each < bad), default=0.0)
        if (found := self._between(low, bad, aim, least)) is not None or not low or self._is_good(low, spent):
            return found
        good = max((each for each in points if each < low and self._is_good(each, spent)), default=0.0)
        unlucky = _halvings(min(each for each in points if each > good))
        found = _sparsity(max((unlucky + _halvings(good)) / 2, 0.8 * unlucky))
        return found if found >= least and unlucky - _halvings(good) > self._close else None

    def _between(self, low: float, bad: float, aim: float, least: float) -> float | None:
        """None once they are close enough. Each step narrows the gap, however badly the curve is foreseen."""
        if bad <= least or low >= MOST or (low and self._trials.expected(self.points[low]) > _NEARLY_SPENT * aim > 0):
            return None
        start, guess = _halvings(low), _halvings(self.sparsity_for(aim))
        if bad > MOST:
            return _sparsity(max(guess, start + self._close)) if aim > 0 else _sparsity(2 * start)
        if (gap := _halvings(bad) - start) <= self._close:
            return None
        if low and self._trials.expected(self.points[low]) <= 0:  # a flat curve says nothing of where it ends
            guess = start + gap / 2
        return max(least, _sparsity(start + min(max(guess - start, 0.2 * gap), 0.8 * gap)))

    def _is_good(self, sparsity: float, spent: float) -> bool:
        trials, result = self._trials, self.points[sparsity]
        return trials.expected(result) + spent <= trials.aim and trials.holds(result) and not result.is_dense

    def _known(self) -> tuple[list[float], list[float]]:
        """The halvings of the points, and their losses, which are made positive, finite and rising."""
        sparsities, scale = sorted(self.points), self._trials.allowance or 1e-6
        losses = np.clip([self._trials.expected(self.points[each]) for each in sparsities], scale / 100, scale * 1e6)
        return [_halvings(each) for each in sparsities], np.maximum.accumulate(losses).tolist()


def _halvings(sparsity: float) -> float:
    return -math.log2(1 - sparsity)


def _sparsity(halvings: float) -> float:
    return min(SPARSITIES, key=lambda each: abs(_halvings(each) - halvings))
