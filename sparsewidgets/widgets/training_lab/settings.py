"""The settings of a run: checking them, and the usual ones for a recipe."""

from dataclasses import replace
from typing import Any

from ... import checks
from ...precision.settings import positive
from ...pruning.recipe import Recipe, checked_recipe
from ...training.methods import MAX_STEPS, METHODS, Setup
from ..common.base import Widget
from . import protocol

USUAL_STEPS = 1000


def checked(name: str, value: Any) -> Any:
    """One field of a `Setup`."""
    if name == "method":
        return checks.choice(name, value, METHODS)
    if name == "steps":
        return checks.whole(name, value, 1, MAX_STEPS)
    return checked_recipe(value) if name == "recipe" else positive(name, value)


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
