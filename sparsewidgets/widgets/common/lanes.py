"""Background work. A lane runs one job at a time, and of those waiting only the newest."""

import atexit
import contextvars
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakSet

from ... import progress

_REPORT_INTERVAL = 0.2
_lanes: "WeakSet[Lane]" = WeakSet()


@atexit.register
def _stop_all() -> None:
    """A thread that is inside torch when the interpreter ends aborts the process."""
    for lane in list(_lanes):
        lane.cancel()
    for lane in list(_lanes):
        lane.wait()


def start_thread(work: Callable[[], None]) -> threading.Thread:
    """With the caller's context: some releases of ipykernel can only send from a thread that has the cell's."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=[work], name="sparsewidgets", daemon=True)
    thread.start()
    return thread


class Lane:
    def __init__(
        self, on_progress: Callable[[], None], on_error: Callable[[Exception], None], patient: bool = False
    ) -> None:
        """A patient lane gives way to other threads, where the system lets one thread do so."""
        _lanes.add(self)
        self._patient = patient
        self._held_until = 0.0
        self.progress: tuple[str, float | None] | None = None
        self._on_progress = on_progress
        self._on_error = on_error
        self._lock = threading.RLock()
        self._waiting: Callable[[], None] | None = None
        self._thread: threading.Thread | None = None
        self._cancelled = False
        self._reported_at = 0.0

    def submit(self, job: Callable[[], None], *, restart: bool = False) -> None:
        """Run `job` next. With `restart`, the running job is cancelled instead of finished."""
        with self._lock:
            self._waiting = job
            self._cancelled |= restart
            if self._thread is None:
                self._thread = start_thread(self._run)

    def cancel(self) -> None:
        with self._lock:
            self._waiting, self._cancelled = None, True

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
            thread.join()
            waited = True

    def _run(self) -> None:
        if self._patient and sys.platform == "linux":
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
        while job := self._take():
            try:
                self._do(job)
            except Exception:
                # Even the report failed. The lane lives on, or all that waits for it would wait for ever.
                logging.getLogger(__name__).exception("A widget could not show the outcome of its background work.")

    def _take(self) -> Callable[[], None] | None:
        with self._lock:
            job, self._waiting, self._cancelled = self._waiting, None, False
            if job is None:
                self._thread = None
            return job

    def _do(self, job: Callable[[], None]) -> None:
        self._reported_at = time.monotonic() - _REPORT_INTERVAL * self._patient
        try:
            with progress.listening(self._listen):
                job()
        except progress.Cancelled:
            pass
        except BaseException as error:  # a user's function may call exit()
            self._on_error(error if isinstance(error, Exception) else RuntimeError(f"stopped by {error!r}"))
        finally:
            shown, self.progress = self.progress, None
            if shown:
                self._on_progress()

    def _listen(self, label: str, done: float | None) -> None:
        while time.monotonic() < self._held_until and not self._cancelled:
            time.sleep(0.05)
        if self._cancelled:
            raise progress.Cancelled
        # A report without a share announces something slow, and may be the last for a while.
        if label and (done is None or time.monotonic() - self._reported_at > _REPORT_INTERVAL):
            self.progress, self._reported_at = (label, done), time.monotonic()
            self._on_progress()
