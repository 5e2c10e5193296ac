"""The Inspector and the TrainingLab that an Explorer opens below itself, on its own model."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import traitlets

from .... import demo, progress, turns
from ....errors import Error
from ....plans.results import label
from ....plans.trained import Trained
from ....pruning.patterns import parse_pattern
from ....pruning.recipe import Recipe
from ....targets.table import DEFAULT
from ...common.base import Held, Widget
from ...common.jobs import Jobs
from ...common.messages import Handlers
from .. import protocol
from ..measuring.distilled import check_distilled
from ..scene import Scene

if TYPE_CHECKING:
    from ...training_lab import TrainingLab


class Companions:
    """`explorer` is only there to have its `layer` trait linked with the Inspector's. `take_back` gets trained runs."""

    def __init__(
        self,
        jobs: Jobs,
        scene: Held[Scene],
        publish: Callable[[protocol.Outputs], None],
        explorer: Widget[Any],
        take_back: Callable[[Trained], None],
    ) -> None:
        self._jobs, self._scene, self._publish, self._explorer = jobs, scene, publish, explorer
        self._take_back, self._lock = take_back, turns.Lock()
        self._shown: dict[str, Widget[Any]] = {}
        self._inspector = ExitStack()
        # The lab is only ever hidden, since closing it would discard its runs.
        self._lab: TrainingLab | None = None
        self._recipe_given: Recipe | None = None
        # A narrowed model is another model, so each has a lab of its own. That of the whole model is under None.
        self._labs: dict[Recipe | None, TrainingLab] = {}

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
            if keep_runs and any(lab.runs["step"].any() for lab in self._labs.values()):
                self._publish({"_companions": {name: widget.model_id for name, widget in self._shown.items()}})
                return
            for lab in self._labs.values():
                lab.close()
            self._shown, self._lab, self._labs = {}, None, {}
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
            from ...inspector import Inspector

            inspector = Inspector(scene.model, data=scene.calibration.task.data)
            self._inspector.callback(inspector.close)
            _take_layer(inspector, traitlets.Bunch(new=self._explorer.layer))
            for source, target in ((self._explorer, inspector), (inspector, self._explorer)):
                source.observe(follow := partial(_take_layer, target), "layer")
                self._inspector.callback(source.unobserve, follow, "layer")
            self._shown["inspector"] = inspector

    def _toggle_lab(self, scene: Scene, recipe: Recipe, pressed: bool) -> None:
        """A recipe that the lab has not had yet opens in it, beside its earlier runs."""
        if recipe.precision and not pressed:
            raise Error(
                "Fine-tune trains weights that are not rounded. Set Precision to “as is”, and round afterwards."
            )
        recipe = replace(recipe, precision=None)
        if recipe.distill and not pressed:
            if not parse_pattern(recipe.pattern).structure:
                raise Error(
                    "Fine-tune prunes the dense model itself, and distills nothing first. Untick Use distilled."
                )
            check_distilled(scene.plan(recipe, None))
        narrowing = recipe if parse_pattern(recipe.pattern).structure else None
        if recipe.repair and not narrowing and not pressed:
            raise Error("Fine-tune refits the kept weights by training, and repairs none first. Untick Use repair.")
        lab, recipe = self._labs.get(narrowing), Recipe(0) if narrowing else replace(recipe, repair=False, distill=0)
        if self._lab is not None and self._lab is not lab:
            self._lab.pause()
        if lab is None:
            lab = self._labs[narrowing] = _new_lab(scene, recipe, narrowing)
            lab._hand_back.connect(lambda trained: self._take_back(_with_its_start(trained, narrowing)))
        elif not narrowing and recipe != self._recipe_given:
            from ...training_lab.settings import set_up_run

            set_up_run(lab, recipe)
        elif pressed and lab is self._lab:
            self._shown.pop("training", None)
            lab.pause()
            return
        self._shown["training"] = self._lab = lab
        self._recipe_given = self._recipe_given if narrowing else recipe


def _new_lab(scene: Scene, recipe: Recipe, narrowing: Recipe | None) -> "TrainingLab":
    progress.report("Opening")
    from ...training_lab import TrainingLab

    if scene.is_demo and not narrowing:
        return TrainingLab(recipe=recipe)
    model, task = (
        scene.plan(narrowing, None).to_model() if narrowing else scene.model,
        scene.calibration.task.unprepared(),
    )
    data = demo.data() if scene.is_demo else task.data
    return TrainingLab(model, recipe=None if narrowing else recipe, data=data, loss=task.loss, evaluate=task.evaluate)


def _with_its_start(trained: Trained, narrowing: Recipe | None) -> Trained:
    """The lab was only handed a smaller model, so it cannot say which one."""
    if narrowing is None:
        return trained
    start = label(narrowing, DEFAULT)
    return replace(trained, label=f"{start}, {trained.label}", sentence=f"It began as “{start}”. {trained.sentence}")


def _take_layer(target: Widget[Any], change: traitlets.Bunch) -> None:
    """Unlike a traitlets link, this does not mind if the other widget has opened a model without that layer."""
    with suppress(Error):
        target.layer = change.new
