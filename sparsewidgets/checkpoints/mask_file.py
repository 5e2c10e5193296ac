"""The file of an export's masks, at a bit per weight."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import torch

from ..errors import Error
from ..numerics.masks import unpack
from ..paths import check_whole
from .checkpoint_file import CheckpointFile
from .entries import Entry
from .export_metadata import KEY
from .folders import is_inside
from .safetensors_reader import read_header
from .safetensors_writer import Append, writing

NAME = "masks.safetensors"
VERSION = 1


def writing_masks(
    folder: Path, shapes: Mapping[str, tuple[int, ...]], step: int | None, files: Sequence[str]
) -> AbstractContextManager[Append]:
    entries = {name: Entry(torch.uint8, (math.ceil(math.prod(shape) / 8),)) for name, shape in shapes.items()}
    facts = {"version": VERSION, "step": step, "masks": shapes, "files": files}
    return writing(folder / NAME, entries, {KEY: json.dumps(facts)})


def exported_files(folder: Path) -> list[str] | None:
    """The files that the export in a folder wrote for its loader. None if there is no export, or it has no list."""
    try:
        names = json.loads(read_header(CheckpointFile.open(folder / NAME))[1][KEY])["files"]
        return [name for name in names if is_inside(name)]
    except (Error, OSError, ValueError, LookupError, TypeError):
        return None


def read_masks(path: Path) -> dict[str, torch.Tensor]:
    """From the file, or from its folder."""
    path = path / NAME if path.is_dir() else path
    check_whole(path.parent)
    if not path.is_file():
        raise Error(f"There is no {path}. Name a folder that plan.save wrote.")
    try:
        packed, metadata = read_header(CheckpointFile.open(path))
        facts = json.loads(metadata[KEY])
        if facts["version"] > VERSION:
            raise Error(f"{path} has version {facts['version']}, newer than this release. Upgrade sparsewidgets.")
        return {name: unpack(packed[name]().numpy(), tuple(shape)) for name, shape in facts["masks"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise Error(f"{path} is damaged, or is not a file of masks that plan.save wrote ({error!r:.120}).") from error


def read_step(folder: Path) -> int | None:
    """The step of the schedule at which an export was made. None for its target, or if the masks do not say."""
    try:
        step = json.loads(read_header(CheckpointFile.open(folder / NAME))[1][KEY])["step"]
    except (Error, OSError, ValueError, LookupError, TypeError):
        return None
    return step if type(step) is int and step >= 0 else None
