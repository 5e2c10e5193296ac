"""`sw.Inspector`: a model's module tree, with histograms of its weights and activations."""

import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
import traitlets

from ... import checks, demo, progress
from ...analysis.activations import first_batch
from ...analysis.summary import Summary
from ...checkpoints.loading import Source, load
from ...errors import Error, StaleError
from ...model.model import Model
from ...numerics.formats import FORMATS, format_name
from ...running.batches import on_device
from ..common.base import Checked, bundle, output, refusing_trait
from ..common.opening import OpeningWidget
from ..common.watching import WatchingWidget
from . import payloads
from .scene import Scene, Subject

MAX_BINS = 512


class Inspector(WatchingWidget, OpeningWidget):
    """Browse a model's layers and the distributions of their values. The model is never changed.

    `source` is anything that `sw.load` takes; without one, the demo model and its data are shown. The first batch of
    `data` adds activations and MACs.
    """

    _esm = bundle("inspector.js")
    _css = bundle("inspector.css")

    layer = Checked(help="The name of the chosen parameter.").tag(sync=True)
    activation = Checked(help="The module whose output is shown instead, or None.").tag(sync=True)
    bins = Checked(64, help="The number of bins of the large histogram.").tag(sync=True)
    log_values = Checked(False, help="Whether magnitudes are shown, on a log axis.").tag(sync=True)
    log_counts = Checked(False, help="Whether counts are on a log axis.").tag(sync=True)
    limits = Checked("fp16", help="The number format whose limits are drawn, or None.").tag(sync=True)

    _zoom = traitlets.Any().tag(sync=True)
    _model = output()
    _tree = output()
    _closeup = output()

    _scene: Scene | None = None

    @checks.strict_options
    def __init__(self, source: Source | None = None, *, data: Any = None) -> None:
        self._lock = threading.RLock()
        model = load(demo.model() if source is None else source)
        data = demo.data("test") if source is None and data is None else data
        batch = None if data is None else first_batch(data)
        # A copy, so that every activation is of the same batch whatever becomes of the user's.
        self._batch = on_device(batch, next((each.device for each in model.layers.values()), torch.device("cpu")))
        scene = Scene(model, self._batch)
        self._publish(_model=payloads.model(scene), _tree=payloads.tree(scene))
        super().__init__(layer=scene.first_layer())
        self._scene = scene
        self._update()
        self.observe(self._leave_activation, "layer")
        self.observe(self._follow, ["layer", "activation", "bins", "log_values", "limits", "_zoom"])

    @property
    def summary(self) -> Summary:
        """What `sw.summary` gives for the model on screen, with its tables as DataFrames."""
        return self._open_scene().summary

    def refresh(self) -> None:
        """Read the weights again."""
        scene = self._open_scene()
        self._switch_to(Scene(scene.model.reopen() if scene.model.reopen else scene.model, scene.run and self._batch))

    def close(self) -> None:
        self._batch = None
        super().close()

    def __repr__(self) -> str:
        return "<Inspector, closed>" if self._scene is None else repr(self.summary) + "\n(out of date)" * self.stale

    def _picture(self) -> bytes:
        from .picture import picture

        return picture(self._open_scene(), self._closeup.value, self.log_counts)

    def _open_scene(self) -> Scene:
        if self._scene is None:
            raise Error("This Inspector is closed. Make a new one.")
        return self._scene

    @traitlets.validate("layer", "activation", "bins", "log_values", "log_counts", "limits")
    def _check(self, proposal: Any) -> Any:
        name, value, scene = proposal["trait"].name, proposal["value"], self._scene
        with refusing_trait():
            if name == "bins":
                return checks.whole("bins", value, 1, MAX_BINS)
            if name.startswith("log") and not isinstance(value, bool):
                raise Error(f"{name} must be True or False, not {value!r:.80}.")
            if name == "limits" and value is not None:
                return FORMATS[format_name(value, "limits")].label
            if name == "layer" and scene and (scene.weights or value is not None):
                return scene.model.layer(value).name
            if name == "activation" and scene and value is not None:
                return scene.output(value).name
        return value

    def _leave_activation(self, change: Any) -> None:
        if not self._from_browser:
            self.activation = None

    def _follow(self, change: Any) -> None:
        if self._from_browser:
            self._in_background("update", self._update, restart=True)
        else:
            self._update()

    def _update(self) -> None:
        with self._lock:
            if (scene := self._scene) is None:
                return
            subject = scene.outputs.get(self.activation) or scene.weights.get(self.layer)
            try:
                self._publish(_closeup=subject and payloads.closeup(scene, subject, self._look(subject)))
            except StaleError:
                self.set_trait("stale", True)

    def _look(self, subject: Subject) -> payloads.Look:
        """A zoom belongs to the subject and axis that it was made on."""
        zoom, span = self._zoom, None
        if zoom and (zoom["name"], zoom["log"]) == (subject.name, self.log_values):
            low, high = sorted(checks.number("zoom", end) for end in zoom["span"])
            span = (low, high) if low < high else None
        return payloads.Look(self.bins, self.log_values, self.limits, span)

    def _open(self, model: Model) -> None:
        scene = None
        if self._batch is not None:
            # The data was given for another model, and may not fit this one.
            try:
                scene = Scene(model, self._batch)
            except Error as error:
                model = replace(model, notes=(*model.notes, f"The data was not run. {error}"))
        self._switch_to(scene or Scene(model, None))

    def _switch_to(self, scene: Scene) -> None:
        """The present model stays until all that can fail has been done."""
        outputs = {"_model": payloads.model(scene), "_tree": payloads.tree(scene)}
        with self._lock, progress.listening(lambda label, done: None):
            self._open_scene()
            self._scene = scene
            self._publish(**outputs, _closeup=None, _error=None)
            self.set_trait("stale", False)
            self._zoom = None
            self.activation = self.activation if self.activation in scene.outputs else None
            # A linked Explorer still shows its own model, and refuses the name.
            with suppress(Error):
                self.layer = self.layer if self.layer in scene.weights else scene.first_layer()
            self._update()
