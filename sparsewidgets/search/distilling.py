"""Spending the time that is left on a model that is smaller than repair alone allows."""

import math
from dataclasses import replace

from .. import progress
from ..plans.plan import Plan
from ..plans.results import Result, label
from ..targets.target import TORCH
from .curve import SPARSITIES, Curve
from .deployments import Deployment, deployed, foreseen_size
from .trials import OutOfTime, Trials

_ROUNDS = 3
_AMPLE_STEPS, _LEAST_STEPS = 300, 40
#: How many times smaller the loss is taken to get in ample steps, until a round has shown it.
_GAIN, _GAIN_WORTH_A_TRY = 1.8, 3
_GAIN_OF_MORE_STEPS = 0.15  # as a power of their number
_WEIGHTS_PER_STEP, _STEPS_OF_TINY = 500, 64  # a model with few weights has soon learnt all that it can
_WORTH_IT = {"size": 0.95, "speed": 0.9}  # of the leader's bytes or time
_SPARE = 1.15  # times what the leader's export took


class Distilling:
    """`spent` is what the leader's rounding loses on top of its curve."""

    def __init__(self, trials: Trials, curve: Curve, deployment: Deployment, spent: float) -> None:
        self._trials, self._curve, self._deployment, self._spent = trials, curve, deployment, spent
        #: The gain that was measured in the last round, and its steps.
        self._learnt: tuple[float, int] | None = None
        self._too_far = 1.0
        self._steps_a_second: float | None = None

    def run(self) -> None:
        for number in range(_ROUNDS):
            if not self._round(is_last=number == _ROUNDS - 1):
                return

    def _round(self, *, is_last: bool) -> bool:
        trials = self._trials
        most = max(_STEPS_OF_TINY, trials.workspace.model.total_parameters // _WEIGHTS_PER_STEP)
        if self._steps_a_second is None:
            if not (plan := self._plan(self._sparsity(_AMPLE_STEPS))) or self._seconds() <= 0:
                return False
            with trials.doing("distilling", "Timing a step of distillation"):
                cost = trials.candidate(plan, TORCH).distillation_cost()
            self._steps_a_second = 1 / max(cost.seconds_per_step, 1e-9)
        # With much time, a short round first shows how far the long one can go.
        is_short = not is_last and not self._learnt and self._steps_in(self._seconds()) >= 4 * _AMPLE_STEPS
        share = 1 / 3 if is_short else 1
        if (steps := min(most, self._steps_in(share * self._seconds()))) < _LEAST_STEPS:
            if not self._learnt:
                trials.note("There was too little time to distill. With more minutes, the model might get smaller.")
            return False
        if self._plan(sparsity := self._sparsity(steps)):
            self._curve.measure(sparsity)  # which may show the curve to be otherwise
        if not (plan := self._plan(sparsity := self._sparsity(steps))) or not self._curve.measure(sparsity):
            return False
        plan = self._distilled(plan, most if steps == most else None, share * self._seconds())
        if not plan.recipe.distill or not (in_floats := trials.attempt(plan, TORCH, is_final=False)):
            return False
        before, after = (self._floor(trials.expected(each)) for each in (self._curve.points[sparsity], in_floats))
        self._learnt = before / after, plan.recipe.distill
        if not self._is_accepted(plan, in_floats):
            self._too_far = sparsity
        return True

    def _distilled(self, plan: Plan, steps: int | None, seconds: float) -> Plan:
        trials = self._trials
        candidate = trials.candidate(plan, TORCH)
        with trials.doing("distilling", f"Distilling {label(plan.recipe, candidate.target.name)}"):
            done = candidate.distilled(steps=steps, seconds=seconds)
        if done.distiller and done.distiller.result and done.distiller.result.was_stopped:
            raise OutOfTime if trials.seconds_left < 0 else progress.Cancelled
        return plan.with_recipe(done.cut.recipe, None)

    def _is_accepted(self, plan: Plan, in_floats: Result) -> bool:
        """It is exported only if it holds in floats, and confirmed only if it then leads."""
        trials, deployment = self._trials, self._deployment
        if not trials.holds(in_floats):
            return False
        result = trials.attempt(plan.with_recipe(deployment.recipe(plan.recipe), None), deployment.runtime)
        while (leader := trials.leader) and not trials.confirm(leader):
            continue
        return result is not None and trials.holds(result)

    def _seconds(self) -> float:
        """Those for training. The rest is for measuring the model in floats, and for its export."""
        trials, leader = self._trials, self._trials.leader
        assert leader
        finishing = trials.took(leader.recipe, self._deployment.runtime) + trials.took(self._curve.method, TORCH)
        return trials.seconds_left - _SPARE * finishing

    def _steps_in(self, seconds: float) -> int:
        return int(seconds * (self._steps_a_second or 0))

    def _sparsity(self, steps: int) -> float:
        if self._learnt:
            gain = self._learnt[0] * (steps / self._learnt[1]) ** _GAIN_OF_MORE_STEPS
        else:
            gain = 1 + (_GAIN - 1) * min(1, math.sqrt(steps / _AMPLE_STEPS))
        room = self._trials.aim - self._spent
        foreseen, furthest = (self._curve.sparsity_for(each * room) for each in (gain, max(gain, _GAIN_WORTH_A_TRY)))
        # The time is there anyway, so where the foreseen step would gain too little, the least that gains is tried.
        worthwhile = (each for each in SPARSITIES if foreseen <= each <= furthest and self._plan(each))
        return next(worthwhile, foreseen)

    def _plan(self, sparsity: float) -> Plan | None:
        """In floats. None unless it would be clearly better than the leader."""
        trials, leader = self._trials, self._trials.leader
        if not leader or not leader.recipe.sparsity < sparsity < self._too_far:
            return None
        if not (plan := deployed(trials, self._deployment, self._curve.recipe(sparsity))):
            return None
        if trials.requirements.goal == "size":
            share = foreseen_size(trials, plan, self._deployment) / leader.bytes
        else:
            share = self._time(sparsity) / self._time(leader.recipe.sparsity)
        is_worth_it = share < _WORTH_IT[trials.requirements.goal]
        return plan.with_recipe(replace(plan.recipe, precision=None), None) if is_worth_it else None

    def _time(self, sparsity: float) -> float:
        """As a share of the dense model's. A timed point of the curve shows how much of that no pruning saves."""
        points = {each.number for each in self._curve.points.values()}
        timed = [each for each in self._trials.results if each.number in points and each.timing]
        if not (point := max(timed, key=lambda each: each.recipe.sparsity, default=None)):
            return 1 - sparsity
        return 1 - sparsity * min(1, (1 - 1 / point.speed) / point.recipe.sparsity)

    def _floor(self, loss: float) -> float:
        return max(loss, self._trials.allowance / 100, 1e-12)
