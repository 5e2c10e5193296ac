"""The ways to train a sparse model that are compared side by side. A new one is an entry in METHODS."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ..pruning.recipe import Recipe
from ..pruning.schedule import Schedule
from .rewiring import Rewire

MAX_STEPS = 1_000_000
_UPDATES = 40  # of the mask, in a run that has no schedule of the user's

# From the user's recipe and the number of steps to what the Pruner gets.
Pruning = Callable[[Recipe, int], tuple[Recipe, Rewire | None]]


def _dense(recipe: Recipe, steps: int) -> tuple[Recipe, None]:
    return Recipe(0.0, include=recipe.include, exclude=recipe.exclude), None


def _one_shot(recipe: Recipe, steps: int) -> tuple[Recipe, None]:
    return replace(recipe, schedule=None), None


def _gradual(recipe: Recipe, steps: int) -> tuple[Recipe, None]:
    end = max(1, steps * 3 // 5)
    return replace(recipe, schedule=recipe.schedule or Schedule("cubic", 0, end, every=max(1, end // _UPDATES))), None


def _static(recipe: Recipe, steps: int) -> tuple[Recipe, None]:
    return replace(recipe, score="random", allocation="erk", pattern="unstructured", schedule=None), None


def _rewiring(growth: str, recipe: Recipe, steps: int) -> tuple[Recipe, Rewire]:
    end = max(2, steps * 3 // 4)
    return _static(recipe, steps)[0], Rewire(growth, every=max(1, steps // _UPDATES), decay="cosine", end=end)


@dataclass(frozen=True)
class Method:
    label: str
    pruning: Pruning
    about: str
    starts_sparse: bool = False  # on the demo, it starts from untrained weights


METHODS = {
    "dense": Method("Dense", _dense, "Nothing is pruned: the baseline for the others."),
    "one-shot": Method("One-shot", _one_shot, "One cut before the first step, then training with that mask."),
    "gradual": Method("Gradual", _gradual, "Many small cuts, with training in between to recover from each."),
    "static": Method("Static", _static, "Sparse from the start, with a random mask that never changes.", True),
    "set": Method(
        "SET", partial(_rewiring, "random"), "From a random mask, the weakest weights move to random places.", True
    ),
    "rigl": Method(
        "RigL",
        partial(_rewiring, "gradient"),
        "From a random mask, the weakest weights move to where the gradient is largest.",
        True,
    ),
}


@dataclass(frozen=True)
class Setup:
    """A setup holds all that decides a run. The recipe's seed also orders the batches."""

    method: str
    recipe: Recipe
    steps: int
    learning_rate: float

    @property
    def pruning(self) -> tuple[Recipe, Rewire | None]:
        return METHODS[self.method].pruning(self.recipe, self.steps)

    @property
    def identity(self) -> tuple[object, ...]:
        """A key that is equal for setups that train alike: a dense run does not depend on the sparsity."""
        return self.method, self.pruning, self.steps, self.learning_rate, self.recipe.seed

    @property
    def name(self) -> str:
        label = METHODS[self.method].label
        return label if self.method == "dense" else f"{label} {self.recipe.sparsity * 100:.4g}%"
