"""The architecture that a config describes, built by transformers without any weights."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from .internals import custom_class, unsaved_parameters

# Settings by which a config could have transformers fetch and run code, or other weights.
_UNSAFE_SETTINGS = re.compile(r".*_implementation.*|auto_map|trust_remote_code|use_pretrained_backbone|use_kernels")
_LAYER_COUNT = re.compile(r"(.*_)?(layers?|blocks|depths?)")


def skeletons(
    config: Mapping[str, Any], trusted: tuple[str, str | None] | None, max_layers: int, *, bare_first: bool = False
) -> Iterator[Any]:
    """The architectures that may fit: the named one, then the bare model without a head.

    `bare_first` is for an embedder, whose config may still name the head that it was pretrained with.
    Only with `trusted` (a folder or Hub id, and a revision) are classes used that do not ship with transformers.
    """
    import transformers

    settings = safe_settings(config, max_layers)
    own = config.get("auto_map") if trusted else None
    if trusted and own:
        custom = partial(custom_class, *trusted)
        kind = custom(own["AutoConfig"]) if "AutoConfig" in own else transformers.CONFIG_MAPPING[config["model_type"]]
        for reference in dict.fromkeys(value for auto, value in own.items() if auto.startswith("AutoModel")):
            yield built_module(custom(reference), kind.from_dict(settings))
        return
    if config["model_type"] not in transformers.CONFIG_MAPPING:
        hint = ", and its own code only runs with trust=True" if "auto_map" in config else ""
        raise LookupError(f"transformers has no model type {config['model_type']!r}{hint}")
    parsed = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(settings)
    named = [getattr(transformers, name, None) for name in (config.get("architectures") or [])[:1]]
    bare = transformers.MODEL_MAPPING.get(type(parsed), None)
    has_head = any(each and not each.__name__.endswith("Model") for each in named)
    for architecture in dict.fromkeys([bare, *named] if bare_first and has_head else [*named, bare]):
        if isinstance(architecture, type) and issubclass(architecture, transformers.PreTrainedModel):
            yield built_module(architecture, parsed)


def safe_settings(config: Mapping[str, Any], max_layers: int) -> dict[str, Any]:
    for key, value in config.items():
        counts = (value if isinstance(value, list) else [value]) if _LAYER_COUNT.fullmatch(key) else []
        if any(isinstance(count, int) and count > max_layers for count in counts):
            raise ValueError(f"{key} is more than the checkpoint has tensors")
    return {
        key: safe_settings(value, max_layers) if isinstance(value, Mapping) else value
        for key, value in config.items()
        if not _UNSAFE_SETTINGS.fullmatch(key)
    }


def empty_module(architecture: Any, config: Any) -> Any:
    with NoRandomDraws(), torch.device("meta"):
        return architecture(config)


def built_module(architecture: Any, config: Any) -> Any:
    """An empty module in eval mode, with the values that no checkpoint holds."""
    skeleton = empty_module(architecture, config)
    with NoRandomDraws():
        # Buffers such as rotary frequencies are in no checkpoint, so they are computed.
        for part in skeleton.modules():
            for name, buffer in part._buffers.items():
                if buffer is not None and buffer.is_meta:
                    part._buffers[name] = torch.zeros_like(buffer, device="cpu")
            for name, parameter in part._parameters.items():
                if parameter is not None and not parameter.is_meta:
                    part._parameters[name] = nn.Parameter(parameter.to("meta"), parameter.requires_grad)
        # So are the few parameters that save_pretrained leaves out, such as Marian's positions.
        for name in unsaved_parameters(skeleton):
            owner, _, own = name.rpartition(".")
            with suppress(AttributeError):
                empty = skeleton.get_parameter(name)
                values = nn.Parameter(torch.zeros_like(empty, device="cpu"), empty.requires_grad)
                skeleton.get_submodule(owner)._parameters[own] = values
        skeleton.initialize_weights()
    return skeleton.eval()


class NoRandomDraws(TorchFunctionMode):
    """Some models fill a CPU tensor whatever the default device is, which would move the user's random state."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)
