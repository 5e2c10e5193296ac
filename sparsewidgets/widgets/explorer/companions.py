"""The Inspector and the TrainingLab that an Explorer opens below itself, on its own model."""

from functools import partial
from typing import TYPE_CHECKING, Any

import traitlets

from ... import progress
from ...pruning.recipe import Recipe
from ..common.base import Widget

if TYPE_CHECKING:
    from ..training_lab import TrainingLab
    from .widget import Explorer


class Companions:
    def __init__(self) -> None:
        self._opened: dict[str, Widget] = {}
        # The lab is only ever hidden, since closing it would discard its runs.
        self._lab: TrainingLab | None = None
        self._recipe_given: Recipe | None = None

    def toggle(self, name: str, explorer: "Explorer") -> None:
        if name == "training":
            self._toggle_lab(explorer)
        elif name in self._opened:
            self._opened.pop(name).close()
        else:
            progress.report("Opening")
            self._opened[name] = _inspector(explorer)

    def _toggle_lab(self, explorer: "Explorer") -> None:
        """A recipe that the lab has not had yet opens in it, beside its earlier runs."""
        recipe = explorer.recipe
        if self._lab is None:
            progress.report("Opening")
            self._lab = _training_lab(explorer)
        elif recipe != self._recipe_given:
            self._lab._take(recipe)
        elif self._opened.pop("training", None):
            self._lab.pause()
            return
        self._opened["training"], self._recipe_given = self._lab, recipe

    def ids(self) -> dict[str, str]:
        return {name: widget.model_id for name, widget in self._opened.items()}

    def close(self) -> None:
        widgets = {*self._opened.values(), self._lab}
        self._opened, self._lab = {}, None
        for widget in filter(None, widgets):
            widget.close()


def _inspector(explorer: "Explorer") -> Widget:
    from ..inspector import Inspector

    calibration = explorer._open_scene().calibration
    inspector = Inspector(calibration.model, data=calibration.task.data)
    inspector.layer = explorer.layer
    for source, target in ((explorer, inspector), (inspector, explorer)):
        source.observe(partial(_follow_layer, target), "layer")
    return inspector


def _follow_layer(target: Any, change: traitlets.Bunch) -> None:
    """Unlike a traitlets link, this lets go when the other widget is closed or has opened another model."""
    if target._scene is not None and change.new in target._scene.model.layers:
        target.layer = change.new


def _training_lab(explorer: "Explorer") -> "TrainingLab":
    from ..training_lab import TrainingLab

    if explorer._is_demo:
        return TrainingLab(recipe=explorer.recipe)
    scene = explorer._open_scene()
    task = scene.calibration.task
    return TrainingLab(scene.model, recipe=explorer.recipe, data=task.data, loss=task.loss, evaluate=task.evaluate)
