"""The file of an export's masks, at a bit per weight."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from ..errors import Error
from ..numerics.masks import unpack
from ..paths import check_whole
from .checkpoint_file import CheckpointFile
from .export_metadata import KEY
from .folders import is_inside
from .safetensors_file import Append, read_header, writing
from .stored_tensor import Entry

# It is in the safetensors format. But some loaders, such as vLLM, take every file with that ending for weights.
NAME = "masks.sparsewidgets"
FIRST_NAME = "masks.safetensors"  # that of version 1
VERSION = 2


def writing_masks(
    folder: Path, shapes: Mapping[str, tuple[int, ...]], stored: Collection[str], files: Sequence[str]
) -> AbstractContextManager[Append]:
    """The masks that are not `stored` keep every weight."""
    entries = {name: Entry(torch.uint8, (math.ceil(math.prod(shapes[name]) / 8),)) for name in stored}
    whole = [name for name in shapes if name not in entries]
    facts = {"version": VERSION, "masks": shapes, "whole": whole, "files": files}
    return writing(folder / NAME, entries, {KEY: json.dumps(facts)})


def file_in(folder: Path) -> Path:
    return folder / FIRST_NAME if (folder / FIRST_NAME).is_file() and not (folder / NAME).exists() else folder / NAME


def exported_files(folder: Path) -> list[str] | None:
    """The files that the export in a folder wrote for its loader. None if there is no export, or it has no list."""
    try:
        return [name for name in our_metadata(file_in(folder))["files"] if is_inside(name)]
    except (LookupError, TypeError):
        return None


def read_masks(path: Path) -> dict[str, torch.Tensor]:
    """Read the masks from their file, or from its folder."""
    path = file_in(path) if path.is_dir() else path
    check_whole(path.parent)
    if not path.is_file():
        raise Error(f"There is no {path}. Name a folder that plan.save wrote.")
    try:
        packed, metadata = read_header(CheckpointFile.open(path))
        facts = json.loads(metadata[KEY])
        if facts["version"] > VERSION:
            raise Error(f"{path} has version {facts['version']}, newer than this release. Upgrade sparsewidgets.")
        whole = set(facts.get("whole", ()))
        return {
            name: torch.ones(shape, dtype=torch.bool) if name in whole else unpack(packed[name]().numpy(), tuple(shape))
            for name, shape in facts["masks"].items()
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise Error(f"{path} is damaged, or is not a file of masks that plan.save wrote ({error!r:.120}).") from error


def read_step(folder: Path) -> int | None:
    """The step of the schedule at which an export was made, as version 1 has it. Later it is in the recipe's file."""
    step = our_metadata(file_in(folder)).get("step")
    return step if type(step) is int and step >= 0 else None


def our_metadata(file: Path) -> dict[str, Any]:
    """What an export put into the header of a safetensors file. It is empty for any other file."""
    try:
        return dict(json.loads(read_header(CheckpointFile.open(file))[1][KEY]))
    except (Error, OSError, ValueError, LookupError, TypeError):
        return {}
