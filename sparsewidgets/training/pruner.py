"""`sw.Pruner`: a recipe, followed in the user's own training loop."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from .. import checks
from ..errors import Error
from ..model.layer import Layer
from ..model.live import from_module
from ..numerics.masks import unpack
from ..plans.plan import Plan
from ..plans.warnings import plan_warnings
from ..pruning.masks import Masks
from ..pruning.recipe import Recipe, checked_recipe, to_fields
from ..pruning.selection import select
from ..running.batches import Loss
from ..tasks.task import Task
from .mask_history import History, Packed, PrunerStatistics
from .mask_keeper import MaskKeeper, Ranks
from .mask_updates import MaskUpdater
from .masks import checked_masks
from .pruner_checks import (
    VERSION,
    EarlyEnd,
    check_companions,
    check_settings,
    check_unsharded,
    checked_optimizer,
    checked_rewire,
    current_form,
    for_training,
    warn_of_lost_state,
    with_saved_roles,
)
from .rewiring import Rewire, rewired

if TYPE_CHECKING:
    import pandas as pd


class Pruner:
    """Prunes a module in place as it trains. Call `step()` after each step of the optimizer.

    The masks of step 0 are applied at once.

    Args:
        module: The module that is trained.
        recipe: How to prune, usually with a schedule.
        optimizer: The module's optimizer. Its state for pruned weights is reset.
        rewire: How weights are dropped and regrown, if they are.
        data: A few batches, for the methods that run the model.
        loss: A function from a module and a batch to a tensor, for the gradient score.
        scaler: The `sw.MixedPrecision` or `torch.amp.GradScaler`, so that skipped steps do not count.
        log: Anything with `add_scalar(tag, value, step)`.
        masks: Masks to start from.
        history: How many updates' masks are kept.
        sync: Whether all ranks get the same masks where `torch.distributed` is running.
        state: What `state_dict` returned, to resume a module whose weights are loaded already. No first cut is made.

    Example:
        >>> layer = torch.nn.Linear(10, 10)
        >>> optimizer = torch.optim.SGD(layer.parameters(), 0.1)
        >>> pruner = sw.Pruner(layer, sw.Recipe(0.8, schedule=sw.Schedule("linear", 0, 2)), optimizer)
        >>> for _ in range(2):
        ...     layer(torch.ones(10)).sum().backward()
        ...     optimizer.step()
        ...     print(pruner.step().pruned)
        40
        80
    """

    # A widget shows what there is to say by itself.
    _is_quiet = False

    @checks.strict_options
    def __init__(
        self,
        module: nn.Module,
        recipe: Recipe,
        optimizer: torch.optim.Optimizer,
        *,
        rewire: Rewire | None = None,
        data: Any = None,
        loss: Loss | None = None,
        scaler: Any = None,
        log: Any = None,
        masks: Mapping[str, torch.Tensor] | None = None,
        history: int = 100,
        sync: bool = True,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(module, nn.Module):
            raise Error(f"A Pruner trains a torch.nn.Module, not a {type(module).__name__}. For others use sw.plan.")
        check_unsharded(module)
        self._recipe = recipe = for_training(checked_recipe(recipe))
        self._rewire = checked_rewire(rewire, recipe)
        optimizer, max_snapshots = checked_optimizer(optimizer), checks.whole("history", history, 1)
        check_companions(scaler, log, optimizer)
        self._module, self._scaler, self._step = module, scaler, 0
        self._ranks, self._updater = Ranks(module, sync), MaskUpdater(recipe, Task(data, loss))
        #: Sentences on the last cut: layers that it emptied, or that hold NaN or infinite weights.
        self.warnings: list[str] = []

        model = from_module(module)
        self._masks = {} if masks is None else checked_masks(model, masks)
        if state is None:
            first = self._masks | self._cut(self._updater.plan(model, self._masks, 0))
        else:
            layers = [model.layer(name) for name in current_form(state)["layer"]]
            first = {layer.name: torch.ones(layer.shape, dtype=torch.bool, device=layer.device) for layer in layers}
        self._layers = layers = [layer for layer in model.layers.values() if layer.name in first]
        self._history = History(_counted(layers, module, recipe), max_snapshots)
        self._keeper = MaskKeeper(module, layers, optimizer)
        self._keeper.attach()
        self._masks, self._early_end = {}, EarlyEnd()
        # A resumed run has logged its first step already.
        self._log: Any = log if state is None else None
        self._move_to(0, {layer.name: first[layer.name] for layer in layers})
        if not self._is_quiet:
            counts_steps = bool(recipe.schedule or self._rewire)
            self._keeper.before_first_step = partial(
                warn_of_lost_state, self._keeper.tensors, self._masks, counts_steps
            )
        if state is not None:
            self.load_state_dict(state)
            self._log = log

    def step(self) -> PrunerStatistics:
        """Zero the pruned weights, and update the masks if that is due. A step that was skipped does not count.

        Returns:
            The counts after this step, and whether a mask changed.
        """
        keeper = self._open_keeper()
        keeper.zero_pruned()
        if not keeper.stepped and (keeper.saw_gradients or self._scaler is not None):
            if getattr(self._scaler, "applied", False) is not None:  # None: micro-batches are being gathered
                self._await_step()
            return self.statistics
        step, masks = self._step + 1, {}
        if self._updater.levels(step) != self._updater.levels(self._step):
            masks = self._cut(self._updater.plan(from_module(self._module), self._masks, step))
        if self._rewire and (share := self._rewire.share(step)):
            masks |= self._rewired(self._masks | masks, share, step)
        return self._move_to(step, masks)

    def jump_to(self, step: int) -> PrunerStatistics:
        """Move ahead in the schedule without training, as for a run whose saved state is lost.

        Args:
            step: How many steps count as taken. It cannot be fewer than now.

        Returns:
            The counts after the cut that the schedule asks for at that step.
        """
        self._open_keeper()
        step = checks.whole("step", step, minimum=self._step)
        self._keeper.before_first_step = None
        return self._move_to(step, self._cut(self._updater.plan(from_module(self._module), self._masks, step)))

    @property
    def statistics(self) -> PrunerStatistics:
        """The counts as they stand, without taking a step."""
        self._keeper.check_parameters()
        return self._history.statistics(self._step, updated=False)

    @property
    def masks(self) -> Masks:
        """Copies of the present masks. True is kept."""
        return Masks({name: mask.clone() for name, mask in self._masks.items()})

    @property
    def history(self) -> "pd.DataFrame":
        """A row per update: step, pruned, dropped, grown, ever_active, sparsity and turnover."""
        return self._history.table()

    def masks_at(self, step: int) -> Masks:
        """Look up earlier masks, which are kept for the last `history` updates.

        Args:
            step: The present step, or one before it.

        Returns:
            The masks that held after that step.
        """
        return _unpacked(self._history.at(checks.whole("step", step, maximum=self._step)), self._layers)

    def state_dict(self) -> dict[str, Any]:
        """Plain values and tensors. Save the module's and the optimizer's own beside it."""
        scanned = self._updater.scanned
        own = {"version": VERSION, "step": self._step, "scanned": None if scanned is None else torch.tensor(scanned)}
        return own | self._settings(self._recipe, self._layers) | self._history.state_dict()

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Go on from a saved state. On an error nothing is changed.

        Args:
            saved: What `state_dict` returned, for a Pruner with the same recipe.
        """
        keeper, saved = self._open_keeper(), current_form(saved)
        recipe, layers = with_saved_roles(self._recipe, saved), self._layers
        if recipe != self._recipe:
            model = from_module(self._module)
            names = {*saved["layer"], *(layer.name for layer in select(model, recipe).layers)}
            layers = [layer for layer in model.layers.values() if layer.name in names]
        check_settings(saved, self._settings(recipe, layers))
        try:
            history = self._history.restored(saved, _counted(layers, self._module, recipe))
            step, masks = checks.whole("step", saved["step"]), _unpacked(history.newest, layers)
            scanned = None if saved["scanned"] is None else saved["scanned"].cpu().numpy().copy()
        except (LookupError, AttributeError, TypeError, ValueError, RuntimeError) as error:
            raise Error(f"The saved state is damaged ({error!r:.120}). Use an earlier checkpoint.") from error
        if recipe != self._recipe:
            self._keeper = MaskKeeper(self._module, layers, keeper.optimizer)
            keeper.close()
            self._keeper.attach()
            self._recipe, self._layers, self._updater = recipe, layers, MaskUpdater(recipe, self._updater.task)
        self._history, self._step, self._updater.scanned = history, step, scanned
        self._masks = {name: mask.to(self._keeper.tensors[name].device) for name, mask in masks.items()}
        for name, mask in self._masks.items():
            self._keeper.hold(name, mask, mask)
        self._keeper.before_first_step = None
        self._await_step()

    def close(self) -> None:
        """Let go of the module. Its zeros stay, and are free to change in further training.

        It warns if the schedule has begun and not ended, as it does when it is collected or Python exits.
        """
        self._keeper.close()
        self._early_end.close()

    def __repr__(self) -> str:
        now = self._history.statistics(self._step, updated=False)
        return f"<Pruner at step {now.step:,}: {now.pruned:,} of {now.total:,} weights pruned ({now.sparsity:.1%})>"

    def _open_keeper(self) -> MaskKeeper:
        if not self._keeper.close.alive:
            raise Error("This Pruner is closed, or a newer one has taken over its layers. Use that, or make a new one.")
        self._keeper.check_parameters()
        return self._keeper

    def _settings(self, recipe: Recipe, layers: list[Layer]) -> dict[str, Any]:
        shapes = {layer.name: list(layer.shape) for layer in layers}
        return {"layer": shapes, "recipe": to_fields(recipe), "rewire": self._rewire and asdict(self._rewire)}

    def _cut(self, plan: Plan) -> dict[str, torch.Tensor]:
        """A schedule only ever takes weights away."""
        known, self.warnings = self.warnings, plan_warnings(plan.ranking, plan.counts, nearly_empty=0)
        for sentence in self.warnings:
            if sentence not in known and not self._is_quiet:
                warnings.warn(sentence, stacklevel=3)
        masks = {name: plan.mask(name) for name in plan.masked_layers}
        return masks | {
            name: masks[name] & old.to(masks[name].device) for name, old in self._masks.items() if name in masks
        }

    def _rewired(self, masks: Mapping[str, torch.Tensor], share: float, step: int) -> dict[str, torch.Tensor]:
        keeper, found = self._keeper, {}
        if keeper.dense_gradients is not None and not keeper.saw_gradients:
            raise Error("Growing by gradient needs a backward pass first. Call step() after the optimizer's.")
        for name in self._history.sizes:
            weights, free = keeper.tensors[name], ~self._masks[name]
            if not weights.requires_grad or not free.any():
                continue
            growth: torch.Tensor | str = f"{self._recipe.seed}:{step}:{name}"
            if keeper.dense_gradients is not None:
                own = keeper.dense_gradients.get(name)
                wide = torch.promote_types(weights.dtype, torch.float32)
                growth = self._ranks.summed(torch.zeros_like(weights, dtype=wide) if own is None else own)
                if not growth.any():
                    continue
            found[name] = rewired(weights, masks[name].to(weights.device), free.to(weights.device), share, growth)
        return found

    def _move_to(self, step: int, masks: Mapping[str, torch.Tensor]) -> PrunerStatistics:
        changed = {}
        for name, proposed in masks.items():
            mask = self._ranks.first(proposed)
            old = self._masks[name].to(mask.device) if name in self._masks else None
            if old is None or not torch.equal(mask, old):
                self._keeper.hold(name, mask, mask if old is None else mask & old)
                self._masks[name] = changed[name] = mask
        self._step = step
        self._await_step()
        if changed:
            self._history.record(step, changed)
        now = self._history.statistics(step, updated=bool(changed))
        if not self._is_quiet:
            self._early_end.follow(self._recipe, now)
        if self._log is not None:
            self._write_log(now)
        return now

    def _await_step(self) -> None:
        rewire = self._rewire
        self._keeper.forget(gather=bool(rewire and rewire.growth == "gradient" and rewire.share(self._step + 1)))

    def _write_log(self, now: PrunerStatistics) -> None:
        scalars = {"pruning/sparsity": now.sparsity}
        if now.updated:
            scalars |= {f"pruning/{key}": value for key, value in self._history.last_update.items() if key != "step"}
            scalars |= {f"layer_sparsity/{name}": lost / size for name, (size, lost) in self._history.layers.items()}
        for tag, value in scalars.items():
            self._log.add_scalar(tag, value, now.step)


def _counted(layers: list[Layer], module: nn.Module, recipe: Recipe) -> dict[str, int]:
    """The sizes of the layers that count. A bias that only goes with its channel does not."""
    selected = {layer.name for layer in select(from_module(module), recipe).layers}
    return {layer.name: layer.size for layer in layers if layer.name in selected or layer.kind != "bias"}


def _unpacked(packed: Packed, layers: list[Layer]) -> Masks:
    return Masks({layer.name: unpack(packed[layer.name], layer.shape) for layer in layers})
