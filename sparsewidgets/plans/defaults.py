"""The method to start from, once examples have shown what kind of model it is."""

from ..pruning.patterns import parse_pattern
from ..pruning.recipe import Recipe
from ..tasks.task import Task


def starting_recipe(task: Task) -> Recipe:
    return Recipe() if task.examples is None else Recipe(**task.examples.kind.method)


def suited_method(task: Task, pattern: str) -> dict[str, str]:
    """The score and the allocation to start from under a pattern."""
    shape, recipe = parse_pattern(pattern), starting_recipe(task)
    if shape.structure:
        # Uniform leaves every block as wide as the next, which is all that most configs can say.
        recipe = Recipe(score="obs") if shape.structure == "width" and task.examples else Recipe()
    if shape.structure in ("heads", "structured") and task.data is not None:
        recipe = Recipe(pattern=pattern)
    return {"score": recipe.score, "allocation": recipe.allocation if shape.ranks_together else "uniform"}
