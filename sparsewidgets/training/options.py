"""Checks of what a `Pruner` is given."""

from typing import Any

import torch
from torch.optim import Optimizer

from ..errors import Error
from ..loss_scaling.mixed import MixedPrecision
from ..pruning.patterns import parse_pattern
from ..pruning.recipe import Recipe
from .rewiring import Rewire


def checked_optimizer(optimizer: Any) -> Optimizer:
    """The one that really steps. `sw.MixedPrecision` and the trainers' wrappers keep it in `.optimizer`."""
    while isinstance(getattr(optimizer, "optimizer", None), Optimizer):
        optimizer = optimizer.optimizer
    if not isinstance(optimizer, Optimizer):
        raise Error(f"optimizer must be a torch optimizer, not a {type(optimizer).__name__}.")
    return optimizer


def check_recipe(recipe: Recipe) -> None:
    if parse_pattern(recipe.pattern).structure:
        raise Error(
            f"A Pruner masks weights, and the {recipe.pattern} pattern removes parts of the model. Train "
            "sw.plan(module, recipe, data=...).to_module() as you would any other module."
        )
    if recipe.precision:
        raise Error(
            f"A Pruner trains in the module's own dtype, and not in {recipe.precision}. Leave precision out, "
            f"and round the trained module with sw.plan(module, sw.Recipe(0, precision={recipe.precision!r}))."
        )
    if recipe.repair:
        raise Error(
            "A Pruner does not repair, because training refits the kept weights. Use a recipe with repair=False. To "
            "start from repaired weights, first call sw.plan(module, recipe, data=...).apply(module)."
        )


def checked_rewire(rewire: Any, recipe: Recipe) -> Rewire | None:
    if rewire is None:
        return None
    if not isinstance(rewire, Rewire):
        raise Error(f"rewire must be an sw.Rewire, as in sw.Rewire('gradient', every=100), not {rewire!r:.80}.")
    if recipe.pattern != "unstructured":
        raise Error(f"Rewiring moves single weights, which breaks the {recipe.pattern} pattern. Use 'unstructured'.")
    return rewire


def check_companions(scaler: Any, log: Any, optimizer: Optimizer) -> None:
    if scaler is not None and not isinstance(scaler, MixedPrecision | torch.amp.GradScaler):
        raise Error(f"scaler must be an sw.MixedPrecision or a torch.amp.GradScaler, not a {type(scaler).__name__}.")
    if isinstance(scaler, MixedPrecision) and checked_optimizer(scaler) is not optimizer:
        raise Error("The MixedPrecision steps another optimizer than the Pruner's. Give both the same one.")
    if log is not None and not callable(getattr(log, "add_scalar", None)):
        raise Error(f"log must have an add_scalar method, as sw.RunWriter has. A {type(log).__name__} has none.")
