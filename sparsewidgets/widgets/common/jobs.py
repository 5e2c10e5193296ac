"""How a widget runs its work: from Python it blocks and raises, and from the browser it goes to a lane."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ... import progress, turns
from .lanes import Job, Lane, WhenBusy, Work
from .messages import Progress


class Jobs:
    """A widget's lanes, by name. Jobs in different lanes run side by side."""

    def __init__(
        self, show_progress: Callable[[list[Progress]], None], show_error: Callable[[Exception], None]
    ) -> None:
        self.show_error = show_error
        #: For work that is only worth doing while somebody looks.
        self.views = Views()
        self._show_progress = show_progress
        self._lanes: dict[str, Lane] = {}
        self._lock = threading.RLock()
        self._thread = threading.local()
        self._closed = False

    @property
    def from_browser(self) -> bool:
        """Whether this thread is handling a write or a message from the browser."""
        return getattr(self._thread, "from_browser", False)

    @contextmanager
    def answering_browser(self) -> Iterator[None]:
        """An error in here is shown in the widget, since no cell is there to show it."""
        before, self._thread.from_browser = self.from_browser, True
        try:
            yield
        except Exception as error:
            self.show_error(error)
        finally:
            self._thread.from_browser = before

    def run(self, lane: str, work: Work, *, when_busy: WhenBusy = "replace", roll_back: Work | None = None) -> None:
        """Do the work in the background if the browser asked for it, and otherwise right here."""
        if self.from_browser:
            self.start(lane, work, when_busy=when_busy, roll_back=roll_back)
        else:
            self.views.use()
            self.lane(lane).run_here(Job(work, roll_back), when_busy)

    def start(self, lane: str, work: Work, *, when_busy: WhenBusy = "replace", roll_back: Work | None = None) -> None:
        """Do the work in the background, whoever asked for it. A closed widget starts nothing."""
        with self._lock:
            if not self._closed:
                self.lane(lane).submit(Job(work, roll_back), when_busy)

    def lane(self, name: str) -> Lane:
        with self._lock:
            if name not in self._lanes:
                self._lanes = self._lanes | {name: Lane(self._report, self.show_error)}
            return self._lanes[name]

    def wait(self) -> None:
        """Block until all lanes are idle. A job may start another in a lane that was idle before."""
        while sum(lane.wait() for lane in self._lanes.values()):
            pass

    def wait_for_others(self, own: str) -> None:
        """Block a job in the lane `own` until the other lanes are idle. It can be cancelled meanwhile."""
        while any(lane.is_busy for name, lane in self._lanes.items() if name != own):
            progress.check()
            with turns.waiting():
                time.sleep(0.02)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.views.listeners = []
        for lane in self._lanes.values():
            lane.cancel()

    def _report(self) -> None:
        with self._lock:  # or an older report could be sent after a newer one
            # The browser shows the first, so what the user asked for comes before measuring.
            lanes = sorted(self._lanes.items(), key=lambda each: each[1].low_priority)
            reports = {name: report for name, lane in lanes if (report := lane.progress)}
            self._show_progress(
                [Progress(lane=name, label=label, done=done) for name, (label, done) in reports.items()]
            )


class Views:
    """Tells whether anybody still looks at a widget. Running its cell again removes the view, but closes nothing."""

    def __init__(self) -> None:
        #: True from when its last view is removed until it is shown again, or used from Python.
        self.abandoned = False
        #: Each is called with `abandoned` when that changes.
        self.listeners: list[Callable[[bool], None]] = []
        self._shown: set[str] = set()

    def add(self, view: str) -> None:
        self._shown.add(view)
        self.use()

    def remove(self, view: str) -> None:
        self._shown.discard(view)
        if not self._shown:
            self._set(True)

    def use(self) -> None:
        self._set(False)

    def _set(self, abandoned: bool) -> None:
        if abandoned != self.abandoned:
            self.abandoned = abandoned
            for listener in self.listeners:
                listener(abandoned)
