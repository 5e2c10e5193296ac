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

_ROUNDS = 4
_AMPLE_STEPS, _LEAST_STEPS = 300, 40  # more than ample steps gain less than another try at another sparsity
#: How many times smaller the loss is taken to get in ample steps, until a round has shown it.
_GAIN = 2.5
_BOLDER = 1.5  # times the foreseen gain, which is still worth a try
_STEP_BACK = 1.2  # times as much is kept, at least, as by a model that missed the bound
_WEIGHTS_PER_STEP, _STEPS_OF_TINY = 500, 64  # a model with few weights has soon learnt all that it can
_WORTH_IT = {"size": 0.95, "speed": 0.9}  # of the leader's bytes or time
SPARE = 1.15  # times what the leader's export took


def seconds_to_deliver(trials: Trials, curve: Curve, like: Result) -> float:
    """For measuring a model of the curve in floats, and for its export."""
    return SPARE * (trials.took(like.recipe, Deployment.of(like).runtime) + trials.took(curve.method, TORCH))


class Distilling:
    """It goes on from `start`, in that deployment. `spent` is what its rounding loses on top of its curve."""

    def __init__(self, trials: Trials, curve: Curve, start: Result, spent: float) -> None:
        self._trials, self._curve, self._start, self._spent = trials, curve, start, spent
        self._deployment, self._gain, self._furthest = Deployment.of(start), _GAIN, 1.0
        self._steps_a_second: float | None = None

    def run(self) -> None:
        for number in range(_ROUNDS):
            if not self._round(number):
                return

    def _round(self, number: int) -> bool:
        trials = self._trials
        most = max(_STEPS_OF_TINY, trials.workspace.model.total_parameters // _WEIGHTS_PER_STEP)
        if self._steps_a_second is None:
            if not (plan := self._plan(self._sparsity(_AMPLE_STEPS))) or trials.seconds_left <= self._finishing():
                return False
            with trials.doing("distilling", "Timing a step of distillation"):
                cost = trials.candidate(plan, TORCH).distillation_cost()
            self._steps_a_second = 1 / max(cost.seconds_per_step, 1e-9)
        ample = _AMPLE_STEPS / self._steps_a_second + self._finishing()
        rounds = max(1, min(_ROUNDS - number, int(trials.seconds_left / ample)))
        if (steps := min(most, int(self._seconds(rounds) * self._steps_a_second))) < _LEAST_STEPS:
            if not number:
                trials.note("There was too little time to distill. With more minutes, the model might get smaller.")
            return False
        if self._plan(sparsity := self._sparsity(steps)):
            self._curve.measure(sparsity)  # which may show the curve to be otherwise
        if not (plan := self._plan(sparsity := self._sparsity(steps))) or not self._curve.measure(sparsity):
            return False
        plan = self._distilled(plan, most if steps == most else None, self._seconds(rounds))
        if not plan.recipe.distill or not (in_floats := trials.attempt(plan, TORCH, is_final=False)):
            return False
        if not self._is_accepted(plan, in_floats):
            self._furthest = 1 - _STEP_BACK * (1 - sparsity)
        # One figure is noisy, so it moves the foreseen loss only half the way.
        before, after = (self._floor(trials.expected(each)) for each in (self._curve.points[sparsity], in_floats))
        self._gain = 2 * before / (after + before / self._gain)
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

    def _finishing(self) -> float:
        return seconds_to_deliver(self._trials, self._curve, self._start)

    def _seconds(self, rounds: int) -> float:
        """For the training of one of so many rounds."""
        return self._trials.seconds_left / rounds - self._finishing()

    def _sparsity(self, steps: int) -> float:
        gain = 1 + (self._gain - 1) * min(1, math.sqrt(steps / _AMPLE_STEPS))
        room = self._trials.first_aim - self._spent
        foreseen, boldest = (self._curve.sparsity_for(each * room) for each in (gain, _BOLDER * gain))
        allowed = [each for each in SPARSITIES if each <= min(boldest, self._furthest)]
        foreseen = min(foreseen, max(allowed, default=0.0))
        # The time is there anyway, so where the foreseen step would gain too little, the least that gains is tried.
        return next((each for each in allowed if each >= foreseen and self._plan(each)), foreseen)

    def _plan(self, sparsity: float) -> Plan | None:
        """In floats. None unless it would be clearly better than the leader."""
        trials, leader = self._trials, self._trials.leader or self._trials.results[0]
        if sparsity <= leader.recipe.sparsity:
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
