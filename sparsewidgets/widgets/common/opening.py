"""Widgets that open another model by path, by Hub id or by upload. js/shared/loader.ts is the other end."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ... import progress
from ...checkpoints.folders import choose_file, numbered_shards
from ...checkpoints.loading import Device, load
from ...model.model import Model
from .base import Widget
from .uploads import Upload, Uploader, own_name

MAX_UPLOAD_BYTES = 2 * 10**9


class OpeningWidget(Widget):
    """A subclass sets `_device`, implements `_open`, and passes the messages that it does not know to `super()`."""

    _device: Device = None
    _uploader: Uploader | None = None

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)
        self._uploader = Uploader(self.send, self._open_upload, stored_name=own_name, max_bytes=MAX_UPLOAD_BYTES)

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
        elif self._uploader and (handler := self._uploader.handlers.get(message.get("type", ""))):
            handler(message | {"buffers": buffers})
        else:
            super()._handle(message, buffers)

    def _open_upload(self, upload: Upload) -> None:
        self._open_soon(partial(_uploaded_model, upload, self._device), upload.discard)

    def _drop_upload(self) -> None:
        if self._uploader:
            self._uploader.cancel()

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


def _uploaded_model(upload: Upload, device: Device) -> Model:
    """The model refers to the upload, so its files stay for as long as it is in use."""
    names = list(upload.paths)
    name = names[0] if len(names) == 1 else choose_file("The upload", names)
    with upload.naming_the_users_files():
        model = load(upload.folder if len(numbered_shards(name)) > 1 else upload.paths[name], device=device)
    return replace(model, name=name, reopen=partial(_uploaded_model, upload, device))
