"""Errors and warnings for mistakes in the use of a `Pruner`: in its arguments, its saved state and its run."""

import warnings
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from .. import checks
from ..errors import Error
from ..loss_scaling.mixed import MixedPrecision
from ..model.roles import without_roles
from ..pruning.patterns import parse_pattern
from ..pruning.recipe import Recipe
from ..pruning.recipe_file import upgraded
from .mask_history import PrunerStatistics
from .rewiring import Rewire

VERSION = 3  # that of the recipe which it holds
_MAX_LOOSE_ZEROS = 0.01


def checked_optimizer(optimizer: Any) -> Optimizer:
    """The one that really steps. `sw.MixedPrecision` and the trainers' wrappers keep it in `.optimizer`."""
    while isinstance(getattr(optimizer, "optimizer", None), Optimizer):
        optimizer = optimizer.optimizer
    if not isinstance(optimizer, Optimizer):
        raise Error(f"optimizer must be a torch optimizer, not a {type(optimizer).__name__}.")
    return optimizer


def check_unsharded(module: nn.Module) -> None:
    """FSDP2 and tensor parallelism give each rank a part of a weight, and a mask needs the whole."""
    for name, parameter in module.named_parameters():
        if hasattr(parameter, "device_mesh"):
            raise Error(f"The parameter {name!r} is sharded over processes, so it cannot be pruned. Use DDP.")


def for_training(recipe: Recipe) -> Recipe:
    """The obs score repairs by default, and here training does that."""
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
    if recipe.distill:
        raise Error(
            "A Pruner follows your own loop and loss, so it does not distill. Leave distill out, or let "
            "sw.plan(module, recipe, data=...).to_module() do the training."
        )
    if recipe.repair and recipe.score != "obs":
        raise Error(
            "A Pruner does not repair, because training refits the kept weights. Use a recipe with repair=False. To "
            "start from repaired weights, first call sw.plan(module, recipe, data=...).apply(module)."
        )
    return replace(recipe, repair=False)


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


def current_form(saved: Any) -> Mapping[str, Any]:
    """The state as this version writes it."""
    if not isinstance(saved, Mapping) or saved.get("version") not in range(1, VERSION + 1):
        raise Error(f"Expected what Pruner.state_dict() returned, in version 1 to {VERSION}.")
    if not isinstance(saved.get("recipe"), Mapping) or not isinstance(saved.get("layer"), Mapping):
        raise Error("The saved state is damaged (it lacks its recipe or its layers). Use an earlier checkpoint.")
    return {**saved, "recipe": upgraded(saved["recipe"], saved["version"])}


def with_saved_roles(recipe: Recipe, saved: Mapping[str, Any]) -> Recipe:
    """A run goes on with the layers that it began with, also where the default ones have changed since."""
    chosen = {option: checks.names(option, saved["recipe"].get(option, ())) for option in ("include", "exclude")}
    is_alike = all(without_roles(names) == without_roles(getattr(recipe, option)) for option, names in chosen.items())
    return replace(recipe, include=chosen["include"], exclude=chosen["exclude"]) if is_alike else recipe


def check_settings(saved: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    for key, value in own.items():
        if saved.get(key) != value:
            raise Error(
                f"The saved state has other {key} settings: {saved.get(key)!r:.300}. Make the Pruner as it was "
                "made then. To go on in another way, start a new one with masks=."
            )


class EarlyEnd:
    """Warns once, when it is closed or collected or Python exits, if the schedule was left part of the way."""

    def __init__(self) -> None:
        self._sentences: list[str] = []
        self.close = weakref.finalize(self, _warn, self._sentences)

    def follow(self, recipe: Recipe, now: PrunerStatistics) -> None:
        schedule = recipe.schedule
        self._sentences.clear()
        if schedule and now.step and schedule.sparsity(now.step, 1) < 1:
            self._sentences.append(
                f"Pruning ended after {now.step:,} optimizer steps, at {now.sparsity:.1%} sparsity. The schedule only "
                f"reaches the recipe's {recipe.sparsity:.1%} at step {schedule.end:,}. Train on from a saved state, "
                "or end the schedule sooner. Steps that a loss scaler skips do not count."
            )


def _warn(sentences: list[str]) -> None:
    for sentence in sentences:
        warnings.warn(sentence, stacklevel=4)


def warn_of_lost_state(
    tensors: Mapping[str, torch.Tensor], masks: Mapping[str, torch.Tensor], counts_steps: bool, was_loaded: bool
) -> None:
    """`was_loaded` is whether the optimizer's state was loaded after the Pruner was made."""
    # A layer that is all zeros was initialised that way, and one that is frozen keeps its zeros.
    trained = {name: each for name, each in tensors.items() if each.requires_grad and each.ndim > 1 and each.any()}
    loose = sum(int(((each == 0) & masks[name].to(each.device)).sum()) for name, each in trained.items())
    share = loose / max(sum(each.numel() for each in trained.values()), 1)
    if share > _MAX_LOOSE_ZEROS:
        warnings.warn(
            f"{share:.1%} of the weights are zeros that this Pruner does not hold, so they will grow back. If this "
            "run is resumed, call pruner.load_state_dict too. Otherwise pass masks=sw.masks_from_zeros(module).",
            stacklevel=2,
        )
    elif counts_steps and was_loaded:
        warnings.warn(
            "The optimizer's state was loaded and the Pruner's was not, so the schedule starts again at step 0. Call "
            "pruner.load_state_dict too. To prune afresh, make the Pruner after loading.",
            stacklevel=2,
        )
