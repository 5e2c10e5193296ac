"""Bytes as text, and text files that are read only as far as they are needed."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import chardet

from .errors import Error

HEAD = 2**16  # the encoding is judged by about this many bytes
_PIECE = 2**16
_LAST_WORD = re.compile(r"(?<=\S)\s+\S*\Z")
_NAME_IT = "Save all of it in UTF-8, or name its encoding with encoding=."


def encoding_of(head: bytes) -> str | None:
    """The encoding of a file that begins with these bytes. None if they are not text."""
    found = chardet.detect(head, encoding_era=chardet.EncodingEra.MODERN_WEB, compat_names=False)
    return "utf-8" if found["encoding"] == "ascii" else found["encoding"]  # its first accent may come after the head


def checked_encoding(name: Any) -> str | None:
    """The `encoding=` of a public call."""
    try:
        return None if name is None else io.TextIOWrapper(io.BytesIO(), encoding=name).encoding
    except (LookupError, TypeError, ValueError) as error:
        raise Error(f"encoding must name an encoding of text, such as 'cp1252', not {name!r:.80}.") from error


@contextmanager
def opened(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    try:
        with path.open("rb") as raw:
            encoding = encoding or encoding_of(raw.read(HEAD) + raw.readline(HEAD))  # so that no letter is cut in two
        if encoding is None:
            raise Error(f"{path} is not text in a known encoding. {_NAME_IT}")
        with path.open(encoding=encoding) as file:
            yield file
    except UnicodeError as error:
        raise Error(f"{path} was read as {encoding}, and has bytes that do not fit. {_NAME_IT}") from error
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror or error}.") from error


def pieces(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The text, cut before spaces, so that the pieces have the tokens that the whole text would."""
    rest = ""
    with opened(path, encoding) as file:
        while piece := file.read(_PIECE):
            text = rest + piece
            last = _LAST_WORD.search(text, max(0, len(text) - 200))
            cut = last.start() if last else len(text)
            yield text[:cut]
            rest = text[cut:]
    yield rest


def lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(2**20):
        yield line
