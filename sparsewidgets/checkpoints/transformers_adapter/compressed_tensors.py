"""The config by which transformers and vLLM read quantised layers, through the compressed-tensors library.

That library's own writer needs the whole model in memory, so only its format is used here.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any

from torch import nn

from ...model import roles
from ...model.layer import Layer
from ...model.model import Model
from ...model.quantised import quantised_layers
from ...numerics.formats import dtype_name
from ...numerics.precisions import Precision
from ..files import read_json, write_json
from .internals import splits_weights, unfuses_quantised_experts
from .saving import is_hugging_face

SETTING = "quantization_config"
#: How many inputs may share a scale in vLLM's kernels. transformers unpacks a model by only one of these.
GROUPS = (64, 32)
# vLLM joins the layers of each set into one, which has one scheme.
_FUSED = (
    *(("q_proj", "k_proj", "v_proj"), ("query", "key", "value"), ("wq", "wk", "wv")),
    *(("gate_proj", "up_proj"), ("w1", "w3")),
    *(("q_a_proj", "kv_a_proj_with_mqa"), ("in_proj_qkv", "in_proj_z"), ("in_proj_b", "in_proj_a")),
)
_HEAD = re.compile(r"(.*\.)?(pooler|head|transform)\.dense\.weight|(classifier|score|lm_head\.dense)(\.\w+)?\.weight")


def not_held(model: Model, layers: Iterable[Layer], precision: Precision | None = None) -> list[Layer]:
    """The layers among these that the format has no place for. vLLM takes embeddings only as integers."""
    is_read = is_hugging_face(model) and not roles.adapters(model)
    types = ("Linear",) if precision and precision.format else ("Linear", "Embedding")
    return [each for each in layers if not is_read or each.type not in types or each.aliases]


def heads(model: Model, names: Iterable[str]) -> list[str]:
    """The poolers and classifiers of a model of text, which vLLM builds without a look at the config's schemes."""
    module: Any = model.module
    return [name for name in names if _HEAD.fullmatch(name)] if module.main_input_name == "input_ids" else []


def split_sets(model: Model, rounded: Collection[str]) -> dict[str, str]:
    """For each of these layers that vLLM would join with one that is not among them, that other layer."""
    found = {}
    for name in rounded:
        parent, dot, own = name.removesuffix(".weight").rpartition(".")
        joined = (f"{parent}{dot}{other}.weight" for each in _FUSED if own in each for other in each)
        if other := next((each for each in joined if each in model.layers and each not in rounded), None):
            found[name] = other
    return found


def is_unreadable(model: Model) -> bool:
    """Whether transformers cannot load this architecture once any layer of it is quantised."""
    return splits_weights(model.module) or unfuses_quantised_experts(each.type for each in model.layers.values())


def why_unreadable(model: Model, precision: Precision) -> str | None:
    if not (precision.is_scaled and is_hugging_face(model) and is_unreadable(model)):
        return None
    return (
        f"transformers cannot read a {type(model.module).__name__} in {precision.name}. Choose bf16, or the compact "
        "file (compact=True), which only sw.load reads."
    )


def not_held_note(model: Model, layers: Iterable[Layer], precision: Precision) -> str | None:
    """`layers` are those that the compact file holds as codes."""
    if not (left := not_held(model, layers, precision)):
        return None
    if not is_hugging_face(model):
        cause = f"A state dict has no place for {precision.name}, so its weights are rounded but stored as floats."
    else:
        kinds = Counter("tied" if each.aliases else each.type for each in left)
        named = " and ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(3))
        which = "layers beside an adapter" if roles.adapters(model) else f"some layers ({named})"
        cause = f"compressed-tensors cannot hold {which} in {precision.name}, so they are not rounded."
    return f"{cause} The compact file (compact=True), which only sw.load reads, stores them in {precision.name}."


def write_precision(model: Model, folder: Path, *, is_cast: bool, compact: bool) -> list[str]:
    """Make a config.json agree with the weights beside it. Returns warnings."""
    file, layers = folder / "config.json", {} if compact else quantised_layers(model)
    # A source whose codes were read as values has lost this setting, and the copy of its config has not.
    is_outdated = file.is_file() and SETTING not in model.config and SETTING.encode() in file.read_bytes()
    if not (file.is_file() and "model_type" in model.config and (layers or is_cast or is_outdated)):
        return []
    config = {key: value for key, value in read_json(file).items() if key != SETTING}
    if is_cast:
        narrowest = min(
            (each.dtype for each in model.layers.values() if each.dtype.is_floating_point), key=attrgetter("itemsize")
        )
        config = _with_dtype(config, dtype_name(narrowest)) | {"dtype": dtype_name(narrowest)}
    write_json(file, config | ({SETTING: _setting(model)} if layers else {}))
    if layers and find_spec("compressed_tensors") is None:
        return ["from_pretrained needs one more library for this export. Run: pip install compressed-tensors"]
    return []


def _with_dtype(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    """The parts of a model may each have their own."""
    own = {key: dtype for key in ("dtype", "torch_dtype") if key in config}
    return {key: _with_dtype(value, dtype) if isinstance(value, dict) else value for key, value in config.items()} | own


def _setting(model: Model) -> dict[str, Any]:
    """The activations are not declared as quantised, since vLLM would then run another model than was measured."""
    layers = quantised_layers(model)
    precision, group = next((each.precision, each.group if each.precision.groups else None) for each in layers.values())
    format = "naive-quantized" if precision.format else "pack-quantized"
    grid = {"num_bits": precision.bits, "type": "float" if precision.format else "int", "symmetric": True}
    scheme = {
        "targets": _targets(model, layers),
        "weights": grid | {"strategy": "group" if group else "channel", "group_size": group, "dynamic": False},
        "format": format,
    }
    return {
        "quant_method": "compressed-tensors",
        "format": format,
        "quantization_status": "compressed",
        "config_groups": {"group_0": scheme},
        "ignore": [],
        # Left packed, the weights are unpacked by the whole model's first forward pass, and any other call crashes.
        "dequantize": True,
    }


def _targets(model: Model, layers: Collection[str]) -> list[str]:
    """Plain names, which vLLM renames as it does the tensors. It knows Llama's embedding only by its class."""
    module: Any = model.module
    names = [name.removesuffix(".weight") for name in layers]
    embeddings = {name for name, part in module.named_modules() if isinstance(part, nn.Embedding)}
    return [*names, "Embedding"] if embeddings and embeddings <= set(names) else names
