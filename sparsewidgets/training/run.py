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
from ..errors import Error, counted
from ..loss_scaling.mixed import MixedPrecision
from ..model.layer import Fetch, Layer, Whole
from ..model.live import from_module
from ..numerics import devices
from ..numerics.arrays import Floats
from ..numerics.masks import pack, unpack
from ..numerics.spill import Spill
from ..plans.trained import Trained
from ..pruning.masks import Masks
from ..recovery.descent import Descent
from ..recovery.result import Repair, repaired_model
from ..running.batches import blaming
from ..running.stand_in import trainable_copy
from .experiment import Experiment
from .mask_history import Packed, count_bits
from .methods import Setup
from .pruner import Pruner

COLUMNS = ["loss", "metric", "sparsity", "ever_active", "turnover"]
_EVALUATIONS = 50
MAX_FRAMES = 100
MAX_ROWS, MAX_COLUMNS = 80, 160


def corner(layer: Layer) -> tuple[int, int]:
    return min(layer.layout.outputs, MAX_ROWS), min(layer.layout.columns, MAX_COLUMNS)


@dataclass(frozen=True)
class LayerFrame:
    """One layer in one frame. The counts are of the whole layer, and against the frame before."""

    corner: NDArray[np.uint8]
    active: int
    dropped: int
    grown: int


@dataclass(frozen=True)
class Frame:
    step: int
    layers: Mapping[str, LayerFrame]


class MaskFrames:
    """A corner of each layer's mask, at steps that are spread over the whole run."""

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
        parts = {name: _layer_frame(layer, masks[name], self._last.get(name)) for name, layer in self.layers.items()}
        self.frames, self._before_last, self._last = (*frames, Frame(step, parts)), self._last, masks


def _layer_frame(layer: Layer, mask: NDArray[np.uint8], before: NDArray[np.uint8] | None) -> LayerFrame:
    rows, columns = corner(layer)
    shown, active = pack(layer.layout.matrix(unpack(mask, layer.shape))[:rows, :columns]), count_bits(mask)
    if before is None:
        return LayerFrame(shown, active, 0, 0)
    return LayerFrame(shown, active, count_bits(before & ~mask), count_bits(mask & ~before))


class _QuietPruner(Pruner):
    """A warning from a thread would land under whichever cell is running."""

    _is_quiet = True


class TrainingRun:
    """A failure ends the run. `error` then says why, and what was done is kept."""

    def __init__(self, experiment: Experiment, setup: Setup, name: str, evaluate_every: int | None = None) -> None:
        self.setup, self.name = setup, name
        self.step = 0
        self._evaluated = -1  # the last step at which `evaluate` was called
        self.error: str | None = None
        self.mask_frames: MaskFrames | None = None
        self.warnings: list[str] = []
        self._experiment, self._evaluate_every = experiment, evaluate_every or math.ceil(setup.steps / _EVALUATIONS)
        self._lock = turns.Lock()
        self._rows = array("d")
        self._module: nn.Module | None = None
        self._masks: Packed = {}
        self._state: _TrainingState | None = None

    @property
    def over(self) -> bool:
        return self.error is not None or self.step == self.setup.steps

    @property
    def recorded(self) -> int:
        """The rows of `values`."""
        return len(self._rows) // len(COLUMNS)

    @property
    def metric(self) -> float:
        """The metric of the module as it is now. It is NaN between two evaluations."""
        return self._rows[COLUMNS.index("metric") - len(COLUMNS)] if self._rows else math.nan

    def prepare(self) -> None:
        """Copy the model and make the first cut, unless that is done. This can be cancelled, and tried again."""
        with self._working():
            if self._module is None:
                state = _TrainingState(self._experiment, self.setup)
                self._state, self._module = state, state.module
                layers = from_module(state.module).layers
                selected = {name: layers[name] for name in state.pruner._history.sizes}
                self.mask_frames = MaskFrames(selected, self.setup.steps)
                self._record(state, math.nan, updated=True)

    def advance(self) -> None:
        """One step. It cannot be cancelled halfway."""
        self.prepare()
        with self._working(), progress.listening(lambda label, done: None):
            if (state := self._state) is not None:
                loss = state.learn(self.step)
                updated = state.pruner.step().updated
                self.step += 1
                self._record(state, loss, updated=updated)

    def evaluate(self) -> None:
        """Score a run that has paused between two evaluations, so that its metric is that of its module."""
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

    def trained(self) -> Trained:
        """The model as it is now, which further steps leave alone."""
        with self._lock, self._experiment.model.using_devices():
            module, source, spill = self._begun(), self._experiment.model, Spill()
            now, steps = from_module(module), counted(self.step, "step")
            layers: dict[str, Fetch] = {
                name: spill.add(each.read()) if each.shape else Whole(each.copy().detach)
                for name, each in now.layers.items()
            }
            buffers = {name: devices.for_work(each).clone() for name, each in now.buffers.items()}
        model = repaired_model(source, Repair(layers=layers, buffers=buffers))
        sentence = f"It was trained for {steps} in the TrainingLab, as the run {self.name}."
        return Trained(model, self.setup.recipe, f"trained {steps} ({self.name})", sentence)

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
                if self.over and self._state is not None:
                    # The optimizer's state and the gradients take several times the model's memory.
                    self._state.pruner.close()
                    self._state.module.zero_grad()
                    self._state = None

    def _record(self, state: "_TrainingState", loss: float, *, updated: bool) -> None:
        history, metric = state.pruner._history, math.nan
        if updated and self.mask_frames:
            self._masks, self.warnings = history.newest, state.pruner.warnings
            self.mask_frames.add(self.step, self._masks)
        try:
            if self.over or self.step % self._evaluate_every == 0:
                metric = self._score(state.module)
        finally:
            last = history.last_update
            turnover = last["turnover"] if updated else 0
            self._rows.extend((loss, metric, last["sparsity"], last["ever_active"], turnover))

    def _score(self, module: nn.Module) -> float:
        self._evaluated = self.step
        with torch.no_grad():
            return self._experiment.score(module.eval()) if self._experiment.metric else math.nan


class _TrainingState:
    """The optimizer, the Pruner and the batches, which a run only needs while it is going."""

    def __init__(self, experiment: Experiment, setup: Setup) -> None:
        self._task, self._steps = experiment.task, setup.steps
        self.module = experiment.module(setup)
        parameters = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        with blaming("optimizer"):
            optimizer = experiment.make_optimizer(parameters, lr=setup.learning_rate)
        half = any(parameter.element_size() == 2 for parameter in parameters)
        mixed = MixedPrecision(optimizer) if half else None
        recipe, rewire = setup.pruning
        options: dict[str, Any] = {"rewire": rewire, "data": experiment.sample, "loss": self._task.loss, "history": 1}
        self.pruner = _QuietPruner(self.module, recipe, optimizer, scaler=mixed, sync=False, **options)
        self._descent = Descent(optimizer, mixed, skipped=self.pruner.step)
        self._batches = experiment.batches(setup.recipe.seed)

    def learn(self, step: int) -> float:
        """One step of the optimizer, whose rate falls to 0 over the last quarter of the run. Returns the loss."""
        self.module.train()
        return self._descent.step(self._loss, min(1, 4 * (1 - step / self._steps)))

    def _loss(self) -> torch.Tensor:
        with blaming("Reading data"):
            batch = next(self._batches)
        with blaming("Taking the loss"):
            return self._task.take_loss(self.module, batch)
