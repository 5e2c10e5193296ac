"""`sw.Scenario`: the gradients that a scaler is run against."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from .. import checks
from ..errors import Error
from ..model.model import Model, ModelSource
from ..running.batches import Loss
from ..tasks.task import Task
from . import gradients, training
from .gradients import Pools, Windows
from .rules import Settings, accepted
from .scaler import LossScaler

NAMES = (*gradients.PRESETS, "digits")
MAX_STEPS = 1_000_000
MAX_GIVEN_STEPS = 100_000
_MAX_TRAINED_STEPS = 10_000


class Scenario:
    """A seeded training run to try a loss scaler on, with `sw.simulate` or `sw.ScalerLab`.

    Args:
        source: One of these:

            - A name: "healthy", "start too high", "spike", "bursts", "diverging", "nan", "vanishing", or "digits",
              which really trains a small model.
            - A list of the steps that overflow, counted from 0, or of one flag per step.
            - A list of unscaled gradients: for each batch a tensor, or a dict or list of tensors.
            - A module, with `data`. A copy of it is trained with Adam, in eval mode.
        steps: The length of the run. The default is 200 for a name, 120 for "digits", 30 for a module, and what
            fits a list.
        seed: The seed of a named scenario.
        data: The batches that a module is trained on.
        loss: A function `loss(module, batch)` for a module.
        learning_rate: Adam's learning rate. The default is 1e-4 for a module, and 3e-3 for "digits".

    Attributes:
        name: A short name.
        about: One sentence on what happens.
        steps: The length of the run.

    Example:
        >>> sw.Scenario("bursts", steps=300, seed=1)
        <Scenario 'bursts', 300 steps>
    """

    @checks.strict_options
    def __init__(
        self,
        source: Any = "healthy",
        *,
        steps: int | None = None,
        seed: int = 0,
        data: Any = None,
        loss: Loss | None = None,
        learning_rate: float | None = None,
    ) -> None:
        self.seed = checks.whole("seed", seed)
        self._story: gradients.Preset | None = None
        self._pools: Pools | None = None
        self._trainee: training.Trainee | None = None
        self._listed: frozenset[int] = frozenset()
        self._settings: Settings = {}
        steps = None if steps is None else checks.whole("steps", steps, 1, MAX_STEPS)
        rate = None if learning_rate is None else checks.positive("learning_rate", learning_rate)
        name = checks.choice("scenario", spelling(source), NAMES) if isinstance(source, str) else None
        is_module = isinstance(source, torch.nn.Module | Model | ModelSource)
        if not is_module and (data is not None or loss is not None or (rate is not None and name != "digits")):
            raise Error("data, loss and learning_rate are for training: pass the module as the first argument.")
        if is_module or name == "digits":
            self.steps = checks.whole("steps", steps or (30 if is_module else 120), 1, _MAX_TRAINED_STEPS)
            with torch.inference_mode(False):
                if name:
                    trainee = training.digits(self.seed, rate or 3e-3)
                else:
                    trainee = training.Trainee(source, Task(data, loss), rate or 1e-4)
            self._trainee, self.name = trainee, name or trainee.name
            self.about = f"Real training of {'a small MLP on the digits' if name else 'a copy of ' + trainee.name}."
            self._settings = {"growth_interval": max(self.steps // 6, 10)} | ({"init_scale": 2.0**24} if name else {})
        elif name:
            self.name, self.steps, self._story = name, steps or 200, gradients.PRESETS[name]
            self.about, self._pools = self._story.about, gradients.preset_pools(self.seed)
            # The frameworks wait 1,000 steps or more to grow, which a short run would never show.
            self._settings = {"growth_interval": min(max(self.steps // 8, 25), 1000)} | (self._story.settings or {})
        else:
            self._take_list(source, steps)

    def scaler(self, rules: str = "torch") -> LossScaler:
        """A scaler with settings that show what this scenario is about. `sw.simulate` uses it by default.

        Args:
            rules: "torch", "deepspeed", "megatron" or "fairseq".

        Returns:
            A new `LossScaler`.

        Example:
            >>> sw.Scenario("start too high").scaler("deepspeed").scale == 2**28
            True
        """
        return LossScaler(rules, **accepted(LossScaler(rules).rules, self._settings))

    def gradients(self, step: int) -> torch.Tensor:
        """The gradients of one step. Scenarios that train, or only list overflows, have none.

        Args:
            step: The step, counted from 0.

        Returns:
            A flat float32 tensor, unscaled and without accumulation.

        Example:
            >>> sw.Scenario("spike").gradients(0).shape
            torch.Size([20000])
        """
        if self._pools is None:
            raise Error(f"The scenario {self.name!r} has no fixed gradients.")
        step = checks.whole("step", step, 0, self.steps - 1)
        if self._story is None:
            return torch.from_numpy(self._pools.values[step].copy())
        factors = gradients.preset_windows(self._story, self._pools, self.steps, self.seed, 1).factor
        return torch.from_numpy(self._pools.values[0] * factors[step])

    def __repr__(self) -> str:
        return f"<Scenario {self.name!r}, {self.steps:,} steps>"

    def _windows(self, accumulate: int) -> Windows | None:
        if self._pools is None:
            return None
        if self._story is None:
            return gradients.given_windows(self._pools, accumulate)
        return gradients.preset_windows(self._story, self._pools, self.steps, self.seed, accumulate)

    def _take_list(self, source: Any, steps: int | None) -> None:
        if isinstance(source, torch.Tensor | np.ndarray):
            source = source.tolist() if source.ndim == 1 else None
        if isinstance(source, Mapping | bytes) or not isinstance(source, Iterable):
            raise Error(
                f"A scenario is a name ({', '.join(NAMES)}), a list of overflow steps or of gradients, or a module."
            )
        items = [item for _, item in zip(range(MAX_STEPS + 1), source, strict=False)]
        if items and isinstance(items[0], torch.Tensor | np.ndarray | Mapping | list | tuple):
            if len(items) > MAX_GIVEN_STEPS or (steps or 0) > len(items):
                raise Error(f"Pass gradients for every step, and for at most {MAX_GIVEN_STEPS:,} steps.")
            self._pools, self.steps = gradients.given_pools(items[:steps]), steps or len(items)
            self.name, self.about = "your gradients", "The gradients that you gave."
            return
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            steps, items = steps or len(items), np.flatnonzero(items).tolist()
        listed = [checks.whole("An overflow step", item, 0, (steps or MAX_STEPS) - 1) for item in items]
        if len(set(listed)) < len(listed):
            raise Error("An overflow step is listed twice. For one flag per step, pass True and False.")
        self.steps = checks.whole("steps", steps or min(max(listed, default=0) + 21, MAX_STEPS), 1, MAX_STEPS)
        self.name, self.about = "your overflows", "Exactly the steps that you listed overflow, whatever the scale."
        self._listed = frozenset(listed)


def spelling(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().lower()


def as_scenario(scenario: Any) -> Scenario:
    return scenario if isinstance(scenario, Scenario) else Scenario(scenario)
