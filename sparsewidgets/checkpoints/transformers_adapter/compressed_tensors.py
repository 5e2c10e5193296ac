"""The config by which transformers and vLLM read quantised layers, through the compressed-tensors library.

That library's own writer needs the whole model in memory, so only its format is used here.
"""

import functools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any

from ...errors import Error
from ...model import roles
from ...model.layer import Layer
from ...model.model import Model
from ...model.quantised import quantised_layers
from ...numerics.formats import dtype_name
from ...numerics.precisions import Precision
from ..files import read_json, write_json
from .internals import forget_initialisation, splits_weights, unfuses_quantised_experts
from .saving import is_hugging_face
from .skeletons import NoRandomDraws, empty_module

SETTING = "quantization_config"
_TYPES = ("Linear", "Embedding")


def not_held(model: Model, layers: Iterable[Layer]) -> list[Layer]:
    """The layers among these that the format has no place for."""
    is_read = is_hugging_face(model) and not roles.adapters(model)
    return [each for each in layers if not is_read or each.type not in _TYPES or each.aliases]


def why_refused(model: Model, groups: Mapping[Layer, int], precision: Precision) -> str | None:
    """`groups` says for each layer how many inputs share a scale."""
    held = groups.keys() - not_held(model, groups)
    if not held:
        return None
    way_out = "the compact file (compact=True), which only sw.load reads."
    if splits_weights(model.module) or unfuses_quantised_experts(each.type for each in model.layers.values()):
        name = type(model.module).__name__
        return f"transformers cannot read a {name} in {precision.name}. Choose bf16, or {way_out}"
    if precision.groups and len({groups[each] for each in held}) > 1 and _must_unpack(model, held):
        return (
            f"transformers reads this model in {precision.name} only with groups of one size, and its layers have "
            f"several. Choose int8, the pattern width:64 if you narrow it, or {way_out}"
        )
    return None


def not_held_note(model: Model, layers: Iterable[Layer], precision: str) -> str | None:
    if not (left := not_held(model, layers)):
        return None
    if not is_hugging_face(model):
        cause = f"A state dict has no place for {precision}, so its weights are rounded but stored as floats."
    else:
        kinds = Counter("tied" if each.aliases else each.type for each in left)
        named = " and ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(3))
        which = "layers beside an adapter" if roles.adapters(model) else f"the {named} layers"
        cause = f"compressed-tensors cannot hold {which}, so they are rounded to {precision} but stored as floats."
    return f"{cause} The compact file (compact=True), which only sw.load reads, stores them in {precision}."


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
    layers, by_group = quantised_layers(model), defaultdict[int | None, list[str]](list)
    precision = next(iter(layers.values())).precision
    if reason := why_refused(model, {model.layers[name]: each.group for name, each in layers.items()}, precision):
        raise Error(reason)
    for name, layer in layers.items():
        by_group[layer.group if precision.groups else None].append(name.removesuffix(".weight"))
    format = "naive-quantized" if precision.format else "pack-quantized"
    grid = {"num_bits": precision.bits, "type": "float" if precision.format else "int", "symmetric": True}
    schemes = [
        {
            "targets": _targets(model, names),
            "weights": grid | {"strategy": "group" if group else "channel", "group_size": group, "dynamic": False},
            "format": format,
        }
        for group, names in by_group.items()
    ]
    return {
        "quant_method": "compressed-tensors",
        "format": format,
        "quantization_status": "compressed",
        "config_groups": {f"group_{number}": scheme for number, scheme in enumerate(schemes)},
        "ignore": [],
        # Left packed, the weights are unpacked by the whole model's first forward pass, and any other call crashes.
        # But transformers unpacks on loading by one scheme only.
        "dequantize": len(schemes) == 1,
    }


def _must_unpack(model: Model, layers: Iterable[Layer]) -> bool:
    """A packed layer has no `weight`. Setting T5 up asks for that, and so does a call of an encoder or a tower."""
    module: Any = model.module
    architecture: Any = type(module)
    config, types = module.config, frozenset(each.type for each in layers)
    if config.is_encoder_decoder or config.sub_configs:
        return True
    return _asks_for_weights(architecture, config.to_json_string(use_diff=False), types)


@functools.lru_cache(16)
def _asks_for_weights(architecture: Any, config: str, types: frozenset[str]) -> bool:
    try:
        empty: Any = empty_module(architecture, architecture.config_class.from_dict(json.loads(config)))
        for part in empty.modules():
            forget_initialisation(part)
            if type(part).__name__ in types:
                del part.weight
        with NoRandomDraws():
            empty.initialize_weights()
    except Exception:  # unpacking on loading is right for any architecture
        return True
    return False


def _targets(model: Model, names: list[str]) -> list[str]:
    """One expression for the same layer of all blocks. It also matches under a class with another head, or none."""
    module: Any = model.module
    base, chosen = f"{module.base_model_prefix}.", set(names)

    def exact(name: str) -> str:
        return f"re:({re.escape(base)})?{re.escape(name.removeprefix(base))}$"

    def in_any_block(name: str) -> str:
        return re.sub(r"(?<=\.)\d+(?=\\\.|\$)", r"\\d+", exact(name))

    mixed = {in_any_block(name) for name, _ in module.named_modules() if name not in chosen}
    return list(dict.fromkeys(exact(name) if in_any_block(name) in mixed else in_any_block(name) for name in names))
