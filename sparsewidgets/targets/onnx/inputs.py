"""The inputs of an ONNX file: which there are, and a batch as those."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from ...checkpoints.transformers_adapter.tasks import load_processor
from ...errors import Error
from ...model.model import Model
from ...numerics import devices
from ...running.batches import Batch
from .runtime import OPTIONAL_INPUTS

Inputs = dict[str, torch.Tensor]
INPUT = "input"  # the name of an input that is passed by position
TOKENS = "input_ids"
TOKENIZER_OUTPUTS = (TOKENS, *OPTIONAL_INPUTS)


def input_names(model: Model, data: Sequence[Batch], *, is_made_up: bool) -> list[str]:
    """Those of the batches. A model of text takes what its tokenizer gives, so that one feeds the other."""
    module: Any = model.module
    batches = [_by_name(module, batch) for batch in data]
    given = list(dict.fromkeys(name for batch in batches for name in batch))
    if TOKENS not in given or not hasattr(module, "config"):
        return given
    optional = _from_tokenizer(model)
    if optional is None:  # the batches are the best sign of the tokenizer that the user will bring
        has_pairs = is_made_up and getattr(module.config, "type_vocab_size", 0) > 1
        usual = ["attention_mask", "token_type_ids"] if has_pairs else ["attention_mask"]
        optional = {*given, *(name for name in usual if name in _arguments(module))}
    # Without an input that the batches make use of, such as the types of a pair, they would get other answers.
    optional |= {
        name
        for name, plain in OPTIONAL_INPUTS.items()
        if any(name in batch and (batch[name] != plain).any() for batch in batches)
    }
    return [name for name in given if name not in OPTIONAL_INPUTS] + [n for n in OPTIONAL_INPUTS if n in optional]


def as_inputs(module: Any, batch: Batch, names: Collection[str]) -> Inputs:
    found = _by_name(module, batch)
    if TOKENS in found:
        found = {name: torch.full_like(found[TOKENS], plain) for name, plain in OPTIONAL_INPUTS.items()} | found
    if missing := next((name for name in names if name not in found), None):
        raise Error(f"An ONNX model always takes the same inputs, and only some batches have {missing!r}.")
    return {name: found[name].float() if found[name].is_floating_point() else found[name] for name in names}


def with_rows(inputs: Inputs, count: int) -> Inputs:
    return {name: value[torch.arange(count, device="cpu") % len(value)] for name, value in inputs.items()}


def unused_inputs(module: Any, data: Sequence[Batch], names: Collection[str]) -> list[str]:
    """What only the tokenizer gives, and the model has no argument for. The file takes these and ignores them."""
    used = {name for batch in data for name in _by_name(module, batch)} | set(_arguments(module))
    return [name for name in names if name not in used]


def _arguments(module: Any) -> Collection[str]:
    """peft's wrapper passes on whatever it is given, so the model inside it says."""
    return inspect.signature(getattr(module, "get_base_model", lambda: module)().forward).parameters.keys()


def _from_tokenizer(model: Model) -> set[str] | None:
    with suppress(Error):
        return set(load_processor(model, pictures=False)("a"))
    return None


def _by_name(module: Any, batch: Batch) -> Inputs:
    batch = batch[0] if isinstance(batch, tuple | list) else batch
    if not isinstance(batch, Mapping):
        batch = {getattr(module, "main_input_name", INPUT): batch}
    if other := next((name for name, value in batch.items() if not isinstance(value, torch.Tensor)), None):
        raise Error(f"An ONNX model takes only tensors, and a batch has a {type(batch[other]).__name__} as {other!r}.")
    if lone := next((name for name, value in batch.items() if not value.ndim and name != "labels"), None):
        raise Error(f"Each input of an ONNX model has a row for each example, and {lone!r} is a single number.")
    return {name: devices.for_work(value).cpu() for name, value in batch.items() if name != "labels"}
