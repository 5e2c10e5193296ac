"""Keeping a widget's figures in step with its controls."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from ... import turns
from ...errors import Error
from .jobs import Jobs
from .lanes import uncancellable

State = TypeVar("State")

LANE = "update"


class Screen(Generic[State]):
    """Draws what the controls say. If that fails or is cancelled, the controls go back to what was last drawn."""

    def __init__(
        self,
        jobs: Jobs,
        shown: State,
        *,
        get_controls: Callable[[], State],
        set_controls: Callable[[State], None],
        draw: Callable[[State], None],
    ) -> None:
        #: Held for as long as drawing takes.
        self.lock = turns.Lock()
        #: What was last drawn. None once closed.
        self.shown: State | None = shown
        self._wanted: State | None = shown
        self._jobs = jobs
        self._get_controls, self._set_controls, self._draw = get_controls, set_controls, draw
        self._state_lock = turns.Lock()
        self._thread = threading.local()

    @property
    def setting_controls(self) -> bool:
        """Whether this thread is in `show`, where the controls pass through states that are never drawn."""
        return getattr(self._thread, "setting_controls", False)

    def update(self, *, restart: bool = False) -> None:
        """Call this when a control has changed. `restart` gives up a drawing that is under way."""
        if not self.setting_controls:
            self._read_controls()
            self._jobs.run(LANE, self._redraw, when_busy="restart" if restart else "replace", roll_back=self._go_back)

    def redraw_soon(self) -> None:
        """Call this, on any thread, when there is something better to draw for the same controls."""
        self._jobs.start(LANE, self._redraw, roll_back=self._go_back)

    def show(self, state: State) -> None:
        """Set all the controls, and draw once, right here. It must be a state that is known to work."""
        with self.lock, uncancellable():
            if not self._remember(state):
                return
            before, self._thread.setting_controls = self.setting_controls, True
            try:
                self._set_controls(state)
            finally:
                self._thread.setting_controls = before
                self._read_controls()
                self._redraw()

    def wait(self) -> None:
        """Block until what the controls say is drawn, or they have gone back."""
        self._jobs.lane(LANE).wait()

    def close(self) -> None:
        with self._state_lock:
            self.shown = self._wanted = None

    def _read_controls(self) -> None:
        # On the thread that changed them, because another could see a write that has not been checked yet.
        with self._state_lock:
            if self.shown is not None:
                self._wanted = self._get_controls()

    def _remember(self, state: State) -> bool:
        with self._state_lock:
            if self.shown is not None:
                self.shown = state
            return self.shown is not None

    def _redraw(self) -> None:
        with self.lock:
            if (state := self._wanted) is not None:
                self._draw(state)
                self._remember(state)

    def _go_back(self) -> None:
        # The error that matters is the one that made it go back.
        with self.lock, suppress(Error):
            if self.shown is not None:
                self.show(self.shown)
