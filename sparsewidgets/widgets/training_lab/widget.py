"""`sw.TrainingLab`: ways of training a sparse model, live and side by side."""

from dataclasses import replace
from typing import Any

import pandas as pd
import traitlets
from torch import nn

from ... import checks
from ...checkpoints.loading import Device, Source
from ...errors import Error, suggest
from ...model.sentence_wrapper import as_given
from ...paths import PathLike
from ...pruning.masks import Masks
from ...pruning.recipe import Recipe, checked_recipe
from ...pruning.selection import select
from ...running.batches import Loss
from ...tasks.task import Evaluate, Task
from ...training.experiment import Experiment, MakeOptimizer
from ...training.methods import METHODS, Setup
from ...training.run import TrainingRun, corner
from ..common.base import Widget, bundle
from ..common.messages import Status
from ..common.run_export import RunExporter, WriteRun
from ..common.screen import Screen
from ..common.traits import Checked, output, refusing_trait
from . import payloads, protocol, settings, summaries
from .hand_back import HandBack
from .trainer import Controls, RunQueue, Trainer

_SETTINGS = ["method", "recipe", "steps", "learning_rate"]


class TrainingLab(Widget[protocol.Outputs]):
    """Train copies of a model in the background. The model itself is never changed.

    The run that the methods act on is the one whose settings equal the traits.

    Args:
        source: Anything that `sw.load` takes and that can be run. Without one, the demo is trained.
        recipe: What to prune. Under width or depth, the model is narrowed first, and the smaller one is trained.
            Without a recipe or a method, a model that is narrowed or sparse already is trained as it is.
        data: The training batches.
        loss: `loss(module, batch)`.
        evaluate: `evaluate(module)` returns your metric.
        method: "dense", "one-shot", "gradual", "static", "set" or "rigl". By default, the one that fits the recipe.
        steps: The length of a run. By default 1,000, or enough for the recipe's schedule.
        learning_rate: It falls to 0 over the last quarter of a run.
        optimizer: It is called as `optimizer(parameters, lr=)`.
        evaluate_every: The steps between calls of `evaluate`.
        device: Where to train.

    Example:
        >>> lab = sw.TrainingLab(recipe=sw.Recipe(0.9), steps=10)
        >>> lab.start()
        >>> lab.wait()
        >>> lab.runs["state"].to_dict()
        {'One-shot 90%': 'done'}
    """

    _esm = bundle("training-lab.js")
    _css = bundle("training-lab.css")

    method = Checked(help="dense, one-shot, gradual, static, set or rigl.").tag(sync=True)
    recipe = Checked(help="What to prune.")
    sparsity = Checked(help="The recipe's target, from 0 to 1.").tag(sync=True)
    seed = Checked(help="The recipe's seed. It also orders the batches.").tag(sync=True)
    steps = Checked(help="The length of a run.").tag(sync=True)
    learning_rate = Checked(help="It falls to 0 over the last quarter of a run.").tag(sync=True)
    layer = Checked(help="The name of the layer whose mask is shown.").tag(sync=True)

    _task = output()
    _settings = output()
    _runs = output()
    _frames = output()
    _handed_back = output()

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
        narrowing = recipe if recipe is not None and settings.narrows(checked_recipe(recipe)) else None
        if narrowing is not None:
            recipe = None
            settings.checked("recipe", Recipe(0, precision=narrowing.precision))
        every = None if evaluate_every is None else checks.whole("evaluate_every", evaluate_every, 1)
        task = Task(data, loss, evaluate)
        experiment = Experiment(source, task, narrowing=narrowing, optimizer=optimizer, device=device)
        if recipe is None and method is None:
            method, recipe = settings.usual_pruning(experiment)
        recipe = settings.usual_recipe(experiment) if recipe is None else recipe
        method = settings.method_for(recipe) if method is None else method
        steps = settings.steps_for(recipe) if steps is None else steps
        rate = experiment.usual_learning_rate if learning_rate is None else learning_rate
        setup = settings.checked_setup(method=method, recipe=recipe, steps=steps, learning_rate=rate)
        layers = select(experiment.model, recipe).layers
        whole = [layer for layer in layers if corner(layer) == (layer.layout.outputs, layer.layout.columns)]
        controls = Controls(setup, max(whole, key=lambda layer: layer.size, default=layers[0]).name)
        jobs = self._jobs
        self._queue = self._hold(RunQueue(experiment, every))
        trainer = self._trainer = self._own(Trainer(jobs, self._queue, self._publish, self._choose, controls))
        self._screen = self._own(
            Screen(
                jobs, controls, get_controls=self._get_controls, set_controls=self._set_controls, draw=trainer.look_at
            )
        )
        self._publish({"_task": payloads.about_task(experiment)})
        trainer.look_at(controls)
        super().__init__(**vars(setup), sparsity=recipe.sparsity, seed=recipe.seed, layer=controls.layer)

        self._exporter = RunExporter(jobs, self._publish, self._run_contents)
        self._hand_back = HandBack(jobs, self._publish, self._find_run)
        self._handlers |= {
            **self._hand_back.handlers,
            **self._exporter.handlers,
            "start": lambda click: self._start(self._clicked(click)),
            "compare": lambda click: self._start(self._clicked(click), *METHODS),
            "step": lambda click: self._request_steps(self._clicked(click), 1),
            "reset": lambda click: self._reset(self._clicked(click)),
            "pause": lambda _: self.pause(),
            "choose": self._choose_by_name,
        }
        self._couple(["sparsity", "seed"], self._join_recipe)
        self._couple(["recipe"], self._split_recipe)
        self.observe(self._follow, [*_SETTINGS, "layer"])

    def start(self, *methods: str) -> None:
        """Start or resume the run in the background. `wait` blocks until it is done.

        Args:
            methods: With these, one run of each is trained in turn, with the other settings as they are.

        Example:
            >>> lab = sw.TrainingLab(steps=10)
            >>> lab.start("dense", "rigl")
            >>> lab.wait()
        """
        self._start(self._setup(), *methods)

    def pause(self) -> None:
        """Stop after the present step, and evaluate the module there. Runs that were waiting their turn are dropped.

        Example:
            >>> lab = sw.TrainingLab()
            >>> lab.start()
            >>> lab.pause()
        """
        self._queue.get().pause()
        self._trainer.finish_step()

    def step(self, count: int = 1) -> None:
        """Pause, and train the run a little further. This blocks until it has.

        Args:
            count: The number of steps.

        Example:
            >>> lab = sw.TrainingLab()
            >>> lab.step(3)
            >>> lab.runs["step"].tolist()
            [3]
        """
        count, queue = checks.whole("count", count, 1), self._queue.get()
        self.pause()
        run = self._request_steps(self._setup(), count)
        try:
            self._trainer.finish_step()
        except KeyboardInterrupt:
            queue.pause()
            raise
        if run.error:
            raise Error(run.error)

    def reset(self, *, everything: bool = False) -> None:
        """Discard the run.

        Args:
            everything: Discard all runs.

        Example:
            >>> lab = sw.TrainingLab()
            >>> lab.step()
            >>> lab.reset()
            >>> lab.runs.empty
            True
        """
        self._reset(None if everything else self._setup())

    @property
    def runs(self) -> pd.DataFrame:
        """A row per run, with its state and its latest figures."""
        queue = self._queue.get()
        return summaries.results({run: queue.state(run) for run in queue.runs})

    @property
    def history(self) -> pd.DataFrame:
        """A row per run and step: loss, metric, sparsity, ever_active and turnover."""
        return summaries.history(list(self._queue.get().runs))

    def model(self, run: str | None = None) -> nn.Module:
        """Take a run's module out of the lab.

        Args:
            run: A name from `runs`, or a method. By default, the run with the present settings.

        Returns:
            A copy of the module at its latest step, in eval mode. Earlier steps are not kept.

        Example:
            >>> lab = sw.TrainingLab()
            >>> lab.step()
            >>> lab.model().training
            False
        """
        return as_given(self._find_run(run).module())

    def masks(self, run: str | None = None) -> Masks:
        """Take a run's masks out of the lab.

        Args:
            run: As for `model`.

        Returns:
            The masks of that module, by layer: True where a weight is kept.

        Example:
            >>> lab = sw.TrainingLab()
            >>> lab.step()
            >>> lab.masks()["fc2.weight"].shape
            torch.Size([10, 64])
        """
        return self._find_run(run).masks()

    @checks.strict_options
    def to_tensorboard(self, log_dir: PathLike = "runs", run_name: str | None = None) -> str:
        """Write the history of every run to TensorBoard.

        Args:
            log_dir: The folder that holds the runs.
            run_name: By default the date and time. A name that is taken gets a number.

        Returns:
            The shell command that opens it.

        Example:
            >>> lab = sw.TrainingLab()
            >>> lab.step()
            >>> command = lab.to_tensorboard("runs", "lab")
        """
        return self._exporter.export(self._run_contents(), log_dir, run_name)

    def __repr__(self) -> str:
        if (queue := self._queue.value) is None:
            return "<TrainingLab, closed>"
        runs, title = self.runs, f"TrainingLab on {queue.experiment.model.name}"
        if runs.empty:
            return f"{title}: {self._setup().name}, {self.steps:,} steps, not started"
        table = runs.drop(columns="method").dropna(axis=1, how="all").fillna({"error": ""})
        return f"{title}\n{table.to_string(float_format='{:.3g}'.format, index_names=False)}"

    def _picture(self) -> bytes:
        metric = self._queue.get().experiment.metric
        return summaries.picture(repr(self).split("\n")[0], self.history, metric.name if metric else None)

    @traitlets.validate(*_SETTINGS, "sparsity", "seed", "layer")
    def _check(self, proposal: Any) -> Any:
        name, value, queue = proposal["trait"].name, proposal["value"], self._queue.value
        if queue is None:
            return value
        with refusing_trait():
            if name == "layer":
                return queue.experiment.model.layer(value).name
            if name in ("sparsity", "seed"):
                checks.number(name, value)  # to a recipe, None means its default
                return getattr(replace(self.recipe, **{name: value}), name)
            if name == "recipe":
                select(queue.experiment.model, checked_recipe(value))
            return settings.checked(name, value)

    def _join_recipe(self) -> None:
        self.recipe = replace(self.recipe, sparsity=self.sparsity, seed=self.seed)

    def _split_recipe(self) -> None:
        recipe = self.recipe
        with self.hold_trait_notifications():
            self.sparsity, self.seed = recipe.sparsity, recipe.seed

    def _follow(self, change: traitlets.Bunch) -> None:
        self._screen.update()

    def _setup(self) -> Setup:
        return Setup(self.method, self.recipe, self.steps, self.learning_rate)

    def _get_controls(self) -> Controls:
        return Controls(self._setup(), self.layer)

    def _set_controls(self, controls: Controls) -> None:
        for name, value in {**vars(controls.setup), "layer": controls.layer}.items():
            setattr(self, name, value)

    def _clicked(self, click: protocol.Click) -> Setup:
        return settings.clicked_setup(click["state"], self.recipe)

    def _start(self, setup: Setup, *methods: str) -> None:
        setups = [replace(setup, method=settings.checked("method", method)) for method in methods] or [setup]
        self._queue.get().request(setups)
        self._choose(setups[0])
        self._trainer.start()

    def _request_steps(self, setup: Setup, count: int) -> TrainingRun:
        run = self._queue.get().request_steps(setup, count)
        self._choose(setup)
        self._trainer.start()
        return run

    def _reset(self, setup: Setup | None) -> None:
        """None discards every run."""
        queue = self._queue.get()
        queue.discard([run for run in queue.runs if setup is None or run is queue.find(setup)])
        self._publish(Status(_error=None, _exported=None))
        self._trainer.show()

    def _choose(self, setup: Setup) -> None:
        # A dense run is the same under other recipes, and looking at it should not undo the user's.
        same_recipe = replace(setup, recipe=self.recipe)
        self._screen.show(Controls(same_recipe if same_recipe.identity == setup.identity else setup, self.layer))

    def _choose_by_name(self, message: protocol.Choose) -> None:
        self._choose(self._find_run(message["run"]).setup)

    def _find_run(self, name: str | None) -> TrainingRun:
        queue, setup = self._queue.get(), self._setup()
        named = {run.setup.method: run for run in queue.runs} | {run.name: run for run in queue.runs}
        run = queue.find(setup) if name is None else named.get(str(name))
        if run is None:
            missing = "with the present settings" if name is None else f"{name!r:.80}"
            raise Error(f"There is no run {missing}. Start it first.{suggest(str(name or setup.name), named)}")
        return run

    def _run_contents(self, state: protocol.OnScreen | None = None) -> WriteRun:
        """Every run is written, so the settings on screen do not matter."""
        if (history := self.history).empty:
            raise Error("Nothing is trained yet, so there is nothing to export. Start a run first.")
        return lambda run: run.log(history)
