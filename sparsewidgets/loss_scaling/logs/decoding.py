"""Bytes in any usual encoding, gzipped or not, to text in lower case, a piece at a time."""

import codecs
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from typing import Any

import charset_normalizer

from ...errors import Error

PIECE = 1 << 20
_HEAD = 1 << 16
# All that is searched for is ASCII, so UTF-8 and the other encodings that contain ASCII need no decoding.
_WIDE_ENCODINGS = ("utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be")
# charset-normalizer takes colour codes, progress bars and damage for binary data, so it is shown only a log's words,
# and its byte order mark. Words are picked four bytes at a time, which cuts no character in any of these encodings.
_SAMPLE = re.compile(rb"\0{4}|(\A\0\0\xfe\xff|\A[\xfe\xff]{2}[\0-\x7f]{2}|[\0 0-9A-Za-z]{4})|.{4}", re.DOTALL)
_ARCHIVES = {b"PK\x03\x04": "zip", b"BZh9": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
# What gzip says of a file that ends one byte into its next member.
_ONE_BYTE_LEFT = re.compile(r"Not a gzipped file \(b.(\\x..|\\?.).\)")


def decoded(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The log as bytes in which ASCII is itself, in lower case. The pieces may be cut anywhere."""
    head = bytearray()
    while len(head) < _HEAD and (piece := next(pieces, None)) is not None:
        head += piece
    pieces = itertools.chain([bytes(head)], pieces)
    del head[_HEAD:]
    if archive := next((name for mark, name in _ARCHIVES.items() if head.startswith(mark)), None):
        raise Error(f"This is a {archive} archive. Unpack it, and read the log inside.")
    if head.startswith(b"\x1f\x8b"):
        return decoded(_gunzipped(pieces))
    found = charset_normalizer.from_bytes(b"".join(_SAMPLE.findall(head)), cp_isolation=["ascii", *_WIDE_ENCODINGS])
    if (best := found.best()) and best.encoding in _WIDE_ENCODINGS:
        pieces = (text.encode() for text in codecs.iterdecode(pieces, best.encoding, "replace"))
    return (piece.lower() for piece in pieces)


def _gunzipped(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """A file that is still being written has no end, and is read as far as it goes."""
    with gzip.open(io.BufferedReader(_PiecesAsFile(pieces))) as file:
        started = False
        try:
            # Unlike `read`, `read1` hands over what it has before it finds that the rest is missing.
            while piece := file.read1(PIECE):
                started = True
                yield piece
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            unfinished = isinstance(error, EOFError) or _ONE_BYTE_LEFT.fullmatch(str(error))
            if not (started and unfinished):
                raise Error(f"This gzip file is damaged ({error}). Copy it again.") from error


class _PiecesAsFile(io.RawIOBase):
    """gzip reads from a file, and the user's may not be able to seek back to its start."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece = filter(None, pieces), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._piece.readinto(buffer):
            return count
        self._piece = io.BytesIO(next(self._pieces, b""))
        return self._piece.readinto(buffer)
