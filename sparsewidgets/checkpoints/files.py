"""Checkpoint files as tensors by name. Where the format allows, nothing is read before it is needed."""

import json
from pathlib import Path
from typing import Any

import torch

from ..errors import Error
from ..model import limits
from .checkpoint import Checkpoint
from .checkpoint_file import CheckpointFile
from .file_types import Format
from .npz_reader import read_npz
from .safetensors_reader import read_safetensors
from .torch_reader import read_torch, read_torch_tar


def read_file(path: Path, format: Format, *, trust: bool) -> Checkpoint | torch.nn.Module:
    if format == "json":
        raise Error(f"{path} is a JSON file, not a checkpoint.")
    file = CheckpointFile.open(path)
    if format == "safetensors":
        return read_safetensors(file)
    if format == "npz":
        return read_npz(file)
    if format == "torch tar":
        return read_torch_tar(file, trust=trust)
    return read_torch(file, zipped=format == "torch", trust=trust)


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


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", "utf-8")
