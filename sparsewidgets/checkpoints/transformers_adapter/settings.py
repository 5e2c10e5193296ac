"""What `from_pretrained` gives a module besides its weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ...model.model import Model
from .saving import is_hugging_face


def with_pretrained_settings(model: Model, folder: Path, origin: str) -> Model:
    """Its origin, where its tokenizer is found, and its settings for generating text."""
    if not is_hugging_face(model):
        return model
    from transformers import GenerationConfig

    skeleton: Any = model.module
    skeleton.name_or_path = skeleton.config.name_or_path = origin
    if skeleton.can_generate() and (folder / "generation_config.json").is_file():
        try:
            skeleton.generation_config = GenerationConfig.from_pretrained(folder)
        except Exception as error:  # the file is free text, and transformers refuses it in many ways
            return replace(model, notes=(*model.notes, f"generation_config.json was not used: {error!s:.200}"))
    return model
