"""Everything that knows how peft names and saves its adapters.

Merging an adapter would fill the pruned zeros in. So a peft model is exported as its base model with the adapter's
files beside it, which transformers and peft both load as one model.
"""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ..errors import Error, listed
from ..model.layer import Layer
from ..model.model import Model
from ..numerics import devices
from .files import read_json, write_json
from .folders import COMPACT
from .safetensors_file import writing
from .stored_tensor import Entry
from .transformers_adapter.saving import is_hugging_face

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_WEIGHT_FILES = (WEIGHTS, "adapter_model.bin")
_PREFIX = "base_model.model."
_METHODS = ("LORA", "IA3", "LOHA", "LOKR")
# With these options peft changes the base model's own structure.
_RESHAPING_OPTIONS = ("layer_replication", "target_parameters", "trainable_token_indices")
_MERGE = "Prune the result of merge_and_unload() instead, or save with compact=True and use load_into."


@dataclass(frozen=True)
class Adapter:
    config: Any
    tensors: Mapping[str, torch.Tensor]

    def write(self, folder: Path) -> None:
        self.config.save_pretrained(str(folder), auto_mapping_dict=self.config.auto_mapping)
        entries = {key: Entry(value.dtype, tuple(value.shape)) for key, value in self.tensors.items()}
        with writing(folder / WEIGHTS, entries, {"format": "pt"}) as write:
            for key, value in self.tensors.items():
                write(key, devices.for_work(value))


def is_adapter_among(model: Model, names: Collection[str]) -> bool:
    """Whether a model that was read from beside these files is an adapter alone, or a compact export of one."""
    if CONFIG not in names or model.origin is None:
        return False
    return model.origin.weights in _WEIGHT_FILES or (model.origin.weights == COMPACT and "config.json" not in names)


def files_among(names: Collection[str]) -> list[str]:
    """The config and the weights of an adapter that lies beside its base model."""
    weights = [name for name in _WEIGHT_FILES if name in names]
    return [CONFIG, weights[0]] if weights and CONFIG in names and "config.json" in names else []


def notes_on(folder: Path, weights: str) -> list[str]:
    if weights in _WEIGHT_FILES or not (folder / CONFIG).is_file():
        return []
    return [
        "This is the base model, without the peft adapter beside it. An export takes the adapter along. "
        "To measure both, load the folder with from_pretrained and pass the module."
    ]


def point_at_base(draft: Path, target: Path) -> None:
    """peft finds the base model by this name alone, and the old name would lead to the dense one.

    The name is relative, since a whole path would tell of this machine to whoever gets the export.
    """
    if (draft / CONFIG).is_file() and (draft / "config.json").is_file():
        target, here = target.resolve(), Path.cwd().resolve()
        name = target.relative_to(here if target.is_relative_to(here) else target.parent).as_posix()
        write_json(draft / CONFIG, read_json(draft / CONFIG) | {"base_model_name_or_path": name, "revision": None})


def split(model: Model) -> tuple[Model, Adapter | None]:
    """A live transformers model with an adapter as the two apart. The base's layers keep their names, with new keys."""
    root: Any = model.module
    if not getattr(root, "peft_config", None):
        return model, None
    inner = root.get_base_model() if hasattr(root, "get_base_model") else root
    if not is_hugging_face(replace(model, module=inner)):
        return model, None
    name = _only_active_adapter(root)
    prefix = next(f"{path}." if path else "" for path, part in root.named_modules() if part is inner)
    keys = _base_keys(inner, prefix, [*model.extras, *(key for each in model.layers.values() for key in _names(each))])
    layers = {}
    for layer in model.layers.values():
        if own := [keys[key] for key in _names(layer) if key in keys]:
            length_key = layer.length_key and keys[layer.length_key]
            layers[layer.name] = replace(layer, keys=(own[0],), length_key=length_key)
    extras = {keys[key]: value for key, value in model.extras.items() if key in keys}
    base = replace(model, module=inner, layers=layers, extras=extras, config=inner.config.to_dict(), origin=None)
    return base, Adapter(_config(root.peft_config[name], inner), _tensors(model, name, keys, prefix))


def _names(layer: Layer) -> tuple[str, ...]:
    return layer.keys or layer.names


def _only_active_adapter(root: Any) -> str:
    from peft.tuners.tuners_utils import BaseTunerLayer

    active = root.active_adapters() if callable(root.active_adapters) else root.active_adapters
    if len(root.peft_config) != 1 or list(active) != list(root.peft_config):
        raise Error(
            f"An export holds one active adapter, and the model has {listed(list(root.peft_config))}. "
            f"Remove the others with delete_adapter. {_MERGE}"
        )
    name: str = active[0]
    config = root.peft_config[name]
    method = getattr(config.peft_type, "value", config.peft_type)
    if config.is_prompt_learning:
        raise Error(
            f"A {method} adapter cannot be exported. Prune get_base_model(), and load the adapter onto that export."
        )
    if method not in _METHODS:
        raise Error(f"A {method} adapter cannot be exported with its base model. {_MERGE}")
    if option := next((each for each in _RESHAPING_OPTIONS if getattr(config, each, None)), None):
        raise Error(f"An adapter with {option} cannot be exported with its base model. {_MERGE}")
    if any(isinstance(part, BaseTunerLayer) and (part.merged or part.disable_adapters) for part in root.modules()):
        raise Error(f"The adapter is merged or disabled, and would be applied again on loading. Undo that. {_MERGE}")
    return name


def _base_keys(inner: Any, prefix: str, keys: Collection[str]) -> dict[str, str]:
    """The base model's own key for each key that is not the adapter's."""
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils import ModulesToSaveWrapper

    found = {}
    for key in keys:
        owner, kept = inner, []
        for part in key.removeprefix(prefix).split("."):
            if not isinstance(owner, BaseTunerLayer | ModulesToSaveWrapper):
                kept.append(part)
            elif part not in ("base_layer", "original_module"):
                break
            owner = getattr(owner, "_modules", {}).get(part)
        else:
            found[key] = ".".join(kept)
    return found


def _tensors(model: Model, name: str, base_keys: Collection[str], prefix: str) -> dict[str, torch.Tensor]:
    """The base's tensors are left empty, because peft only picks the adapter's out by name."""
    from peft import get_peft_model_state_dict

    state = dict(model.extras)
    for layer in model.layers.values():
        for key in _names(layer):
            state[key] = torch.empty(layer.shape, device="meta") if key in base_keys else layer.read()
    picked = get_peft_model_state_dict(model.module, state, name, save_embedding_layers=False)
    return {_stored_key(key, prefix): value for key, value in picked.items() if not value.is_meta}


def _stored_key(key: str, prefix: str) -> str:
    """peft reads DoRA's magnitudes with or without ".weight", and transformers only with it."""
    return _PREFIX + key.removeprefix(prefix) + (".weight" if key.endswith(".lora_magnitude_vector") else "")


def _config(live: Any, inner: Any) -> Any:
    config = copy.deepcopy(live)
    config.inference_mode = True
    if config.task_type is None:
        config.auto_mapping = {"base_model_class": type(inner).__name__, "parent_library": type(inner).__module__}
    if isinstance(getattr(config, "init_lora_weights", None), str):
        config.init_lora_weights = True  # PiSSA, OLoRA and LoftQ would change the base's weights again on loading
    return config
