"""Bytes as text, and text files in lines and in pieces."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import chardet

from .errors import Error

HEAD = 2**16  # the encoding is judged by about this many bytes
MAX_LINE = 2**24  # characters
_PIECE = 2**16
_SCANNED = 2**20
_AROUND_ACCENTS = re.compile(rb"(?:.{0,32}[\x80-\xff])+[^\n\x80-\xff]{0,32}")
_LAST_WORD = re.compile(r"(?<=\S)\s+\S*\Z")
_NAME_IT = "Save all of it in UTF-8, or name its encoding with encoding=."


def encoding_of(sample: bytes) -> str | None:
    """The encoding of a file that has these bytes. None if they are not text."""
    found = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, compat_names=False)
    return "utf-8" if found["encoding"] == "ascii" else found["encoding"]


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
            encoding = encoding or encoding_of(_telling_bytes(raw))
        if encoding is None:
            raise Error(f"{path} is not text in a known encoding. {_NAME_IT}")
        with path.open(encoding="utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding) as file:
            yield file
    except UnicodeError as error:
        line = _first_bad_line(path, str(encoding))
        raise Error(f"Line {line:,} of {path} has bytes that are not {encoding}. {_NAME_IT}") from error
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror or error}.") from error


def _telling_bytes(raw: BinaryIO) -> bytes:
    """The first stretches that are not ASCII. English words fit every encoding, and would drown the others."""
    block = head = raw.read(HEAD) + raw.readline(HEAD)  # so that no letter is cut in two
    if b"\0" in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return head
    while block and block.isascii():
        block = raw.read(_SCANNED)
    lines = (block + raw.read(_SCANNED) + raw.readline(HEAD)).splitlines()
    sample = bytearray()
    for line in (line for line in lines if not line.isascii()):
        sample += b" ".join(_AROUND_ACCENTS.findall(line)) + b"\n"
        if len(sample) > HEAD:
            break
    return bytes(sample) or head


def _first_bad_line(path: Path, encoding: str) -> int:
    line = 1
    with path.open(encoding=encoding, errors="replace") as file, suppress(UnicodeError):
        while piece := file.read(_SCANNED):
            before, replaced, _ = piece.partition("\N{REPLACEMENT CHARACTER}")
            line += before.count("\n")
            if replaced:
                break
    return line


def pieces(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The text, cut before spaces, so that the pieces have the tokens that the whole text would."""
    rest = ""
    with opened(path, encoding) as file:
        while piece := file.read(_PIECE):
            text = rest + piece
            last = _LAST_WORD.search(text, max(0, len(text) - 200))
            cut = last.start() if last and len(piece) == _PIECE else len(text)
            yield text[:cut]
            rest = text[cut:]
    yield rest


def line_of(file: TextIO, name: str) -> str:
    line = file.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise Error(f"{name} has a line of more than {MAX_LINE // 10**6} million characters. Put an example on each.")
    return line


def numbered_lines(path: Path, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    with opened(path, encoding) as file:
        yield from enumerate(iter(lambda: line_of(file, path.name), ""), 1)
