"""What transformers keeps in float32 when it loads a model in 16 bits."""

import re

import torch

from ...model.model import Model
from .saving import is_hugging_face


def layers_kept_wide(model: Model, dtype: torch.dtype) -> set[str]:
    """Such as the layers of T5 whose results overflow fp16."""
    lists = ["_keep_in_fp32_modules_strict", *["_keep_in_fp32_modules"] * (dtype == torch.float16)]
    parts = [part for name in lists if is_hugging_face(model) for part in getattr(model.module, name, None) or ()]
    return {name for name in model.layers if any(re.search(part.replace("*", ".*"), name) for part in parts)}


def buffer_stays_wide(model: Model, name: str) -> bool:
    """The frequencies of rotary positions are worked out anew on loading, always in float32."""
    return name.endswith("inv_freq") and is_hugging_face(model)
