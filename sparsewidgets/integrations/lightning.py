"""Pruning inside Lightning's Trainer."""

from typing import Any

from ..errors import Error
from ..pruning.recipe import Recipe
from ..training.pruner import Pruner
from .pruned_run import PrunedRun, sharding_error

try:
    from lightning.pytorch import Callback, LightningModule, Trainer
    from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy
except ModuleNotFoundError as error:
    error.add_note("This callback needs the lightning extra. Run: pip install lightning")
    raise


class PruningCallback(Callback):
    """Prunes the module as a `lightning.Trainer` fits it, and logs `sparsity`.

    Args:
        recipe: How to prune. Layers are named as in the LightningModule's `named_parameters()`.
        start: The fraction of the run after which the sparsity starts to rise. By default 0, if `end` is given.
        end: The fraction of the run at which it reaches the target. By default 0.75, if `start` is given. With
            neither, the recipe's own schedule holds.
        **options: `rewire`, `data`, `loss`, `log`, `masks`, `history` and `sync`, as for `sw.Pruner`.
    """

    def __init__(self, recipe: Recipe, *, start: float | None = None, end: float | None = None, **options: Any) -> None:
        self._run = PrunedRun(recipe, start, end, options)
        self._trainer_step = 0
        self._loaded: dict[str, Any] = {}

    @property
    def pruner(self) -> Pruner | None:
        """The run's `sw.Pruner`, with its masks and history. None until training begins."""
        return self._run.pruner

    @property
    def state_key(self) -> str:
        """Optuna's callback has the same class name."""
        return "sparsewidgets.PruningCallback"

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if stage == "fit" and isinstance(trainer.strategy, DeepSpeedStrategy | FSDPStrategy | ModelParallelStrategy):
            raise sharding_error(type(trainer.strategy).__name__)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if len(trainer.optimizers) != 1:
            raise Error(
                f"A PruningCallback follows one optimizer, and this module has {len(trainer.optimizers)}. Make an "
                "sw.Pruner in on_train_start, and call its step() after that optimizer's."
            )
        # A second call of fit goes on from where the first ended.
        saved = self.state_dict() if trainer.global_step else None
        scaler, steps = getattr(trainer.precision_plugin, "scaler", None), trainer.estimated_stepping_batches
        self._run.begin(module, trainer.optimizers[0], scaler, trainer.global_step, steps, saved)
        self._trainer_step, self._loaded = trainer.global_step, {}

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if not self.pruner:
            return
        if trainer.global_step != self._trainer_step:  # it stands still while micro-batches are gathered
            self._trainer_step = trainer.global_step
            self.pruner.step()
        module.log("sparsity", self.pruner.statistics.sparsity, on_step=True, on_epoch=False, prog_bar=True)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self.pruner:
            self.pruner.close()

    def state_dict(self) -> dict[str, Any]:
        return self._loaded or self._run.state_dict(self._trainer_step)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._loaded = state_dict
