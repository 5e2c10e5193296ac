"""Pruning inside the Hugging Face Trainer."""

import inspect
import os
import warnings
from typing import Any

from torch import nn
from torch.utils.hooks import RemovableHandle

from ..checkpoints.transformers_adapter.internals import callback_handler_class
from ..model.live import from_module
from ..pruning.recipe import Recipe
from ..training.pruner import Pruner
from ..training.pruner_checks import checked_optimizer
from .pruned_run import PrunedRun, sharding_error

try:
    from transformers import TrainerCallback
except ModuleNotFoundError as error:
    error.add_note("This callback needs the transformers extra. Run: pip install transformers")
    raise

# The Trainer does not tell a callback which checkpoint it resumes from. So the state travels in optimizer.pt, as a
# setting of the first parameter group, which torch restores whatever its name.
_KEY = "sparsewidgets"
# Each is asked for in the TrainingArguments, or by `accelerate launch`, which only sets a variable.
_SHARDING = {"DeepSpeed": "deepspeed", "FSDP": "fsdp", "Megatron-LM": "megatron_lm"}


class PruningCallback(TrainerCallback):
    """Prunes the model as a `transformers.Trainer` trains it, and adds `sparsity` to the Trainer's logs.

    Args:
        recipe: How to prune.
        start: The fraction of the run after which the sparsity starts to rise. By default 0, if `end` is given.
        end: The fraction of the run at which it reaches the target. By default 0.75, if `start` is given. With
            neither, the recipe's own schedule holds.
        **options: `rewire`, `data`, `loss`, `log`, `masks`, `history` and `sync`, as for `sw.Pruner`.
    """

    def __init__(self, recipe: Recipe, *, start: float | None = None, end: float | None = None, **options: Any) -> None:
        self._run = PrunedRun(recipe, start, end, options)
        self._saving: RemovableHandle | None = None

    @property
    def pruner(self) -> Pruner | None:
        """The run's `sw.Pruner`, with its masks and history. None until training begins."""
        return self._run.pruner

    def on_train_begin(
        self, args: Any, state: Any, control: Any, *, model: nn.Module, optimizer: Any, **_: Any
    ) -> None:
        for name, key in _SHARDING.items():
            if getattr(args, key, None) or os.environ.get(f"ACCELERATE_USE_{key.upper()}", "").lower() == "true":
                raise sharding_error(name)
        scaler, optimizer = getattr(optimizer, "scaler", None), checked_optimizer(optimizer)
        saved = optimizer.param_groups[0].pop(_KEY, None)
        self._run.begin(model, optimizer, scaler, state.global_step, state.max_steps, saved)

        def add_state(_: Any, packed: dict[str, Any]) -> None:
            packed["param_groups"][0][_KEY] = self._run.state_dict(state.global_step)

        if self._saving:
            self._saving.remove()
        self._saving = optimizer.register_state_dict_post_hook(add_state)
        self._go_first()

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.pruner:
            self.pruner.step()

    def on_log(self, args: Any, state: Any, control: Any, *, logs: dict[str, float], **_: Any) -> None:
        if self.pruner and "loss" in logs:
            # The Trainer has made its own copy of the entry by now.
            logs["sparsity"] = state.log_history[-1]["sparsity"] = self.pruner.statistics.sparsity

    def on_train_end(self, args: Any, state: Any, control: Any, *, model: nn.Module, **_: Any) -> None:
        if not self.pruner:
            return
        self.pruner.close()
        if args.load_best_model_at_end and state.best_model_checkpoint:
            layers, now = from_module(model).layers, self.pruner.statistics
            share = sum(int((layers[name].read() == 0).sum()) for name in now.layers.index) / now.total
            if share < now.sparsity:
                warnings.warn(
                    f"load_best_model_at_end went back to {state.best_model_checkpoint}, which has {share:.1%} "
                    f"sparsity, not {now.sparsity:.1%}. Turn it off, or load a checkpoint from after the schedule.",
                    stacklevel=2,
                )

    def _go_first(self) -> None:
        """Reporters such as TensorBoard are called before a user's callbacks, and so would never see `sparsity`.

        A callback is given no way to the list that it is on, but its caller holds it.
        """
        for caller in inspect.stack(0):
            if isinstance(handler := caller.frame.f_locals.get("self"), callback_handler_class()):
                handler.callbacks = sorted(handler.callbacks, key=lambda each: each is not self)
                return
