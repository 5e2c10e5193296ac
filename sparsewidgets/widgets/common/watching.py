"""Widgets that notice when their model's weights are changed in another cell."""

import weakref
from collections.abc import Callable
from typing import Any

import traitlets
from IPython.core.getipython import get_ipython

from ... import progress
from ...errors import StaleError
from .base import Widget


class WatchingWidget(Widget):
    """A subclass has a `_scene` with a `model` and its `checksums`, or None once closed, and implements `refresh`."""

    stale = traitlets.Bool(read_only=True, help="Whether the weights have changed since they were read.").tag(sync=True)

    _scene: Any = None
    _stop_watching: Callable[[], None] | None = None

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)
        self._stop_watching = _after_each_cell(self._watch_weights)

    def refresh(self) -> None:
        raise NotImplementedError

    def wait(self) -> None:
        """Block until all background work is done, and `stale` is up to date."""
        self._watch_weights()
        super().wait()

    def close(self) -> None:
        if self._stop_watching:
            self._stop_watching()
        self._scene = None
        super().close()

    def _show_error(self, error: Exception) -> None:
        if isinstance(error, StaleError):
            self.set_trait("stale", True)
        else:
            super()._show_error(error)

    def _handle(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        if message.get("type") == "refresh":
            self._in_background("load", self.refresh, restart=True)
        else:
            super()._handle(message, buffers)

    def _watch_weights(self) -> None:
        # A checkpoint on disk is not worth reading after every cell. What reads its weights still checks them.
        if (scene := self._scene) is not None and scene.model.path is None:
            self._in_background("watch", lambda: self._compare(scene))

    def _compare(self, scene: Any) -> None:
        stale = False
        try:
            with progress.quietly():
                scene.checksums.verify()
        except StaleError:
            stale = True
        if scene is self._scene:
            self.set_trait("stale", stale)


def _after_each_cell(method: Callable[[], None]) -> Callable[[], None]:
    """Call a bound method after every cell, without keeping its object alive. Returns the function that stops this."""
    shell = get_ipython()
    if shell is None:
        return lambda: None
    reference = weakref.WeakMethod(method)

    def call(result: object) -> None:
        if alive := reference():
            alive()

    def stop() -> None:
        if call in shell.events.callbacks["post_run_cell"]:
            shell.events.unregister("post_run_cell", call)

    shell.events.register("post_run_cell", call)
    return stop
