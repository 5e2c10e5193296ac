"""Logs that the browser names by their path, or uploads."""

from ...errors import Error
from ...paths import typed_path
from ...precision.logs.reader import read_file
from ..common.uploads import Upload
from .setup import Recorded, recorded

_PASTED = "pasted log"  # the name under which the browser uploads text


def stored_name(name: str) -> str:
    """A log is known by its content, so the user's file may have any name."""
    return "log"


def from_path(typed: str) -> Recorded:
    path = typed_path(typed)
    return recorded(path.name, read_file(path))


def from_upload(upload: Upload) -> Recorded:
    ((name, path),) = upload.paths.items()
    try:
        with upload.naming_the_users_files():
            return recorded(name, read_file(path))
    except Error as error:
        raise Error(str(error).replace(_PASTED, f"The {_PASTED}", 1)) from error
    finally:
        upload.discard()
