"""Whether anybody still looks at a widget. Running its cell again takes the view off the page, but closes nothing."""

from collections.abc import Callable


class Views:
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
