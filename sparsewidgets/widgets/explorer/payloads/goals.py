"""What the Make it switch starts from, for each goal and each runtime."""

from collections.abc import Sequence

from ....checkpoints.transformers_adapter.compressed_tensors import why_refused
from ....model.layer import Layer
from ....model.model import Model
from ....numerics.precisions import PRECISIONS
from ....plans.defaults import starting_recipe
from ....pruning.recipe import Recipe
from ....targets.table import TARGETS
from ....targets.target import TORCH, Target
from ....tasks.task import Task
from ...common.wording import on_screen
from .. import protocol
from .tables import options

_PATTERN = "structured"
_NARROWS_IN_32S = 512  # from so many channels, the plain pattern keeps a multiple of 32
_EMBEDDINGS_WORTH_ROUNDING = 0.05  # of the parameters


def goals(model: Model, task: Task) -> protocol.Goals:
    kind = task.kind(model)
    # Encoders of text lose little with half removed. Models that write, or that see, suffer much sooner.
    is_hardy = kind is not None and kind.modality == "texts" and not task.writes_text(model)
    return {
        "sparse": options(starting_recipe(task)),
        "narrowed": options(Recipe(pattern=_PATTERN)),
        "fasterFrom": 0.5 if is_hardy else 0.25,
        "embeddings": [each.name for each in _embeddings(model)],
        "runtimes": [_runtime(model, task, name) for name in dict.fromkeys(each.runtime for each in TARGETS.values())],
    }


def _runtime(model: Model, task: Task, name: str) -> protocol.Runtime:
    usual, *others = (each for each in TARGETS.values() if each.runtime == name)
    held = [each for each in PRECISIONS if not usual.why_unfit(model, task, each)]
    refusal = usual.why_unfit(model, task, None)
    if name == TORCH:  # which gains no speed from rounding on a CPU
        faster, smaller = _start(usual, None), _smallest_in_torch(model, usual, others[0])
    else:
        quickest = next((each for each in usual.precisions(model, "speed") if each in held), None)
        lowest = min(held, key=lambda each: PRECISIONS[each].bits, default=None)
        faster, smaller = _start(usual, quickest), _start(usual, lowest)
    return {
        "name": name,
        "refusal": refusal and on_screen(refusal),
        "precisions": held,
        "faster": faster,
        "smaller": smaller,
    }


def _start(
    target: Target, precision: str | None, include: Sequence[Layer] = (), pattern: str = _PATTERN
) -> protocol.Start:
    return {
        "format": target.name,
        "pattern": pattern,
        "precision": precision,
        "include": [each.name for each in include],
    }


def _smallest_in_torch(model: Model, ordinary: Target, compact: Target) -> protocol.Start:
    """The ordinary file if it can hold most of the codes, in the lowest precision that it takes at every stop."""
    int4, matrices = PRECISIONS["int4"], [layer for layer in model.layers.values() if len(layer.shape) > 1]
    embeddings, group = ordinary.stored_as_codes(model, _embeddings(model)), int4.groups[0]
    held = [each for each in ordinary.stored_as_codes(model, matrices) if each.kind != "embedding"] + embeddings
    is_most = 2 * sum(each.size for each in held) >= sum(each.size for each in matrices)
    if not held or not is_most or why_refused(model, dict.fromkeys(held, group), int4):
        return _start(compact, int4.name, _embeddings(model))
    if not why_refused(model, dict.fromkeys(held, group) | {held[0]: group // 2}, int4):
        return _start(ordinary, int4.name, embeddings)
    # This model loads only with groups of one size, so whatever is left of each layer's inputs must fill them.
    inputs, step = [each.layout.columns for each in held], group // 2
    if all(each % step == 0 for each in (*inputs, _head_size(model))):
        pattern = _PATTERN if max(inputs) >= _NARROWS_IN_32S else f"{_PATTERN}:{step}"
        return _start(ordinary, int4.name, embeddings, pattern)
    return _start(ordinary, "int8", embeddings)


def _head_size(model: Model) -> int:
    """1 if the config does not say."""
    config = getattr(model.module, "config", None)
    width, heads = getattr(config, "hidden_size", None), getattr(config, "num_attention_heads", None)
    return getattr(config, "head_dim", None) or (
        width // heads if isinstance(width, int) and isinstance(heads, int) else 1
    )


def _embeddings(model: Model) -> list[Layer]:
    least = _EMBEDDINGS_WORTH_ROUNDING * model.total_parameters
    return [layer for layer in model.layers.values() if layer.kind == "embedding" and layer.size > least]
