"""A checkpoint file as it was when it was opened. Reading it gives those bytes or an error, never other ones."""

import io
import os
import platform
import struct
import time
import weakref
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import Error, StaleError
from ..workers import running_on

MAX_OPEN_FILES = 512
_MAX_READ_BYTES = 2**30  # macOS refuses a single read of 2 GiB
_CLOCK_TICK_SECONDS = 0.016  # the longest step of the clock that systems stamp files with

Version = tuple[int, int, int]  # the inode, the size, and the time of the last write


class _Descriptor:
    """An open file that is closed when nothing refers to it any more."""

    def __init__(self, path: Path) -> None:
        self.number = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.number)


_descriptors = weakref.WeakValueDictionary[tuple[str, Version], _Descriptor]()


@dataclass(frozen=True)
class CheckpointFile:
    """The process that opened the file keeps it open, and so can still read it after it is replaced or deleted.

    Without a descriptor, each read opens the path and checks that it is still the same file. That is so in another
    process, when too many files are open, and on Windows, where an open file could not be replaced.
    """

    path: str
    version: Version
    _descriptor: _Descriptor | None = field(compare=False, repr=False)
    _opened_on: str = field(default_factory=platform.node, compare=False, repr=False)

    @classmethod
    def open(cls, path: Path) -> "CheckpointFile":
        descriptor = _Descriptor(path) if _may_keep_open() else None
        status = os.fstat(descriptor.number) if descriptor else path.stat()
        # A second write within the same tick would leave the same time stamp, so reading starts after that tick.
        if 0 <= (age := time.time() - status.st_mtime) < _CLOCK_TICK_SECONDS:
            time.sleep(_CLOCK_TICK_SECONDS - age)
        key = str(path.absolute()), _version(status)
        return cls(*key, _descriptors.setdefault(key, descriptor) if descriptor else _descriptors.get(key))

    @property
    def size(self) -> int:
        return self.version[1]

    @contextmanager
    def reading(self) -> Iterator[BinaryIO]:
        """A stream with a position of its own. Leaving it raises StaleError if the file has changed by then."""
        try:
            raw = _PositionalReader(self._descriptor) if self._descriptor else io.FileIO(self.path)
            with io.BufferedReader(raw) as stream:
                try:
                    yield stream
                finally:
                    now = _version(os.fstat(self._descriptor.number if self._descriptor else raw.fileno()))
                    # Each machine may give the files of a shared disk inodes of its own.
                    if now != self.version and (now[1:] != self.version[1:] or self._opened_on == platform.node()):
                        raise self._stale("has changed")
        except FileNotFoundError as error:
            if running_on.get() == "worker":
                raise Error(
                    f"The worker on {platform.node()} cannot see {self.path}. Workers read the checkpoint themselves, "
                    "so each needs it at that very path, as on a shared disk."
                ) from error
            raise self._stale("has been moved or deleted") from error
        except OSError as error:
            raise Error(f"Cannot read {self.path}: {error.strerror or error}.") from error

    def read_into(self, buffer: memoryview, start: int) -> None:
        with self.reading() as stream:
            stream.seek(start)
            if stream.readinto(buffer) != buffer.nbytes:  # type: ignore[attr-defined]
                raise self._stale("has changed")

    def read_pieces(self, starts: Sequence[int], size: int) -> bytearray:
        """`size` bytes from each start, one piece after the other."""
        with self.reading() as stream:
            if hasattr(os, "pread"):  # for many small pieces, a stream would take several times as long
                number = self._descriptor.number if self._descriptor else stream.fileno()
                if hasattr(os, "posix_fadvise"):  # the disk then fetches many pieces at once
                    for start in starts:
                        os.posix_fadvise(number, start, size, os.POSIX_FADV_WILLNEED)
                return bytearray().join([os.pread(number, size, start) for start in starts])
            return bytearray().join(stream.read(size) for _ in map(stream.seek, starts))

    def _stale(self, what: str) -> StaleError:
        return StaleError(f"{self.path} {what} since it was opened. Load it again, or refresh the widget.")

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.path, self.version, self._opened_on)


def _unpickled(path: str, version: Version, opened_on: str) -> CheckpointFile:
    return CheckpointFile(path, version, _descriptors.get((path, version)), opened_on)


def _version(status: os.stat_result) -> Version:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _may_keep_open() -> bool:
    """At least half of the process's descriptors are left to others."""
    if not hasattr(os, "preadv"):
        return False
    limit = os.sysconf("SC_OPEN_MAX")  # negative if there is none
    return len(_descriptors) < (MAX_OPEN_FILES if limit < 0 else min(MAX_OPEN_FILES, limit // 2))


class _PositionalReader(io.RawIOBase):
    """Reads a shared descriptor without moving it, so that threads and forked processes do not disturb each other."""

    def __init__(self, descriptor: _Descriptor) -> None:
        self._descriptor, self._position = descriptor, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_END:
            offset += os.fstat(self._descriptor.number).st_size
        elif whence == os.SEEK_CUR:
            offset += self._position
        if offset < 0:
            raise OSError("a position before the start of the file")
        self._position = offset
        return offset

    def readinto(self, buffer: Any, /) -> int:
        count = os.preadv(self._descriptor.number, [memoryview(buffer)[:_MAX_READ_BYTES]], self._position)
        self._position += count
        return count


# The start of a member's own header: its signature, and the lengths of the name and the padding that follow.
_LOCAL_HEADER = struct.Struct("<4s22xHH")


def data_start(stream: BinaryIO, member: zipfile.ZipInfo) -> int:
    """The position of the member's first byte, which `zipfile` does not tell."""
    stream.seek(member.header_offset)
    signature, name, padding = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size))
    if signature != b"PK\x03\x04":
        raise zipfile.BadZipFile(f"{member.filename!r} is not where the archive's directory puts it")
    return int(member.header_offset + _LOCAL_HEADER.size + name + padding)
