"""What the callbacks share: a Pruner that starts, resumes and ends with a trainer's run."""

import inspect
import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from .. import checks
from ..errors import Error
from ..pruning.recipe import Recipe, checked_recipe
from ..pruning.schedule import Schedule
from ..training.masks import masks_from_zeros
from ..training.pruner import Pruner
from ..training.pruner_checks import for_training

_VERSION = 1
_DEFAULT_END = 0.75
# Each update ranks all weights, so a schedule of ours has about this many however long the run is.
_UPDATES = 50
_FROM_THE_TRAINER = ("module", "recipe", "optimizer", "scaler", "state")
_PRUNER_OPTIONS = [name for name in inspect.signature(Pruner).parameters if name not in _FROM_THE_TRAINER]


class PrunedRun:
    """`trainer_step` is the trainer's own count, which includes the steps that a loss scaler skipped."""

    def __init__(self, recipe: Recipe, start: float | None, end: float | None, options: Mapping[str, Any]) -> None:
        self._recipe = for_training(checked_recipe(recipe))
        checks.known_options("PruningCallback", options, ["start", "end", *_PRUNER_OPTIONS])
        # Every mask that is kept goes into every checkpoint.
        self._options: dict[str, Any] = {"history": 1, **options}
        self._fractions = None if start is None and end is None else _checked_fractions(start, end)
        self.pruner: Pruner | None = None

    def begin(
        self, module: nn.Module, optimizer: Any, scaler: Any, trainer_step: int, steps: float, saved: Any
    ) -> None:
        """`steps` is the length of the whole run, and `saved` what `state_dict` put in the checkpoint, if anything."""
        state = _pruner_state(saved, trainer_step)
        recipe, options = self._scheduled(steps, state), dict(self._options)
        is_lost = bool(trainer_step) and state is None
        if is_lost:
            zeros = masks_from_zeros(module, include=recipe.include, exclude=recipe.exclude)
            options["masks"] = {name: mask for name, mask in zeros.items() if mask.any()}
        scaler = scaler if isinstance(scaler, torch.amp.GradScaler) else None
        self.pruner = Pruner(module, recipe, optimizer, scaler=scaler, state=state, **options)
        if is_lost:
            warnings.warn(
                f"Training resumes at step {trainer_step:,} from a checkpoint without the Pruner's state. The zeros "
                "in the weights are taken as the masks, and the schedule goes on from that step, at "
                f"{self.pruner.jump_to(trainer_step).sparsity:.1%} sparsity. This may differ from an unbroken run.",
                stacklevel=2,
            )
        if recipe.schedule and 0 < steps < recipe.schedule.end and recipe.schedule.kind != "constant":
            warnings.warn(
                f"This run has {steps:,} optimizer steps, and the schedule ends at step {recipe.schedule.end:,}, so "
                f"it will stop at {recipe.schedule.sparsity(int(steps), recipe.sparsity):.1%} sparsity, not "
                f"{recipe.sparsity:.1%}. Pass end={_DEFAULT_END} to the PruningCallback to fit the schedule to it.",
                stacklevel=2,
            )

    def state_dict(self, trainer_step: int) -> dict[str, Any]:
        if self.pruner is None:
            return {}
        return {"version": _VERSION, "trainer_step": trainer_step, "pruner": self.pruner.state_dict()}

    def _scheduled(self, steps: float, state: Mapping[str, Any] | None) -> Recipe:
        recipe = self._recipe
        if self._fractions is None:
            return recipe
        if state is not None and state["recipe"]["schedule"]:
            # A run that is made longer on resuming keeps the steps that it began with.
            return replace(recipe, schedule=Schedule(**state["recipe"]["schedule"]))
        if not 0 < steps < math.inf:
            raise Error(
                "start and end are fractions of the run, and the trainer does not know its length. Set max_steps, or "
                "leave them out and give the recipe a schedule in steps."
            )
        start, end = (round(fraction * steps) for fraction in self._fractions)
        shape = recipe.schedule or Schedule("cubic", every=max((end - start) // _UPDATES, 1))
        return replace(recipe, schedule=replace(shape, start=start, end=end))


def sharding_error(name: str) -> Error:
    return Error(f"A PruningCallback cannot prune under {name}, which shards the weights. Use DDP.")


def _checked_fractions(start: float | None, end: float | None) -> tuple[float, float]:
    first = 0.0 if start is None else checks.fraction("start", start)
    last = _DEFAULT_END if end is None else checks.fraction("end", end)
    if last < first:
        raise Error(f"end ({last:g}) is before start ({first:g}). Both are fractions of the run, from 0 to 1.")
    return first, last


def _pruner_state(saved: Any, trainer_step: int) -> Mapping[str, Any] | None:
    """A state from another step was carried along by a run without the callback, and does not fit these weights."""
    if not saved:
        return None
    if saved.get("version") != _VERSION:
        raise Error(f"The checkpoint's pruning state has version {saved.get('version')!r:.20}. Upgrade sparsewidgets.")
    return saved["pruner"] if saved["trainer_step"] == trainer_step else None
