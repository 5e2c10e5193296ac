"""The ways to store and run a model: a runtime, a precision, and whether the embeddings are rounded too."""

from dataclasses import dataclass, replace

from ..model.layer import Layer
from ..numerics.precisions import PRECISIONS
from ..plans.plan import Plan
from ..plans.results import Result
from ..pruning.recipe import Recipe
from ..pruning.structure import in_multiples
from ..targets.table import TARGETS
from ..targets.target import TORCH, Target
from .trials import Trials

_EMBEDDINGS_WORTH_ROUNDING = 0.05  # of the parameters


@dataclass(frozen=True)
class Deployment:
    runtime: str = TORCH
    precision: str | None = None
    include: tuple[str, ...] = ()

    @staticmethod
    def of(result: Result) -> "Deployment":
        return Deployment(TARGETS[result.format].runtime, result.recipe.precision, result.recipe.include)

    def recipe(self, method: Recipe) -> Recipe:
        return replace(method, precision=self.precision, include=self.include)


def deployments(trials: Trials) -> list[Deployment]:
    """In the order in which to try them."""
    requirements, model, task = trials.requirements, trials.workspace.model, trials.workspace.task
    is_size, found = requirements.goal == "size", list[Deployment]()
    for runtime, target in {each.runtime: each for each in requirements.targets}.items():
        precisions = [None, *target.precisions(model, requirements.goal)]
        reasons = {each: target.why_unfit(model, task, each) for each in precisions}
        if reason := reasons[None] if all(reasons.values()) else None if is_size else target.why_not_timed():
            trials.note(f"{runtime} was left out. {reason.removesuffix(' Export it as safetensors.')}")
            continue
        # Another runtime knows by itself what to do with embeddings.
        large = _as_codes(trials, _large_embeddings(trials)) if runtime == TORCH else []
        for name in (each for each in (*precisions[1:], None) if not reasons[each]):
            if large and name and PRECISIONS[name].is_scaled:
                found.append(Deployment(runtime, name, tuple(each.name for each in large)))
            found.append(Deployment(runtime, name))
    if not is_size:  # torch in floats needs no export, and another runtime is there for its speed
        return sorted(found, key=lambda each: (each != Deployment(), each.runtime == TORCH))
    plans = {each: plan for each in found if (plan := _unpruned(trials, each))}
    return sorted(plans, key=lambda each: foreseen_size(trials, plans[each], each))


def suited(trials: Trials, deployment: Deployment, method: Recipe) -> Recipe:
    """The method in floats, with the shapes that this deployment gains from."""
    recipe = targets_of(trials, deployment.runtime)[0].suited(deployment.recipe(method), trials.workspace.model)
    return Deployment().recipe(recipe)


def deployed(trials: Trials, deployment: Deployment, method: Recipe) -> Plan | None:
    """A file that needs whole groups of inputs in every layer gets a model that has them."""
    plan = trials.plan(deployment.recipe(method))
    has_groups = deployment.precision == "int4" and method.repairs_at_once
    if plan and has_groups and trials.candidate(plan, deployment.runtime).target.why_refused(plan.cut):
        return trials.plan(in_multiples(plan.recipe, trials.workspace.model, PRECISIONS["int4"].groups[0]))
    return plan


def foreseen_size(trials: Trials, plan: Plan, deployment: Deployment) -> float:
    """Without making the model."""
    if size := trials.candidate(plan, deployment.runtime).target.looked_up_size(plan.cut):
        return size
    model = plan.ranking.model
    for known in trials.results[:0:-1]:
        if Deployment.of(known) == deployment:
            return known.bytes * plan.parameters_kept / trials.plan_of(known).parameters_kept
    share = plan.parameters_kept / model.total_parameters
    if deployment.precision is None:
        return share * trials.results[0].bytes
    return plan.parameters_kept * PRECISIONS[deployment.precision].bits / 8


def targets_of(trials: Trials, runtime: str) -> list[Target]:
    return [each for each in trials.requirements.targets if each.runtime == runtime]


def leaves_zeros_out(trials: Trials, deployment: Deployment) -> bool:
    return any(each.leaves_zeros_out for each in targets_of(trials, deployment.runtime))


def _unpruned(trials: Trials, deployment: Deployment) -> Plan | None:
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


def _large_embeddings(trials: Trials) -> list[Layer]:
    model = trials.workspace.model
    least = _EMBEDDINGS_WORTH_ROUNDING * model.total_parameters
    return [layer for layer in model.layers.values() if layer.kind == "embedding" and layer.size > least]


def _as_codes(trials: Trials, layers: list[Layer]) -> list[Layer]:
    """Those that one of torch's allowed files can hold as codes."""
    return max((each.stored_as_codes(trials.workspace.model, layers) for each in targets_of(trials, TORCH)), key=len)
