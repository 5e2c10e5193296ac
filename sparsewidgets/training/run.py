"""One training run, taken a step at a time."""

import math
from array import array
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

from .. import progress, turns
from ..errors import Error
from ..loss_scaling.mixed import MixedPrecision, global_norm
from ..model.layer import Layer
from ..model.live import from_module
from ..numerics.arrays import Floats
from ..numerics.masks import pack, unpack
from ..pruning.masks import Masks
from ..running.batches import blaming
from ..running.stand_in import trainable_copy
from .experiment import Experiment
from .history import Packed, count_bits
from .methods import Setup
from .pruner import Pruner

COLUMNS = ["loss", "metric", "sparsity", "ever_active", "turnover"]
_EVALUATIONS = 50
MAX_FRAMES = 100
MAX_ROWS, MAX_COLUMNS = 80, 160


def corner(layer: Layer) -> tuple[int, int]:
    return min(layer.layout.outputs, MAX_ROWS), min(layer.layout.columns, MAX_COLUMNS)


@dataclass(frozen=True)
class Still:
    """One layer in one frame. The counts are of the whole layer, and against the frame before."""

    corner: NDArray[np.uint8]
    active: int
    dropped: int
    grown: int


@dataclass(frozen=True)
class Frame:
    step: int
    layers: Mapping[str, Still]


class Film:
    def __init__(self, layers: Mapping[str, Layer], steps: int) -> None:
        self.layers = layers
        self.frames: tuple[Frame, ...] = ()  # replaced whole, because another thread reads it
        self._gap = steps / (MAX_FRAMES - 2)
        self._before_last: Packed = {}
        self._last: Packed = {}

    def add(self, step: int, masks: Packed) -> None:
        """The newest masks are always shown, and give way if they came too soon after those before."""
        frames = self.frames
        if len(frames) > 1 and frames[-1].step - frames[-2].step < self._gap:
            frames, self._last = frames[:-1], self._before_last
        stills = {name: _still(layer, masks[name], self._last.get(name)) for name, layer in self.layers.items()}
        self.frames, self._before_last, self._last = (*frames, Frame(step, stills)), self._last, masks


def _still(layer: Layer, mask: NDArray[np.uint8], before: NDArray[np.uint8] | None) -> Still:
    rows, columns = corner(layer)
    shown, active = pack(layer.layout.matrix(unpack(mask, layer.shape))[:rows, :columns]), count_bits(mask)
    if before is None:
        return Still(shown, active, 0, 0)
    return Still(shown, active, count_bits(before & ~mask), count_bits(mask & ~before))


class _QuietPruner(Pruner):
    """A warning from a thread would land under whichever cell is running."""

    _is_quiet = True


class Run:
    """A failure ends it: `error` then says why, and what was done is kept."""

    def __init__(self, experiment: Experiment, setup: Setup, name: str, evaluate_every: int | None = None) -> None:
        self.setup, self.name = setup, name
        self.step = 0
        self._evaluated = -1  # the last step at which `evaluate` was called
        self.error: str | None = None
        self.film: Film | None = None
        self.warnings: list[str] = []
        self._experiment, self._evaluate_every = experiment, evaluate_every or math.ceil(setup.steps / _EVALUATIONS)
        self._lock = turns.Lock()
        self._rows = array("d")
        self._module: nn.Module | None = None
        self._masks: Packed = {}
        self._trainer: _Trainer | None = None

    @property
    def over(self) -> bool:
        return self.error is not None or self.step == self.setup.steps

    @property
    def recorded(self) -> int:
        """The rows of `values`."""
        return len(self._rows) // len(COLUMNS)

    @property
    def metric(self) -> float:
        """That of the module as it is now. NaN between two evaluations."""
        return self._rows[COLUMNS.index("metric") - len(COLUMNS)] if self._rows else math.nan

    def prepare(self) -> None:
        """Copy the model and make the first cut, unless that is done. This can be cancelled, and tried again."""
        with self._working():
            if self._module is None:
                trainer = _Trainer(self._experiment, self.setup)
                self._trainer, self._module = trainer, trainer.module
                layers = from_module(trainer.module).layers
                self.film = Film({name: layers[name] for name in trainer.pruner._history.sizes}, self.setup.steps)
                self._record(trainer, math.nan, updated=True)

    def advance(self) -> None:
        """One step. It cannot be cancelled halfway."""
        self.prepare()
        with self._working(), progress.listening(lambda label, done: None):
            if (trainer := self._trainer) is not None:
                loss = trainer.learn(self.step)
                updated = trainer.pruner.step().updated
                self.step += 1
                self._record(trainer, loss, updated=updated)

    def evaluate(self) -> None:
        """For a run that comes to rest between two evaluations, so that its metric is that of its module."""
        if self._module is None or self._evaluated == self.step or self.recorded <= self.step:
            return
        with self._working(), progress.listening(lambda label, done: None):
            self._rows[COLUMNS.index("metric") - len(COLUMNS)] = self._score(self._module)

    def values(self) -> Floats:
        """A row per step from 0, in COLUMNS. Safe while another thread trains."""
        return np.array(self._rows[:]).reshape(-1, len(COLUMNS))

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.values(), columns=COLUMNS).rename_axis("step").reset_index()

    def module(self) -> nn.Module:
        with self._lock:
            return trainable_copy(from_module(self._begun()))

    def masks(self) -> Masks:
        with self._lock:
            layers = from_module(self._begun()).layers
            return Masks({name: unpack(packed, layers[name].shape) for name, packed in self._masks.items()})

    def _begun(self) -> nn.Module:
        if self._module is None:
            raise Error(self.error or f"{self.name} has not begun. Call wait() first.")
        return self._module

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._lock, self._experiment.model.using_devices(), torch.inference_mode(False), torch.enable_grad():
            try:
                with blaming("Training"):
                    yield
            except (Error, SystemExit) as error:
                why = str(error) if isinstance(error, Error) else "A function called exit()."
                self.error = self.error or f"{self.name} stopped after step {self.step:,}. {why}"
                raise Error(self.error) from error
            finally:
                if self.over and self._trainer is not None:
                    # The optimizer's state and the gradients take several times the model's memory.
                    self._trainer.pruner.close()
                    self._trainer.module.zero_grad()
                    self._trainer = None

    def _record(self, trainer: "_Trainer", loss: float, *, updated: bool) -> None:
        history, metric = trainer.pruner._history, math.nan
        if updated and self.film:
            self._masks, self.warnings = history.newest, trainer.pruner.warnings
            self.film.add(self.step, self._masks)
        try:
            if self.over or self.step % self._evaluate_every == 0:
                metric = self._score(trainer.module)
        finally:
            last = history.last_update
            self._rows.extend((loss, metric, last["sparsity"], last["ever_active"], last["turnover"] * updated))

    def _score(self, module: nn.Module) -> float:
        self._evaluated = self.step
        with torch.no_grad():
            return self._experiment.score(module.eval()) if self._experiment.metric else math.nan


class _Trainer:
    """What a run only needs while it is going."""

    def __init__(self, experiment: Experiment, setup: Setup) -> None:
        self._task, self._steps = experiment.task, setup.steps
        self.module = experiment.module(setup)
        parameters = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        with blaming("optimizer"):
            self._optimizer = experiment.make_optimizer(parameters, lr=setup.learning_rate)
        half = any(parameter.element_size() == 2 for parameter in parameters)
        self._mixed = MixedPrecision(self._optimizer) if half else None
        recipe, rewire = setup.pruning
        options: dict[str, Any] = {
            "rewire": rewire,
            "data": experiment.sample,
            "loss": self._task.loss,
            "scaler": self._mixed,
        }
        self.pruner = _QuietPruner(self.module, recipe, self._optimizer, history=1, sync=False, **options)
        self._rates = [group["lr"] for group in self._optimizer.param_groups]
        self._batches = experiment.batches(setup.recipe.seed)

    def learn(self, step: int) -> float:
        """One step of the optimizer, whose rate falls to 0 over the last quarter of the run. Returns the loss."""
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * min(1, 4 * (1 - step / self._steps))
        self.module.train()
        while self._mixed:
            self._mixed.backward(loss := self._loss())
            if self._mixed.step():
                return loss.item()
            self.pruner.step()
        self._optimizer.zero_grad()
        (loss := self._loss()).backward()
        gradients = [p.grad for p in self.module.parameters() if p.grad is not None]
        if not math.isfinite(global_norm([g.coalesce().values() if g.is_sparse else g for g in gradients])):
            raise Error("The gradient is NaN or infinite. Lower the learning rate, or check data and loss.")
        self._optimizer.step()
        return loss.item()

    def _loss(self) -> torch.Tensor:
        with blaming("Reading data"):
            batch = next(self._batches)
        with blaming("Taking the loss"):
            loss = self._task.take_loss(self.module, batch)
        if not loss.isfinite():
            raise Error(f"The loss is {'NaN' if loss.isnan() else 'infinite'}. Lower the learning rate, or check data.")
        return loss
