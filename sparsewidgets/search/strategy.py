"""The order in which a search tries things.

First come the deployments, which are the ways to store and run the whole model: a runtime and a precision. They need no
repair, so they are cheap. The best that keep the bound are then pruned as far as it allows.
"""

import statistics
from dataclasses import dataclass, replace

from ..model.layer import Layer
from ..model.model import Model
from ..plans.defaults import starting_recipe
from ..plans.plan import Plan
from ..plans.results import Result
from ..pruning.recipe import Recipe
from ..targets.target import TORCH, Target
from .trials import Trials

_STEPS = 16  # a sparsity is found to a sixteenth, in four trials
_DEPLOYMENTS_PRUNED = 2
_EMBEDDINGS_WORTH_ROUNDING = 0.05  # of the parameters
_WIDE = 512


@dataclass(frozen=True)
class _Deployment:
    runtime: str = TORCH
    precision: str | None = None
    include: tuple[str, ...] = ()

    def recipe(self, method: Recipe) -> Recipe:
        return replace(method, precision=self.precision, include=self.include)


def explore(trials: Trials) -> None:
    requirements = trials.requirements
    # Held together, since a runtime's rounded file is made from its file in floats.
    plans = {each: plan for each in _deployments(trials) if (plan := _unpruned(trials, each))}
    found = {each: result for each, plan in plans.items() if (result := trials.attempt(plan, each.runtime))}
    del plans
    if _targets(trials, TORCH):
        found[_Deployment()] = trials.results[0]
    for each in sorted(found, key=lambda each: requirements.cost(found[each])):
        if requirements.allows(found[each].metric):
            break
        if requirements.goal == "size" and each.precision == "int4":
            plan = trials.plan(each.recipe(Recipe(0, repair=True)))
            found[each] = (plan and trials.attempt(plan, each.runtime)) or found[each]
    within = sorted(
        (each for each in found if requirements.allows(found[each].metric)),
        key=lambda each: requirements.cost(found[each]),
    )
    # The second has more quality to spend only if it is in another precision.
    chosen = list({each.precision: each for each in reversed(within)}.values())
    for each in sorted(chosen, key=within.index)[:_DEPLOYMENTS_PRUNED]:
        before = trials.finalists[:1]
        for recipes in _methods(trials, each):
            for method in recipes:
                if _climb(trials, each, method, found[each]):
                    break
        if requirements.goal == "speed" and trials.finalists[:1] != before:
            break  # speed cannot be foreseen, and a slower deployment rarely catches up


def _targets(trials: Trials, runtime: str) -> list[Target]:
    return [each for each in trials.requirements.targets if each.runtime == runtime]


def _deployments(trials: Trials) -> list[_Deployment]:
    requirements, model, task, found = (
        trials.requirements,
        trials.workspace.model,
        trials.workspace.task,
        list[_Deployment](),
    )
    for target in sorted(
        {each.runtime: each for each in requirements.targets}.values(), key=lambda each: each.runtime != TORCH
    ):
        precisions: list[str | None] = [*target.precisions(model, requirements.goal)]
        if reason := target.why_unfit(model, task, next(iter(precisions), None)):
            trials.note(f"{target.runtime} was left out. {reason.removesuffix(' Export it as safetensors.')}")
        elif target.runtime == TORCH:
            embeddings = dict.fromkeys([(), tuple(each.name for each in _as_codes(trials, _large_embeddings(model)))])
            for name in precisions:
                found += [_Deployment(TORCH, name, each) for each in (embeddings if name in ("int8", "int4") else [()])]
        else:
            # In floats it may be faster than torch, but it is no smaller.
            tries_floats = requirements.goal == "speed" or not found or not precisions
            found += [
                _Deployment(target.runtime, name) for name in ([*precisions, None] if tries_floats else precisions)
            ]
    return found


def _unpruned(trials: Trials, deployment: _Deployment) -> Plan | None:
    """None if the formats that were asked for would store all of its codes as floats."""
    plan = trials.plan(deployment.recipe(Recipe(0)))
    layers = [grid.layer for grid in plan.cut.coded] if plan and deployment.runtime == TORCH else []
    if layers and not _as_codes(trials, layers):
        trials.note(
            "int8 and int4 were left out, since an ordinary checkpoint of this model would store them as floats. Add "
            '"compact" to the formats to allow a file that only sw.load reads.'
        )
        return None
    return plan


def _large_embeddings(model: Model) -> list[Layer]:
    least = _EMBEDDINGS_WORTH_ROUNDING * model.total_parameters
    return [layer for layer in model.layers.values() if layer.kind == "embedding" and layer.size > least]


def _as_codes(trials: Trials, layers: list[Layer]) -> list[Layer]:
    """Those that one of torch's allowed files can hold as codes."""
    return max((each.stored_as_codes(trials.workspace.model, layers) for each in _targets(trials, TORCH)), key=len)


def _methods(trials: Trials, deployment: _Deployment) -> list[list[Recipe]]:
    """For each way to prune, its recipes. A later one is only for a model that does not take the one before it."""
    has_groups = deployment.precision == "int4" and _is_wide(trials.workspace.model)
    structured, width = ("structured:64", "width:64") if has_groups else ("structured", "width:8")
    methods = [[Recipe(pattern=structured), Recipe(score="obs", pattern=width)], [Recipe(pattern="depth")]]
    if trials.requirements.goal == "size" and any(
        each.leaves_zeros_out for each in _targets(trials, deployment.runtime)
    ):
        is_per_output = starting_recipe(trials.workspace.task).pattern == "per-output"
        shape = Recipe(pattern="per-output") if is_per_output else Recipe(allocation="lamp")
        methods.append([replace(shape, score="obs", repair=True, pins=dict.fromkeys(deployment.include, 0))])
    return methods


def _is_wide(model: Model) -> bool:
    """Whether its hidden layers can lose whole groups of 64 inputs, and still be cut finely enough."""
    columns = [layer.layout.inputs for layer in model.layers.values() if layer.kind in ("linear", "convolution")]
    return bool(columns) and statistics.median(columns) >= _WIDE


def _climb(trials: Trials, deployment: _Deployment, method: Recipe, unpruned: Result) -> bool:
    """By halving, on the assumption that the metric falls as the sparsity rises. False if no model could be made."""
    good, bad, has_made_one = 0, _STEPS, False
    while bad - good > 1:
        middle = (good + bad) // 2
        plan = trials.plan(deployment.recipe(replace(method, sparsity=round(middle / _STEPS, 3))))
        if plan is None:
            return has_made_one
        if not plan.pruned or _cannot_win(trials, plan, deployment, unpruned):
            good = middle
        elif (result := trials.attempt(plan, deployment.runtime)) is None:
            return has_made_one
        else:
            has_made_one = True
            good, bad = (middle, bad) if trials.requirements.allows(result.metric) else (good, middle)
    return True


def _cannot_win(trials: Trials, plan: Plan, deployment: _Deployment, unpruned: Result) -> bool:
    if trials.requirements.goal != "size" or not trials.finalists:
        return False
    share = plan.parameters_kept / plan.ranking.model.total_parameters
    size = trials.candidate(plan, deployment.runtime).target.looked_up_size(plan.cut) or share * unpruned.bytes
    return size >= trials.finalists[0].bytes
