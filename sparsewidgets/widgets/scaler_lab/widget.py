"""`sw.ScalerLab`: step a loss scaler through a scenario, or through a log."""

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import pandas as pd
import traitlets

from ... import checks, progress
from ...errors import Error
from ...numerics.formats import Format
from ...precision.diagnosis import Verdict
from ...precision.history import scale_text
from ...precision.scaler import LossScaler
from ...precision.scenarios import NAMES, Scenario
from ..common.base import Checked, bundle, output, refusing_trait
from ..common.run_export import RunExport, WriteRun
from ..common.uploads import Uploader
from . import logs, payloads
from .changes import after_change
from .replay import Replay, replay
from .setup import TRAITS, Recorded, Setup, checked

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class ScalerLab(RunExport):
    """Step a loss scaler through overflows, and see what it does and why.

    `scenario` is a `sw.Scenario` or what one is made from, a history, or a log's path or text. Without a `scaler`, the
    scenario's own settings are used. The scaler itself is never stepped.
    """

    _esm = bundle("scaler-lab.js")
    _css = bundle("scaler-lab.css")

    step = Checked(0, help="The step that is shown.").tag(sync=True)
    scenario = Checked(help="What is replayed.")
    scaler = Checked(help="The scaler that it starts from. Set None for the scenario's own settings.")
    format = Checked(help="The number format of the gradients.")
    clip_norm = Checked(help="The largest global gradient norm, or None.")
    accumulate = Checked(help="How many micro-batches make a step.")
    inject = Checked(help="The steps that are made to overflow.")
    compare = Checked(help="Rules, formats or scalers to lay over the chart.")

    _controls = output()
    _run = output()

    _shown: Replay | None = None

    @checks.strict_options
    def __init__(
        self,
        scenario: Any = None,
        scaler: LossScaler | None = None,
        *,
        format: Format = "fp16",
        clip_norm: float | None = None,
        accumulate: int = 1,
        inject: Iterable[int] = (),
        compare: Iterable[str | LossScaler] = (),
    ) -> None:
        setup = Setup(checked("scenario", scenario), LossScaler(), {})
        for name, value in zip(TRAITS[1:], (scaler, format, clip_norm, accumulate, inject, compare), strict=True):
            setup = setup.with_trait(name, value)
        first = replay(setup)
        self._lock = threading.RLock()
        self._wanted = setup
        self._own: dict[str, Scenario | Recorded] = {}
        self._uploader = Uploader(
            self.send, lambda upload: self._open_log(lambda: logs.from_upload(upload)), stored_name=logs.stored_name
        )
        self._remember(setup.scenario)
        self._publish(_controls=payloads.controls(setup, self._own), _run=payloads.run_payload(first))
        super().__init__(step=_opening_step(first), **{name: getattr(setup, name) for name in TRAITS})
        self._shown = first
        self.observe(self._follow, list(TRAITS))

    @property
    def history(self) -> pd.DataFrame:
        """The whole run, whichever step is shown."""
        return self._open().run.history.copy()

    @property
    def verdict(self) -> Verdict:
        """What `sw.diagnose` says of the whole run."""
        return self._open().timeline.verdict()

    def figure(self, ax: "Axes | None" = None) -> "Figure":
        """The history, and what it is compared with, as a matplotlib figure."""
        from .picture import history_figure

        return history_figure(self._open(), ax)

    def close(self) -> None:
        if self._shown is not None:
            # A scenario may hold a copy of a model.
            self._wanted = Setup(Scenario([]), LossScaler(), {})
            self._trait_values["scenario"] = None
            self._uploader.cancel()
        self._shown, self._own = None, {}
        super().close()

    def __repr__(self) -> str:
        if self._shown is None:
            return "<ScalerLab, closed>"
        return f"{self._headline()}\n{self._shown.sentence(self.step)}\nWhole run: {self.verdict}"

    def _headline(self) -> str:
        shown = self._open()
        setup, row = shown.setup, shown.row_at(self.step)
        how = "" if isinstance(setup.scenario, Recorded) else f", {setup.scaler.rules} rules, {setup.format}"
        scale, overflows = scale_text(shown.timeline.scale[row]), int(shown.timeline.overflows[row])
        return f"{setup.scenario.name}{how}: scale {scale} after step {self.step:,}, overflows so far: {overflows:,}"

    def _picture(self) -> bytes:
        from .picture import picture

        return picture(self._open(), self._headline(), self.step)

    def _run_contents(self) -> WriteRun:
        history = self.history
        return lambda run: run.log(history)

    def _open(self) -> Replay:
        if self._shown is None:
            raise Error("This ScalerLab is closed. Make a new one.")
        return self._shown

    @traitlets.validate("step", *TRAITS)
    def _check(self, proposal: Any) -> Any:
        name, value, shown = proposal["trait"].name, proposal["value"], self._shown
        with refusing_trait():
            if name != "step":
                return checked(name, value)
            if shown is None:
                return value
            first, last = int(shown.steps[0]), int(shown.steps[-1])
            # The browser may still be showing a longer run.
            step = min(max(checks.whole(name, value), first), last) if self._from_browser else value
            return checks.whole(name, step, first, last)

    def _follow(self, change: Any) -> None:
        if change["new"] == getattr(self._wanted, change["name"]):
            return
        before = self._wanted
        try:
            self._open()
            setup = before.with_trait(change["name"], change["new"])
        except Error:
            self._want(before)
            raise
        self._request(setup)

    def _request(self, setup: Setup) -> None:
        self._want(setup)
        if self._from_browser:
            self._in_background("replay", lambda: self._replay(setup), restart=True)
        else:
            self._replay(setup)

    def _want(self, setup: Setup) -> None:
        with self._lock:
            self._wanted = setup
            self._publish(_controls=payloads.controls(setup, self._own))
            for name in TRAITS:
                setattr(self, name, getattr(self._wanted, name))

    def _remember(self, scenario: Scenario | Recorded) -> None:
        """The user's own stay in the menu."""
        if scenario.name not in NAMES:
            self._own[scenario.name] = scenario

    def _replay(self, setup: Setup) -> None:
        """What is on screen stays until all that can fail has been done."""
        try:
            new = replay(setup, self._shown)
            payload = payloads.run_payload(new)
        except (Exception, progress.Cancelled, KeyboardInterrupt):
            with self._lock:
                if self._wanted is setup and self._shown is not None:
                    self._want(self._shown.setup)
            raise
        with self._lock:
            if self._wanted is not setup or self._shown is None:
                return
            old, self._shown = self._shown.setup.scenario, new
            self._remember(setup.scenario)
            self._publish(_run=payload, _error=None)
            same = old is setup.scenario or (old.name == setup.scenario.name and old.name in NAMES)
            self.step = min(self.step, int(new.steps[-1])) if same else _opening_step(new)

    def _handle(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        kind = message.get("type")
        if handler := self._uploader.handlers.get(str(kind)):
            handler(message | {"buffers": buffers})
        elif kind == "open":
            self._open_log(lambda: logs.from_path(str(message["path"])))
        elif kind == "change":
            with self._lock:
                self._request(after_change(self._wanted, message["name"], message["value"], self._own))
        else:
            super()._handle(message, buffers)

    def _open_log(self, read: Callable[[], Recorded]) -> None:
        def job() -> None:
            log = read()
            self._request(self._wanted.with_trait("scenario", log))

        self._in_background("log", job, restart=True)


def _opening_step(shown: Replay) -> int:
    """A scenario is there to be stepped through. Of a run that happened, the end matters most."""
    return int(shown.steps[-1 if isinstance(shown.setup.scenario, Recorded) else 0])
