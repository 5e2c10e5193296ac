"""Reading something that grows, such as a log folder, again and again."""

import threading
import time
import weakref
from collections.abc import Callable
from functools import partial

from IPython.core.getipython import get_ipython

from .lanes import start_thread

FOLLOW_SECONDS = 1.0


class Follower:
    """It has a thread of its own, so that it goes on while a cell trains. In a lane, `wait()` would never return."""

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


class DuringCells:
    """Runs a follower only while a cell is running, beginning with the cell that makes it."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self._shell = follower, get_ipython()
        self._callbacks = {
            "pre_run_cell": _weak_callback(follower.start),
            "post_run_cell": _weak_callback(follower.close),
        }
        if self._shell is not None:
            for event, callback in self._callbacks.items():
                self._shell.events.register(event, callback)
            follower.start()

    def close(self) -> None:
        self._follower.close()
        while self._shell is not None and self._callbacks:
            self._shell.events.unregister(*self._callbacks.popitem())


def _weak_callback(method: Callable[[], None]) -> Callable[[object], None]:
    """The shell must not keep a viewer alive."""
    reference = weakref.WeakMethod(method)
    return lambda _: alive() if (alive := reference()) else None
