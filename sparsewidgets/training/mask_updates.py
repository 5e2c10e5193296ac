"""The masks that a recipe asks for at a step, from the weights as they are then."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from ..analysis.calibration import Calibration
from ..model.layer import Layer, Whole
from ..model.model import Model
from ..numerics.arrays import Ints
from ..plans.plan import Plan
from ..plans.workspace import Workspace
from ..pruning.allocations import ALLOCATIONS
from ..pruning.recipe import Recipe
from ..pruning.schedule import nearest_stop, sparsity_at
from ..tasks.task import Task


class MaskUpdater:
    def __init__(self, recipe: Recipe, task: Task) -> None:
        self._recipe, self.task = recipe, task
        #: For an allocation that scans the model: the first scan's counts, layers × (each stop, then the target).
        self.scanned: Ints | None = None

    def levels(self, step: int) -> list[float]:
        """The sparsity of the unpinned layers, and of each pin. The masks only change when these do."""
        recipe = self._recipe
        return [sparsity_at(recipe.schedule, step, target) for target in (recipe.sparsity, *recipe.pins.values())]

    def plan(self, model: Model, masks: Mapping[str, torch.Tensor], step: int) -> Plan:
        """`masks` are the present ones. What they prune ranks below all else."""
        layers = {name: _seen_through(model.layers[name], mask) for name, mask in masks.items()}
        calibration = Calibration(replace(model, layers={**model.layers, **layers}), self.task)
        recipe, self.task = self._recipe, calibration.task
        workspace = Workspace(calibration)
        if not ALLOCATIONS[recipe.allocation].needs_data:
            return Plan(workspace, recipe, step, workspace.ranking(recipe, all_stops=False))
        if self.scanned is None:
            first = workspace.ranking(recipe)
            self.scanned = np.column_stack([first.table, first.look_up(recipe, None)[0]])
        # A scan can take minutes, so the one that was previewed serves the whole run.
        plan = Plan(workspace, recipe, step, workspace.ranking(replace(recipe, allocation="uniform"), all_stops=False))
        level, free = self.levels(step)[0], plan.ranking.free_rows
        plan.counts[free] = self.scanned[free, -1 if level == recipe.sparsity else nearest_stop(level)]
        return plan


def _seen_through(layer: Layer, mask: torch.Tensor) -> Layer:
    """The layer with zeros exactly where it is pruned. An active weight that happens to be 0 is made tiny."""
    values = layer.read()
    zeros, mask = values == 0, mask.to(values.device)
    if not (zeros == mask).any():
        return layer
    limits = torch.finfo(values.dtype)
    seen = values.masked_fill(zeros, max(2.0**-40, limits.tiny * limits.eps)).masked_fill_(~mask, 0)
    return replace(layer, fetch=Whole(lambda: seen))
