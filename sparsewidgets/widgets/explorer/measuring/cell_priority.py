"""Letting a running cell have the cores and the memory that background repairs and files would take."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from .... import progress
from ...common import cells

# A cell may need a lock that the paused work holds, so a pause must end.
PAUSE_SECONDS = 1.0


class CellPriority:
    """Work pauses for a short cell, and is given up for a long one. `resume` is called when a cell has ended."""

    def __init__(self, resume: Callable[[], None]) -> None:
        self._resume, self._hooks = resume, ExitStack()
        self._began: float | None = None
        self.watch()

    def watch(self) -> None:
        """From now until `close`."""
        self.close()
        self._began = time.monotonic() if cells.is_running() else None
        self._hooks = cells.hook("pre_run_cell", self.begin_cell)
        self._hooks.push(cells.hook("post_run_cell", self.end_cell))

    def begin_cell(self) -> None:
        self._began = time.monotonic()

    def end_cell(self) -> None:
        self._began = None
        self._resume()

    def close(self) -> None:
        self._hooks.close()

    @contextmanager
    def waited_for(self) -> Iterator[None]:
        """Around the part of a cell that waits for the work itself."""
        began, self._began = self._began, None
        try:
            yield
        finally:
            self._began = began

    @contextmanager
    def yielding(self) -> Iterator[None]:
        outer = progress.listener() or (lambda label, done: None)

        def listen(label: str, done: float | None) -> None:
            while (began := self._began) is not None:
                if time.monotonic() - began >= PAUSE_SECONDS:
                    raise progress.Cancelled
                outer("", None)
                time.sleep(0.02)
            outer(label, done)

        with progress.listening(listen):
            progress.check()
            yield
