"""Opening another model by path, by Hub id or by upload. js/shared/loader.ts is the other end."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypedDict

from ... import progress
from ...checkpoints.folders import choose_file, numbered_shards
from ...checkpoints.loading import Source
from ...errors import Error, listed
from ...model.model import Model
from ...paths import unquote
from .jobs import Jobs
from .messages import Handlers
from .uploads import Upload, Uploader, own_name

LANE = "load"
MAX_UPLOAD_BYTES = 2 * 10**9


class Load(TypedDict):
    source: str


class ModelOpener:
    """`show` gets the new model on a background thread. If it raises, it must leave the present model on screen.

    `open_recipe` gets the path of a recipe's file, and reads it at once.
    """

    def __init__(
        self,
        jobs: Jobs,
        send: Callable[[Mapping[str, object]], None],
        show: Callable[[Model], None],
        read: Callable[[Source], Model],
        open_recipe: Callable[[str | Path], None] | None = None,
    ) -> None:
        self._jobs, self._show, self._read, self._open_recipe = jobs, show, read, open_recipe
        self._uploader = Uploader(send, self._open_upload, stored_name=own_name, max_bytes=MAX_UPLOAD_BYTES)

    @property
    def handlers(self) -> Handlers:
        return {"load": self.load, **self._uploader.handlers}

    def load(self, message: Load) -> None:
        self._uploader.cancel()
        if self._open_recipe and _may_be_recipe(message["source"]):
            self._open_recipe(message["source"])
            return
        read = partial(self._read, message["source"])
        self._jobs.run(LANE, partial(self._open, read), when_busy="restart")

    def close(self) -> None:
        self._uploader.cancel()

    def _open_upload(self, upload: Upload) -> None:
        (name, path), *others = upload.paths.items()
        if self._open_recipe and not others and _may_be_recipe(name):
            try:
                with upload.naming_the_users_files():
                    self._open_recipe(path)
            finally:
                upload.discard()
            return

        def open_or_discard() -> None:
            try:
                self._open(partial(_uploaded_model, upload, self._read))
            except BaseException:
                upload.discard()
                raise

        self._jobs.run(LANE, open_or_discard, when_busy="restart")

    def _open(self, read: Callable[[], Model]) -> None:
        progress.report("Opening the model")
        model = read()
        progress.report("Reading weights")  # a last chance to cancel, for a model too small to report again
        self._show(model)


def _uploaded_model(upload: Upload, read: Callable[[Source], Model]) -> Model:
    """The model refers to the upload, so its files stay for as long as it is in use."""
    name = _weights_among(list(upload.paths))
    with upload.naming_the_users_files():
        model = read(upload.folder if len(numbered_shards(name)) > 1 else upload.paths[name])
    return replace(model, name=name, reopen=partial(_uploaded_model, upload, read))


def _may_be_recipe(path: str) -> bool:
    name = unquote(path).lower()
    return name.endswith(".json") and not name.endswith(("index.json", "config.json"))


def _weights_among(names: list[str]) -> str:
    """The core's advice is for a folder, in which one can name a file. Here one can only choose again."""
    advice = (
        "Upload one checkpoint, such as model.safetensors or model.pt, with its config.json and shards if it has any."
    )
    if len(names) == 1 and names[0].lower().endswith(".ipynb"):
        raise Error(f"{names[0]} is a notebook, which holds no weights. Open it from Jupyter's file browser. {advice}")
    if all(name.lower().endswith(".json") for name in names):
        raise Error(f"There are no weights in {listed(names)}. {advice}")
    try:
        return names[0] if len(names) == 1 else choose_file("The upload", names)
    except Error as error:
        raise Error(f"{str(error).partition('. ')[0]}. {advice}") from error
