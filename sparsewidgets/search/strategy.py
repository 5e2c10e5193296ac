"""The order in which a search tries things.

The repaired curve, in floats, says how much can go. A deployment is exported only at the sparsity that the curve points
to, and what its rounding then turns out to cost moves that point. The time that is left goes to distillation.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from ..plans.defaults import starting_recipe
from ..plans.results import Result
from ..pruning.recipe import Recipe
from .curve import MOST, SPARSITIES, Curve
from .deployments import Deployment, deployed, deployments, foreseen_size, leaves_zeros_out, suited
from .distilling import SPARE, Distilling, seconds_to_deliver
from .trials import Trials

_NARROWING = (Recipe(pattern="structured"), Recipe(score="obs", pattern="width:8"))
_DEPTH = (Recipe(pattern="depth"),)
_LEAST = {"size": 0.02, "speed": 0.08}  # to remove less gains nothing that could be told from noise
_MUST_SAVE = 0.02  # of the leader's size, to be worth an export
_MAX_EXPORTS = 3  # of one deployment in a row
_STEP_BACK = 0.35  # of what was left for pruning, after a finalist has missed the bound
_REPAIR_SAVES_AT_MOST = 6  # times the loss of plain rounding
_PASSES_TO_RANK = 6  # forward passes, for the one that orders the heads and channels
# Of the time that is left. If the ranking runs over, the export's share still serves for rounding alone.
_RANKING_SHARE, _EXPORT_SHARE = 0.6, 0.3
_DEPTH_BELOW = 0.5  # a model that can lose more of its heads and channels gains nothing from losing whole blocks
_MASKED_DEPLOYMENTS = 2


class Strategy:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._curves: dict[Recipe, Curve] = {}
        #: What each deployment loses on top of the curve in floats, as far as that is known.
        self._spent: dict[Deployment, float] = {}

    def run(self) -> None:
        trials = self._trials
        self._explore()
        if trials.leader is None and trials.requirements.settles_for_size and not trials.is_short_of_time:
            trials.note("Nothing within the bound was faster than the dense model, so the search went for size.")
            trials.requirements = replace(trials.requirements, goal="size")
            self._explore()
        if leader := trials.leader:
            trials.confirm(leader)
            # Also after a miss: training mends that, and leaves a smaller model than stepping back does.
            self._distill(leader)
        if leader in trials.turned_down and not (trials.leader and trials.leader.recipe.distill):
            self._explore()  # more carefully, since the aim has fallen
        while (leader := trials.leader) and not trials.confirm(leader):
            self._explore()
        if not trials.leader and (untimed := [each for each in trials.results if math.isnan(trials.cost(each))]):
            trials.timed(min(untimed, key=trials.expected))  # so that the closest can be named

    def _distill(self, start: Result) -> None:
        if curve := self._curve_of(start):
            trials = self._trials
            deployment, kept_back = Deployment.of(start), trials.seconds_to_finish
            spent = 0.0 if curve.method.precision else self._spent.get(deployment, 0.0)
            if not trials.leader:  # if training misses the bound too, a more careful model must still fit in
                kept_back += seconds_to_deliver(trials, curve, start)
            with trials.keeping(kept_back), trials.noting("Distillation"):
                Distilling(trials, curve, start, spent).run()

    def _explore(self) -> None:
        trials = self._trials
        kept_back = trials.seconds_to_finish if trials.confirmed else trials.reserve
        with trials.keeping(kept_back), trials.noting("The rest of the search"):
            ways, is_size = deployments(trials), trials.requirements.goal == "size"
            if is_size or self._rounds_first():
                any(self._unpruned(each) for each in ways)
            self._prune(ways, _NARROWING)
            if not trials.leader or trials.leader.recipe.sparsity < _DEPTH_BELOW:
                self._prune(ways, _DEPTH)
            if is_size:
                ways = [each for each in ways if self._can_be_pruned(each) and leaves_zeros_out(trials, each)]
                # The second has more quality to spend only if it is in another precision.
                firsts = {each.precision: each for each in reversed(ways)}.values()
                for each in sorted(firsts, key=ways.index)[:_MASKED_DEPLOYMENTS]:
                    self._mask(each)

    def _rounds_first(self) -> bool:
        """Where rounding is most of the gain in speed, or where the curve might use up the time."""
        workspace = (trials := self._trials).workspace
        passes = float(_PASSES_TO_RANK)
        if examples := workspace.task.examples:
            passes *= examples.kind.count(workspace.calibration.more_data()) / examples.kind.count(examples.held_out)
        is_ranked = any(each.points for each in self._curves.values())
        is_slow = not is_ranked and passes * trials.dense_seconds > _RANKING_SHARE * trials.seconds_left
        return is_slow or workspace.task.writes_text(workspace.model)

    def _unpruned(self, deployment: Deployment) -> bool:
        """Whether the whole model gains and holds. int4 is tried with repair too, where that can matter."""
        trials, holds = self._trials, False
        for repair in (False, True) if deployment != Deployment() else ():
            plan = trials.plan(deployment.recipe(Recipe(0, repair=repair)))
            # A repair may be slow, and must leave time for a precision that needs none.
            plain = trials.took(deployment.recipe(Recipe(0)), deployment.runtime)
            result = None
            with trials.keeping(trials.reserve + (1.5 * plain if repair and not trials.leader else 0)):
                result = plan and trials.attempt(plan, deployment.runtime)
            if not result:
                self._spent.setdefault(deployment, math.inf)
                break
            loss, holds = trials.expected(result), holds or (trials.holds(result) and result in trials.gains)
            self._spent[deployment] = max(0.0, loss)
            is_hopeless = loss > _REPAIR_SAVES_AT_MOST * trials.allowance
            if deployment.precision != "int4" or is_hopeless or (holds and loss <= trials.aim / 2):
                break
        return holds

    def _can_be_pruned(self, deployment: Deployment) -> bool:
        return self._spent.get(deployment, 0.0) <= self._trials.aim

    def _prune(self, ways: Sequence[Deployment], methods: Sequence[Recipe]) -> None:
        """A later method is only for a model that does not take the one before it."""
        trials = self._trials
        for deployment in filter(self._can_be_pruned, ways):
            for method in methods:
                method = suited(trials, deployment, method)
                if method not in self._curves and trials.is_short_of_time:
                    break
                curve = self._curves.setdefault(method, Curve(trials, method))
                self._settle(deployment, curve)
                if not curve.has_failed:
                    break
            may_hold = self._spent.get(deployment, 0.0) <= 2 * trials.allowance
            if may_hold and methods is _NARROWING and self._could_win(deployment, Recipe(0)):
                self._unpruned(deployment)
            leader = trials.leader
            if trials.requirements.goal == "speed" and leader and Deployment.of(leader) == deployment != Deployment():
                return  # speed cannot be foreseen, and a slower deployment rarely catches up

    def _settle(self, deployment: Deployment, curve: Curve) -> None:
        """Export at the highest sparsity that the curve allows, and again if the file shows that to be wrong."""
        trials = self._trials
        for number in range(_MAX_EXPORTS):
            spent = self._spent.get(deployment, 0.0)
            if not (sparsity := self._climb(deployment, curve, spent, for_export=self._seconds_for_export())):
                break
            plan = deployed(trials, deployment, curve.recipe(sparsity))
            if not (result := plan and trials.attempt(plan, deployment.runtime)):
                break
            rounding = max(0.0, trials.expected(result) - trials.expected(curve.points[sparsity]))
            at_least = 0.0 if trials.holds(result) else spent + _STEP_BACK * (trials.aim - spent)
            self._spent[deployment] = max(rounding, at_least)
            if trials.holds(result) and (number or rounding >= spent):
                break

    def _seconds_for_export(self) -> float:
        """A model in floats needs none, but its curve also serves the deployments that come after it."""
        trials = self._trials
        exports = ((each.recipe, own) for each in trials.results if (own := Deployment.of(each)) != Deployment())
        slowest = max((trials.took(recipe, own.runtime) for recipe, own in exports), default=0.0)
        return SPARE * slowest or _EXPORT_SHARE * max(0.0, trials.seconds_left)

    def _mask(self, deployment: Deployment) -> None:
        """Each point of this curve is a whole repair, so it is made in the precision at once."""
        trials = self._trials
        is_per_output = starting_recipe(trials.workspace.task).pattern == "per-output"
        shape = Recipe(pattern="per-output") if is_per_output else Recipe(allocation="lamp")
        method = deployment.recipe(replace(shape, score="obs", repair=True, pins=dict.fromkeys(deployment.include, 0)))
        curve = self._curves.setdefault(method, Curve(trials, method, deployment.runtime))
        self._climb(deployment, curve, 0.0, for_export=0)

    def _climb(self, deployment: Deployment, curve: Curve, spent: float, *, for_export: float) -> float:
        """Only as far down as the leader could be beaten. `for_export` is the seconds that are kept back."""
        trials, least = self._trials, MOST
        with trials.keeping(trials.reserve + for_export):
            if not curve.is_ranked():
                return 0.0
            sparsities = [each for each in SPARSITIES if each >= _LEAST[trials.requirements.goal]]
            first = bisect_left(sparsities, True, key=lambda each: self._could_win(deployment, curve.recipe(each)))
            if first == len(sparsities):
                return 0.0
            curve.climb(spent, least := sparsities[first])
        return curve.highest(spent, least)

    def _could_win(self, deployment: Deployment, method: Recipe) -> bool:
        trials = self._trials
        leader = trials.leader or trials.results[0]
        if trials.requirements.goal == "size":
            plan = trials.plan(deployment.recipe(method))
            return plan is not None and foreseen_size(trials, plan, deployment) < (1 - _MUST_SAVE) * leader.bytes
        own = (each for each in trials.results if Deployment.of(each) == deployment)
        kept = (1 - method.sparsity) / (1 - _LEAST["speed"])
        return not any(1 - each.recipe.sparsity < kept and each.speed <= leader.speed for each in own)

    def _curve_of(self, result: Result) -> Curve | None:
        """The one that it lies on, or for a whole model the first in floats."""
        recipe, curves = result.recipe, [each for each in self._curves.values() if each.points]
        if recipe.sparsity:
            curves = [each for each in curves if each.method.pattern.split(":")[0] == recipe.pattern.split(":")[0]]
        return next((each for each in curves if each.method.precision in (None, recipe.precision)), None)
