"""What the Make it switch starts from, for each goal and each runtime."""

from collections.abc import Sequence

from ....model.layer import Layer
from ....model.model import Model
from ....numerics.precisions import PRECISIONS, BlockPrecision
from ....plans.defaults import starting_recipe
from ....pruning.recipe import Recipe
from ....targets.table import TARGETS
from ....targets.target import TORCH, Target
from ....tasks.task import Task
from ...common.wording import on_screen
from .. import protocol
from .tables import options

_PATTERN = "structured"
_EMBEDDINGS_WORTH_ROUNDING = 0.05  # of the parameters


def goals(model: Model, task: Task) -> protocol.Goals:
    return {
        "sparse": options(starting_recipe(task)),
        "narrowed": options(Recipe(pattern=_PATTERN)),
        "embeddings": [name for name, layer in model.layers.items() if layer.kind == "embedding"],
        "runtimes": [_runtime(model, task, name) for name in dict.fromkeys(each.runtime for each in TARGETS.values())],
    }


def _runtime(model: Model, task: Task, name: str) -> protocol.Runtime:
    usual, *others = (each for each in TARGETS.values() if each.runtime == name)
    files = [usual, *others]
    held = [each for each in PRECISIONS.values() if not all(own.why_unfit(model, task, each.name) for own in files)]
    grids = {each.name: f"int{each.bits}" for each in held if isinstance(each, BlockPrecision)}
    precisions = [each.name for each in held if each.name not in grids]
    refusal, untimed = usual.why_unfit(model, task, None), usual.why_not_timed()
    if name == TORCH:  # which gains no speed from rounding on a CPU
        quickest, smaller = None, _smallest_in_torch(model, task, usual, others[0])
    else:
        quickest = next((each for each in usual.precisions(model, "speed") if each in precisions), None)
        lowest = min(precisions, key=lambda each: PRECISIONS[each].bits, default=None)
        smaller = _start(model, usual, lowest)  # its file rounds the embeddings by itself
    return {
        "name": name,
        "refusal": refusal and on_screen(refusal),
        "untimed": untimed and on_screen(untimed),
        "precisions": precisions,
        "grids": grids,
        "faster": {**_start(model, usual, quickest), "sparsity": _faster_from(model, task, name)},
        "smaller": smaller,
    }


def _faster_from(model: Model, task: Task, runtime: str) -> float:
    """Encoders of text lose little with half removed. Models that write, or that see, suffer much sooner."""
    if task.writes_text(model):
        return 0.25 if runtime == TORCH else 0  # another runtime gains speed before anything is removed
    kind = task.kind(model)
    return 0.5 if kind is not None and kind.modality == "texts" else 0.25


def _start(model: Model, target: Target, precision: str | None, include: Sequence[Layer] = ()) -> protocol.Start:
    recipe = target.suited(
        Recipe(pattern=_PATTERN, precision=precision, include=[each.name for each in include]), model
    )
    return {
        "format": target.name,
        "sparsity": 0,
        "pattern": recipe.pattern,
        "allocation": recipe.allocation,
        "precision": recipe.precision,
        "include": [*recipe.include],
    }


def _smallest_in_torch(model: Model, task: Task, ordinary: Target, compact: Target) -> protocol.Start:
    """The ordinary file, if it can hold most of the codes."""
    matrices = [layer for layer in model.layers.values() if len(layer.shape) > 1]
    embeddings = ordinary.stored_as_codes(model, _embeddings(model))
    held = [each for each in ordinary.stored_as_codes(model, matrices) if each.kind != "embedding"] + embeddings
    is_most = 2 * sum(each.size for each in held) >= sum(each.size for each in matrices)
    if held and is_most and not ordinary.why_unfit(model, task, "int4"):
        return _start(model, ordinary, "int4", embeddings)
    return _start(model, compact, "int4", _embeddings(model))


def _embeddings(model: Model) -> list[Layer]:
    least = _EMBEDDINGS_WORTH_ROUNDING * model.total_parameters
    return [layer for layer in model.layers.values() if layer.kind == "embedding" and layer.size > least]
