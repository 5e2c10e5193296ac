"""For hosts that drop what a background thread sends, as Colab does. js/shared/link.ts is the other end.

Updates are numbered. A browser that finds that it misses some asks for them, and the answer comes from the thread that
handles its message.
"""

import threading
import time
from collections.abc import Callable, Iterable, Mapping

import ipywidgets

from .lanes import start_thread
from .traits import Output

# Such a host may still deliver a thread's message while it is handling the request that started the thread.
_PROBE_AFTER_SECONDS = 0.25


class UpdateLog:
    def __init__(self) -> None:
        #: Held while an update is numbered and sent, so that they leave in order.
        self.lock = threading.RLock()
        self.number = 0
        self._last_sent: dict[str, int] = {}

    def record(self, names: Iterable[str]) -> int:
        self.number += 1
        self._last_sent |= dict.fromkeys(names, self.number)
        return self.number

    def forget(self, names: Iterable[str]) -> None:
        """For traits that the browser has written, and so has."""
        with self.lock:
            for name in names:
                self._last_sent.pop(name, None)

    def sent_after(self, number: int) -> list[str]:
        with self.lock:
            return [name for name, sent in self._last_sent.items() if sent > number]


def send_probe(send: Callable[[Mapping[str, object]], None]) -> None:
    """From a background thread. If it arrives, the browser has no need to ask."""

    def later() -> None:
        time.sleep(_PROBE_AFTER_SECONDS)
        send({"type": "probe"})

    start_thread(later)


def announce_again(widget: ipywidgets.DOMWidget) -> None:
    """For a widget that was made on a background thread, so that the browser never heard of it."""
    for each in (widget.layout, widget):
        # Outputs may hold bytes, which ipywidgets only sends in an update.
        plain = [name for name in each.keys if not isinstance(getattr(each, name), Output)]
        each.comm.open({"state": each.get_state(plain)}, {"version": ipywidgets.__protocol_version__})
    widget.send_state([name for name in widget.keys if name not in plain])
