"""Bytes in any usual encoding, gzipped or not, to text in lower case, a piece at a time."""

import codecs
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from typing import Any

from ...errors import Error
from ...text_files import HEAD, encoding_of

PIECE = 1 << 20
_ARCHIVES = {b"PK\x03\x04": "zip", b"BZh9": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
# What gzip says of a file that ends one byte into its next member.
_ONE_BYTE_LEFT = re.compile(r"Not a gzipped file \(b.(\\x..|\\?.).\)")


def decoded(pieces: Iterator[bytes], encoding: str | None = None) -> Iterator[bytes]:
    """The log in UTF-8, with its ASCII letters in lower case. The pieces may be cut anywhere."""
    head = b""
    while len(head) < HEAD and (piece := next(pieces, None)) is not None:
        head += piece
    pieces = itertools.chain([head], pieces)
    if archive := next((name for mark, name in _ARCHIVES.items() if head.startswith(mark)), None):
        raise Error(f"This is a {archive} archive. Unpack it, and read the log inside.")
    if head.startswith(b"\x1f\x8b"):
        return decoded(_gunzipped(pieces), encoding)
    # Colour codes and damage make a log look like binary data, and its lines are still worth searching for.
    texts = codecs.iterdecode(pieces, encoding or encoding_of(head[:HEAD]) or "utf-8", "replace")
    return (text.encode(errors="replace").lower() for text in texts)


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
