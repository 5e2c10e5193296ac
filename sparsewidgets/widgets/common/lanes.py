"""Background threads. A lane runs one job at a time, and a follower reads something that grows again and again."""

import atexit
import contextvars
import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal
from weakref import WeakSet

from ... import progress, turns

# What a new job does to those before it: it waits behind them, replaces the waiting ones, or stops the running one too.
WhenBusy = Literal["queue", "replace", "restart"]
Work = Callable[[], object]

_REPORT_INTERVAL = 0.2
_lanes: "WeakSet[Lane]" = WeakSet()
FOLLOW_SECONDS = 1.0


@atexit.register
def _stop_all() -> None:
    """A thread that is inside torch when the interpreter ends aborts the process."""
    for lane in list(_lanes):
        lane.cancel()
    for lane in list(_lanes):
        lane.wait()


def start_thread(work: Callable[[], None]) -> threading.Thread:
    """Start a thread in the caller's context, since some releases of ipykernel can only send in the cell's."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=[work], name="sparsewidgets", daemon=True)
    thread.start()
    return thread


def uncancellable() -> AbstractContextManager[None]:
    """Protect a short piece of work that must not be left half done."""
    return progress.listening(lambda label, done: None)


@dataclass(eq=False)
class Job:
    """`roll_back` is called if the job fails or is cancelled, even before it began, unless a newer job takes over."""

    work: Work
    roll_back: Work | None = None
    cancelled: bool = False


class Lane:
    def __init__(self, on_progress: Callable[[], None], on_error: Callable[[Exception], None]) -> None:
        _lanes.add(self)
        #: Whether it gives way to other threads, where the system lets one thread do so.
        self.low_priority = False
        self.progress: tuple[str, float | None] | None = None
        self._on_progress = on_progress
        self._on_error = on_error
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._waiting: deque[Job] = deque()
        self._running: Job | None = None
        self._newest: Job | None = None
        self._held_until = 0.0
        self._reported_at = 0.0

    @property
    def is_busy(self) -> bool:
        return self._thread is not None

    def submit(self, job: Job, when_busy: WhenBusy = "replace") -> None:
        with self._lock:
            self._make_way(job, when_busy)
            self._waiting.append(job)
            if self._thread is None:
                self._thread = start_thread(self._run)

    def run_here(self, job: Job, when_busy: WhenBusy = "replace") -> None:
        """Take over from the lane's jobs as a submitted one would, but block and raise."""
        with self._lock:
            self._make_way(job, when_busy)
        self._attempt(job)

    def cancel(self) -> None:
        """Waiting jobs keep their turn, so that they roll back after the running one has ended."""
        with self._lock:
            for job in filter(None, (self._running, *self._waiting)):
                job.cancelled = True

    def hold(self, seconds: float) -> None:
        """Pause at the next report, until that long from now or until something waits for the lane."""
        self._held_until = time.monotonic() + seconds

    def wait(self) -> bool:
        """Block until the lane is idle. True if there was something to wait for."""
        self.hold(0)
        waited = False
        while True:
            with self._lock:
                thread = self._thread
            if thread is None or thread is threading.current_thread():
                return waited
            with turns.waiting():
                thread.join()
            waited = True

    def _make_way(self, job: Job, when_busy: WhenBusy) -> None:
        self._newest = job
        if when_busy == "restart":
            self.cancel()
        if when_busy != "queue":
            self._waiting.clear()

    def _run(self) -> None:
        if self.low_priority and sys.platform == "linux":
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
        while job := self._take():
            try:
                self._do(job)
            except Exception:
                # Even the report failed. The lane lives on, or all that waits for it would wait for ever.
                logging.getLogger(__name__).exception("A widget could not show the outcome of its background work.")

    def _take(self) -> Job | None:
        with self._lock:
            self._running = self._waiting.popleft() if self._waiting else None
            if self._running is None:
                self._thread = None
            return self._running

    def _do(self, job: Job) -> None:
        self._reported_at = time.monotonic() - (_REPORT_INTERVAL if self.low_priority else 0)
        try:
            with progress.listening(partial(self._listen, job)):
                self._attempt(job)
        except progress.Cancelled:
            pass
        except BaseException as error:  # a user's function may call exit()
            self._on_error(error if isinstance(error, Exception) else RuntimeError(f"stopped by {error!r}"))
        finally:
            shown, self.progress = self.progress, None
            if shown:
                self._on_progress()

    def _attempt(self, job: Job) -> None:
        try:
            if job.cancelled:
                raise progress.Cancelled
            job.work()
        except BaseException:
            if job.roll_back and job is self._newest:
                with uncancellable():
                    job.roll_back()
            raise
        finally:
            with self._lock:
                if job is self._newest:
                    self._newest = None  # a job may refer to a whole model

    def _listen(self, job: Job, label: str, done: float | None) -> None:
        while time.monotonic() < self._held_until and not job.cancelled:
            time.sleep(0.05)
        if job.cancelled:
            raise progress.Cancelled
        # A report without a share announces something slow, and may be the last for a while.
        if label and (done is None or time.monotonic() - self._reported_at > _REPORT_INTERVAL):
            self.progress, self._reported_at = (label, done), time.monotonic()
            self._on_progress()


class Follower:
    """A follower has its own thread, so it goes on while a cell trains. In a lane, `wait()` would never return."""

    def __init__(self, refresh: Callable[[], None], failed: Callable[[Exception], None], share: float = 0.2) -> None:
        """However much there is to read, following takes at most `share` of the kernel's time."""
        self._refresh, self._failed, self._share = refresh, failed, share
        self._stop = threading.Event()

    def start(self) -> None:
        self.close()
        self._stop = threading.Event()
        start_thread(partial(self._keep_up, self._stop))

    def close(self) -> None:
        self._stop.set()

    def _keep_up(self, stop: threading.Event) -> None:
        pause = FOLLOW_SECONDS
        while not stop.wait(pause):
            began = time.monotonic()
            try:
                self._refresh()
            except Exception as error:
                if not stop.is_set():
                    self._failed(error)
            pause = max(FOLLOW_SECONDS, (1 / self._share - 1) * (time.monotonic() - began))
