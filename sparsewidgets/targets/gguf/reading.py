"""A GGUF file from the disk as a model in torch, which transformers makes of it."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...checkpoints.loading import load
from ...errors import Error, listed
from ...model.model import Model
from .families import family_of
from .layout import Layout, shapes_of
from .settings import settings_of


def read_gguf(path: Path) -> Model:
    if missing := [name for name in ("gguf", "transformers", "accelerate") if find_spec(name) is None]:
        raise Error(f"Reading a GGUF file needs more packages. Run: pip install {' '.join(missing)}")
    from gguf import GGUFReader
    from transformers import AutoModelForCausalLM

    try:
        module = AutoModelForCausalLM.from_pretrained(
            path.parent, gguf_file=path.name, dtype=torch.float32, trust_remote_code=False
        )
        model = load(module)
        if unread := _unread(model, GGUFReader(path)):
            raise Error(f"it would leave out {listed(unread)}")
    except Exception as error:  # each part of the reader has its own ways to refuse
        raise Error(
            f"transformers cannot read {path}: {str(error).strip().rstrip('.'):.300}. To measure an export that it "
            'cannot read, call plan.measure(format="gguf").'
        ) from error
    return model


def _unread(model: Model, reader: Any) -> list[str]:
    """transformers passes over many settings and tensors without a word, and would then run another model."""
    if not (family := family_of(model)):
        raise Error(f"GGUF is not read for a {type(model.module).__name__}")
    module: Any = model.module
    layout = Layout(family, module.config, shapes_of(model))
    settings, prefix = settings_of(model, layout), f"{layout.architecture}."
    said = {key.removeprefix(prefix): own.contents() for key, own in reader.fields.items() if key.startswith(prefix)}

    def differs(key: str, value: Any) -> bool:
        own: Any = settings.values.get(key)
        return not (np.isclose(own, value) if isinstance(own, float) else own == value)

    read = {each.name for each in layout.placements.values()} | settings.tensors.keys()
    unread = [key for key, value in said.items() if differs(key, value)]
    return unread + sorted(read ^ {each.name for each in reader.tensors})
