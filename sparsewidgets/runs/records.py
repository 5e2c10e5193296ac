"""The records of an event file: a length, its checksum, the bytes, and their checksum."""

import contextlib
import os
import socket
import struct
import time
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c

from ..errors import Error
from . import extra

HEADER, FOOTER = 12, 4
_BLOCK = 2**20


def checksum(data: bytes) -> bytes:
    """The CRC-32C as an event file stores it: rotated, with a constant added."""
    crc: int = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(FOOTER, "little")


def framed(data: bytes) -> bytes:
    length = struct.pack("<Q", len(data))
    return length + checksum(length) + data + checksum(data)


class RecordFile:
    """A new event file. Each event is with the operating system when `write` returns, so a kill loses none."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{os.getpid()}"
        self._event = extra.proto("event").Event
        self._file = self.path.open("xb", buffering=0)
        self._end = 0
        self.write(file_version="brain.Event:2", source_metadata={"writer": extra.WRITER})

    def write(self, **fields: Any) -> None:
        record = framed(self._event(wall_time=time.time(), **fields).SerializeToString())
        written = 0
        try:
            while written < len(record):
                written += self._file.write(record[written:])
        except BaseException as error:
            # Half a record would hide every later one.
            with contextlib.suppress(OSError):
                self._file.seek(self._end)
                self._file.truncate()
            if isinstance(error, OSError):
                raise self._failure(error) from error
            raise
        self._end += written

    def flush(self) -> None:
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            raise self._failure(error) from error

    def close(self) -> None:
        self._file.close()

    def _failure(self, error: OSError) -> Error:
        return Error(f"Cannot write {self.path}: {error.strerror or error}. What was logged before is whole.")


def read_block(file: BinaryIO, offset: int, size: int) -> tuple[list[bytes], bool]:
    """The next whole records from `offset`, if there are any, and whether what follows them fails its checksum."""
    file.seek(offset)
    data = file.read(min(_BLOCK, size - offset))
    records: list[bytes] = []
    lengths: dict[bytes, int] = {}  # a few headers recur, and each is checked once
    at = 0
    while len(header := data[at : at + HEADER]) == HEADER:
        if (length := lengths.get(header)) is None:
            if checksum(header[:8]) != header[8:]:
                return records, True
            length = lengths[header] = int.from_bytes(header[:8], "little")
        end = at + HEADER + length + FOOTER
        if end > len(data) and not records and offset + end <= size:
            data += file.read(end - len(data))
        if end > len(data):
            break
        record = data[at + HEADER : end - FOOTER]
        if checksum(record) != data[end - FOOTER : end]:
            return records, True
        records.append(record)
        at = end
    return records, False
