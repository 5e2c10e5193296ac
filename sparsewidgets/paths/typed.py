"""Paths as people type them."""

import os
import re
from pathlib import Path

from ..errors import Error

PathLike = str | os.PathLike[str]


def unquote(text: str) -> str:
    """The text without the spaces and quotes that copying a path brings along."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def typed_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"Expected a path, not {type(path).__name__}.")
    text = unquote(path) if isinstance(path, str) else os.fspath(path)
    if not text or "\0" in text:
        raise Error(f"{text!r} is not a path.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on an unknown user


def local_path(path: PathLike) -> Path:
    """A typed path that is no URL. Writing to one would make a local folder with a name such as `s3:`."""
    found = typed_path(path)
    # `Path` has joined the two slashes. A single letter is a Windows drive.
    if scheme := re.match(r"([a-z][\w+.:-]+):(/|$)", found.as_posix(), re.IGNORECASE):
        raise Error(
            f"{scheme[1]}:// starts an address, and only local folders can be used. Mount it, or use a local folder "
            "and copy the files."
        )
    return found
