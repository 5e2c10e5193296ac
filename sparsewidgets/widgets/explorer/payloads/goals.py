"""What the Make it switch starts from, for each goal and each runtime."""

from ....model.layer import Layer
from ....model.model import Model
from ....numerics.precisions import PRECISIONS
from ....plans.defaults import starting_recipe
from ....pruning.recipe import Recipe
from ....targets.table import DEFAULT, TARGETS
from ....targets.target import TORCH, Target
from ....tasks.task import Task
from ...common.wording import on_screen
from .. import protocol
from .tables import options

_EMBEDDINGS_WORTH_ROUNDING = 0.05  # of the parameters


def goals(model: Model, task: Task) -> protocol.Goals:
    kind = task.kind(model)
    # Encoders of text lose little with half removed. Models that write, or that see, suffer much sooner.
    is_hardy = kind is not None and kind.modality == "texts" and not task.writes_text(model)
    return {
        "sparse": options(starting_recipe(task)),
        "narrowed": options(Recipe(pattern="structured")),
        "fasterFrom": 0.5 if is_hardy else 0.25,
        "embeddings": [each.name for each in _embeddings(model)],
        "runtimes": [_runtime(model, task, name) for name in dict.fromkeys(each.runtime for each in TARGETS.values())],
    }


def _runtime(model: Model, task: Task, name: str) -> protocol.Runtime:
    usual, *others = (each for each in TARGETS.values() if each.runtime == name)
    held = [each for each in PRECISIONS if not usual.why_unfit(model, task, each)]
    refusal = usual.why_unfit(model, task, None)
    # Rounding gains torch no speed on a CPU.
    quickest = (
        None if name == TORCH else next((each for each in usual.precisions(model, "speed") if each in held), None)
    )
    lowest = min(reversed(held), key=lambda each: PRECISIONS[each].bits, default=None)
    smallest = next((each for each in (usual, *others) if _holds_most_codes(each, model)), TARGETS[DEFAULT])
    return {
        "name": name,
        "refusal": refusal and on_screen(refusal),
        "precisions": held,
        "faster": {"format": usual.name, "precision": quickest, "include": []},
        "smaller": {
            "format": smallest.name,
            "precision": lowest,
            # Another runtime rounds the embeddings unasked.
            "include": [each.name for each in smallest.stored_as_codes(model, _embeddings(model)) if name == TORCH],
        },
    }


def _embeddings(model: Model) -> list[Layer]:
    least = _EMBEDDINGS_WORTH_ROUNDING * model.total_parameters
    return [layer for layer in model.layers.values() if layer.kind == "embedding" and layer.size > least]


def _holds_most_codes(target: Target, model: Model) -> bool:
    layers = [layer for layer in model.layers.values() if len(layer.shape) > 1]
    return 2 * sum(each.size for each in target.stored_as_codes(model, layers)) >= sum(each.size for each in layers)
