"""Opening another model by path, by Hub id or by upload. js/shared/loader.ts is the other end."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypedDict

from ... import progress
from ...checkpoints.folders import choose_file, numbered_shards
from ...checkpoints.loading import Device, load
from ...model.model import Model
from .jobs import Jobs
from .messages import Handlers
from .uploads import Upload, Uploader, own_name

LANE = "load"
MAX_UPLOAD_BYTES = 2 * 10**9


class Load(TypedDict):
    source: str


class ModelOpener:
    """`show` gets the new model on a background thread. If it raises, it must leave the present model on screen."""

    def __init__(
        self,
        jobs: Jobs,
        send: Callable[[Mapping[str, object]], None],
        show: Callable[[Model], None],
        device: Device = None,
    ) -> None:
        self._jobs, self._show, self._device = jobs, show, device
        self._uploader = Uploader(send, self._open_upload, stored_name=own_name, max_bytes=MAX_UPLOAD_BYTES)

    @property
    def handlers(self) -> Handlers:
        return {"load": self.load, **self._uploader.handlers}

    def load(self, message: Load) -> None:
        self._uploader.cancel()
        read = partial(load, message["source"], device=self._device)
        self._jobs.run(LANE, partial(self._open, read), when_busy="restart")

    def close(self) -> None:
        self._uploader.cancel()

    def _open_upload(self, upload: Upload) -> None:
        def open_or_discard() -> None:
            try:
                self._open(partial(_uploaded_model, upload, self._device))
            except BaseException:
                upload.discard()
                raise

        self._jobs.run(LANE, open_or_discard, when_busy="restart")

    def _open(self, read: Callable[[], Model]) -> None:
        progress.report("Opening the model")
        model = read()
        progress.report("Reading weights")  # a last chance to cancel, for a model too small to report again
        self._show(model)


def _uploaded_model(upload: Upload, device: Device) -> Model:
    """The model refers to the upload, so its files stay for as long as it is in use."""
    names = list(upload.paths)
    name = names[0] if len(names) == 1 else choose_file("The upload", names)
    with upload.naming_the_users_files():
        model = load(upload.folder if len(numbered_shards(name)) > 1 else upload.paths[name], device=device)
    return replace(model, name=name, reopen=partial(_uploaded_model, upload, device))
