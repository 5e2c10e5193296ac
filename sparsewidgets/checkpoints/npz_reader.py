"""The arrays of an npz file. Plain ones are read by position, and compressed ones whole."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, BinaryIO, NamedTuple

import numpy as np
import torch

from ..errors import Error
from ..model import limits
from ..model.layer import ALL_ROWS, Whole
from ..turns import lazily
from .checkpoint import Checkpoint, CheckpointTensor, in_file
from .checkpoint_file import CheckpointFile, data_start
from .stored_tensor import StoredTensor, row_major

_DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)
_BLOCK_BYTES = 2**20


def read_npz(file: CheckpointFile) -> Checkpoint:
    found = Checkpoint({})
    try:
        with file.reading() as stream, zipfile.ZipFile(stream) as archive:
            limits.check_count(file.path, len(archive.infolist()))
            for info in archive.infolist():
                _add_array(found, file, stream, archive, info)
    except (*_DAMAGE, RuntimeError) as error:  # the last is for encryption or an unknown compression
        raise Error(f"{file.path} is a damaged npz file ({error}). Save it again.") from error
    return found


def _add_array(
    found: Checkpoint, file: CheckpointFile, stream: BinaryIO, archive: zipfile.ZipFile, info: zipfile.ZipInfo
) -> None:
    with archive.open(info) as content:
        old = np.lib.format.read_magic(content) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, column_major, array_type = read_header(content)
        header_bytes = content.tell()
    key = info.filename.removesuffix(".npy")
    if array_type.kind not in "biufc" or array_type.char in "gG":
        found.notes.append(f"{key!r} was left out: torch has no dtype for {array_type}.")
        return
    dtype = torch.from_numpy(np.empty(0, array_type.newbyteorder("="))).dtype
    start = data_start(stream, info)
    member = _Member(file, info.filename, start, info.compress_type, info.compress_size, info.file_size, info.CRC)
    strides = row_major(shape[::-1])[::-1] if column_major else row_major(shape)
    stored = StoredTensor(file, start + header_bytes, dtype, shape, strides, not array_type.isnative)
    if min(shape, default=0) < 0 or stored.end > start + info.file_size:
        raise ValueError(f"the shape of {key!r} does not fit its bytes")
    if info.compress_type == zipfile.ZIP_STORED and not column_major:
        found.tensors[key] = replace(in_file(key, stored), fetch=_Verified(stored, lazily(partial(_verify, member))))
    else:
        found.tensors[key] = CheckpointTensor(key, shape, dtype, Whole(partial(_read_array, member)), computed=True)


class _Member(NamedTuple):
    """What it takes to read one member without parsing the archive's directory again."""

    file: CheckpointFile
    name: str
    start: int
    compression: int
    compressed_size: int
    size: int
    checksum: int

    @contextmanager
    def reading(self) -> Iterator[IO[bytes]]:
        info = zipfile.ZipInfo(self.name)
        info.compress_type, info.compress_size = self.compression, self.compressed_size
        info.file_size, info.CRC = self.size, self.checksum
        try:
            with self.file.reading() as stream:
                stream.seek(self.start)
                with zipfile.ZipExtFile(stream, "r", info) as content:
                    yield content  # type: ignore[misc]
        except (*_DAMAGE, MemoryError) as error:
            raise Error(f"Cannot read {self.name!r} in {self.file.path} ({error}). Save the file again.") from error


class _Verified(NamedTuple):
    """A `Fetch` that compares the member with its checksum before the first rows are given out."""

    stored: StoredTensor
    verify: Callable[[], None]

    def __call__(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        self.verify()
        return self.stored(rows)


def _verify(member: _Member) -> None:
    with member.reading() as content:
        while content.read(_BLOCK_BYTES):  # zipfile compares the checksum when it reaches the end
            pass


def _read_array(member: _Member) -> torch.Tensor:
    with member.reading() as content:
        array = np.lib.format.read_array(content, allow_pickle=False)
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C", copy=False))
