"""Noticing when a model's weights are changed in another cell."""

from collections.abc import Callable
from typing import Protocol

from ... import progress
from ...errors import StaleError
from ...model.checksums import Checksums
from ...model.model import Model
from . import cells
from .jobs import Jobs


class Watched(Protocol):
    model: Model
    checksums: Checksums


class WeightWatcher:
    """Checks the weights after every cell, while the widget has a view. `on_screen` gives None once it is closed.

    `before_check` is for whatever else a cell may have changed.
    """

    def __init__(
        self,
        jobs: Jobs,
        on_screen: Callable[[], Watched | None],
        set_stale: Callable[[bool], None],
        before_check: Callable[[], None] = lambda: None,
    ) -> None:
        self._jobs, self._on_screen, self._set_stale, self._before_check = jobs, on_screen, set_stale, before_check
        self._hook = cells.hook("post_run_cell", self.check_soon)
        jobs.views.listeners.append(self._follow_views)

    def check_soon(self) -> None:
        if (watched := self._on_screen()) is not None:
            self._before_check()
            self._jobs.start("watch", lambda: self._check(watched))

    def close(self) -> None:
        self._hook.close()

    def _follow_views(self, abandoned: bool) -> None:
        self._hook.close()
        if abandoned:
            self._jobs.lane("watch").cancel()
        else:
            self._hook = cells.hook("post_run_cell", self.check_soon)
            self.check_soon()

    def _check(self, watched: Watched) -> None:
        stale, on_disk = False, watched.model.path is not None
        # A checkpoint is not worth reading after every cell. Any read notices that its file was written over.
        readable = (layer for layer in watched.model.layers.values() if layer.size and not layer.unreadable)
        layers = sorted(readable, key=lambda layer: layer.size)[:1] if on_disk else None
        try:
            with progress.quietly():
                watched.checksums.verify(layers)
        except StaleError:
            stale = True
        if watched is self._on_screen() and (stale or not on_disk):
            self._set_stale(stale)
