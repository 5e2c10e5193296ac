"""Widgets that open another model by path, by Hub id or by upload. js/shared/loader.ts is the other end."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ... import progress
from ...checkpoints.loading import Device, load
from ...errors import Error
from ...model.model import Model
from .base import Widget
from .uploads import Upload


class OpeningWidget(Widget):
    """A subclass sets `_device`, implements `_open`, and passes the messages that it does not know to `super()`."""

    _device: Device = None
    _upload: Upload | None = None

    def _open(self, model: Model) -> None:
        """Show this model instead, on a background thread. If this raises, the present model must stay."""
        raise NotImplementedError

    def close(self) -> None:
        self._drop_upload()
        super().close()

    def _handle(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        if message.get("type") == "load":
            self._drop_upload()
            self._open_soon(partial(load, str(message["source"]), device=self._device))
        elif message.get("type") == "cancel-upload":
            self._drop_upload()
        elif message.get("type") in ("upload", "chunk"):
            accepted = False
            try:
                accepted = self._take(message, buffers)
            except OSError as error:
                raise Error(f"Cannot store the upload: {error.strerror or error}.") from error
            finally:
                if not accepted and self._upload and self._upload.id == message.get("id"):
                    self._drop_upload()
                self.send({"type": "received", "id": message.get("id"), "accepted": accepted})
        else:
            super()._handle(message, buffers)

    def _take(self, message: dict[str, Any], buffers: list[memoryview]) -> bool:
        if message["type"] == "upload":
            self._drop_upload()
            upload = self._upload = Upload(message["id"], message["files"])
        elif self._upload and self._upload.id == message["id"]:
            upload = self._upload
            upload.add(message["name"], message["offset"], memoryview(buffers[0]))
        else:
            return False  # it was on its way when its upload ended
        if upload.complete:
            self._upload = None
            self._open_soon(partial(upload.model, self._device), upload.discard)
        return True

    def _drop_upload(self) -> None:
        upload, self._upload = self._upload, None
        if upload:
            upload.discard()

    def _open_soon(self, read: Callable[[], Model], discard: Callable[[], object] = lambda: None) -> None:
        def job() -> None:
            try:
                progress.report("Opening the model")
                model = read()
                progress.report("Reading weights")  # a last chance to cancel, for a model too small to report again
                self._open(model)
            except BaseException:
                discard()
                raise

        self._in_background("load", job, restart=True)
