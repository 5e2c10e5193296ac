"""Files from `torch.save`. The zip format is unpickled onto the meta device, and its values are read by position.

`torch.load(map_location="meta")` is not used for that. In torch 2.6 it reads every storage, and in later versions it
calculates their places, which is wrong for an archive that was packed again.
"""

import io
import pickle
import re
import shutil
import sys
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import nn

from ..errors import Error
from . import pickles
from .checkpoint import Checkpoint, CheckpointTensor, in_file, in_memory, is_trainable
from .checkpoint_file import CheckpointFile, data_start
from .nesting import find_weights, only_plain_weights
from .stored_tensor import StoredTensor

# Sparse, quantised and wrapped tensors cannot be rebuilt without their values.
_NOT_PLAIN = re.compile(rb"_rebuild_(sparse_tensor|qtensor|nested_tensor|wrapper_subclass|device_tensor)")
_LEGACY_PICKLES = 4  # the magic number, the version, facts about the system, and the content


def read_torch(file: CheckpointFile, *, zipped: bool, trust: bool) -> Checkpoint | nn.Module:
    with file.reading() as stream, pickles.explained(file, trust=trust):
        try:
            if zipped and (found := _by_position(file, stream, trust)):
                return found
            stream.seek(0)
            return find_weights(pickles.load_whole(stream, trust=trust), file.path)
        except pickle.UnpicklingError:
            if not trust and (found := _beside_unbuilt_objects(file, stream, zipped)):
                return found
            raise


def read_torch_tar(file: CheckpointFile, *, trust: bool) -> Checkpoint | nn.Module:
    if not trust:
        raise Error(
            f"{file.path} is a checkpoint in torch's oldest format, a tar archive, which torch cannot read safely. "
            f"{pickles.TRUST}"
        )
    # torch reads this format only from a stream with a descriptor of its own.
    with file.reading(), Path(file.path).open("rb") as stream, pickles.explained(file, trust=trust):
        return find_weights(pickles.load_whole(stream, trust=trust), file.path)


def _beside_unbuilt_objects(file: CheckpointFile, stream: BinaryIO, zipped: bool) -> Checkpoint | None:
    """A plain state dict from among objects of unknown classes. None if the weights may be in one of those."""
    stream.seek(0)
    try:
        if zipped:
            archive = _Archive(file, stream)
            pickled = pickles.with_objects_unbuilt(io.BytesIO(archive.read("data.pkl")))
            content = pickles.load_without_values(io.BytesIO(pickled), archive.empty_storage, trust=False)
        else:
            whole = io.BytesIO()
            whole.writelines(pickles.with_objects_unbuilt(stream) for _ in range(_LEGACY_PICKLES))
            shutil.copyfileobj(stream, whole)
            whole.seek(0)
            content = pickles.load_whole(whole, trust=False)
        found = find_weights(only_plain_weights(content), file.path, archive.reference if zipped else in_memory)
    except Exception:  # the first refusal, which names a class, says more than whatever goes wrong here
        return None
    assert isinstance(found, Checkpoint)
    found.notes.append("The file also holds objects of other classes. They were not built, so none of their code ran.")
    return found


def _by_position(file: CheckpointFile, stream: BinaryIO, trust: bool) -> Checkpoint | None:
    """None if the file holds something that has to be read whole."""
    try:
        archive = _Archive(file, stream)
        pickled = archive.read("data.pkl")
        if _NOT_PLAIN.search(pickled):
            return None
        content = pickles.load_without_values(io.BytesIO(pickled), archive.empty_storage, trust=trust)
        found = find_weights(content, file.path, archive.reference)
    except (Error, ImportError, pickle.UnpicklingError, zipfile.BadZipFile):
        raise
    except Exception:  # a pickle's code can fail on empty tensors in any way, and torch.load has the last word
        return None
    return found if isinstance(found, Checkpoint) else None


class _Archive:
    def __init__(self, file: CheckpointFile, stream: BinaryIO) -> None:
        self._file, self._stream = file, stream
        with zipfile.ZipFile(stream) as archive:
            self._members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        # By the identity of each storage that was handed out. Holding the storage keeps that identity its own.
        self._storages: dict[int, tuple[zipfile.ZipInfo, torch.UntypedStorage]] = {}
        self._swapped = self._byte_order() != sys.byteorder

    def read(self, name: str) -> bytes:
        """`zipfile` is not used for this, because torch can be set to write no checksums."""
        member = self._plain_member(name)
        self._stream.seek(self._start(member))
        return self._stream.read(member.file_size)

    def empty_storage(self, saved: tuple[Any, ...]) -> torch.TypedStorage:
        """What the pickle gets when it asks for one of the archive's storages."""
        _, kind, key, _, count = saved
        dtype = torch.uint8 if kind is torch.UntypedStorage else kind.dtype
        storage = torch.UntypedStorage(count * dtype.itemsize, device="meta")
        self._storages[id(storage)] = self._plain_member(f"data/{key}"), storage
        return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)

    def reference(self, key: str, empty: torch.Tensor) -> CheckpointTensor:
        plain = type(empty) in (torch.Tensor, nn.Parameter) and not (empty.is_conj() or empty.is_neg())
        if not plain or hasattr(empty, "quant_state") or id(empty.untyped_storage()) not in self._storages:
            raise pickles.NeedsValues
        member, _ = self._storages[id(empty.untyped_storage())]
        start = self._start(member)
        first = start + int(empty.storage_offset()) * empty.element_size()
        stored = StoredTensor(self._file, first, empty.dtype, tuple(empty.shape), empty.stride(), self._swapped)
        if empty.numel() and stored.end > start + member.file_size:
            raise zipfile.BadZipFile(f"{key!r} reaches beyond its storage")
        return in_file(key, stored, requires_grad=is_trainable(empty))

    def _plain_member(self, name: str) -> zipfile.ZipInfo:
        if name not in self._members:
            raise zipfile.BadZipFile(f"{name!r} is missing")
        if self._members[name].compress_type != zipfile.ZIP_STORED:
            raise pickles.NeedsValues
        return self._members[name]

    def _start(self, member: zipfile.ZipInfo) -> int:
        start = data_start(self._stream, member)
        if start + member.file_size > self._file.size:
            raise zipfile.BadZipFile(f"{member.filename!r} reaches beyond the file")
        return start

    def _byte_order(self) -> str:
        """Older files do not name it. Then torch's setting holds, which is little-endian by default."""
        if "byteorder" in self._members:
            return {b"little": "little", b"big": "big"}[self.read("byteorder")]
        setting = torch.serialization.get_default_load_endianness()
        return {"BIG": "big", "NATIVE": sys.byteorder}.get(setting.name if setting else "", "little")
