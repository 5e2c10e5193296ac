"""Folders of weights: which file to read, and checkpoints in shards."""

import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

import torch

from .. import progress
from ..errors import Error
from ..model import limits
from .checkpoint import Checkpoint
from .file_types import format_of
from .files import read_file, read_json
from .key_names import natural
from .nesting import listed

# In order of preference.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "model.bitmask.safetensors",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# Also in order of preference. The last group is not supported, and is listed so that the error can name the format.
_ENDINGS = (
    ("safetensors.index.json",),
    (".index.json",),
    (".safetensors",),
    (".pt", ".pth", ".bin", ".ckpt", ".npz", ".pth.tar", "model_weights"),
    (".onnx", ".gguf", ".h5", ".keras", ".tflite"),
)
FILE_ENDINGS = (".json", *(ending for group in _ENDINGS for ending in group if "." in ending))
_NOT_WEIGHTS = re.compile(r"\.|(masks|optimizer|scheduler|scaler|training_args|rng_state\w*)\.")
_SHARD = re.compile(r"(.*-)(\d{1,6})(-of-(\d{1,5})\.\w+)")


def choose_file(owner: str, names: Collection[str]) -> str:
    """The file that holds the weights, lists their shards, or is their first shard."""
    if usual := next((name for name in WEIGHT_FILES if name in names), None):
        return usual
    for endings in _ENDINGS:
        found = sorted(name for name in names if name.lower().endswith(endings) and not _NOT_WEIGHTS.match(name))
        if found and set(found) <= set(numbered_shards(found[0])):
            return found[0]
        if found:
            raise Error(f"{owner} holds several checkpoints: {listed(found)}. Name the file itself.")
    raise Error(f"{owner} holds no checkpoint, such as model.safetensors or pytorch_model.bin. Name the file itself.")


def numbered_shards(name: str) -> list[str]:
    """All the names of a series such as model-00001-of-00003.bin."""
    if not (match := _SHARD.fullmatch(name)):
        return [name]
    first = min(1, int(match[2]))
    return [f"{match[1]}{first + number:0{len(match[2])}}{match[3]}" for number in range(int(match[4]))] or [name]


def shard_map(index: Path) -> dict[str, str]:
    """The shard of each key."""
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not shards or not all(isinstance(name, str) for name in shards.values()):
        raise Error(f"{index} is a JSON file, but no index of shards: it has no weight_map. Load its folder instead.")
    limits.check_count(str(index), len(shards))
    for name in set(shards.values()):
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts or re.search(r"[\\:\0]", name):
            raise Error(f"{index} names a shard outside its folder: {name!r}.")
    return shards


def read_checkpoint(path: Path, *, trust: bool) -> tuple[Checkpoint | torch.nn.Module, Path]:
    """The checkpoint and its path. For shards, that is their folder."""
    try:
        folder = path.is_dir()
        entry = path / choose_file(str(path), [file.name for file in path.iterdir()]) if folder else path
        if (format := format_of(entry)) == "json":
            shards = shard_map(entry)
            return _joined(entry.parent, sorted(set(shards.values())), shards, trust), entry.parent
        if folder and len(series := numbered_shards(entry.name)) > 1:
            return _joined(path, series, {}, trust), path
        found = read_file(entry, format, trust=trust)
    except OSError as error:
        raise Error(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error
    if isinstance(found, Checkpoint) and len(numbered_shards(entry.name)) > 1:
        found.notes.append("This is one shard of several. Load its folder for the whole model.")
    return found, path


def _joined(folder: Path, names: list[str], promised: dict[str, str], trust: bool) -> Checkpoint:
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise Error(f"{folder} lacks {len(missing):,} of its {len(names):,} shards: {listed(missing)}. Fetch it again.")
    whole = Checkpoint({})
    for done, name in enumerate(names):
        progress.report("Opening the shards", done / len(names))
        part = read_file(folder / name, format_of(folder / name), trust=trust)
        if not isinstance(part, Checkpoint):
            raise Error(f"{folder / name} holds a whole module, not a shard.")
        whole.tensors |= {key: value for key, value in part.tensors.items() if promised.get(key, name) == name}
        whole.described |= part.described
        whole.notes += part.notes
        limits.check_count(str(folder), len(whole.tensors))
    for key, name in promised.items():
        if key not in whole.tensors:
            raise Error(f"The index puts {key!r} in {folder / name}, which lacks it. Fetch the shards again.")
    whole.tensors = {key: whole.tensors[key] for key in sorted(whole.tensors, key=natural)}
    return whole
