"""`sw.ScalerLab`: step a loss scaler through a scenario, a log or a running loop, or map a model's layers."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import traitlets

from ... import checks, progress, turns
from ...analysis.headroom import table_of
from ...analysis.headroom import verdict as layers_verdict
from ...analysis.survey import Survey
from ...errors import Error
from ...loss_scaling.diagnosis import Verdict, verdict_of
from ...loss_scaling.scaler import LossScaler
from ...loss_scaling.scenarios import NAMES, Scenario
from ...numerics.formats import Format
from ...paths import PathLike
from ...runs.writer import RunWriter
from ..common.base import Widget, bundle
from ..common.lanes import Follower
from ..common.messages import Status
from ..common.page import Page
from ..common.run_export import RunExporter, WriteRun
from ..common.screen import Screen
from ..common.sharing import Share, Sharer, save_page
from ..common.traits import Checked, output, refusing_trait
from . import payloads, protocol
from .inspecting import InspectorLink
from .page import lab_page
from .replay import Replay, Stepless, replay
from .setup import TRAITS, Setup, after_change, checked
from .sources import LogOpener, Source, Unread, Watched, about, format_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Following a loop must not slow it down.
_FOLLOWING_SHARE = 0.04


class _Default(str):
    """Unlike an equal string from the user, this default gives way to the format that a table was made for."""


_USUAL_FORMAT = _Default("fp16")


class ScalerLab(Widget[protocol.Outputs]):
    """Step a loss scaler through overflows, and see what it does and why.

    Args:
        scenario: A `sw.Scenario` or what one is made from, a history, a log's path or text, an
            `sw.ScalerWatch` to follow, or the table of `sw.headroom`.
        scaler: The `sw.LossScaler` to start from, which is never stepped itself. By default the scenario's own.
        format: The number format of the gradients. By default fp16, or that of a table from `sw.headroom`.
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
    scale = Checked(help="The loss scale on the map of layers. None while no map is shown.").tag(sync=True)
    scenario = Checked(help="What is replayed.")
    scaler = Checked(help="The scaler that it starts from. Set None for the scenario's own settings.")
    format = Checked(help="The number format of the gradients.")
    clip_norm = Checked(help="The largest global gradient norm, or None.")
    accumulate = Checked(help="How many micro-batches make a step.")
    inject = Checked(help="The steps that are made to overflow.")
    compare = Checked(help="Rules, formats or scalers to lay over the chart.")

    _controls = output()
    _run = output()
    _layers = output()
    _inspector = output()
    # The step that is kept on screen while a loop goes on. None follows the newest. While a cell runs, the kernel
    # does not hear of the browser's steps, so its own `step` must not decide what is shown.
    _held_step = traitlets.Any().tag(sync=True)

    @checks.strict_options
    def __init__(
        self,
        scenario: Any = None,
        scaler: LossScaler | None = None,
        *,
        format: Format = _USUAL_FORMAT,
        clip_norm: float | None = None,
        accumulate: int = 1,
        inject: Iterable[int] = (),
        compare: Iterable[str | LossScaler] = (),
    ) -> None:
        setup = Setup(checked("scenario", scenario), LossScaler(), {})
        format = format_of(setup.scenario, "fp16") if format is _USUAL_FORMAT else format
        for name, value in zip(TRAITS[1:], (scaler, format, clip_norm, accumulate, inject, compare), strict=True):
            setup = setup.with_trait(name, value)
        first, jobs = replay(setup), self._jobs
        self._lock = turns.Lock()
        # What the controls say, and the last replay. The two differ while a replay is under way.
        self._setup, self._replay = self._hold(setup), self._hold(first)
        self._own_scenarios: dict[str, Source] = {}
        self._remember(setup.scenario)
        self._publish({"_controls": payloads.controls(setup, self._own_scenarios)})
        self._publish(payloads.drawn(first))
        self._screen = self._own(
            Screen(jobs, setup, get_controls=self._setup.get, set_controls=self._set_controls, draw=self._draw)
        )
        super().__init__(
            step=_opening_step(first), scale=_opening_scale(first), **{name: getattr(setup, name) for name in TRAITS}
        )

        self._on_close.callback(self._forget_scenarios)
        self._exporter = RunExporter(jobs, self._publish, self._run_contents)
        self._inspector_link = self._own(InspectorLink(jobs, self._setup_on_screen, self._publish))
        self._follower = self._own(Follower(self._keep_up_if_seen, self._show_error, _FOLLOWING_SHARE))
        self._handlers |= {
            **self._inspector_link.handlers,
            "layers": lambda _: jobs.run("layers", partial(self._show_layers, self._setup.get().scenario)),
            **self._own(LogOpener(jobs, self.send, self._show_log)).handlers,
            **self._exporter.handlers,
            **Sharer(jobs, self._publish, self._clicked_page).handlers,
            "change": self._change,
        }
        self.observe(self._follow, list(TRAITS))
        self.observe(self._hold_step, "step")
        if isinstance(setup.scenario, Watched):
            self._follower.start()

    @property
    def history(self) -> pd.DataFrame:
        """The whole run, whichever step is shown."""
        source = self._replay.get().setup.scenario
        return source.history if isinstance(source, Watched) else self._stepped().run.history.copy()

    @property
    def verdict(self) -> Verdict:
        """What `sw.diagnose` says of the whole run."""
        return verdict_of(self._stepped().timeline)

    @property
    def headroom(self) -> pd.DataFrame | None:
        """The table of `sw.headroom` at the format and the scale on screen. None while no map of layers is shown."""
        setup = self._replay.get().setup
        if not isinstance(survey := setup.scenario, Survey):
            return None
        return table_of(survey, setup.format, self._octaves(survey))

    def figure(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the history and what it is compared with, or the map of layers.

        Args:
            ax: The matplotlib axes to draw on. By default, those of a new figure.

        Returns:
            The matplotlib figure.

        Example:
            >>> sw.ScalerLab("spike").figure().savefig("spike.png")
        """
        from .picture import history_figure, layers_figure

        setup = self._replay.get().setup
        if isinstance(survey := setup.scenario, Survey):
            return layers_figure(survey, setup.format, self._octaves(survey), ax)
        return history_figure(self._stepped(), ax)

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
        history = self._stepped().run.history
        return self._exporter.export(lambda run: run.log(history), log_dir, run_name)

    @checks.strict_options
    def save_html(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Do what Share… does: write one HTML file that steps through this run without Python or a network.

        Args:
            path: The file to write.
            overwrite: Whether a file that is there may be replaced.

        Returns:
            The file.

        Example:
            >>> sw.ScalerLab("spike").save_html("spike.html").name
            'spike.html'
        """
        self._keep_up()
        return save_page(partial(lab_page, self._replay.get(), self.step, self.scale), path, overwrite=overwrite)

    def __repr__(self) -> str:
        if self._replay.value is None:
            return "<ScalerLab, closed>"
        self._keep_up()
        if isinstance(shown := self._replay.get(), Stepless):
            return self._stepless_text(shown.setup)
        return f"{shown.headline(self.step)}\n{shown.sentence(self.step)}\nWhole run: {self.verdict}"

    def _picture(self) -> bytes:
        from .picture import picture, stepless_picture

        if isinstance(shown := self._replay.get(), Replay):
            return picture(shown, self.step)
        octaves = self._octaves(source) if isinstance(source := shown.setup.scenario, Survey) else 0
        return stepless_picture(self._stepless_text(shown.setup), shown.setup, octaves)

    def _stepless_text(self, setup: Setup) -> str:
        if isinstance(source := setup.scenario, Survey):
            return f"{source.name}, {setup.format}\n{layers_verdict(source, setup.format, self._octaves(source))}"
        return f"{source.name}\n{about(source) if isinstance(source, Unread) else 'Waiting for its first step.'}"

    def _stepped(self) -> Replay:
        self._keep_up()
        if isinstance(shown := self._replay.get(), Replay):
            return shown
        if isinstance(shown.setup.scenario, Survey):
            raise Error("The lab shows a model's layers, which have no history. Their table is lab.headroom.")
        if isinstance(shown.setup.scenario, Unread):
            raise Error(about(shown.setup.scenario))
        raise Error("The ScalerWatch has no steps yet. Call watch.step(loss) in the training loop.")

    def _octaves(self, survey: Survey) -> int:
        return 0 if self.scale is None else payloads.octaves_at(survey, self.scale)

    def _setup_on_screen(self) -> Setup | None:
        return None if (shown := self._replay.value) is None else shown.setup

    def _keep_up(self) -> None:
        """Show the steps that a watched loop has taken since the last time."""
        if not isinstance(self._replay.get().setup.scenario, Watched):
            return
        with self._screen.lock:
            shown = self._replay.get()
            known = int(shown.steps[-1]) + 1 if isinstance(shown, Replay) else 0
            if isinstance(source := shown.setup.scenario, Watched) and source.watch.steps > known:
                self._replay.set(new := replay(shown.setup))
                self._publish(payloads.drawn(new))
                if self._held_step is None:
                    self.step = _opening_step(new)

    def _keep_up_if_seen(self) -> None:
        if not self._jobs.views.abandoned:
            self._keep_up()

    def _hold_step(self, change: traitlets.Bunch) -> None:
        shown = self._replay.value
        if not isinstance(shown, Replay) or not isinstance(shown.setup.scenario, Watched):
            return
        if not self._jobs.from_browser:
            self._held_step = change.new if change.new < shown.steps[-1] else None
        elif self._held_step is None:  # a click on Follow may have waited for the whole cell
            self.step = _opening_step(shown)

    def _show_layers(self, source: Source) -> None:
        if isinstance(source, Scenario) and source._trainee is not None:
            self.scenario = source._trainee.survey(source.name)

    @traitlets.validate("scale")
    def _check_scale(self, proposal: Any) -> float | None:
        value, setup = proposal["value"], self._setup_on_screen()
        with refusing_trait():
            if setup is not None and isinstance(survey := setup.scenario, Survey):
                return survey.scale * 2.0 ** payloads.octaves_at(survey, survey.scale if value is None else value)
            if value is not None and not self._jobs.from_browser:
                raise Error("scale is for the map of layers. For a scenario, set scaler=sw.LossScaler(init_scale=...).")
        return None

    @traitlets.validate("step", *TRAITS)
    def _check(self, proposal: Any) -> Any:
        name, value, shown = proposal["trait"].name, proposal["value"], self._replay.value
        with refusing_trait():
            if name != "step":
                return checked(name, value)
            if shown is None:
                return value
            first, last = (int(shown.steps[0]), int(shown.steps[-1])) if isinstance(shown, Replay) else (0, 0)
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

    def _show_log(self, log: Source) -> None:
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
        outputs = payloads.drawn(new)
        progress.check()  # a newer request may have come during a replay that is too short to ask
        self._replay.set(new)
        self._remember(setup.scenario)
        self._publish(outputs)
        self._publish(Status(_error=None))
        old = shown.setup.scenario
        same = old is setup.scenario or (old.name == setup.scenario.name and old.name in NAMES)
        if not same:
            self._held_step, self.scale = None, _opening_scale(new)
        self.step = min(self.step, int(new.steps[-1])) if same and isinstance(new, Replay) else _opening_step(new)
        self._inspector_link.follow()
        if isinstance(setup.scenario, Watched):
            self._follower.start()
        else:
            self._follower.close()

    def _clicked_replay(self, state: protocol.OnScreen) -> Callable[[], Replay | Stepless]:
        setup, shown = self._setup.get(), self._replay.get()
        if state["revision"] != setup.revision:
            raise Error("The lab was changed after that click. Check what is shown, and click again.")
        return lambda: shown if shown.setup is setup else replay(setup, shown)

    def _clicked_page(self, click: Share[protocol.OnScreen]) -> Callable[[], Page]:
        clicked, step, scale = self._clicked_replay(click["state"]), self.step, self.scale
        return lambda: lab_page(clicked(), step, scale)

    def _run_contents(self, state: protocol.OnScreen) -> WriteRun:
        clicked = self._clicked_replay(state)

        def write(run: RunWriter) -> None:
            if not isinstance(now := clicked(), Replay):
                raise Error("There is no history to export yet.")
            run.log(now.run.history)

        return write

    def _remember(self, scenario: Source) -> None:
        """The user's own stay in the menu."""
        if scenario.name not in NAMES and not isinstance(scenario, Unread):
            self._own_scenarios[scenario.name] = scenario

    def _forget_scenarios(self) -> None:
        """A scenario may hold a copy of a model."""
        self._own_scenarios.clear()
        self._trait_values["scenario"] = None


def _opening_scale(shown: Replay | Stepless) -> float | None:
    return shown.setup.scenario.scale if isinstance(shown.setup.scenario, Survey) else None


def _opening_step(shown: Replay | Stepless) -> int:
    """A scenario is there to be stepped through. Of a run that happened, the end matters most."""
    return int(shown.steps[0 if shown.is_simulated else -1]) if isinstance(shown, Replay) else 0
