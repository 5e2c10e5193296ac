"""Makes sure that updates between the kernel and the browser arrive, once each and in order."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TypedDict

import ipywidgets

from .lanes import start_thread
from .traits import Output

# Such a host may still deliver a thread's message while it is handling the request that started the thread.
_PROBE_AFTER_SECONDS = 0.25


class UpdateLog:
    """Numbers the kernel's updates, for hosts that drop what a background thread sends, as Colab does.

    A browser that misses some asks for them, and the answer comes from the thread that handles its message.
    js/shared/link.ts is the other end.
    """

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
        """Traits that the browser has written need not be sent again."""
        with self.lock:
            for name in names:
                self._last_sent.pop(name, None)

    def sent_after(self, number: int) -> list[str]:
        with self.lock:
            return [name for name, sent in self._last_sent.items() if sent > number]


def send_probe(send: Callable[[Mapping[str, object]], None]) -> None:
    """Send a message from a background thread. If it arrives, the browser need not poll for updates."""

    def later() -> None:
        time.sleep(_PROBE_AFTER_SECONDS)
        send({"type": "probe"})

    start_thread(later)


def announce_again(widget: ipywidgets.DOMWidget) -> None:
    """Open the comms again of a widget that was made on a background thread, which the browser never heard of."""
    for each in (widget.layout, widget):
        # Outputs may hold bytes, which ipywidgets only sends in an update.
        plain = [name for name in each.keys if not isinstance(getattr(each, name), Output)]
        each.comm.open({"state": each.get_state(plain)}, {"version": ipywidgets.__protocol_version__})
    widget.send_state([name for name in widget.keys if name not in plain])


class Numbers(TypedDict):
    """The number of one view's last write to each trait."""

    view: str
    traits: dict[str, int]


class WriteLog:
    """Keeps the browser's trait writes in order with its clicks and with the user's cells.

    While the kernel is busy, ipywidgets holds trait updates back in the browser, but messages and cells queue at once.
    So the browser numbers its writes and repeats them in its next message, and each is applied when it first arrives.
    js/shared/writes.ts is the other end.
    """

    def __init__(self) -> None:
        self._applied: dict[tuple[str, str], int] = {}

    def repeats(self, numbers: Numbers) -> set[str]:
        """The traits whose writes have arrived before. The others count as applied from now on."""
        found = set()
        for name, number in numbers["traits"].items():
            key = numbers["view"], name
            if number <= self._applied.get(key, 0):
                found.add(name)
            else:
                self._applied[key] = number
        return found
