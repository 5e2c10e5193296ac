"""The base of every widget: its messages, its outputs, errors in words, closing, and a picture for static pages."""

import base64
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from importlib.resources import files
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakSet

import anywidget
import traitlets

from ...errors import Error, StaleError
from .cells import give_cells_the_turn
from .delivery import UpdateLog, WriteLog, announce_again, send_probe
from .jobs import Jobs
from .messages import Announce, Cancel, Handlers, Poll, Progress, Sighting, Status
from .traits import Output, SerialTraits, output
from .wording import error_text

T = TypeVar("T")
Outputs = TypeVar("Outputs", bound=Mapping[str, object])


class Closable(Protocol):
    def close(self) -> None: ...


Part = TypeVar("Part", bound=Closable)
_MAX_ERRORS = 3
_widgets: "WeakSet[Widget[Any]]" = WeakSet()


def bundle(name: str) -> str:
    """A built file as text. Given a path, anywidget would watch it and keep closed widgets alive."""
    return (files("sparsewidgets.widgets") / "static" / name).read_text(encoding="utf-8")


class Held(Generic[T]):
    """A value that a widget keeps only while it is open. Asking for it checks that the widget is not closed."""

    def __init__(self, value: T, widget_name: str) -> None:
        #: None once the widget is closed.
        self.value: T | None = value
        self._widget_name = widget_name

    def get(self) -> T:
        if (value := self.value) is None:
            raise Error(f"This {self._widget_name} is closed. Make a new one.")
        return value

    def set(self, value: T) -> None:
        self.get()
        self.value = value

    def release(self) -> None:
        self.value = None


class Widget(anywidget.AnyWidget, SerialTraits, Generic[Outputs]):
    """Writes from Python block and raise. Writes and messages from the browser show their errors in the widget.

    A subclass names the TypedDict of its outputs, adds its messages to `_handlers`, and defines `_picture`.
    """

    _progress = output()
    _error = output()
    _observed = output()
    _exported = output()
    _shared = output()
    # The browser sends this with each update. It is taken out again in `set_state`.
    _write_numbers = traitlets.Any().tag(sync=True)
    # It goes along with each update, and is no part of the state.
    _update_number = output().tag(sync=False)

    _jobs: Jobs
    _update_log: UpdateLog
    _on_close: ExitStack
    _closed = False
    _unread: Sequence[str] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Here, because parts are made before the comm opens, and `close` also runs on a widget whose __init__ raised.
        widget = super().__new__(cls)
        give_cells_the_turn()
        widget._jobs = Jobs(widget._show_progress, widget._show_error)
        widget._on_close, widget._update_log = ExitStack(), UpdateLog()
        return widget

    def __init__(self, **traits: Any) -> None:
        self._write_log = WriteLog()
        self._handlers: Handlers = {
            "cancel": self._cancel,
            "dismiss": self._dismiss,
            "shown": self._add_view,
            "hidden": lambda message: self._jobs.views.remove(message["view"]),
            "poll": self._send_missed,
            "announce": self._announce,
            "writes": lambda _: None,  # it only carries them
        }
        super().__init__(**traits)
        self.on_msg(type(self)._receive)
        _widgets.add(self)

    def wait(self) -> None:
        """Block until all background work is done, such as what a click has started.

        Example:
            >>> lab = sw.ScalerLab()
            >>> lab.wait()
        """
        self._jobs.views.use()
        self._jobs.wait()

    def close(self) -> None:
        """Stop background work, take the widget off the page, and free what it holds. It cannot be used again.

        Example:
            >>> lab = sw.ScalerLab()
            >>> lab.close()
            >>> lab
            <ScalerLab, closed>
        """
        self._closed = True
        self._jobs.close()
        self._on_close.close()
        if self.comm is not None:
            self.layout.close()
        with self._update_log.lock:
            super().close()
        for value in self._trait_values.values():
            if isinstance(value, Output):
                value.value = None

    def observe(self, handler: Any, *args: Any, **kwargs: Any) -> None:
        """Observe a trait. Once anything outside listens, the browser reports a drag as it goes, not only at rest."""
        super().observe(handler, *args, **kwargs)
        if getattr(handler, "__self__", None) is not self and not isinstance(handler, traitlets.ObserveHandler):
            self._publish(Status(_observed=True))

    def set_state(self, sync_data: dict[str, Any]) -> None:
        """ipywidgets calls this with the traits that the browser has written."""
        with self._jobs.answering_browser(), self._writing():
            traits = dict(sync_data)
            if numbers := traits.pop("_write_numbers", None):
                # The browser waits for an echo of each, so one that came before is echoed with its present value.
                traits |= self.get_state(self._write_log.repeats(numbers).intersection(traits))
            self._update_log.forget(traits)
            try:
                super().set_state(traits)
            except Exception:
                self.send_state([name for name in traits if name in self.keys])
                raise

    def send_state(self, key: str | Iterable[str] | None = None) -> None:
        """ipywidgets calls this to send traits to the browser."""
        names = self.keys if key is None else [key] if isinstance(key, str) else list(key)
        with self._update_log.lock:
            if names and self.comm is not None:
                self._update_number.value = self._update_log.record(names)
                super().send_state([*names, "_update_number"])

    def _picture(self) -> bytes:
        """A PNG of the present state."""
        raise NotImplementedError

    def _hold(self, value: T) -> Held[T]:
        """Keep a value until the widget is closed."""
        held = Held(value, type(self).__name__)
        self._on_close.callback(held.release)
        return held

    def _own(self, part: Part) -> Part:
        """Close a part when the widget is closed."""
        self._on_close.callback(part.close)
        return part

    def _publish(self, outputs: Outputs | Status) -> None:
        """Send the outputs that are other objects than last time. Safe on any thread."""
        if self._closed:
            return
        values: Mapping[str, object] = outputs
        with self._update_log.lock:
            changed = [name for name, value in values.items() if getattr(self, name).value is not value]
            for name in changed:
                getattr(self, name).value = values[name]
            self.send_state(changed)

    def _show_progress(self, reports: list[Progress]) -> None:
        self._publish(Status(_progress=reports or None))

    def _show_error(self, error: Exception) -> None:
        if isinstance(error, StaleError) and self.has_trait("stale"):
            self.set_trait("stale", True)  # it has a banner of its own, with the way out
            return
        with self._update_log.lock:
            # Clicks that waited for a busy kernel fail one after the other, before anybody has read the first error.
            text, unread = error_text(error), self._unread if self._error.value else []
            self._unread = [*(each for each in unread if each != text), text][-_MAX_ERRORS:]
            # The time makes the same mistake show again after it was dismissed.
            self._publish(Status(_error={"text": "\n".join(self._unread), "at": time.time()}))

    def _receive(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        if self._closed:
            return
        with self._jobs.answering_browser():
            if writes := message.get("writes"):
                repeats = self._write_log.repeats(writes["numbers"])
                if new := {name: value for name, value in writes["values"].items() if name not in repeats}:
                    self.set_state(new)
            if (handler := self._handlers.get(str(message.get("type")))) is None:
                raise Error(f"Unknown request {message.get('type')!r}. Reload the page.")
            handler(message | {"buffers": buffers})
        if "request" in message:
            self.send({"type": "answer", "request": message["request"]})

    def _dismiss(self, message: Mapping[str, object]) -> None:
        """An error that came after the one which was on screen has not been read yet."""
        if (error := self._error.value) and message.get("at", error["at"]) == error["at"]:
            self._publish(Status(_error=None))

    def _add_view(self, message: Sighting) -> None:
        send_probe(self.send)
        self._jobs.views.add(message["view"])

    def _send_missed(self, message: Poll) -> None:
        with self._writing(), self._update_log.lock:
            self.send_state(self._update_log.sent_after(message["since"]))
            self.send({"type": "caught-up", "number": self._update_log.number})

    def _announce(self, message: Announce) -> None:
        for widget in list(_widgets):
            if widget.comm is not None and widget.model_id == message["widget"]:
                announce_again(widget)

    def _cancel(self, message: Cancel) -> None:
        self._jobs.lane(message["lane"]).cancel()

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        if self.comm is None:
            return {"text/plain": repr(self)}
        data, metadata = super()._repr_mimebundle_(**kwargs)
        return data | {"text/plain": repr(self), "image/png": base64.b64encode(self._picture()).decode()}, metadata
