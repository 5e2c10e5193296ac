"""Where a model's files are, so that an export can take along those beside the weights."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class HubFolder:
    repository: str
    revision: str | None = None
    subfolder: str = ""


@dataclass(frozen=True)
class Origin:
    folder: Path | HubFolder
    weights: str | None = None  # the file that holds or lists the weights. None for a live module.
