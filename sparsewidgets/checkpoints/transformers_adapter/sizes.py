"""Which settings of a transformers config say a model's widths and its number of blocks."""

import copy
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import torch

from ...model.model import Model
from .saving import is_hugging_face
from .skeletons import empty_module

_UNSET_WIDTHS = ("n_inner",)  # None stands for four times the hidden size


def setting_candidates(model: Model, sizes: Collection[int]) -> Iterable[tuple[str, int]]:
    """The settings that have one of these values, each with its value."""
    settings = vars(model.module.config) if is_hugging_face(model) else {}  # type: ignore[union-attr]
    for name, value in settings.items():
        if type(value) is int and value in sizes and not name.endswith("_id"):
            yield name, value
        elif value is None and name in _UNSET_WIDTHS:
            yield from ((name, size) for size in sizes)


def tensors_changed_by(model: Model, name: str, value: int) -> set[str]:
    """The parameters that get another shape, or go, when a setting is one less than `value`."""
    module: Any = model.module
    config = copy.deepcopy(module.config)
    setattr(config, name, value - 1)
    with suppress(Exception):  # each architecture has its own ways to refuse a size
        shapes = {
            own: each.shape for own, each in empty_module(type(module), config).named_parameters(remove_duplicate=False)
        }
        return {own for own, layer in model.layers.items() if shapes.get(own) != layer.shape}
    return set()


def write_settings(module: Any, settings: Mapping[str, int], blocks_kept: Mapping[str, list[bool]]) -> None:
    """`blocks_kept` is by the setting that counts those blocks. Lists with an entry per block lose theirs."""
    for config in {
        id(own): own for part in module.modules() if type(own := vars(part).get("config")) is type(module.config)
    }.values():
        for name, kept in blocks_kept.items():
            for other, value in list(vars(config).items()):
                if isinstance(value, list) and len(value) == len(kept) == getattr(config, name) and "layer" in other:
                    setattr(config, other, [each for each, stays in zip(value, kept, strict=True) if stays])
        for name, size in settings.items():
            setattr(config, name, size)


def made_up_batch(model: Model) -> dict[str, torch.Tensor] | None:
    """Inputs of a shape that a model of text or of pictures takes, for following its channels without data."""
    module: Any = model.module
    main = module.main_input_name if is_hugging_face(model) else None
    if main == "input_ids":
        tokens = torch.arange(8).view(2, 4) % model.config.get("vocab_size", 2)
        return {main: tokens} | ({"decoder_input_ids": tokens} if module.config.is_encoder_decoder else {})
    if main != "pixel_values":
        return None
    side = model.config.get("image_size") or 224
    shape = (1, model.config.get("num_channels", 3), *([side, side] if isinstance(side, int) else side))
    return {main: torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(module.dtype)}
