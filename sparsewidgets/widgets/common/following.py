"""Reading something that grows, such as a log folder, again and again."""

import threading
import time
from collections.abc import Callable
from functools import partial

from .lanes import start_thread

FOLLOW_SECONDS = 1.0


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
