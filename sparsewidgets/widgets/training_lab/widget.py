"""`sw.TrainingLab`: ways of training a sparse model, live and side by side."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd
import traitlets
from torch import nn

from ... import checks
from ...checkpoints.loading import Device, Source
from ...errors import Error, suggest
from ...precision.settings import positive
from ...pruning.masks import Masks
from ...pruning.recipe import Recipe, checked_recipe
from ...pruning.selection import select
from ...running.batches import Loss
from ...running.task import Evaluate, Task
from ...training.experiment import Experiment, MakeOptimizer
from ...training.mask_frames import corner
from ...training.methods import MAX_STEPS, METHODS, Setup
from ...training.run import Run
from ..common.base import Checked, bundle, output, refusing_trait
from ..common.run_export import WriteRun
from . import payloads, summaries
from .bench import Bench
from .worker import LANE, Worker

USUAL_STEPS = 1000
_SETTINGS = ["method", "recipe", "steps", "learning_rate"]


class TrainingLab(Worker):
    """Trains copies of a model in the background. The model itself is never changed.

    `source` is anything that `sw.load` takes and that can be run; without one, the demo is trained. The run that the
    methods act on is the one whose settings equal the traits. `optimizer` is called as `optimizer(parameters, lr=)`.
    """

    _esm = bundle("training-lab.js")
    _css = bundle("training-lab.css")

    method = Checked(help="dense, one-shot, gradual, static, set or rigl.").tag(sync=True)
    recipe = Checked(help="What to prune.")
    sparsity = Checked(help="The recipe's target, from 0 to 1.").tag(sync=True)
    seed = Checked(help="The recipe's seed. It also orders the batches.").tag(sync=True)
    steps = Checked(help="The length of a run.").tag(sync=True)
    learning_rate = Checked(help="It falls to 0 over the last quarter of a run.").tag(sync=True)

    _task = output()
    _settings = output()

    @checks.strict_options
    def __init__(
        self,
        source: Source | None = None,
        *,
        recipe: Recipe | None = None,
        data: Any = None,
        loss: Loss | None = None,
        evaluate: Evaluate | None = None,
        method: str | None = None,
        steps: int | None = None,
        learning_rate: float | None = None,
        optimizer: MakeOptimizer | None = None,
        evaluate_every: int | None = None,
        device: Device = None,
    ) -> None:
        if method is None:
            method = "gradual" if recipe is None else _method_for(checked_recipe(recipe))
        recipe = Recipe(0.98 if source is None else 0.8, allocation="global") if recipe is None else recipe
        if steps is None:
            steps = _steps_for(checked_recipe(recipe))
        every = None if evaluate_every is None else checks.whole("evaluate_every", evaluate_every, 1)
        experiment = Experiment(source, Task(data, loss, evaluate), optimizer=optimizer, device=device)
        rate = experiment.usual_learning_rate if learning_rate is None else learning_rate
        given = dict(zip(_SETTINGS, (method, recipe, steps, rate), strict=True))
        settings = {name: _checked(name, value) for name, value in given.items()}
        layers = select(experiment.model, recipe).layers
        whole = [layer for layer in layers if corner(layer) == (layer.layout.outputs, layer.layout.columns)]
        layer = max(whole, key=lambda layer: layer.size, default=layers[0]).name
        super().__init__(**settings, sparsity=recipe.sparsity, seed=recipe.seed, layer=layer)
        self._bench = Bench(experiment, every)
        self._publish(_task=payloads.about_task(experiment))
        self.observe(self._join_recipe, ["sparsity", "seed"])
        self.observe(self._split_recipe, "recipe")
        self.observe(self._follow, [*_SETTINGS, "layer"])
        self._follow(None)

    def start(self, *methods: str) -> None:
        """Start or resume the run in the background. With `methods`, one run of each, in turn. See `wait`."""
        setups = [replace(self._setup, method=_checked("method", method)) for method in methods] or [self._setup]
        self._open_bench().request(setups)
        self._choose(setups[0])
        self._work_off_queue()

    def pause(self) -> None:
        """Stop after the present step. Runs that were waiting their turn are dropped."""
        self._open_bench().pause()
        self._finish_step()

    def step(self, count: int = 1) -> None:
        """Pause, and train the run for `count` more steps."""
        count, bench = checks.whole("count", count, 1), self._open_bench()
        self.pause()
        run = self._request_steps(count)
        try:
            self._finish_step()
        except KeyboardInterrupt:
            bench.pause()
            raise
        if run.error:
            raise Error(run.error)

    def reset(self, *, everything: bool = False) -> None:
        """Discard the run, or all runs."""
        bench = self._open_bench()
        chosen = bench.find(self._setup)
        bench.discard([run for run in bench.runs if everything or run is chosen])
        self._publish(_error=None)
        self._show()

    @property
    def runs(self) -> pd.DataFrame:
        """A row per run, with its state and its latest figures."""
        bench = self._open_bench()
        return summaries.results({run: bench.state(run) for run in bench.runs})

    @property
    def history(self) -> pd.DataFrame:
        """A row per run and step: loss, metric, sparsity, ever_active and turnover."""
        return summaries.history(list(self._open_bench().runs))

    def model(self, run: str | None = None) -> nn.Module:
        """A copy of a run's module as trained so far, in eval mode. `run` is a name from `runs`, or a method."""
        return self._run(run).module()

    def masks(self, run: str | None = None) -> Masks:
        """The masks of that module."""
        return self._run(run).masks()

    def close(self) -> None:
        if bench := self._bench:
            self._bench, self._curves, self._filmed = None, {}, ()
            bench.discard(list(bench.runs))
        super().close()

    def _take(self, recipe: Recipe) -> None:
        """Set up a run of another recipe, as a new lab would."""
        with self.hold_trait_notifications():
            self.recipe, self.method, self.steps = recipe, _method_for(recipe), _steps_for(recipe)

    def __repr__(self) -> str:
        if self._bench is None:
            return "<TrainingLab, closed>"
        runs, title = self.runs, f"TrainingLab on {self._bench.experiment.model.name}"
        if runs.empty:
            return f"{title}: {self._setup.name}, {self.steps:,} steps, not started"
        table = runs.drop(columns="method").dropna(axis=1, how="all").fillna({"error": ""})
        return f"{title}\n{table.to_string(float_format='{:.3g}'.format, index_names=False)}"

    def _picture(self) -> bytes:
        return summaries.picture(
            repr(self).split("\n")[0], self.history, payloads.metric_name(self._open_bench().experiment)
        )

    def _run_contents(self) -> WriteRun:
        if (history := self.history).empty:
            raise Error("Nothing is trained yet, so there is nothing to export. Start a run first.")
        return lambda run: run.log(history)

    def _request_steps(self, count: int) -> Run:
        run = self._open_bench().request_steps(self._setup, count)
        self._work_off_queue()
        return run

    def _choose(self, setup: Setup) -> None:
        with self._show_lock:
            # A dense run is the same under other recipes, and looking at it should not undo the user's.
            same_recipe = replace(setup, recipe=self.recipe)
            for name, value in vars(same_recipe if same_recipe.identity == setup.identity else setup).items():
                setattr(self, name, value)

    def _run(self, name: str | None) -> Run:
        bench = self._open_bench()
        named = {run.setup.method: run for run in bench.runs} | {run.name: run for run in bench.runs}
        run = bench.find(self._setup) if name is None else named.get(str(name))
        if run is None:
            missing = "with the present settings" if name is None else f"{name!r:.80}"
            raise Error(f"There is no run {missing}. Start it first.{suggest(str(name or self._setup.name), named)}")
        return run

    def _finish_step(self) -> None:
        if not self._from_browser and LANE in self._lanes:
            self._lanes[LANE].wait()
        self._show()

    @traitlets.validate(*_SETTINGS, "sparsity", "seed", "layer")
    def _check(self, proposal: Any) -> Any:
        name, value = proposal["trait"].name, proposal["value"]
        if self._bench is None:
            return value
        with refusing_trait():
            if name == "layer":
                return self._bench.experiment.model.layer(value).name
            if name in ("sparsity", "seed"):
                checks.number(name, value)  # to a recipe, None means its default
                return getattr(replace(self.recipe, **{name: value}), name)
            if name == "recipe":
                select(self._bench.experiment.model, checked_recipe(value))
            return _checked(name, value)

    def _join_recipe(self, change: Any) -> None:
        self.recipe = replace(self.recipe, sparsity=self.sparsity, seed=self.seed)

    def _split_recipe(self, change: Any) -> None:
        recipe = self.recipe
        with self.hold_trait_notifications():
            self.sparsity, self.seed = recipe.sparsity, recipe.seed

    def _follow(self, change: Any) -> None:
        if self._bench is not None:
            self._setup = Setup(self.method, self.recipe, self.steps, self.learning_rate)
            self._publish(_settings=payloads.about_setup(self._bench.experiment, self._setup))
            self._show()

    def _handle(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        actions: dict[str, Callable[[], object]] = {
            "start": self.start,
            "compare": lambda: self.start(*METHODS),
            "pause": self.pause,
            "step": lambda: self._request_steps(1),
            "reset": self.reset,
            "choose": lambda: self._choose(self._run(message["run"]).setup),
        }
        if action := actions.get(message.get("type", "")):
            action()
        else:
            super()._handle(message, buffers)


def _checked(name: str, value: Any) -> Any:
    if name == "method":
        return checks.choice(name, value, METHODS)
    if name == "steps":
        return checks.whole(name, value, 1, MAX_STEPS)
    return checked_recipe(value) if name == "recipe" else positive(name, value)


def _method_for(recipe: Recipe) -> str:
    return "gradual" if recipe.schedule else "one-shot"


def _steps_for(recipe: Recipe) -> int:
    return min(MAX_STEPS, max(USUAL_STEPS, recipe.schedule.end * 5 // 4 if recipe.schedule else 0))
