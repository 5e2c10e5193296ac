"""`sw.sensitivity`: what pruning costs in each layer."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from .. import checks
from ..checkpoints.loading import Device, Source
from ..errors import Error
from ..model.placing import with_room
from ..plans.workspace import Workspace
from ..pruning.allocations import SCAN_LEVELS
from ..pruning.ranking import Ranking
from ..pruning.recipe import Recipe, checked_recipe
from ..pruning.scan import scan
from ..running.batches import Loss
from ..tasks.task import Evaluate, Task


@checks.strict_options
def sensitivity(
    module: Source,
    data: Any = None,
    *,
    recipe: Recipe | None = None,
    levels: Iterable[float] | None = None,
    loss: Loss | None = None,
    evaluate: Evaluate | None = None,
    device: Device = None,
) -> pd.DataFrame:
    """Prune each selected layer alone at a few sparsities, and measure what that costs.

    Args:
        module: Anything that `sw.load` takes and that has an architecture.
        data: Examples, or a few batches.
        recipe: It chooses the score, the pattern and the layers.
        levels: The sparsities to try. By default there are five, from 20% to 80% of what the pattern allows.
        loss: A function from a module and a batch to a tensor, for the gradient score.
        evaluate: A function from a module to a number.
        device: Where the work is done, as for `sw.plan`.

    Returns:
        A row per layer and a column per level. The values are `evaluate`'s, or else the divergence from the dense
        model's outputs on `data`.

    Example:
        >>> sw.sensitivity(torch.nn.Linear(4, 2), torch.ones(3, 4), levels=[0, 1]).shape
        (1, 2)
    """
    recipe = replace(
        Recipe() if recipe is None else checked_recipe(recipe), allocation="uniform", repair=False, precision=None
    )
    ranking = Workspace.of(module, Task(data, loss, evaluate), device).ranking(recipe, all_stops=False)
    return sensitivity_of(ranking, levels, use_evaluate=True)


def sensitivity_of(ranking: Ranking, levels: Any = None, *, use_evaluate: bool) -> pd.DataFrame:
    """With `use_evaluate`, the task's own metric is taken if it has one, and otherwise the divergence."""
    use_evaluate = use_evaluate and ranking.calibration.task.evaluate is not None
    highest = ranking.pattern.max_sparsity
    if levels is None:
        levels = [level * highest for level in SCAN_LEVELS]
    levels = [checks.fraction("A level", level) for level in (levels if isinstance(levels, Iterable) else [levels])]
    if not levels or max(levels) > highest:
        raise Error(f"levels must list sparsities from 0 to {highest:g}, the most that {ranking.pattern.name} prunes.")
    run = partial(scan, ranking.calibration, ranking.orders, ranking.pattern, levels, use_evaluate=use_evaluate)
    values = with_room(ranking.model, run)
    table = pd.DataFrame(values, pd.Index(list(ranking.rows), name="layer"), pd.Index(levels, name="sparsity"))
    table.attrs["measure"] = "Metric" if use_evaluate else "Divergence"
    return table
