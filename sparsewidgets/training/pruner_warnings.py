"""Two mistakes that would otherwise pass in silence: a run that is too short, and one that lost its Pruner's state."""

import warnings
import weakref
from collections.abc import Mapping

import torch

from ..pruning.recipe import Recipe
from .history import PrunerStatistics

_MAX_LOOSE_ZEROS = 0.01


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
