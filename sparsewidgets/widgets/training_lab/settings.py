"""The settings of a run: checking them, and the usual ones for a recipe."""

from dataclasses import replace
from typing import Any

from ... import checks
from ...errors import Error
from ...model.model import Model
from ...pruning.patterns import parse_pattern
from ...pruning.recipe import Recipe, checked_recipe
from ...pruning.selection import select
from ...training.experiment import Experiment
from ...training.methods import MAX_STEPS, METHODS, Setup
from ...training.pruner_checks import for_training
from ..common.base import Widget
from . import protocol

USUAL_STEPS = 1000
# A dense model may have this share of zeros, as after rounding to 8 bits.
_CHANCE_ZEROS = 0.05


def checked(name: str, value: Any) -> Any:
    """One field of a `Setup`."""
    if name == "method":
        return checks.choice(name, value, METHODS)
    if name == "steps":
        return checks.whole(name, value, 1, MAX_STEPS)
    return _trainable(checked_recipe(value)) if name == "recipe" else checks.positive(name, value)


def _trainable(recipe: Recipe) -> Recipe:
    """A recipe that cannot be trained is refused now, and not by a run that has been started."""
    if narrows(recipe):
        raise Error(
            f"The {recipe.pattern} pattern makes another model, and all runs of a lab train the same one. Open a new "
            "lab with this recipe."
        )
    return for_training(recipe)


def narrows(recipe: Recipe) -> bool:
    return bool(parse_pattern(recipe.pattern).structure)


def usual_pruning(experiment: Experiment) -> tuple[str, Recipe]:
    """The method and the recipe of a lab that was given neither. A model that is pruned already is trained as it is."""
    if not experiment.picks_weights:
        if holding := _holding_zeros(experiment.model):
            return "one-shot", holding
        if experiment.model.narrowed is not None:
            return "dense", Recipe(0, allocation="global")
    return "gradual", usual_recipe(experiment)


def usual_recipe(experiment: Experiment) -> Recipe:
    return Recipe(0.98 if experiment.picks_weights else 0.8, allocation="global")


def _holding_zeros(model: Model) -> Recipe | None:
    """The recipe that prunes just the zeros of a sparse model. A layer that is all zeros was initialised that way."""
    with model.using_devices():
        kept = {layer: int(layer.read().count_nonzero()) for layer in select(model, Recipe()).layers}
    total = sum(layer.size for layer, count in kept.items() if count)
    share = 1 - sum(kept.values()) / total if total else 0
    blank = [layer.name for layer, count in kept.items() if not count]
    return Recipe(share, allocation="global", exclude=blank) if share > _CHANCE_ZEROS else None


def checked_setup(**fields: Any) -> Setup:
    return Setup(**{name: checked(name, value) for name, value in fields.items()})


def clicked_setup(state: protocol.OnScreen, recipe: Recipe) -> Setup:
    """`recipe` gives the parts that the browser has no controls for."""
    recipe = replace(recipe, sparsity=state["sparsity"], seed=state["seed"])
    return checked_setup(
        method=state["method"], recipe=recipe, steps=state["steps"], learning_rate=state["learning_rate"]
    )


def method_for(recipe: Recipe) -> str:
    return "gradual" if recipe.schedule else "one-shot"


def steps_for(recipe: Recipe) -> int:
    return min(MAX_STEPS, max(USUAL_STEPS, recipe.schedule.end * 5 // 4 if recipe.schedule else 0))


def set_up_run(lab: Widget[protocol.Outputs], recipe: Recipe) -> None:
    """Set a lab's controls for another recipe, as those of a new lab would be."""
    with lab.hold_trait_notifications():
        lab.recipe, lab.method, lab.steps = recipe, method_for(recipe), steps_for(recipe)
