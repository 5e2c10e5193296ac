"""`sw.RunViewer`: TensorBoard runs in the notebook."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import traitlets

from ... import checks
from ...errors import Error
from ...paths import PathLike
from ...runs import loss_scales
from ...runs.reader import Runs, tables
from ..common.base import Widget, bundle
from ..common.cells import during_cells
from ..common.lanes import Follower
from ..common.screen import Screen
from ..common.traits import Checked, Output, output, refusing_trait
from . import protocol
from .payloads import in_step_order
from .scene import Choice, Lookahead, Scene

if TYPE_CHECKING:
    from ..scaler_lab import ScalerLab

MAX_SMOOTHING = 0.999


class RunViewer(Widget[protocol.Outputs]):
    """Curves, histograms over time and text of the runs in a TensorBoard folder, whichever tool wrote them.

    Args:
        log_dir: The folder that holds the runs.
        runs: The runs to show. By default those written last, and new ones as they appear.
        tags: The tags to show. By default a few of each kind, the losses first.
        smoothing: The weight of the past in the moving average, as in TensorBoard.
        log_x: Whether the axis of steps is logarithmic.
        log_y: Whether the axis of values is logarithmic.
        step: The step whose histograms and text are shown. By default the last.
        follow: Whether new events are shown as they are written. The folder may then be empty, or not there yet.

    Example:
        >>> with sw.RunWriter("logs", "first") as run:
        ...     run.add_scalar("loss", 0.5, 0)
        >>> sw.RunViewer("logs").tags
        ('loss',)
    """

    _esm = bundle("run-viewer.js")
    _css = bundle("run-viewer.css")

    runs = Checked((), help="The names of the runs that are shown.").tag(sync=True)
    tags = Checked((), help="The tags that are shown.").tag(sync=True)
    smoothing = Checked(0.0, help="The weight of the past in the moving average, as in TensorBoard.").tag(sync=True)
    log_x = Checked(False, help="Whether the axis of steps is logarithmic.").tag(sync=True)
    log_y = Checked(False, help="Whether the axis of values is logarithmic.").tag(sync=True)
    step = Checked(help="The step whose histograms and text are shown. None shows the last.").tag(sync=True)
    follow = Checked(False, help="Whether new events are shown as they are written.").tag(sync=True)

    _facts = output()
    _listing = output()
    _base = output()
    _cards: Output[list[protocol.Card]] = output()
    _ahead = output()
    _ahead_listing = output()
    _ahead_base = output()
    _opened = output()

    @checks.strict_options
    def __init__(
        self,
        log_dir: PathLike,
        *,
        runs: Sequence[str] | None = None,
        tags: Sequence[str] | None = None,
        smoothing: float = 0.0,
        log_x: bool = False,
        log_y: bool = False,
        step: int | None = None,
        follow: bool = False,
    ) -> None:
        given = {"smoothing": smoothing, "log_x": log_x, "log_y": log_y, "step": step, "follow": follow}
        options = {name: _checked(name, value) for name, value in given.items()}
        scene, jobs = Scene(log_dir, runs, tags, live=options["follow"]), self._jobs
        choice = scene.first_choice
        self._scene = self._hold(scene)
        self._lookahead = self._own(Lookahead())
        # Its lock also guards the scene.
        self._screen = self._own(
            Screen(jobs, choice, get_controls=self._get_controls, set_controls=self._set_controls, draw=self._draw)
        )
        super().__init__(runs=choice.runs, tags=choice.tags, **options)

        self._follower = self._own(Follower(self._keep_up, self._stop_following))
        self._lab: ScalerLab | None = None
        self._on_close.callback(self._close_lab)
        self._handlers |= {
            "refresh": lambda _: jobs.run("refresh", self.refresh),
            "open_lab": lambda message: jobs.run("lab", lambda: self._open_lab(message)),
            "close_lab": lambda _: jobs.run("lab", self._close_lab),
        }
        self.observe(self._follow_choice, ["runs", "tags"])
        self.observe(self._start_or_stop, "follow")
        self._screen.update()
        self._start_or_stop(None)
        # A failure there concerns nobody yet. Following or Refresh meets it again, and shows it.
        ahead = self._own(Follower(self._look_ahead, lambda error: None))
        self._own(during_cells(ahead.start, ahead.close))

    @property
    def data(self) -> Runs:
        """All that has been read, as `sw.read_runs` gives it."""
        if self.follow and self._jobs.views.abandoned:
            self.refresh()
        with self._screen.lock:
            return tables(self._scene.get().folder)

    def refresh(self) -> None:
        """Read what was written since the last time.

        Example:
            >>> run = sw.RunWriter("growing")
            >>> view = sw.RunViewer("growing")
            >>> run.add_scalar("loss", 0.5, 0)
            >>> run.close()
            >>> view.refresh()
            >>> view.tags
            ('loss',)
        """
        with self._screen.lock:
            scene = self._scene.get()
            try:
                scene.folder.refresh()
            finally:
                if scene.has_news:
                    self._screen.show(scene.take_news(self._get_controls()))
                self._lookahead.close()
                self._publish(self._lookahead.withdraw())

    def scaler_lab(self, run: str | None = None, tag: str | None = None) -> "ScalerLab":
        """Open a logged loss scale, loss or gradient norm in a ScalerLab.

        Args:
            run: It can be left out if only one of the runs on screen fits.
            tag: It can be left out if only one looks like a loss scale, or if none does.

        Returns:
            A new ScalerLab, which steps through the series and gives its verdict.

        Example:
            >>> with sw.RunWriter("scales") as run:
            ...     run.log(sw.simulate("nan"))
            >>> sw.RunViewer("scales").scaler_lab().verdict.kind
            'collapse'
        """
        from ..scaler_lab import ScalerLab

        with self._screen.lock:
            scene = self._scene.get()
            runs = self.runs if run is None else scene.catalogue.checked_runs([run])
            history = loss_scales.history(scene.folder, *scene.find_loss_scale(runs, tag))
        return ScalerLab(history)

    def __repr__(self) -> str:
        with self._screen.lock:
            scene = self._scene.value
            return "<RunViewer, closed>" if scene is None else scene.text(self._get_controls(), live=self.follow)

    def _picture(self) -> bytes:
        from .picture import MAX_PANELS, picture

        with self._screen.lock:
            scene, cards = self._scene.get(), [card for card in self._cards.value or () if card["kind"] != "text"]
            panels = {
                (card["kind"], card["tag"]): {
                    each["run"]: in_step_order(scene.folder.series(each["run"], card["kind"], card["tag"]))
                    for each in card["series"]
                }
                for card in cards[:MAX_PANELS]
            }
            headline = scene.headline()
        return picture(headline, panels, smoothing=self.smoothing, log_x=self.log_x, log_y=self.log_y, step=self.step)

    @traitlets.validate("runs", "tags", "smoothing", "log_x", "log_y", "step", "follow")
    def _check(self, proposal: Any) -> Any:
        name, value, scene = proposal["trait"].name, proposal["value"], self._scene.value
        with refusing_trait():
            if name not in ("runs", "tags"):
                return _checked(name, value)
            if scene is None:
                return value
            # The browser may be showing what was read ahead. It has then asked for a refresh too.
            catalogue = ((self._jobs.from_browser and self._lookahead.scene) or scene).catalogue
            value = catalogue.checked_runs(value) if name == "runs" else catalogue.checked_tags(value)
            if not set(value) <= set(getattr(self, name)):
                catalogue.check_size(**{"runs": self.runs, "tags": self.tags, name: value})
        return value

    def _follow_choice(self, change: traitlets.Bunch) -> None:
        self._screen.update()

    def _get_controls(self) -> Choice:
        return Choice(self.runs, self.tags)

    def _set_controls(self, choice: Choice) -> None:
        if choice != self._get_controls():
            with self.hold_trait_notifications():
                self.runs, self.tags = choice

    def _draw(self, choice: Choice) -> None:
        self._publish(self._scene.get().outputs(choice, live=self.follow) | self._lookahead.withdraw())

    def _keep_up(self) -> None:
        # Running a viewer's cell again leaves the old one open, with nobody looking.
        if not self._jobs.views.abandoned:
            self.refresh()

    def _look_ahead(self) -> None:
        with self._screen.lock:
            if self._jobs.views.abandoned:
                self._lookahead.close()
                self._publish(self._lookahead.withdraw())
            elif not self.follow and (choice := self._screen.shown) is not None:
                drawn = protocol.Outputs(_listing=self._listing.value, _base=self._base.value)
                self._publish(self._lookahead.look(self._scene.get(), choice, drawn))

    def _start_or_stop(self, change: traitlets.Bunch | None) -> None:
        if self.follow and self._scene.value is not None:
            self._follower.start()
        else:
            self._follower.close()
        if change is not None and self._scene.value is not None:
            self._jobs.run("refresh", self._catch_up)

    def _catch_up(self) -> None:
        """Read what the browser may have shown ahead, and redraw, since `follow` decides what counts as cut off."""
        with self._screen.lock:
            if self._lookahead.scene is not None:
                self.refresh()
        self._screen.update()

    def _stop_following(self, error: Exception) -> None:
        self.follow = False
        self._show_error(error)

    def _open_lab(self, message: protocol.OpenLab) -> None:
        run, tag = message["run"], message["tag"]
        lab = self.scaler_lab(run, tag)
        self._close_lab()
        self._lab = lab
        self._publish({"_opened": {"id": lab.model_id, "run": run, "tag": tag}})
        if self._scene.value is None:  # the viewer was closed while the lab was opening
            self._close_lab()

    def _close_lab(self) -> None:
        lab, self._lab = self._lab, None
        self._publish({"_opened": None})
        if lab:
            lab.close()


def _checked(name: str, value: Any) -> Any:
    if name == "step":
        return None if value is None else checks.whole("step", value)
    if name == "smoothing":
        if not 0 <= checks.number(name, value) <= MAX_SMOOTHING:
            raise Error(f"smoothing must be from 0 to {MAX_SMOOTHING}, not {value!r}.")
        return float(value)
    if value not in (True, False):
        raise Error(f"{name} must be True or False, not {value!r:.80}.")
    return bool(value)
