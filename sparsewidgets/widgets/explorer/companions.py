"""The Inspector and the TrainingLab that an Explorer opens below itself, on its own model."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import traitlets

from ... import progress, turns
from ...errors import Error
from ...pruning.recipe import Recipe
from ..common.base import Widget
from ..common.held import Held
from ..common.jobs import Jobs
from ..common.messages import Handlers
from ..common.traits import same_recipe
from . import protocol
from .scene import Scene

if TYPE_CHECKING:
    from ..training_lab import TrainingLab


class Companions:
    """`explorer` is only there to have its `layer` trait linked with the Inspector's."""

    def __init__(
        self, jobs: Jobs, scene: Held[Scene], publish: Callable[[protocol.Outputs], None], explorer: Widget[Any]
    ) -> None:
        self._jobs, self._scene, self._publish, self._explorer = jobs, scene, publish, explorer
        self._lock = turns.Lock()
        self._shown: dict[str, Widget[Any]] = {}
        self._inspector = ExitStack()
        # The lab is only ever hidden, since closing it would discard its runs.
        self._lab: TrainingLab | None = None
        self._recipe_given: Recipe | None = None

    @property
    def handlers(self) -> Handlers:
        return {"companion": self._click}

    @property
    def lab(self) -> "TrainingLab | None":
        return self._lab

    def close(self, *, keep_runs: bool = False) -> None:
        """Close them both. They can be opened again, on another model. `keep_runs` spares a lab that has trained."""
        with self._lock:
            self._inspector.close()
            self._shown.pop("inspector", None)
            if keep_runs and self._lab is not None and self._lab.runs["step"].any():
                self._publish({"_companions": {name: widget.model_id for name, widget in self._shown.items()}})
                return
            if self._lab is not None:
                self._lab.close()
            self._shown, self._lab = {}, None
            self._publish({"_companions": None})

    def _click(self, click: protocol.Companion) -> None:
        scene = self._scene.get()
        toggle = partial(self._toggle, scene, scene.clicked_recipe(click["state"]), click)
        self._jobs.run("companion", toggle, when_busy="queue")

    def _toggle(self, scene: Scene, recipe: Recipe, click: protocol.Companion) -> None:
        # The click says how its button looked, so a second one that was made before the first took effect does nothing.
        if click["name"] == "inspector":
            self._toggle_inspector(scene, click["pressed"])
        else:
            self._toggle_lab(scene, recipe, click["pressed"])
        with self._lock:
            if scene is self._scene.value:
                self._publish({"_companions": {name: widget.model_id for name, widget in self._shown.items()}})
            else:
                self.close()  # the model was replaced, or the Explorer closed, while one was opening

    def _toggle_inspector(self, scene: Scene, pressed: bool) -> None:
        if pressed:
            self._shown.pop("inspector", None)
            self._inspector.close()
        elif "inspector" not in self._shown:
            progress.report("Opening")
            from ..inspector import Inspector

            inspector = Inspector(scene.model, data=scene.calibration.task.data)
            self._inspector.callback(inspector.close)
            _take_layer(inspector, traitlets.Bunch(new=self._explorer.layer))
            for source, target in ((self._explorer, inspector), (inspector, self._explorer)):
                source.observe(follow := partial(_take_layer, target), "layer")
                self._inspector.callback(source.unobserve, follow, "layer")
            self._shown["inspector"] = inspector

    def _toggle_lab(self, scene: Scene, recipe: Recipe, pressed: bool) -> None:
        """A recipe that the lab has not had yet opens in it, beside its earlier runs."""
        if recipe.repair and not pressed:
            raise Error("Fine-tune refits the kept weights by training, and repairs none first. Untick Use repair.")
        recipe = replace(recipe, repair=False)
        if self._lab is None:
            progress.report("Opening")
        from ..training_lab import TrainingLab
        from ..training_lab.settings import set_up_run

        lab, task = self._lab, scene.calibration.task.unprepared()
        if lab is None and scene.is_demo:
            lab = TrainingLab(recipe=recipe)
        elif lab is None:
            lab = TrainingLab(scene.model, recipe=recipe, data=task.data, loss=task.loss, evaluate=task.evaluate)
        elif not same_recipe(recipe, self._recipe_given):
            set_up_run(lab, recipe)
        elif pressed:
            self._shown.pop("training", None)
            lab.pause()
            return
        self._shown["training"] = self._lab = lab
        self._recipe_given = recipe


def _take_layer(target: Widget[Any], change: traitlets.Bunch) -> None:
    """Unlike a traitlets link, this does not mind if the other widget has opened a model without that layer."""
    with suppress(Error):
        target.layer = change.new
