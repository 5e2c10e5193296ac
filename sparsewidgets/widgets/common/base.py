"""What all widgets share: their bundle, background work, errors in words, and a picture for static pages."""

import base64
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import anywidget
import traitlets

from ...errors import Error
from .lanes import Lane


class TraitValueError(Error, traitlets.TraitError):
    """A refused trait value. traitlets only rolls a group of writes back for its own error type."""


@contextmanager
def refusing_trait() -> Iterator[None]:
    """For validators: an `Error` inside refuses the value."""
    try:
        yield
    except Error as error:
        raise TraitValueError(str(error)) from error


class Checked(traitlets.Any):
    """A trait that its validator alone checks, so that a wrong type gets an `sw.Error` too. `Any` lets None past it."""

    allow_none = False


def bundle(name: str) -> str:
    """A built file as text. Given a path, anywidget would watch it and keep closed widgets alive."""
    return (files("sparsewidgets.widgets") / "static" / name).read_text(encoding="utf-8")


@dataclass
class _Slot:
    value: Any = None


def output() -> Any:
    """A trait that only Python writes, with `Widget._publish`.

    Its value sits in a slot, so that a thread can publish while traitlets is holding notifications for another.
    """
    return traitlets.Instance(_Slot, ()).tag(sync=True, to_json=lambda slot, widget: slot.value)


class Widget(anywidget.AnyWidget):
    """Writes from Python block and raise. Writes and messages from the browser show their errors in the widget."""

    _progress = output()
    _error = output()
    _observed = output()

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Here, because `close` also runs on a widget whose __init__ raised.
        widget = super().__new__(cls)
        widget._lanes = {}
        widget._browser_call = threading.local()
        return widget

    def __init__(self, **traits: Any) -> None:
        self._lanes: dict[str, Lane]
        super().__init__(**traits)
        self.on_msg(Widget._receive)

    def wait(self) -> None:
        """Block until all background work is done."""
        while sum(lane.wait() for lane in list(self._lanes.values())):
            pass

    def close(self) -> None:
        """Stop background work, and free what the widget holds."""
        for lane in list(self._lanes.values()):
            lane.cancel()
        if self.comm is not None:
            self.layout.close()
        super().close()
        for name in self.traits(sync=True):
            if isinstance(slot := self._trait_values.get(name), _Slot):
                slot.value = None

    def observe(self, handler: Any, *args: Any, **kwargs: Any) -> None:
        """As in traitlets. Once anything outside listens, the browser reports a drag as it goes, not only at rest."""
        super().observe(handler, *args, **kwargs)
        if getattr(handler, "__self__", None) is not self and not isinstance(handler, traitlets.ObserveHandler):
            self._publish(_observed=True)

    def set_state(self, sync_data: dict[str, Any]) -> None:
        with self._answering_browser():
            try:
                super().set_state(sync_data)
            except Exception:
                self.send_state([name for name in sync_data if name in self.keys])
                raise

    def _handle(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        """A message from the browser: a click that must count. `message["type"]` says which."""
        raise Error(f"Unknown request {message.get('type')!r}. Reload the page.")

    def _picture(self) -> bytes:
        """A PNG of the present state."""
        raise NotImplementedError

    @property
    def _from_browser(self) -> bool:
        return getattr(self._browser_call, "active", False)

    def _publish(self, **outputs: Any) -> None:
        """Send the outputs that are other objects than last time. Safe on any thread."""
        changed = [name for name, value in outputs.items() if getattr(self, name).value is not value]
        for name in changed:
            getattr(self, name).value = outputs[name]
        if changed and self.comm is not None:
            self.send_state(changed)

    def _in_background(
        self, lane: str, job: Callable[[], None], *, restart: bool = False, patient: bool = False
    ) -> None:
        self._lanes.setdefault(lane, Lane(self._show_progress, self._show_error, patient)).submit(job, restart=restart)

    def _show_progress(self) -> None:
        reports = {name: lane.progress for name, lane in list(self._lanes.items())}
        busy = [{"lane": name, "label": report[0], "done": report[1]} for name, report in reports.items() if report]
        self._publish(_progress=busy or None)

    def _show_error(self, error: Exception) -> None:
        text = str(error) if isinstance(error, Error | traitlets.TraitError) else f"{type(error).__name__}: {error}"
        # The time makes the same mistake show again after it was dismissed.
        self._publish(_error={"text": text, "at": time.time()})

    @contextmanager
    def _answering_browser(self) -> Iterator[None]:
        self._browser_call.active = True
        try:
            yield
        except Exception as error:
            self._show_error(error)
        finally:
            self._browser_call.active = False

    def _receive(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        with self._answering_browser():
            if message.get("type") == "dismiss":
                self._publish(_error=None)
            elif message.get("type") == "cancel":
                self._lanes[message["lane"]].cancel()
            else:
                self._handle(message, buffers)

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        if self.comm is None:
            return {"text/plain": repr(self)}
        data, metadata = super()._repr_mimebundle_(**kwargs)
        return data | {"text/plain": repr(self), "image/png": base64.b64encode(self._picture()).decode()}, metadata
