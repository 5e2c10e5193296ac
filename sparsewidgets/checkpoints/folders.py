"""Folders of weights: which file to read, and checkpoints in shards."""

import re
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath

import torch

from .. import progress
from ..errors import Error, listed
from ..model import limits
from ..paths import check_whole
from .checkpoint import Checkpoint
from .files import format_of, read_file, read_json
from .key_names import natural

WEIGHTS, COMPACT = "model.safetensors", "model.bitmask.safetensors"
# In order of preference.
WEIGHT_FILES = (
    WEIGHTS,
    "model.safetensors.index.json",
    COMPACT,
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "adapter_model.safetensors",
    "adapter_model.bin",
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
_ALL_ENDINGS = (*(ending for group in _ENDINGS for ending in group), ".msgpack", ".ot", ".mlmodel", ".nemo", ".pb")
_MAX_NAMES_PER_SUBFOLDER = 1000  # it may be a data set
_NOT_WEIGHTS = re.compile(r"\.|(masks|optimizer|scheduler|scaler|training_args|rng_state\w*)\.")
_SHARD = re.compile(r"(.*-)(\d{1,6})(-of-(\d{1,5})(?:\.\w+)+)")
_USUAL_VARIANT = re.compile(r"\.((?:b?f|fp|int)\d+\w*|(?:non_?)?ema)(?=[.-])")


def choose_file(owner: str, names: Collection[str], variant: str | None = None) -> str:
    """The file that holds the weights, lists their shards, or is their first shard. `names` may reach into folders."""
    here = [name for name in names if "/" not in name]
    if variant is not None:
        mark = re.compile(rf"\.{re.escape(variant)}(?=[.-])")
        plain = {mark.sub("", name, count=1): name for name in here if mark.search(name)}
        if not _candidates(plain):
            raise Error(f"{owner} has no weights of the variant {variant!r}.{_ways_out(names)}")
        return plain[choose_file(owner, plain)]
    found = _candidates(here)
    if not found:
        way_out = _ways_out(names) or " Name the file itself."
        raise Error(f"{owner} holds no checkpoint, such as model.safetensors or pytorch_model.bin.{way_out}")
    found = [name for name in found if not _USUAL_VARIANT.search(name)] or found
    if not set(found) <= set(numbered_shards(found[0])):
        raise Error(f"{owner} holds several checkpoints: {listed(found)}. Name the file itself.{_ways_out(names)}")
    return found[0]


def is_weights(name: str) -> bool:
    """Whether a file holds or lists weights, in any framework's format."""
    return name.lower().endswith(_ALL_ENDINGS) or bool(re.search(r"\.index\.\w+\.json$|\.(ckpt|onnx)[._]", name))


def is_training_state(name: str) -> bool:
    return bool(_NOT_WEIGHTS.match(name))


def with_variant(name: str, variant: str | None) -> str:
    """The name that transformers and diffusers give to a variant's file."""
    stem, _, ending = name.rpartition(".")
    return name if variant is None else f"{stem}.{variant}.{ending}"


def file_names(folder: Path) -> list[str]:
    """The files of a folder, and those of the folders in it, as "name/file"."""
    names = []
    for entry in folder.iterdir():
        with suppress(OSError):  # a folder that cannot be read holds nothing for us
            if not entry.is_dir():
                names += [entry.name] if entry.exists() else []
            elif not entry.name.startswith("."):
                names += [f"{entry.name}/{file.name}" for file in islice(entry.iterdir(), _MAX_NAMES_PER_SUBFOLDER)]
    return names


def _candidates(names: Collection[str]) -> list[str]:
    if usual := next((name for name in WEIGHT_FILES if name in names), None):
        return [usual]
    for endings in _ENDINGS:
        if found := sorted(name for name in names if name.lower().endswith(endings) and not is_training_state(name)):
            return found
    return []


def _ways_out(names: Collection[str]) -> str:
    paths = [path for path in map(PurePosixPath, names) if _candidates([path.name])]
    options = {
        "variant": {found[1] for path in paths if not path.parent.name and (found := _USUAL_VARIANT.search(path.name))},
        "subfolder": {str(path.parent) for path in paths if path.parent.name},
    }
    return "".join(f" Choose with {option}=: {listed(sorted(values))}." for option, values in options.items() if values)


def numbered_shards(name: str) -> list[str]:
    """All the names of a series such as model-00001-of-00003.bin."""
    if not (match := _SHARD.fullmatch(name)):
        return [name]
    first = min(1, int(match[2]))
    return [f"{match[1]}{first + number:0{len(match[2])}}{match[3]}" for number in range(int(match[4]))] or [name]


def is_inside(name: str) -> bool:
    """Whether a relative path stays in its folder, on every system."""
    path = PurePosixPath(name)
    return not (path.is_absolute() or ".." in path.parts or re.search(r"[\\:\0]", name))


def shard_map(index: Path) -> dict[str, str]:
    """The shard of each key."""
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not shards or not all(isinstance(name, str) for name in shards.values()):
        raise Error(f"{index} is a JSON file, but no index of shards: it has no weight_map. Load its folder instead.")
    limits.check_count(str(index), len(shards))
    for name in set(shards.values()):
        if not is_inside(name):
            raise Error(f"{index} names a shard outside its folder: {name!r}.")
    return shards


def read_checkpoint(path: Path, *, variant: str | None, trust: bool) -> tuple[Checkpoint | torch.nn.Module, Path, str]:
    """The checkpoint, its path, and the name of the file that was chosen. For shards, the path is their folder."""
    try:
        folder = path.is_dir()
        check_whole(path if folder else path.parent)
        entry = path / choose_file(str(path), file_names(path), variant) if folder else path
        if (format := format_of(entry)) == "json":
            shards = shard_map(entry)
            return _joined(entry.parent, sorted(set(shards.values())), shards, trust), entry.parent, entry.name
        if folder and len(series := numbered_shards(entry.name)) > 1:
            return _joined(path, series, {}, trust), path, entry.name
        found = read_file(entry, format, trust=trust)
    except OSError as error:
        raise Error(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error
    if isinstance(found, Checkpoint) and len(numbered_shards(entry.name)) > 1:
        found.notes.append("This is one shard of several. Load its folder for the whole model.")
    return found, path, entry.name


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
        whole.narrowed = part.narrowed
        whole.notes += part.notes
        limits.check_count(str(folder), len(whole.tensors))
    for key, name in promised.items():
        # The codes and scales of our own exports have been joined into one tensor.
        if key not in whole.tensors and key.rpartition("_")[0] not in whole.described:
            raise Error(f"The index puts {key!r} in {folder / name}, which lacks it. Fetch the shards again.")
    whole.tensors = {key: whole.tensors[key] for key in sorted(whole.tensors, key=natural)}
    return whole
