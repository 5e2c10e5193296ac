"""The files beside a model's weights, which its loader needs too."""

import copy
import shutil
from pathlib import Path
from typing import Any

from ...model.model import Model

_COMPANION_FILES = (
    "*config.json",
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "*_tokens*.json",
    "chat_template.*",
    "*.model",
    "*.spm",
    "normalizer.json",
)


def is_hugging_face(model: Model) -> bool:
    return hasattr(model.module, "save_pretrained") and hasattr(model.module, "config")


def write_companions(model: Model, folder: Path) -> None:
    if model.path is not None and (model.config or is_hugging_face(model)):
        source = model.path if model.path.is_dir() else model.path.parent
        patterns = (*_COMPANION_FILES, "*.py") if "auto_map" in model.config else _COMPANION_FILES
        for file in {file for pattern in patterns for file in source.glob(pattern) if file.is_file()}:
            shutil.copyfile(file, folder / file.name)
    elif is_hugging_face(model):
        module: Any = model.module
        config = copy.deepcopy(module.config)
        config.architectures, config.dtype = [type(module).__name__], module.dtype
        config.save_pretrained(folder)
        if module.can_generate():
            module.generation_config.to_json_file(folder / "generation_config.json")
