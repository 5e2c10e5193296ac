"""`sw.Explorer`: sparsity and schedule sliders over a real model, with what pruning costs beside them."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ... import checks, demo, progress
from ...checkpoints.loading import Device, Source, load
from ...errors import Error
from ...evaluation.search import highest_within, lowest_that_fits
from ...model.model import Model
from ...paths import PathLike, unquote
from ...pruning.calibration import Calibration
from ...pruning.plan import Plan
from ...pruning.ranking import check_needs
from ...pruning.recipe import Recipe, checked_recipe
from ...running.batches import Loss
from ...running.task import Evaluate, Task
from ..common.base import bundle, output
from ..common.opening import OpeningWidget
from ..common.run_export import RunExport, WriteRun
from . import cost_payloads
from .companions import Companions
from .picture import picture
from .quality import curve_key
from .scene import Scene
from .state import RecipeWidget

if TYPE_CHECKING:
    import pandas as pd

_DEMO_SAMPLES = 256
# Seconds for which measuring gives way. A drag ends its hold itself, unless that word gets lost.
_HOLD_FOR_DRAG, _HOLD_FOR_PICTURE = 20.0, 0.5


class Explorer(RecipeWidget, OpeningWidget, RunExport):
    """Drag sparsity and schedule sliders, and see masks, exact counts and quality follow. The model is never changed.

    `source` is anything that `sw.load` takes; without one, the demo model is shown. `data`, `loss` and `evaluate`
    unlock the methods and the measures that run the model. `recipe` may be the path of a saved one.
    """

    _esm = bundle("explorer.js")
    _css = bundle("explorer.css")

    _curve = output()
    _kept = output()
    _remains = output()
    _macs = output()
    _sensitivity = output()
    _outcome = output()
    _companions = output()

    @checks.strict_options
    def __init__(
        self,
        source: Source | None = None,
        *,
        recipe: Recipe | PathLike | None = None,
        data: Any = None,
        loss: Loss | None = None,
        evaluate: Evaluate | None = None,
        device: Device = None,
    ) -> None:
        if isinstance(recipe, str | os.PathLike):
            recipe = Recipe.load(recipe)
        recipe = Recipe() if recipe is None else checked_recipe(recipe)
        self._device, self._others = device, Companions()
        self._is_demo = source is None and data is None and evaluate is None
        if self._is_demo:
            data, evaluate = tuple(part[:_DEMO_SAMPLES] for part in demo.data()), demo.accuracy
        model = load(demo.model() if source is None else source, device=device)
        if (data is not None or evaluate is not None) and (reason := model.why_cannot_run()):
            raise Error(f"data and evaluate need a model that can run. {reason}")
        super().__init__(Scene(Calibration(model, Task(data, loss, evaluate))), recipe)

    @property
    def curve(self) -> "pd.DataFrame":
        """The points of the present recipe's curve that are there so far: `sparsity` and `metric`."""
        import pandas as pd

        points = dict(self._open_scene().quality.curve(self.plan).points)
        return pd.DataFrame(sorted(points.items()), columns=["sparsity", "metric"])

    def keep(self) -> None:
        """Leave the present recipe's curve on the chart, for comparison."""
        self._open_scene().quality.keep(self.plan)
        self._show_costs()

    def close(self) -> None:
        self._close_companions()
        super().close()

    def __repr__(self) -> str:
        if self._scene is None:
            return "<Explorer, closed>"
        plan, model = self.plan, self._scene.model
        step = "" if self.step is None else f" at step {self.step:,}"
        kept = f"{plan.parameters_kept:,} of {model.total_parameters:,} parameters kept"
        age = " (out of date)" if self.stale else ""
        return f"{model.name}: {plan.sparsity:.1%} sparsity{step}, {kept}{age}\n{self.recipe!r}"

    def _picture(self) -> bytes:
        with self._lock:
            plan, shown = self.plan, self._open_scene().view(self._shown.recipe, self._shown.layer)
        return picture(plan, shown[0] if shown else None)

    def _run_contents(self) -> WriteRun:
        plan = self.plan
        return lambda run: run.log(plan)

    def _showing(self, plan: Plan, previous: Plan | None) -> None:
        same = previous and previous.ranking is plan.ranking and curve_key(previous.recipe) == curve_key(plan.recipe)
        if previous and previous.ranking.calibration is not plan.ranking.calibration:
            self._close_companions()
            self._publish(_sensitivity=None, _outcome=None)
        if not same and (self._outcome.value or {}).get("kind") == "find":
            self._publish(_outcome=None)
        self._show_costs()
        self._in_background("measure", self._measure, restart=not same, patient=True)
        if previous is None:
            self._lanes["measure"].hold(2 * _HOLD_FOR_PICTURE)
        if plan.recipe.allocation == "measured" and not same:
            self._in_background("scan", self._scan, restart=True)

    def _show_costs(self) -> None:
        with self._costs_lock:
            if shown := self._on_screen():
                self._publish(**shown[0].costs(shown[1]))

    def _on_screen(self) -> tuple[Scene, Plan] | None:
        """Without waiting for a ranking. None once closed, and for the moment that a change of model takes."""
        scene, plan = self._scene, self._plan_shown
        return (scene, plan) if scene and plan and plan.ranking.calibration is scene.calibration else None

    def _measure(self) -> None:
        while shown := self._on_screen():
            scene, plan = shown
            task = next(scene.quality.tasks(plan), None)
            if task is None:
                return
            try:
                task()
            except Exception:
                scene.quality.curve(plan).paused = True  # or each move of the slider would fail anew
                raise
            finally:
                self._show_costs()

    def _receive(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        if message == {"type": "cancel", "lane": "measure"}:
            self._pause(True)
        super()._receive(message, buffers)

    def _follow(self, change: Any) -> None:
        if change.name == "recipe" and curve_key(change.old) != curve_key(change.new):
            self._lanes["measure"].cancel()  # the new ranking needs the cores
        elif change.name == "layer":
            self._lanes["measure"].hold(_HOLD_FOR_PICTURE)
        super()._follow(change)

    def _pause(self, paused: bool) -> None:
        if shown := self._on_screen():
            shown[0].quality.curve(shown[1]).paused = paused
        self._show_costs()

    def _handle(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        kind, quality = message.get("type"), self._open_scene().quality
        jobs: dict[str, Callable[[], None]] = {
            "keep": self.keep,
            "scan": self._scan,
            "find": partial(self._find, message),
            "export": partial(self._export_folder, message),
            "companion": partial(self._toggle_companion, str(message.get("name"))),
        }
        if kind in jobs:
            self._publish(_error=None, _outcome=None)
            self._in_background(str(kind), jobs[kind], restart=kind == "find")
        elif kind == "hold":
            self._lanes["measure"].hold(_HOLD_FOR_DRAG if message["held"] else _HOLD_FOR_PICTURE)
        elif kind == "resume":
            self._pause(False)
            self._in_background("measure", self._measure, patient=True)
        elif kind == "return":
            self.recipe = next((kept.recipe for kept in quality.kept if kept.number == message["id"]), self.recipe)
        elif kind == "forget":
            quality.kept = [kept for kept in quality.kept if kept.number != message["id"]]
            self._show_costs()
        elif kind == "load" and _names_a_recipe(str(message["source"])):
            self.recipe = Recipe.load(message["source"])
        else:
            super()._handle(message, buffers)

    def _open(self, model: Model) -> None:
        old = self._open_scene()
        runs = not self._is_demo and model.why_cannot_run() is None
        calibration = Calibration(model, old.calibration.task) if runs else Calibration(model)
        # Pins, include and exclude name layers of the model that is being replaced.
        recipe = replace(self.recipe, pins={}, include=(), exclude=())
        try:
            check_needs(calibration, recipe)
        except Error:
            recipe = replace(recipe, score="magnitude", allocation="uniform")
        self._switch_to(Scene(calibration), recipe)
        self._is_demo = False

    def _scan(self) -> None:
        from ...evaluation.sensitivity import sensitivity_of

        plan, quality = self.plan, self._open_scene().quality
        table = sensitivity_of(plan.ranking, use_evaluate=bool(quality.calibration.why_cannot_run()))
        self._publish(_sensitivity=cost_payloads.sensitivity(table, plan.recipe))

    def _find(self, request: dict[str, Any]) -> None:
        plan, quality = self.plan, self._open_scene().quality
        points = quality.curve(plan).points

        def measure(trial: Plan) -> float:
            if trial.recipe.sparsity not in points:
                with progress.quietly():
                    points[trial.recipe.sparsity] = trial.measure(quality.evaluate)
                self._show_costs()
            return points[trial.recipe.sparsity]

        if request["goal"] == "size":
            found = lowest_that_fits(plan, request["value"], measure if quality.measured else None)
        else:
            found = highest_within(plan, request["value"], measure, higher_is_better=request["goal"] == "least")
        if curve_key(self.recipe) == curve_key(plan.recipe):
            self.step, self.sparsity = None, found.sparsity
            self._publish(_outcome=cost_payloads.found(found))

    def _export_folder(self, request: dict[str, Any]) -> None:
        folder = self.plan.save(request["folder"], overwrite=request["overwrite"], compact=request["compact"])
        self._publish(_outcome={"kind": "export", "folder": str(folder.absolute()), "at": time.time()})

    def _toggle_companion(self, name: str) -> None:
        self._others.toggle(name, self)
        self._publish(_companions=self._others.ids())

    def _close_companions(self) -> None:
        if others := vars(self).get("_others"):
            others.close()
        self._publish(_companions=None)


def _names_a_recipe(source: str) -> bool:
    name = unquote(source).lower()
    return name.endswith(".json") and not name.endswith(("index.json", "config.json"))
