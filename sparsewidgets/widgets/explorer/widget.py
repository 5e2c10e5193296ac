"""`sw.Explorer`: sparsity and schedule sliders over a real model, with what pruning costs beside them."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import traitlets

from ... import checks
from ...checkpoints.loading import Device, Source, load_for_work
from ...errors import StaleError
from ...model.model import Model
from ...paths import PathLike
from ...plans.defaults import starting_recipe, suited_method
from ...plans.plan import Plan
from ...plans.results import Result, curve_key
from ...pruning.patterns import parse_pattern
from ...pruning.ranking import check_needs, ranking_key
from ...pruning.recipe import Recipe, checked_recipe, suited_to
from ...pruning.selection import select
from ...running.batches import Loss
from ...search.find_sparsity import Found
from ...targets.table import DEFAULT, target_named
from ...tasks.description import Examples
from ...tasks.task import Evaluate, Task
from ..common import opening
from ..common.base import Widget, bundle
from ..common.page import Page
from ..common.refining import Refiner
from ..common.run_export import RunExporter, WriteRun
from ..common.screen import Screen
from ..common.sharing import Share, Sharer, save_page
from ..common.time_left import telling_time_left
from ..common.traits import Checked, Output, output, refusing_trait
from ..common.watching import WeightWatcher
from . import protocol
from .actions.clicks import Clicks
from .actions.companions import Companions
from .actions.distilling import Distiller
from .actions.example_opening import ExampleOpener
from .actions.measurer import Measurer
from .actions.searching import Searcher
from .actions.trained import TrainedResults
from .actions.written import WrittenLog
from .arguments import arguments_code
from .curve_table import curve_table
from .measuring.distilled import check_distilled, undistilled, without_training
from .measuring.quality import drawn_recipe, without_rounding
from .page import explorer_page
from .payloads import costs, tables
from .picture import picture
from .saved import read_saved
from .scene import Scene, State, first_scene

if TYPE_CHECKING:
    import pandas as pd

    from ...search.best import Best
    from ..training_lab import TrainingLab


class Explorer(Widget[protocol.Outputs]):
    """Make a model sparse, smaller or faster with a slider, and see counts and quality follow. It is never changed.

    Args:
        source: Anything that `sw.load` takes. Without one, the demo model is shown, with its data and test accuracy.
        recipe: The recipe to open with, or the path of a saved one or of an export.
        step: The step of the schedule to open at. By default that of the export, or else the target.
        data: Examples, or a few batches, for MACs, the curve of quality, and the methods that run the model.
        loss: `loss(module, batch)`, for the gradient score.
        evaluate: `evaluate(module)` returns your metric. It gets a stand-in, on a background thread. If it draws
            random numbers, as iterating a DataLoader does, it moves the global random state while your cells run.
        device: Where the work is done, as for `sw.plan`. A file or a Hub id gets a CUDA GPU if it fits there.

    Example:
        >>> view = sw.Explorer(torch.nn.Linear(10, 10))
        >>> view.sparsity = 0.8
        >>> view.plan.pruned
        80
    """

    _esm = bundle("explorer.js")
    _css = bundle("explorer.css")

    sparsity = Checked(help="The target, from 0 to 1.").tag(sync=True)
    step = Checked(help="The step of the schedule that is shown. None shows the target.").tag(sync=True)
    layer = Checked(help="The name of the layer whose mask is shown.").tag(sync=True)
    recipe = Checked(help="The recipe on screen.")
    stale = traitlets.Bool(read_only=True, help="Whether the weights have changed since they were read.").tag(sync=True)

    _options: Any = traitlets.Dict().tag(sync=True)
    _viewport = traitlets.Any().tag(sync=True)
    _tab = traitlets.Enum(["shape", "masks", "outputs", "results"], "shape").tag(sync=True)
    # The goal that a narrowed model is shown under. Any other model is "sparse".
    _goal = traitlets.Enum(["smaller", "faster"], "faster").tag(sync=True)
    _format = traitlets.Unicode(DEFAULT).tag(sync=True)
    _prompt = traitlets.Unicode().tag(sync=True)
    # The result from the TrainingLab whose export the Results tab offers.
    _trained = traitlets.Int(None, allow_none=True).tag(sync=True)
    _wants_estimate = traitlets.Bool().tag(sync=True)

    _model = output()
    _table = output()
    _storage = output()
    _grid = output()
    _results = output()
    _earlier = output()
    _exact = output()
    _layer = output()
    _overview = output()
    _detail = output()
    _curve = output()
    _kept = output()
    _remains = output()
    _macs = output()
    _sensitivity = output()
    _found: Output[protocol.Found] = output()
    _written = output()
    _arguments: Output[list[str]] = output()
    _search = output()
    _distilled = output()
    _estimate = output()
    _training = output()
    _notes = output()
    _predictions = output()
    _companions = output()

    @checks.strict_options
    def __init__(
        self,
        source: Source | None = None,
        *,
        recipe: Recipe | PathLike | None = None,
        step: int | None = None,
        data: Any = None,
        loss: Loss | None = None,
        evaluate: Evaluate | None = None,
        device: Device = None,
    ) -> None:
        step = None if step is None else checks.whole("step", step)
        if isinstance(recipe, str | os.PathLike):
            recipe, saved_step = read_saved(recipe)
            step = saved_step if step is None else step
        given = None if recipe is None else checked_recipe(recipe)
        scene = first_scene(source, Task(data, loss, evaluate), device)
        recipe = given or starting_recipe(scene.calibration.task)
        self._was_given_recipe = given is not None
        state, jobs = State(recipe, scene.first_layer(recipe), step=step, format=scene.format_for(recipe)), self._jobs
        self._publish(scene.outputs(state))
        self._scene = self._hold(scene)
        self._show_arguments()
        self._screen = self._own(
            Screen(jobs, state, get_controls=self._get_controls, set_controls=self._set_controls, draw=self._draw)
        )
        options = tables.options(recipe)
        super().__init__(
            recipe=recipe,
            sparsity=recipe.sparsity,
            step=step,
            layer=state.layer,
            _options=options,
            _format=state.format,
        )

        self._measurer = self._own(Measurer(jobs, self._scene, self._publish))
        self._refiner = self._own(Refiner(jobs))
        written = WrittenLog(self._publish)
        self._searcher = Searcher(jobs, self._scene, self._publish, self._measurer, self._show_result)
        self._distiller = Distiller(jobs, self._scene, self._publish, self._measurer, self._show_distilled)
        trained = TrainedResults(jobs, self._scene, self._measurer, written, self._show_trained)
        self._others = self._own(Companions(jobs, self._scene, self._publish, self, trained.add))
        read = partial(load_for_work, device=device)
        self._opener = self._own(opening.ModelOpener(jobs, self.send, self._open, read, self._open_recipe))
        self._example_opener = self._own(
            ExampleOpener(jobs, self.send, lambda: self._scene.get().calibration, self._open_examples)
        )
        self._watcher = self._own(
            WeightWatcher(jobs, lambda: self._scene.value, partial(self.set_trait, "stale"), self._show_arguments)
        )
        self._exporter = RunExporter(jobs, self._publish, self._run_contents)
        self._handlers |= {
            **Clicks(jobs, self._scene, self._publish, self._measurer, written, self._show_found).handlers,
            **self._measurer.handlers,
            **self._refiner.handlers,
            **self._searcher.handlers,
            **self._distiller.handlers,
            **trained.handlers,
            **self._others.handlers,
            **self._opener.handlers,
            **self._example_opener.handlers,
            **self._exporter.handlers,
            **Sharer(jobs, self._publish, self._clicked_page).handlers,
            "refresh": lambda _: jobs.run(opening.LANE, self.refresh, when_busy="restart"),
            "return": self._return_to,
        }
        self._couple(["sparsity", "_options"], self._join_recipe)
        self._couple(["recipe"], self._split_recipe)
        self.observe(self._follow, ["recipe", "step", "layer", "_viewport", "_format", "_goal"])
        self.observe(self._follow_outputs, ["_tab", "_prompt"])
        self.observe(lambda change: self._measurer.follow_estimate(change.new), "_wants_estimate")
        self._screen.update()

    @property
    def plan(self) -> Plan:
        """The `sw.Plan` of what is on screen: the recipe, at the step. It is exact, so on a large model it may wait."""
        scene, state = self._on_screen()
        return scene.plan(state.recipe, state.step)

    @property
    def training_lab(self) -> "TrainingLab | None":
        """The `sw.TrainingLab` that Fine-tune opened, or None before that. Its `model()` is the fine-tuned module."""
        return self._others.lab

    @property
    def curve(self) -> "pd.DataFrame":
        """The points of the present recipe's curve that are there so far: `sparsity` and `metric`."""
        import pandas as pd

        points = self._scene.get().quality.curve(self.plan).points
        table = pd.DataFrame(sorted(points.items()), columns=["sparsity", "metric"])
        table.attrs = self.curves.attrs
        return table

    @property
    def curves(self) -> "pd.DataFrame":
        """The present curve and the kept ones: `recipe`, `kept`, `repaired`, `sparsity`, `metric` and its `error`."""
        return curve_table(self._scene.get().quality, self.plan)

    @property
    def results(self) -> "pd.DataFrame":
        """The Results tab: a row for each model that has been measured so far. `sw.plots.trade_offs` draws it."""
        return self._scene.get().quality.table.table()

    @property
    def best(self) -> "Best | None":
        """The `sw.Best` that Find best chose last, or None before that. New examples leave it as it is."""
        scene = self._scene.get()
        return scene.best or scene.earlier_best

    @checks.strict_options
    def save_html(self, path: PathLike, *, overwrite: bool = False, quote_examples: bool = False) -> Path:
        """Do what Share… does: write one HTML file in which the sliders work without Python or a network.

        The plan on screen is measured first, and repaired if its recipe says so. The page shows some of the weights.

        Args:
            path: The file to write.
            overwrite: Whether a file that is there may be replaced.
            quote_examples: Whether it names your examples and shows up to 40 of them, with what the models answer.

        Returns:
            The file.

        Example:
            >>> view = sw.Explorer(torch.nn.Linear(10, 10), data=torch.randn(8, 10))
            >>> view.save_html("explorer.html").name
            'explorer.html'
        """
        return save_page(partial(self._page, *self._on_screen(), quote_examples), path, overwrite=overwrite)

    @checks.strict_options
    def report(self, path: PathLike, *, overwrite: bool = False, quote_examples: bool = False) -> Path:
        """Write the page of `save_html` without the masks. It then holds no weights, so it can be published.

        Args:
            path: The file to write.
            overwrite: Whether a file that is there may be replaced.
            quote_examples: Whether it names your examples and shows up to 40 of them, with what the models answer.

        Returns:
            The file.
        """
        make = partial(self._page, *self._on_screen(), quote_examples, show_weights=False)
        return save_page(make, path, overwrite=overwrite)

    def keep(self) -> None:
        """Leave the present recipe's curve on the chart, for comparison. The chart holds the last six.

        Example:
            >>> view = sw.Explorer(torch.nn.Linear(10, 10))
            >>> view.keep()
            >>> view.recipe = sw.Recipe(allocation="lamp")
        """
        self._measurer.keep(self.plan)

    def repair(self) -> None:
        """Do what the Repair button does: put `repair=True` in the recipe, repair the plan on screen, and measure it.

        Example:
            >>> view = sw.Explorer(torch.nn.Linear(10, 10), data=torch.randn(256, 10))
            >>> view.repair()
            >>> view.plan.is_repaired
            True
        """
        if not self.recipe.repair:
            self.recipe = replace(self.recipe, repair=True, distill=0)
        self._jobs.run("repair", partial(self._measurer.repair, self.plan))

    @checks.strict_options
    def distill(self, steps: int | None = None, *, minutes: float | None = None) -> None:
        """Do what Distill… does: train the plan on screen to imitate the dense model, and put `distill` in the recipe.

        It blocks. An interrupt ends the training, and keeps the best so far.

        Args:
            steps: How many steps to take at most. With neither limit, those of the recipe, or else the usual number.
            minutes: How long to take at most.

        Example:
            >>> view = sw.Explorer(torch.nn.Linear(10, 10), data=torch.randn(256, 10))
            >>> view.distill(8)
            >>> view.recipe.distill
            8
        """
        scene, plan = self._scene.get(), self.plan
        if steps is None and minutes is None:
            steps = plan.recipe.distill or None
        self._jobs.run("distill", partial(self._distiller.distill, scene, plan, steps, minutes))

    def refresh(self) -> None:
        """Read the weights again, and keep the recipe.

        Example:
            >>> view = sw.Explorer(layer := torch.nn.Linear(10, 10))
            >>> layer.reset_parameters()
            >>> view.refresh()
        """
        self._switch_to(self._scene.get().reopened(), lambda recipe: recipe)

    @checks.strict_options
    def to_tensorboard(self, log_dir: PathLike = "runs", run_name: str | None = None) -> str:
        """Write the plan on screen as a new TensorBoard run.

        Args:
            log_dir: The folder that holds the runs.
            run_name: By default the date and time. A name that is taken gets a number.

        Returns:
            The shell command that opens it.

        Example:
            >>> view = sw.Explorer(torch.nn.Linear(10, 10))
            >>> command = view.to_tensorboard("runs", "half")
        """
        plan = self.plan
        return self._exporter.export(lambda run: run.log(plan), log_dir, run_name)

    def wait(self) -> None:
        """Block until all background work is done: the figures are exact, the curve is measured, and `stale` is set.

        Example:
            >>> view = sw.Explorer(torch.nn.Linear(10, 10))
            >>> view.wait()
            >>> len(view.curve)
            101
        """
        self._screen.wait()  # a change in the browser that fails or is cancelled goes back first
        if self._scene.value is not None:
            with suppress(StaleError):
                self.plan  # noqa: B018 - it finishes a ranking that was cancelled
        self._watcher.check_soon()
        self._jobs.views.use()
        with self._measurer.cells.waited_for():
            self._measurer.catch_up()
            super().wait()

    def __repr__(self) -> str:
        if self._scene.value is None:
            return "<Explorer, closed>"
        scene, state = self._on_screen()
        plan = scene.shown_plan(state)
        model, step = plan.ranking.model, "" if self.step is None else f" at step {self.step:,}"
        kept = f"{plan.parameters_kept:,} of {model.total_parameters:,} parameters kept"
        age = " (out of date)" if self.stale else " (estimated)" if plan.ranking.is_estimate else ""
        return f"{model.name}: {plan.sparsity:.1%} sparsity{step}, {kept}{age}\n{self.recipe!r}"

    def _picture(self) -> bytes:
        with self._screen.lock:
            (scene, state), shown = self._on_screen(), None
            plan = without_training(scene.shown_plan(state))
            with suppress(StaleError):  # the layer's picture was let go, and its weights have changed since
                shown = scene.view(plan.ranking, plan.recipe, state.layer)
        return picture(plan, shown[0] if shown else None, scene.quality, self._format)

    @traitlets.validate("sparsity", "step", "layer", "recipe", "_options")
    def _check(self, proposal: Any) -> Any:
        name, value, scene = proposal["trait"].name, proposal["value"], self._scene.value
        if scene is None or self._screen.setting_controls:
            return value
        with refusing_trait():
            if name == "step":
                return None if value is None else checks.whole("step", value)
            state = self._get_controls()
            if name == "layer":
                value = scene.model.layer(value).name
                state = replace(state, layer=value)
            elif name == "sparsity":
                value = checks.fraction("sparsity", value)
                state = replace(state, recipe=tables.recipe_from(self._options, value))
            else:
                recipe = checked_recipe(value) if name == "recipe" else tables.recipe_from(value, self.sparsity)
                state = replace(state, recipe=recipe)
            # A write from Python is refused before anything hears of it. The browser's only get the quick checks here.
            if not self._jobs.from_browser:
                scene.outputs(state)
            elif ranking_key(state.recipe) != ranking_key(self.recipe) or state.recipe.repair > self.recipe.repair:
                check_needs(scene.calibration, state.recipe)
                if not parse_pattern(state.recipe.pattern).structure:  # its groups take a pass to find
                    select(scene.model, state.recipe)
        return value

    @traitlets.validate("_format")
    def _check_format(self, proposal: Any) -> str:
        with refusing_trait():
            return target_named(proposal["value"]).name

    def _join_recipe(self) -> None:
        self.recipe = tables.recipe_from(self._options, self.sparsity)

    def _split_recipe(self) -> None:
        recipe = self.recipe
        with self.hold_trait_notifications():
            self.sparsity, self._options = recipe.sparsity, tables.options(recipe)

    def _follow(self, change: traitlets.Bunch) -> None:
        is_recipe = change.name == "recipe"
        if is_recipe and curve_key(change.old) != curve_key(change.new):
            self._measurer.give_way_to_ranking()
        elif change.name == "layer":
            self._measurer.give_way_to_picture()
        self._screen.update(restart=is_recipe and ranking_key(change.old) != ranking_key(change.new))

    def _follow_outputs(self, change: traitlets.Bunch) -> None:
        self._measurer.follow_outputs(self._prompt if self._tab == "outputs" else None)

    def _on_screen(self) -> tuple[Scene, State]:
        with self._screen.lock:  # a change of model sets the scene and the recipe under it
            return self._scene.get(), self._get_controls()

    def _get_controls(self) -> State:
        with self._writing():
            return State(self.recipe, self.layer, self._viewport, self.step, self._format, self._goal)

    def _set_controls(self, state: State) -> None:
        with self.hold_trait_notifications():
            self.layer, self.recipe, self._format, self._goal = state.layer, state.recipe, state.format, state.goal

    def _draw(self, state: State) -> None:
        scene = self._scene.get()
        scene.rankings.on_exact = self._screen.redraw_soon
        self._publish(outputs := scene.outputs(state))
        plan = scene.shown_plan(state)
        if outputs["_table"]["isEstimate"]:
            self._refiner.follow((scene, ranking_key(state.recipe)), partial(self._refine, scene, state.recipe))
        else:
            self._refiner.close()
        if self._found.value and not self._measurer.is_on_curve(plan):
            self._publish({"_found": None})
        self._measurer.follow(plan, state.format)

    def _refine(self, scene: Scene, recipe: Recipe) -> None:
        scene.rankings.exact(recipe)
        self._screen.redraw_soon()

    def _run_contents(self, state: protocol.OnScreen) -> WriteRun:
        plan = self._scene.get().clicked_plan(state)
        return lambda run: run.log(check_distilled(plan()))

    def _clicked_page(self, click: Share[protocol.OnScreen]) -> Callable[[], Page]:
        (scene, now), clicked = self._on_screen(), click["state"]
        plan = scene.clicked_plan(clicked)
        state = replace(now, recipe=scene.clicked_recipe(clicked), step=clicked["step"], format=clicked["format"])

        def make() -> Page:
            check_distilled(plan())
            return self._page(scene, state, click["quoteExamples"])

        return make

    def _page(self, scene: Scene, state: State, quote_examples: bool, *, show_weights: bool = True) -> Page:
        with self._measurer.standing_back(), telling_time_left():
            return explorer_page(
                scene, state, quote_examples=quote_examples, show_weights=show_weights, prompt=self._prompt
            )

    def _show_found(self, searched: Plan, found: Found, format: str) -> None:
        with self._screen.lock:  # or another model could be opened in between
            scene = self._scene.get()
            with self.hold_trait_notifications():
                if searched.ranking.model is not scene.model or curve_key(self.recipe) != curve_key(searched.recipe):
                    return
                recipe = replace(self.recipe, sparsity=found.sparsity, distill=0)
                self.recipe, self.step, self._format = recipe, None, format
            self._publish({"_found": costs.found(found, format)})

    def _show_distilled(self, plan: Plan) -> None:
        with self._screen.lock:
            scene, state = self._on_screen()
            if plan.ranking.calibration is scene.calibration and self.step == plan.step:
                began, now = undistilled(plan).recipe, replace(state.recipe, distill=0)
                if without_rounding(now, scene.model) == began:
                    self.recipe = replace(now, distill=plan.recipe.distill)

    def _show_result(self, scene: Scene, result: Result, goal: str | None) -> None:
        with self._screen.lock:
            if scene is self._scene.value:
                # The dense model is the same under any method, so the one on screen stays if it can.
                keeps_method = result.is_dense and not self.recipe.pins
                dense = replace(drawn_recipe(self.recipe, scene.model), repair=self.recipe.repair)
                recipe = replace(dense, sparsity=0, precision=None) if keeps_method else result.recipe
                with self.hold_trait_notifications():
                    self.recipe, self.step, self._format = recipe, result.step, result.format
                    self._goal = goal or self._goal

    def _show_trained(self, number: int) -> None:
        with self.hold_trait_notifications():
            self._tab, self._trained = "results", number

    def _return_to(self, message: protocol.Choose) -> None:
        curves = self._scene.get().quality.kept
        self.recipe = next((kept.recipe for kept in curves if kept.number == message["id"]), self.recipe)

    def _open_recipe(self, path: PathLike) -> None:
        with self.hold_trait_notifications():
            self.recipe, self.step = read_saved(path)

    def _open(self, model: Model) -> None:
        scene = self._scene.get().with_model(model)
        self._switch_to(scene, scene.carried_over)

    def _open_examples(self, examples: Examples, name: str | None) -> None:
        scene = self._scene.get().with_examples(examples, name)
        old_task, task = self._scene.get().calibration.task, scene.calibration.task

        def adapt(recipe: Recipe) -> Recipe:
            """While nobody has chosen the method, the examples bring the one that suits them."""
            suited = suited_method(old_task, recipe.pattern)
            if self._was_given_recipe or any(getattr(recipe, name) != value for name, value in suited.items()):
                return recipe
            is_chosen = recipe.pattern != starting_recipe(old_task).pattern
            pattern = recipe.pattern if is_chosen else starting_recipe(task).pattern
            method: dict[str, Any] = suited_method(task, pattern)
            repair = recipe.repair or suited_to(pattern, method["score"])["repair"]
            return replace(recipe, pattern=pattern, repair=repair, **method)

        self._switch_to(scene, adapt, same_model=True)

    def _show_arguments(self) -> None:
        if (scene := self._scene.value) and (code := arguments_code(scene)) != self._arguments.value:
            self._publish({"_arguments": code})

    def _switch_to(self, scene: Scene, adapt: Callable[[Recipe], Recipe], *, same_model: bool = False) -> None:
        """Show another model. The present one stays until all that can fail has been done."""

        def prepared() -> State:
            recipe = adapt(self._get_controls().recipe)
            layer = self.layer if self.layer in scene.model.layers else scene.first_layer(recipe)
            state = State(recipe, layer, format=scene.format_for(recipe, self._format), goal=self._goal)
            scene.outputs(state)
            return state

        prepared()
        with self._screen.lock:
            state = prepared()  # again, since the user may have moved a control during the ranking
            scene.follow(self._scene.get(), same_model=same_model)
            self._scene.set(scene)
            self._searcher.stop()
            self._distiller.stop()
            self._others.close(keep_runs=same_model)
            self._publish(
                {"_sensitivity": None, "_found": None, "_search": None, "_predictions": None, "_training": None}
            )
            self._screen.show(state)
        self._show_arguments()
        self.set_trait("stale", False)
