"""`sw.ScalerLab`: step a loss scaler through a scenario, or through a log."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd
import traitlets

from ... import checks, progress, turns
from ...errors import Error
from ...numerics.formats import Format
from ...paths import PathLike
from ...precision.diagnosis import Verdict, verdict_of
from ...precision.scaler import LossScaler
from ...precision.scenarios import NAMES, Scenario
from ..common.base import Widget, bundle
from ..common.messages import Status
from ..common.run_export import RunExporter, WriteRun
from ..common.screen import Screen
from ..common.traits import Checked, output, refusing_trait
from . import payloads, protocol
from .changes import after_change
from .logs import LogOpener
from .replay import Replay, replay
from .setup import TRAITS, Recorded, Setup, checked

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class ScalerLab(Widget[protocol.Outputs]):
    """Step a loss scaler through overflows, and see what it does and why.

    Args:
        scenario: A `sw.Scenario` or what one is made from, a history, or a log's path or text.
        scaler: The `sw.LossScaler` to start from, which is never stepped itself. By default the scenario's own.
        format: The number format of the gradients.
        clip_norm: The largest global gradient norm.
        accumulate: How many micro-batches make a step.
        inject: The steps that are made to overflow.
        compare: Up to seven rules, formats or scalers to lay over the chart.

    Example:
        >>> lab = sw.ScalerLab("nan", compare=["deepspeed"])
        >>> lab.step = 40
        >>> lab.verdict.kind
        'collapse'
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
        first, jobs = replay(setup), self._jobs
        self._lock = turns.Lock()
        # What the controls say, and the last replay. The two differ while a replay is under way.
        self._setup, self._replay = self._hold(setup), self._hold(first)
        self._own_scenarios: dict[str, Scenario | Recorded] = {}
        self._remember(setup.scenario)
        self._publish({"_controls": payloads.controls(setup, self._own_scenarios), "_run": payloads.run_payload(first)})
        self._screen = self._own(
            Screen(jobs, setup, get_controls=self._setup.get, set_controls=self._set_controls, draw=self._draw)
        )
        super().__init__(step=_opening_step(first), **{name: getattr(setup, name) for name in TRAITS})

        self._on_close.callback(self._forget_scenarios)
        self._exporter = RunExporter(jobs, self._publish, self._run_contents)
        self._handlers |= {
            **self._own(LogOpener(jobs, self.send, self._show_log)).handlers,
            **self._exporter.handlers,
            "change": self._change,
        }
        self.observe(self._follow, list(TRAITS))

    @property
    def history(self) -> pd.DataFrame:
        """The whole run, whichever step is shown."""
        return self._replay.get().run.history.copy()

    @property
    def verdict(self) -> Verdict:
        """What `sw.diagnose` says of the whole run."""
        return verdict_of(self._replay.get().timeline)

    def figure(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the history, and what it is compared with.

        Args:
            ax: The matplotlib axes to draw on. By default, those of a new figure.

        Returns:
            The matplotlib figure.

        Example:
            >>> sw.ScalerLab("spike").figure().savefig("spike.png")
        """
        from .picture import history_figure

        return history_figure(self._replay.get(), ax)

    @checks.strict_options
    def to_tensorboard(self, log_dir: PathLike = "runs", run_name: str | None = None) -> str:
        """Write the whole history as a new TensorBoard run.

        Args:
            log_dir: The folder that holds the runs.
            run_name: By default the date and time. A name that is taken gets a number.

        Returns:
            The shell command that opens it.

        Example:
            >>> command = sw.ScalerLab("spike").to_tensorboard("runs", "spike")
        """
        history = self.history
        return self._exporter.export(lambda run: run.log(history), log_dir, run_name)

    def __repr__(self) -> str:
        if (shown := self._replay.value) is None:
            return "<ScalerLab, closed>"
        return f"{shown.headline(self.step)}\n{shown.sentence(self.step)}\nWhole run: {self.verdict}"

    def _picture(self) -> bytes:
        from .picture import picture

        return picture(self._replay.get(), self.step)

    @traitlets.validate("step", *TRAITS)
    def _check(self, proposal: Any) -> Any:
        name, value, shown = proposal["trait"].name, proposal["value"], self._replay.value
        with refusing_trait():
            if name != "step":
                return checked(name, value)
            if shown is None:
                return value
            first, last = int(shown.steps[0]), int(shown.steps[-1])
            # The browser may still be showing a longer run.
            step = min(max(checks.whole(name, value), first), last) if self._jobs.from_browser else value
            return checks.whole(name, step, first, last)

    def _follow(self, change: traitlets.Bunch) -> None:
        before = self._setup.get()
        if change.new == getattr(before, change.name):
            return
        try:
            setup = before.with_trait(change.name, change.new)
        except Error:
            self._set_controls(before)
            raise
        self._request(replace(setup, revision=setup.revision + 1))

    def _change(self, message: protocol.Change) -> None:
        with self._lock:
            self._request(after_change(self._setup.get(), message["name"], message["value"], self._own_scenarios))

    def _show_log(self, log: Recorded) -> None:
        self.scenario = log

    def _request(self, setup: Setup) -> None:
        self._publish(Status(_exported=None))
        self._set_controls(setup)
        self._screen.update(restart=True)

    def _set_controls(self, setup: Setup) -> None:
        with self._lock:
            self._setup.set(setup)
            self._publish({"_controls": payloads.controls(setup, self._own_scenarios)})
            for name in TRAITS:
                setattr(self, name, getattr(self._setup.get(), name))  # an observer may change the setup on the way

    def _draw(self, setup: Setup) -> None:
        """What is on screen stays until all that can fail has been done."""
        shown = self._replay.get()
        if setup is shown.setup:
            return
        new = replay(setup, shown)
        payload = payloads.run_payload(new)
        progress.check()  # a newer request may have come during a replay that is too short to ask
        self._replay.set(new)
        self._remember(setup.scenario)
        self._publish({"_run": payload})
        self._publish(Status(_error=None))
        old = shown.setup.scenario
        same = old is setup.scenario or (old.name == setup.scenario.name and old.name in NAMES)
        self.step = min(self.step, int(new.steps[-1])) if same else _opening_step(new)

    def _run_contents(self, state: protocol.OnScreen) -> WriteRun:
        setup, shown = self._setup.get(), self._replay.get()
        if state["revision"] != setup.revision:
            raise Error("The lab was changed after that click. Check what is shown, and click again.")
        return lambda run: run.log((shown if shown.setup is setup else replay(setup, shown)).run.history)

    def _remember(self, scenario: Scenario | Recorded) -> None:
        """The user's own stay in the menu."""
        if scenario.name not in NAMES:
            self._own_scenarios[scenario.name] = scenario

    def _forget_scenarios(self) -> None:
        """A scenario may hold a copy of a model."""
        self._own_scenarios.clear()
        self._trait_values["scenario"] = None


def _opening_step(shown: Replay) -> int:
    """A scenario is there to be stepped through. Of a run that happened, the end matters most."""
    return int(shown.steps[-1 if isinstance(shown.setup.scenario, Recorded) else 0])
