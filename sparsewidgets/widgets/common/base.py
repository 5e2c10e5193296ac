"""The base of every widget: its messages, its outputs, errors in words, closing, and a picture for static pages."""

import base64
import time
from collections.abc import Mapping
from contextlib import ExitStack
from importlib.resources import files
from typing import Any, Generic, Protocol, TypeVar

import anywidget
import traitlets

from ...errors import Error, StaleError
from .cells import give_cells_the_turn
from .held import Held
from .jobs import Jobs
from .messages import Cancel, Handlers, Progress, Status
from .traits import Output, output
from .writes import WriteLog

T = TypeVar("T")
Outputs = TypeVar("Outputs", bound=Mapping[str, object])


class Closable(Protocol):
    def close(self) -> None: ...


Part = TypeVar("Part", bound=Closable)


def bundle(name: str) -> str:
    """A built file as text. Given a path, anywidget would watch it and keep closed widgets alive."""
    return (files("sparsewidgets.widgets") / "static" / name).read_text(encoding="utf-8")


class Widget(anywidget.AnyWidget, Generic[Outputs]):
    """Writes from Python block and raise. Writes and messages from the browser show their errors in the widget.

    A subclass names the TypedDict of its outputs, adds its messages to `_handlers`, and defines `_picture`.
    """

    _progress = output()
    _error = output()
    _observed = output()
    _exported = output()
    # The browser sends this with each update. It is taken out again in `set_state`.
    _write_numbers = traitlets.Any().tag(sync=True)

    _jobs: Jobs
    _on_close: ExitStack
    _closed = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # Here, because parts are made before the comm opens, and `close` also runs on a widget whose __init__ raised.
        widget = super().__new__(cls)
        give_cells_the_turn()
        widget._jobs = Jobs(widget._show_progress, widget._show_error)
        widget._on_close = ExitStack()
        return widget

    def __init__(self, **traits: Any) -> None:
        self._write_log = WriteLog()
        self._handlers: Handlers = {
            "cancel": self._cancel,
            "dismiss": lambda _: self._publish(Status(_error=None)),
            "writes": lambda _: None,  # it only carries them
        }
        super().__init__(**traits)
        self.on_msg(type(self)._receive)

    def wait(self) -> None:
        """Block until all background work is done, such as what a click has started.

        Example:
            >>> lab = sw.ScalerLab()
            >>> lab.wait()
        """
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
        super().close()
        for value in self._trait_values.values():
            if isinstance(value, Output):
                value.value = None

    def observe(self, handler: Any, *args: Any, **kwargs: Any) -> None:
        """As in traitlets. Once anything outside listens, the browser reports a drag as it goes, not only at rest."""
        super().observe(handler, *args, **kwargs)
        if getattr(handler, "__self__", None) is not self and not isinstance(handler, traitlets.ObserveHandler):
            self._publish(Status(_observed=True))

    def set_state(self, sync_data: dict[str, Any]) -> None:
        """ipywidgets calls this with the traits that the browser has written."""
        with self._jobs.answering_browser():
            traits = dict(sync_data)
            if numbers := traits.pop("_write_numbers", None):
                # The browser waits for an echo of each, so one that came before is echoed with its present value.
                traits |= self.get_state(self._write_log.repeats(numbers).intersection(traits))
            try:
                super().set_state(traits)
            except Exception:
                self.send_state([name for name in traits if name in self.keys])
                raise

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
        changed = [name for name, value in values.items() if getattr(self, name).value is not value]
        for name in changed:
            getattr(self, name).value = values[name]
        if changed and self.comm is not None:
            self.send_state(changed)

    def _show_progress(self, reports: list[Progress]) -> None:
        self._publish(Status(_progress=reports or None))

    def _show_error(self, error: Exception) -> None:
        if isinstance(error, StaleError) and self.has_trait("stale"):
            self.set_trait("stale", True)  # it has a banner of its own, with the way out
            return
        text = str(error) if isinstance(error, Error | traitlets.TraitError) else f"{type(error).__name__}: {error}"
        # The time makes the same mistake show again after it was dismissed.
        self._publish(Status(_error={"text": text, "at": time.time()}))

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

    def _cancel(self, message: Cancel) -> None:
        self._jobs.lane(message["lane"]).cancel()

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        if self.comm is None:
            return {"text/plain": repr(self)}
        data, metadata = super()._repr_mimebundle_(**kwargs)
        return data | {"text/plain": repr(self), "image/png": base64.b64encode(self._picture()).decode()}, metadata
