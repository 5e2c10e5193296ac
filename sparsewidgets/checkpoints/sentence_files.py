"""The files in which sentence-transformers keeps what comes after a transformer: pooling, prompts and a head."""

import json
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from .files import settings_in
from .folders import is_inside

MODULES, SETTINGS, TRANSFORMER = "modules.json", "config_sentence_transformers.json", "sentence_bert_config.json"
FILES = (MODULES, SETTINGS, TRANSFORMER)
#: What the folder of one module may hold. The weights are in order of preference.
MODULE_FILES = ("config.json", "model.safetensors", "pytorch_model.bin")


def modules_in(file: Path) -> list[dict[str, Any]]:
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return [dict(module) for module in json.loads(file.read_bytes())]
    return []


def module_folders(file: Path) -> list[str]:
    paths = [PurePosixPath(str(module.get("path", ""))) for module in modules_in(file)]
    return [str(path) for path in paths if path.name and is_inside(str(path))]


def holds_embedder(folder: Path) -> bool:
    """The library's rerankers and sparse encoders have the same files, and another `model_type`."""
    modules = modules_in(folder / MODULES)
    if len(modules) < 2 or not all("type" in each for each in modules):
        return False
    return bool(settings_in(folder / SETTINGS).get("model_type", "SentenceTransformer") == "SentenceTransformer")
