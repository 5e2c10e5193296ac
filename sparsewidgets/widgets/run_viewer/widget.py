"""`sw.RunViewer`: TensorBoard runs in the notebook."""

import threading
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import traitlets

from ... import checks
from ...errors import Error, suggest
from ...paths import PathLike
from ...runs import loss_scales
from ...runs.folder import LogFolder
from ...runs.reader import Runs, tables
from ..common.base import Checked, Widget, bundle, output, refusing_trait
from ..common.lanes import start_thread
from .catalogue import FIRST_RUNS, Catalogue
from .payloads import Cards, in_step_order

if TYPE_CHECKING:
    from ..scaler_lab import ScalerLab

FOLLOW_SECONDS = 1.0
MAX_SMOOTHING = 0.999


class RunViewer(Widget):
    """Curves, histograms over time and text of the runs in a TensorBoard folder, whichever tool wrote them."""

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
    _cards = output()
    _opened = output()

    _folder: LogFolder | None = None
    _lab: "ScalerLab | None" = None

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
        self._lock = threading.RLock()
        self._stop_following = threading.Event()
        self._payloads = Cards()
        folder = LogFolder(log_dir)
        self._typed = str(log_dir)
        catalogue = self._catalogue = Catalogue(folder)
        chosen_runs = catalogue.first_runs() if runs is None else catalogue.checked_runs(runs)
        chosen_tags = catalogue.first_tags(chosen_runs) if tags is None else catalogue.checked_tags(tags)
        catalogue.check_size(chosen_runs, chosen_tags)
        # Until the user chooses, runs and tags that appear later are shown too.
        self._own_choice = {
            "runs": chosen_runs if runs is None else None,
            "tags": chosen_tags if tags is None else None,
        }
        given = {"smoothing": smoothing, "log_x": log_x, "log_y": log_y, "step": step, "follow": follow}
        options = {name: _checked(name, value) for name, value in given.items()}
        super().__init__(runs=chosen_runs, tags=chosen_tags, **options)
        self._folder = folder
        self._update()
        self.observe(self._show_choice, ["runs", "tags"])
        self.observe(self._start_or_stop, "follow")
        self._start_or_stop(None)

    @property
    def data(self) -> Runs:
        """All that has been read, as `sw.read_runs` gives it."""
        with self._lock:
            return tables(self._open_folder())

    def refresh(self) -> None:
        """Read what was written since the last time."""
        with self._lock:
            folder = self._open_folder()
            try:
                folder.refresh()
            finally:
                if folder.version != self._catalogue.version:
                    self._catalogue = Catalogue(folder)
                    self._choose_again()
                    self._update()

    def scaler_lab(self, run: str | None = None, tag: str | None = None) -> "ScalerLab":
        """A logged loss scale in a new ScalerLab, with its verdict. Run and tag can be left out if only one fits."""
        from ..scaler_lab import ScalerLab

        catalogue = self._catalogue
        runs = self.runs if run is None else catalogue.checked_runs([run])
        logged = [(name, own) for name in runs for kind, own in catalogue.keys([name]) if kind == "scalars"]
        found = [pair for pair in logged if (loss_scales.looks_like_one(pair[1]) if tag is None else pair[1] == tag)]
        if not found:
            wanted = "tag that looks like a loss scale. Name one with tag=" if tag is None else f"scalar {tag!r}"
            raise Error(f"These runs have no {wanted}.{suggest(str(tag or 'loss_scale'), (own for _, own in logged))}")
        if len(found) > 1:
            raise Error(f"Several series fit. Give run and tag, as one of: {', '.join(map(repr, found[:8]))}.")
        with self._lock:
            history = loss_scales.history(self._open_folder(), *found[0])
        return ScalerLab(history)

    def close(self) -> None:
        if self._folder is not None:
            self._folder = None
            self._stop_following.set()
            with self._lock:
                self._payloads = Cards()
                self._show_lab(None)
        super().close()

    def __repr__(self) -> str:
        with self._lock:
            if self._folder is None:
                return "<RunViewer, closed>"
            lines = [self._headline()]
            for tag in self.tags:
                for run in self.runs:
                    if len((series := self._folder.series(run, "scalars", tag)).steps):
                        lines.append(f"{tag} in {run}: {series.values[-1]:.6g} at step {series.steps[-1]:,}")
            return "\n".join(lines[:25] + self._folder.problems(live=self.follow))

    def _headline(self) -> str:
        catalogue = self._catalogue
        totals = {"run": len(catalogue.counts), "scalar": catalogue.total("scalars")}
        totals |= {"histogram": catalogue.total("histograms"), "text": catalogue.total("text")}
        counted = ", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in totals.items())
        return f"{self._open_folder().name}: {counted}"

    def _picture(self) -> bytes:
        from .picture import MAX_PANELS, picture

        with self._lock:
            folder, cards = self._open_folder(), [card for card in self._cards.value if card["kind"] != "text"]
            panels = {
                (card["kind"], card["tag"]): {
                    each["run"]: in_step_order(folder.series(each["run"], card["kind"], card["tag"]))
                    for each in card["series"]
                }
                for card in cards[:MAX_PANELS]
            }
            headline = self._headline()
        return picture(headline, panels, smoothing=self.smoothing, log_x=self.log_x, log_y=self.log_y, step=self.step)

    def _open_folder(self) -> LogFolder:
        if self._folder is None:
            raise Error("This RunViewer is closed. Make a new one.")
        return self._folder

    @traitlets.validate("runs", "tags", "smoothing", "log_x", "log_y", "step", "follow")
    def _check(self, proposal: Any) -> Any:
        name, value, catalogue = proposal["trait"].name, proposal["value"], self._catalogue
        with refusing_trait():
            if name not in ("runs", "tags"):
                return _checked(name, value)
            value = catalogue.checked_runs(value) if name == "runs" else catalogue.checked_tags(value)
            if not set(value) <= set(getattr(self, name)):
                catalogue.check_size(**{"runs": self.runs, "tags": self.tags, name: value})
        return value

    def _show_choice(self, change: Any) -> None:
        if self._from_browser:
            self._in_background("update", self._update)
        else:
            self._update()

    def _choose_again(self) -> None:
        catalogue, own = self._catalogue, self._own_choice
        runs = tuple(run for run in self.runs if run in catalogue.counts)
        tags = tuple(tag for tag in self.tags if tag in catalogue.tags)
        still_there = tags, runs
        if self.runs == own["runs"]:
            runs = own["runs"] = tuple(dict.fromkeys(runs + catalogue.first_runs()))[:FIRST_RUNS]
        if self.tags == own["tags"]:
            tags = own["tags"] = catalogue.first_tags(runs)
        try:
            catalogue.check_size(runs, tags)
        except Error:
            tags, runs = still_there
        if (tags, runs) != (self.tags, self.runs):
            with self.hold_trait_notifications():
                self.tags, self.runs = tags, runs

    def _update(self) -> None:
        with self._lock:
            folder, catalogue, runs = self._folder, self._catalogue, self.runs
            if folder is None:
                return
            listing = catalogue.listing(runs, self.tags)
            place = {"name": folder.name, "path": self._typed, "problems": folder.problems(live=self.follow)}
            self._publish(
                _facts=place | catalogue.facts(),
                _listing=self._listing.value if listing == self._listing.value else listing,
                **self._payloads.outputs(folder, catalogue, runs, self.tags),
            )

    def _start_or_stop(self, change: Any) -> None:
        self._stop_following.set()
        if self.follow and self._folder is not None:
            self._stop_following = threading.Event()
            start_thread(partial(self._keep_up, self._stop_following))
        if change:
            self._show_choice(change)

    def _keep_up(self, stop: threading.Event) -> None:
        """On a thread of its own, so that it goes on while a cell trains."""
        pause = FOLLOW_SECONDS
        while not stop.wait(pause):
            began = time.monotonic()
            try:
                self.refresh()
            except Exception as error:
                if not stop.is_set():
                    self.follow = False
                    self._show_error(error)
            # However large the folder, following takes at most a fifth of the kernel's time.
            pause = max(FOLLOW_SECONDS, 4 * (time.monotonic() - began))

    def _handle(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        if message.get("type") == "refresh":
            self._in_background("refresh", self.refresh)
        elif message.get("type") == "open_lab":
            run, tag = message["run"], message["tag"]
            self._show_lab(self.scaler_lab(run, tag), run=run, tag=tag)
        elif message.get("type") == "close_lab":
            self._show_lab(None)
        else:
            super()._handle(message, buffers)

    def _show_lab(self, lab: "ScalerLab | None", **series: str) -> None:
        before, self._lab = self._lab, lab
        self._publish(_opened=lab and {"id": lab.model_id, **series})
        if before:
            before.close()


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
