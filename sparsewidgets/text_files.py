"""Text files, read only as far as they are needed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import charset_normalizer

from .errors import Error

_PIECE = 2**16
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # as editors and spreadsheets save
_MAX_ODDNESS = 1.0  # charset-normalizer's default refuses French, and Chinese read as Windows-1252 is far above
_LAST_WORD = re.compile(r"(?<=\S)\s+\S*\Z")


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    try:
        with path.open("rb") as raw:
            head = raw.read(_PIECE)
        if len(head) == _PIECE:  # without a character that is cut in two
            head = head if b"\0" in head else head.rstrip(bytes(range(128, 256)))
        fitting = charset_normalizer.from_bytes(head, threshold=_MAX_ODDNESS, cp_isolation=_ENCODINGS)
        # Not its best guess, which takes UTF-8 with a few emoji for Windows-1252.
        found = min(fitting, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
        if found is None or "\0" in str(found):
            raise Error(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as plain text or CSV in UTF-8.")
        with path.open(encoding=found.encoding.replace("utf_8", "utf_8_sig")) as file:
            yield file
    except UnicodeDecodeError as error:
        raise Error(f"{path} begins as UTF-8, but has other bytes further on. Save all of it in UTF-8.") from error
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror or error}.") from error


def pieces(path: Path) -> Iterator[str]:
    """Cut before a space, so that the pieces have the tokens that the whole text would."""
    rest = ""
    with opened(path) as file:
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
