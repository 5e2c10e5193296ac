"""Files that arrive from the browser in chunks. js/shared/upload.ts is the other end."""

import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from ... import checks
from ...errors import Error
from .messages import Handlers

MAX_FILES = 100


class File(TypedDict):
    name: str
    size: int


class Begin(TypedDict):
    id: str
    files: list[File]


class Chunk(TypedDict):
    id: str
    name: str
    offset: int
    buffers: list[memoryview]


class Upload:
    """Files in a temporary folder, which is deleted when this is discarded or no longer in use."""

    def __init__(self, request: Begin, stored_name: Callable[[str], str], max_bytes: int | None) -> None:
        self.id, self.request = request["id"], request
        self._sizes = {file["name"]: checks.whole("size", file["size"]) for file in request["files"]}
        self._left = dict(self._sizes)
        stored = {name: stored_name(name) for name in self._sizes}
        if not 0 < len(set(stored.values())) == len(request["files"]) <= MAX_FILES:
            raise Error(f"Upload from 1 to {MAX_FILES} files, each with a name of its own.")
        _check_room(sum(self._sizes.values()), max_bytes)
        self.folder = Path(tempfile.mkdtemp(prefix="sparsewidgets-"))
        self.discard = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        #: Where each file is stored, by the name that the user knows.
        self.paths = {name: self.folder / file for name, file in stored.items()}
        for path in self.paths.values():
            path.touch()

    @property
    def complete(self) -> bool:
        return not any(self._left.values())

    def add(self, name: str, offset: int, chunk: memoryview) -> None:
        left = self._left.get(name, 0)
        if not 0 < chunk.nbytes <= left or offset != self._sizes[name] - left:
            raise Error(f"A part of {name!r} was lost on the way. Upload it again.")
        with self.paths[name].open("ab") as file:
            file.write(chunk)
        self._left[name] -= chunk.nbytes

    @contextmanager
    def naming_the_users_files(self) -> Iterator[None]:
        """Take the temporary paths out of an error, since they mean nothing to the user."""
        try:
            yield
        except Error as error:
            text = str(error)
            for name, path in self.paths.items():
                text = text.replace(str(path), name)
            text = re.sub(re.escape(str(self.folder)) + r"[/\\]", "", text)
            raise Error(text.replace(str(self.folder), "The upload")) from error


class Uploader:
    """Receives one upload at a time, and passes it to `finished`. The browser waits for an answer to each chunk.

    `channel` begins the names of its messages, so that a widget can have several.
    """

    def __init__(
        self,
        send: Callable[[Mapping[str, object]], None],
        finished: Callable[[Upload], None],
        *,
        stored_name: Callable[[str], str],
        max_bytes: int | None = None,
        channel: str = "",
    ) -> None:
        self._send, self._finished, self._channel = send, finished, channel
        self._stored_name, self._max_bytes = stored_name, max_bytes
        self._upload: Upload | None = None

    @property
    def handlers(self) -> Handlers:
        own: Handlers = {"upload": self._begin, "chunk": self._add, "cancel-upload": lambda _: self.cancel()}
        return {self._channel + name: handler for name, handler in own.items()}

    def cancel(self) -> None:
        upload, self._upload = self._upload, None
        if upload:
            upload.discard()

    def _begin(self, request: Begin) -> None:
        self.cancel()
        with self._answering(request["id"]):
            self._upload = Upload(request, self._stored_name, self._max_bytes)

    def _add(self, chunk: Chunk) -> None:
        if self._upload is None or self._upload.id != chunk["id"]:
            self._answer(chunk["id"], accepted=False)  # it was on its way when its upload ended
            return
        with self._answering(chunk["id"]):
            self._upload.add(chunk["name"], chunk["offset"], memoryview(chunk["buffers"][0]))

    @contextmanager
    def _answering(self, id: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.cancel()
            self._answer(id, accepted=False)
            if isinstance(error, OSError):
                raise Error(f"Cannot store the upload: {error.strerror or error}.") from error
            raise
        self._answer(id, accepted=True)
        if self._upload and self._upload.complete:
            upload, self._upload = self._upload, None
            self._finished(upload)

    def _answer(self, id: str, *, accepted: bool) -> None:
        self._send({"type": "received", "id": id, "accepted": accepted})


def own_name(name: str) -> str:
    """Store a file under its own name, since shards refer to each other by name."""
    if not isinstance(name, str) or name in ("", ".", "..") or re.search(r"[/\\\0]", name) or len(name.encode()) > 255:
        raise Error(f"{name!r:.80} cannot be a file's name here. Rename the file.")
    return name.replace(":", "_")  # to Windows, a colon names a drive or a stream


def _check_room(total: int, max_bytes: int | None) -> None:
    advice = "Copy it to where the kernel runs, and open it by its path."
    if max_bytes is not None and total > max_bytes:
        raise Error(f"That is {total / 1e9:,.2f} GB, and the limit for an upload is {max_bytes / 1e9:g} GB. {advice}")
    if total > (free := shutil.disk_usage(tempfile.gettempdir()).free):
        raise Error(
            f"That is {total / 1e6:,.0f} MB, and the kernel's temporary folder has {free / 1e6:,.0f} MB free. {advice}"
        )
