"""Which settings of a transformers config say a model's widths, its heads and its number of blocks."""

import copy
import functools
import operator
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from ...model.live import from_module
from ...model.model import Model
from .internals import copy_unsaved_settings
from .saving import is_hugging_face
from .skeletons import built_module, empty_module

Place = tuple[str | int, ...]  # the way to a number in a config, such as ("text_config", "n_layer") or ("depths", 2)
#: A width, or for a number of blocks whether each of them stays.
Sizes = Mapping[Place, int | Sequence[bool]]

_UNSET_WIDTHS = ("n_inner", "intermediate_size")  # None stands for four times the hidden size
_NO_SIZE = re.compile(r"_ids?$|tokens|^(id2label|label2id|narrowed|quantization_config)$")
_HEADS = re.compile(r"(n|num)_(attention_)?heads?")
_ON_BLOCKS = re.compile(r"layer|window|block_type")


def setting_candidates(model: Model, sizes: Collection[int]) -> Iterator[tuple[Place, int]]:
    """The settings that have one of these values, each with its value."""

    def search(value: Any, place: Place) -> Iterator[tuple[Place, int]]:
        if type(value) is int and value in sizes:
            yield place, value
        elif value is None and place[-1] in _UNSET_WIDTHS:
            yield from ((place, size) for size in sizes)
        elif isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from () if _NO_SIZE.search(str(key)) else search(item, (*place, key))

    module: Any = model.module
    return search(module.config.to_dict() if is_hugging_face(model) else {}, ())


def head_settings(model: Model, heads: int) -> Iterator[list[Place]]:
    """Each setting that may say this number of heads, with those beside it that must be set too.

    Some classes, such as Qwen2's and ViT's, heed a `head_dim` that their configs leave out.
    """
    module: Any = model.module
    for (*way, last), _ in setting_candidates(model, {heads}):
        holder = functools.reduce(lambda part, name: getattr(part, str(name), None), way, module.config)
        is_derived = isinstance(getattr(type(holder), "head_dim", None), property)
        if _HEADS.fullmatch(str(last)) and hasattr(holder, "to_dict") and not is_derived:
            yield [(*way, name) for name in (last, "head_dim", *holder.to_dict().keys() & {"num_key_value_heads"})]


def config_takes(model: Model, sizes: Sizes) -> bool:
    """Llama's config, for one, refuses a number of heads that does not divide its hidden size."""
    with suppress(Exception):
        return _resized(model, sizes) is not None
    return False


def tensors_changed_by(model: Model, sizes: Sizes) -> set[str]:
    """The parameters that get another shape under these settings, or go."""
    with suppress(Exception):  # each architecture has its own ways to refuse a size
        shapes = shapes_of(from_module(empty_module(type(model.module), _resized(model, sizes))))
        return {name for name, layer in model.layers.items() if shapes.get(name) != layer.shape}
    return set()


def shapes_of(model: Model) -> dict[str, tuple[int, ...]]:
    return {name: layer.shape for layer in model.layers.values() for name in layer.names}


def stock_module(model: Model, sizes: Sizes) -> nn.Module | None:
    """What `from_pretrained` would build from the model's config with these sizes, without weights."""
    with suppress(Exception):
        module: nn.Module = built_module(type(model.module), _resized(model, sizes))
        return module
    return None


def take_settings(module: nn.Module, stock: nn.Module) -> None:
    """Give a module the configs of a stock one with its shapes, and the counts and places that come from them."""
    parts = dict(stock.named_modules(remove_duplicate=False))
    copies: dict[int, Any] = {}
    for name, part in module.named_modules():
        for key, value in vars(parts.get(name, part)).items():
            if key == "config" or (type(value) is int and type(vars(part).get(key)) is int):
                vars(part)[key] = copy.deepcopy(value, copies)


def renumber_alignment_heads(module: Any, removed: Collection[str]) -> None:
    """Whisper times its words by heads of its decoder, which it lists by the places of their blocks."""
    settings = getattr(module, "generation_config", None)
    if settings is not None and getattr(settings, "alignment_heads", None):
        gone = [int(block.rpartition(".")[2]) for block in removed if "decoder.layers." in block]
        heads = [(place, head) for place, head in settings.alignment_heads if place not in gone]
        settings.alignment_heads = [[place - sum(each < place for each in gone), head] for place, head in heads]


def _resized(model: Model, sizes: Sizes) -> Any:
    """A config that has been through a dict, as one from a file has."""
    old: Any = model.module.config  # type: ignore[union-attr]
    settings = old.to_dict()
    for (*way, last), size in sizes.items():
        holder = functools.reduce(operator.getitem, way, settings)
        if not isinstance(size, int) and isinstance(holder, dict):
            _drop_blocks(holder, size)
        holder[last] = size if isinstance(size, int) else sum(size)
    new = type(old).from_dict(settings)
    copy_unsaved_settings(old, new)
    return new


def _drop_blocks(settings: dict[str, Any], kept: Sequence[bool]) -> None:
    """Take the removed blocks out of the settings that have an entry for each block, or name blocks by place."""
    places = {old: new for new, old in enumerate(at for at, stays in enumerate(kept) if stays)}
    for name, value in settings.items():
        if name == "per_layer_config" and value:
            settings[name] = {places[int(old)]: own for old, own in value.items() if int(old) in places}
        elif not isinstance(value, list) or not _ON_BLOCKS.search(name):
            continue
        elif all(type(each) is int and 0 <= each < len(kept) for each in value) and value == sorted(set(value)):
            settings[name] = [places[old] for old in value if old in places]
        elif len(value) == len(kept):
            settings[name] = [value[old] for old in places]
    if "attention_types" in settings and "attention_layers" in settings:  # GPT-Neo says it twice
        settings["attention_types"] = [[settings["attention_layers"], 1]]
    if len(settings.get("stage_names") or ()) == len(kept) + 1:  # a backbone's outputs, by the blocks before them
        outputs = sorted({sum(kept[:at]) if at >= 0 else at for at in settings.get("out_indices") or ()})
        settings.update(out_features=None, out_indices=outputs or None)
        del settings["stage_names"]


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
