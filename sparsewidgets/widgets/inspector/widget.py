"""`sw.Inspector`: a model's module tree, with histograms of its weights and activations."""

from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any

import torch
import traitlets

from ... import checks, demo
from ...analysis.summary import Summary
from ...checkpoints.loading import Source, load
from ...errors import Error, StaleError
from ...model.model import Model
from ...numerics.formats import FORMATS, format_name
from ...running.batches import on_device
from ...tasks.task import first_batch
from ..common import opening
from ..common.base import Widget, bundle
from ..common.refining import Refiner
from ..common.screen import Screen
from ..common.traits import Checked, Output, output, refusing_trait
from ..common.watching import WeightWatcher
from . import payloads, protocol
from .payloads import Controls
from .scene import Scene

MAX_BINS = 512
_CONTROLS = [field.name for field in fields(Controls)]


class Inspector(Widget[protocol.Outputs]):
    """Browse a model's layers and the distributions of their values. The model is never changed.

    Args:
        source: Anything that `sw.load` takes. Without one, the demo model and its data are shown.
        data: Its first batch adds activations and MACs.

    Example:
        >>> view = sw.Inspector(torch.nn.Linear(4, 2), data=torch.ones(3, 4))
        >>> view.layer = "bias"
        >>> view.summary.macs
        24
    """

    _esm = bundle("inspector.js")
    _css = bundle("inspector.css")

    layer = Checked(help="The name of the chosen parameter.").tag(sync=True)
    activation = Checked(help="The module whose output is shown instead, or None.").tag(sync=True)
    bins = Checked(Controls.bins, help="The number of bins of the large histogram.").tag(sync=True)
    log_values = Checked(False, help="Whether magnitudes are shown, on a log axis.").tag(sync=True)
    log_counts = Checked(False, help="Whether counts are on a log axis.").tag(sync=True)
    limits = Checked(Controls.limits, help="The number format whose limits are drawn, or None.").tag(sync=True)
    stale = traitlets.Bool(read_only=True, help="Whether the model has changed since it was read.").tag(sync=True)

    _zoom = traitlets.Any().tag(sync=True)

    _model: Output[protocol.ModelFacts] = output()
    _tree = output()
    _closeup: Output[protocol.Closeup] = output()

    @checks.strict_options
    def __init__(self, source: Source | None = None, *, data: Any = None) -> None:
        model = load(demo.model() if source is None else source)
        data = demo.data("test") if source is None and data is None else data
        batch = None if data is None else first_batch(data, model)
        # A copy, so that every activation is of the same batch whatever becomes of the user's.
        batch = on_device(batch, next((each.device for each in model.layers.values()), torch.device("cpu")))
        scene, jobs = Scene(model, batch), self._jobs
        controls = Controls(scene.first_layer())
        self._publish({"_model": payloads.model(scene), "_tree": payloads.tree(scene)})
        self._scene, self._batch = self._hold(scene), self._hold(batch)
        self._screen = self._own(
            Screen(jobs, controls, get_controls=self._get_controls, set_controls=self._set_controls, draw=self._draw)
        )
        super().__init__(layer=controls.layer)

        opener = self._own(opening.ModelOpener(jobs, self.send, self._open, load))
        self._watcher = self._own(WeightWatcher(jobs, lambda: self._scene.value, partial(self.set_trait, "stale")))
        self._refiner = self._own(Refiner(jobs))
        self._handlers |= {
            **opener.handlers,
            **self._refiner.handlers,
            "refresh": lambda _: jobs.run(opening.LANE, self.refresh, when_busy="restart"),
        }
        self.observe(self._leave_activation, "layer")
        self.observe(self._follow, _CONTROLS)
        if scene.is_read:
            self._screen.update()
        else:
            self._screen.redraw_soon()
            self._read_later(scene)

    @property
    def summary(self) -> Summary:
        """What `sw.summary` gives for the model on screen, with its tables as DataFrames."""
        scene = self._scene.get()
        self._finish_reading(scene)
        return scene.summary

    def refresh(self) -> None:
        """Read the weights again, and run the same batch through them.

        Example:
            >>> view = sw.Inspector(layer := torch.nn.Linear(4, 2))
            >>> layer.reset_parameters()
            >>> view.refresh()
        """
        scene = self._scene.get()
        model = scene.model.reopen() if scene.model.reopen else scene.model
        self._switch_to(Scene(model, scene.run and self._batch.value))

    def wait(self) -> None:
        """Block until all background work is done, and `stale` is up to date.

        Example:
            >>> view = sw.Inspector(layer := torch.nn.Linear(4, 2))
            >>> layer.reset_parameters()
            >>> view.wait()
            >>> view.stale
            True
        """
        if scene := self._scene.value:
            with suppress(StaleError):
                self._finish_reading(scene)
        self._watcher.check_soon()
        super().wait()

    def __repr__(self) -> str:
        if self._scene.value is None:
            return "<Inspector, closed>"
        return repr(self._scene.get().summary_so_far()) + ("\n(out of date)" if self.stale else "")

    def _picture(self) -> bytes:
        from .picture import picture

        return picture(self._scene.get(), self._closeup.value, self.log_counts)

    @traitlets.validate("layer", "activation", "bins", "log_values", "log_counts", "limits")
    def _check(self, proposal: Any) -> Any:
        name, value, scene = proposal["trait"].name, proposal["value"], self._scene.value
        with refusing_trait():
            if name == "bins":
                return checks.whole("bins", value, 1, MAX_BINS)
            if name.startswith("log"):
                return checks.flag(name, value)
            if name == "limits" and value is not None:
                return FORMATS[format_name(value, "limits")].label
            if name == "layer" and scene and (scene.weights or value is not None):
                return scene.model.layer(value).name
            if name == "activation" and scene and value is not None:
                return scene.output(value).name
        return value

    def _leave_activation(self, change: traitlets.Bunch) -> None:
        if not self._jobs.from_browser:  # the browser writes both itself
            self.activation = None

    def _follow(self, change: traitlets.Bunch) -> None:
        self._screen.update(restart=True)

    def _get_controls(self) -> Controls:
        return Controls(*(getattr(self, name) for name in _CONTROLS))

    def _set_controls(self, controls: Controls) -> None:
        for name, value in vars(controls).items():
            # A linked Explorer may show another model, and refuse the layer's name.
            with suppress(Error):
                setattr(self, name, value)

    def _draw(self, controls: Controls) -> None:
        try:
            self._publish({"_closeup": payloads.closeup(self._scene.get(), controls)})
        except StaleError:
            self.set_trait("stale", True)  # the choice stands, and Refresh will show it

    def _read_later(self, scene: Scene) -> None:
        if scene.is_read:
            self._refiner.close()
        else:
            self._refiner.follow(scene, partial(self._finish_reading, scene))

    def _finish_reading(self, scene: Scene) -> None:
        scene.read()
        with self._screen.lock:
            if scene is self._scene.value and (shown := self._model.value) and not shown["isRead"]:
                self._publish({"_model": payloads.model(scene, shown["loads"]), "_tree": payloads.tree(scene)})

    def _open(self, model: Model) -> None:
        scene = None
        if (batch := self._batch.value) is not None:
            # The data was given for another model, and may not fit this one.
            try:
                scene = Scene(model, batch)
            except Error as error:
                model = replace(model, notes=(*model.notes, f"The data was not run. {error}"))
        self._switch_to(scene or Scene(model, None), is_another=True)

    def _switch_to(self, scene: Scene, *, is_another: bool = False) -> None:
        """The present model stays until all that can fail has been done."""
        loads = (self._model.value["loads"] if self._model.value else 0) + is_another
        outputs = protocol.Outputs(_model=payloads.model(scene, loads), _tree=payloads.tree(scene), _closeup=None)
        with self._screen.lock:
            self._scene.set(scene)
            self._publish(outputs)
            self.set_trait("stale", False)
            self._read_later(scene)
            layer = self.layer if self.layer in scene.weights else scene.first_layer()
            activation = self.activation if self.activation in scene.outputs else None
            self._screen.show(replace(self._get_controls(), layer=layer, activation=activation, _zoom=None))
