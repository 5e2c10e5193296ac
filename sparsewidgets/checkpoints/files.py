"""Checkpoint files as tensors by name. Where the format allows, nothing is read before it is needed."""

import json
import re
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from ..errors import Error, StaleError
from ..model import limits
from .export_metadata import with_metadata
from .file_types import Format
from .nesting import find_weights
from .pickles import unpickle
from .stored import Checkpoint, Stored, stored


def read_file(path: Path, format: Format, *, trust: bool) -> Checkpoint | torch.nn.Module:
    if format == "safetensors":
        return _read_safetensors(path)
    if format == "npz":
        return _read_npz(path)
    if format == "json":
        raise Error(f"{path} is a JSON file, not a checkpoint.")
    check = _unchanged(path) if format == "torch" else lambda: None
    return find_weights(unpickle(path, zipped=format == "torch", trust=trust), str(path), check)


def read_json(path: Path) -> dict[str, Any]:
    if path.stat().st_size > limits.MAX_JSON_BYTES:
        raise Error(f"{path} is over {limits.MAX_JSON_BYTES // 2**20} MiB, the limit for a config or an index.")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Error(f"{path} is not valid JSON ({error}).") from error
    if not isinstance(content, dict):
        raise Error(f"{path} holds a JSON {type(content).__name__}, not an object.")
    return content


def _unchanged(path: Path) -> Callable[[], None]:
    """Touching the map of a file that was overwritten in place can kill the process. One that was replaced is safe."""
    path = path.resolve()
    before = path.stat()

    def check() -> None:
        try:
            now = path.stat()
        except OSError:
            return
        if now.st_ino == before.st_ino and (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            raise StaleError(f"{path} has changed since it was opened. Load it again, or refresh the widget.")

    return check


def _read_safetensors(path: Path) -> Checkpoint:
    check = _unchanged(path)
    try:
        with safe_open(path, "pt") as file:
            keys = file.keys()
            limits.check_count(str(path), len(keys))
            tensors = {key: stored(key, file.get_tensor(key), check) for key in sorted(keys, key=natural)}
            return with_metadata(path, tensors, file.metadata() or {})
    except (SafetensorError, RuntimeError) as error:
        raise Error(f"{path} is a cut-off or damaged safetensors file ({error}). Download it again.") from error


def natural(name: str) -> list[Any]:
    """Puts layer 2 before layer 10, and a weight before its bias: safetensors does not keep the model's order."""
    parts = re.split(r"(\d+)", re.sub(r"(?<![^.])weight$", "\0", name))
    return [(len(part), part) if index % 2 else part for index, part in enumerate(parts)]


def _read_npz(path: Path) -> Checkpoint:
    check, found = _unchanged(path), Checkpoint({})
    try:
        archive = zipfile.ZipFile(path)  # stays open for as long as a tensor can still be read from it
        limits.check_count(str(path), len(archive.namelist()))
        for member in archive.namelist():
            with archive.open(member) as file:
                old = np.lib.format.read_magic(file) == (1, 0)
                shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
                    file
                )
            key = member.removesuffix(".npy")
            if dtype.kind not in "biufc" or dtype.char in "gG":
                found.notes.append(f"{key!r} was left out: torch has no dtype for {dtype}.")
                continue
            like = torch.from_numpy(np.empty(0, dtype.newbyteorder("=")))
            fetch = partial(_read_array, archive, member, check)
            found.tensors[key] = Stored(key, shape, like.dtype, fetch, computed=True)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"{path} is a damaged npz file ({error}). Save it again.") from error
    return found


def _read_array(archive: zipfile.ZipFile, member: str, check: Callable[[], None]) -> torch.Tensor:
    check()
    try:
        with archive.open(member) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"Cannot read {member!r} in {archive.filename} ({error}). Save the file again.") from error
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C", copy=False))
