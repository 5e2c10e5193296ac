"""The method to start from, once examples have shown what kind of model it is. docs/benchmarks/examples.md says why."""

from ..running.task import Task
from .recipe import Recipe

_METHODS = {
    "causal-lm": Recipe(score="wanda", pattern="per-output"),
    "encoder-decoder": Recipe(score="wanda"),
}
_OTHERWISE = Recipe(allocation="lamp")


def starting_recipe(task: Task) -> Recipe:
    return Recipe() if task.examples is None else _METHODS.get(task.examples.encoder.kind, _OTHERWISE)
