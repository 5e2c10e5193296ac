"""Logs that the browser names by their path, or uploads."""

from collections.abc import Callable, Mapping

from ... import progress
from ...errors import Error
from ...paths import typed_path
from ...runs.training_logs import read_history
from ..common.jobs import Jobs
from ..common.messages import Handlers
from ..common.uploads import Upload, Uploader
from . import protocol
from .sources import Recorded, Unread, recorded

_PASTED = "pasted log"  # the name under which the browser uploads text


class LogOpener:
    """`show` gets each log on a background thread."""

    def __init__(
        self, jobs: Jobs, send: Callable[[Mapping[str, object]], None], show: Callable[[Recorded | Unread], None]
    ) -> None:
        self._jobs, self._show = jobs, show
        # A log is known by its content, and a TensorBoard file by one word in its name.
        self._uploader = Uploader(
            send, self._open_upload, stored_name=lambda name: "log" + ".tfevents" * ("tfevents" in name)
        )

    @property
    def handlers(self) -> Handlers:
        return {"open": self._open_path, **self._uploader.handlers}

    def close(self) -> None:
        self._uploader.cancel()

    def _open_path(self, message: protocol.OpenLog) -> None:
        path = typed_path(message["path"])
        self._open(path.name, lambda: recorded(path.name, read_history(path)))

    def _open_upload(self, upload: Upload) -> None:
        self._open(next(iter(upload.paths)), lambda: _read(upload))

    def _open(self, name: str, read: Callable[[], Recorded]) -> None:
        def work() -> None:
            try:
                log = read()
            except Error:
                progress.check()  # a newer log may be on its way
                self._show(Unread(f"{name} (unread)"))
                raise
            self._show(log)

        self._jobs.run("log", work, when_busy="restart")


def _read(upload: Upload) -> Recorded:
    ((name, path),) = upload.paths.items()
    try:
        with upload.naming_the_users_files():
            return recorded(name, read_history(path))
    except Error as error:
        raise Error(str(error).replace(_PASTED, f"The {_PASTED}", 1)) from error
    finally:
        upload.discard()
