"""A config as the settings of a GGUF file. What the file cannot say raises, with the name of the setting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ...checkpoints.transformers_adapter.internals import rope_frequencies
from ...errors import Error
from ...model.model import Model
from .families import UNEVEN, Family, config_of
from .layout import Layout

Value = str | bool | int | float | Sequence[str] | Sequence[int] | Sequence[float]

_ROPE_TYPES = ("default", "dynamic", "linear", "yarn")  # within the trained length, "dynamic" is the default
_YARN_DEFAULTS = {"beta_fast": 32, "beta_slow": 1, "truncate": True}
# The first Gemma's config says "gelu", and it was trained with the approximation.
_GEMMA_ACTIVATIONS = ("gelu_pytorch_tanh", "gelu_new", "gelu")
# llama.cpp knows the largest Gemmas by their numbers of blocks, and scales their queries otherwise.
_LARGEST_GEMMAS = {"gemma2": 46, "gemma3": 62}


@dataclass
class Settings:
    #: By their keys, without the architecture's name before them.
    values: dict[str, Value]
    #: Those that llama.cpp reads as tensors.
    tensors: dict[str, torch.Tensor] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def settings_of(model: Model, layout: Layout) -> Settings:
    config, family = config_of(model), layout.family
    _check_activation(config, family)
    _need(not getattr(config, "use_bidirectional_attention", None), "use_bidirectional_attention")
    by_block = {
        "attention.head_count": [each.heads for each in layout.sizes],
        "attention.head_count_kv": [each.key_heads for each in layout.sizes],
        "feed_forward_length": [each.channels for each in layout.sizes],
    }
    settings = Settings(
        {
            "block_count": len(layout.blocks),
            "context_length": int(config.max_position_embeddings),
            "embedding_length": layout.width,
            "vocab_size": int(config.vocab_size),
            **{key: own if layout.architecture == UNEVEN else own[0] for key, own in by_block.items()},
            "attention.key_length": layout.head_size,
            "attention.value_length": layout.head_size,
            "attention.layer_norm_rms_epsilon": float(config.rms_norm_eps),
        }
    )
    _add_rope(settings, config, layout)
    _add_window(settings, model, layout)
    if family.architecture in _LARGEST_GEMMAS:
        _add_gemma(settings, config, layout)
    return settings


def _need(is_held: object, setting: str) -> None:
    if not is_held:
        raise Error(f"a GGUF file cannot say its {setting}")


def _check_activation(config: Any, family: Family) -> None:
    name = "hidden_activation" if family.window_period else "hidden_act"
    activation = getattr(config, name)
    _need(activation in (_GEMMA_ACTIVATIONS if family.is_gemma else ("silu", "swish")), f"{name} of {activation!r}")


def _add_rope(settings: Settings, config: Any, layout: Layout) -> None:
    values, rope, family = settings.values, config.rope_parameters, layout.family
    which = {"layer_type": "full_attention"} if family.architecture == "gemma3" else {}
    if which:
        local = rope.get("sliding_attention") or rope["full_attention"]
        rope = rope.get("full_attention") or local
        _need(local.get("rope_type", "default") == "default", "rope_parameters for sliding attention")
        # The second is Ollama's name for it.
        values["rope.freq_base_swa"] = values["rope.local.freq_base"] = float(local["rope_theta"])
    kind, share = rope.get("rope_type", "default"), rope.get("partial_rotary_factor", 1.0)
    # For Gemma 3, llama.cpp would apply YaRN's correction in the sliding blocks too.
    _need(kind in (*_ROPE_TYPES, *family.rope_types) and not (which and kind == "yarn"), f"rope_type of {kind!r}")
    _need(share == 1 or family.architecture == "phi3", f"partial_rotary_factor of {share}")
    rotated = int(layout.head_size * share)
    values |= {"rope.freq_base": float(rope["rope_theta"]), "rope.dimension_count": rotated}
    if kind in ("default", "dynamic"):
        return
    frequencies, scale = rope_frequencies(config, kind, **which)
    trained = int(rope.get("original_max_position_embeddings") or config.max_position_embeddings)
    if kind == "llama3":
        plain = float(rope["rope_theta"]) ** -(torch.arange(0, rotated, 2) / rotated)
        settings.tensors["rope_freqs.weight"] = plain / frequencies
    elif kind == "longrope":
        settings.tensors |= {
            f"rope_factors_{each}.weight": torch.tensor(rope[f"{each}_factor"], dtype=torch.float32)
            for each in ("long", "short")
        }
        values |= {"rope.scaling.original_context_length": trained, "rope.scaling.attn_factor": float(scale)}
    else:
        factor = float(rope.get("factor") or config.max_position_embeddings / trained)
        values |= {"rope.scaling.type": kind, "rope.scaling.factor": factor}
    if kind == "yarn":
        for name, usual in _YARN_DEFAULTS.items():
            _need(rope.get(name) in (usual, None), f"{name} of {rope.get(name)}")
        values["rope.scaling.original_context_length"] = trained
        values["rope.scaling.attn_factor"] = float(scale) / (1 + 0.1 * math.log(factor))  # llama.cpp multiplies by that


def _add_window(settings: Settings, model: Model, layout: Layout) -> None:
    module: Any = model.module
    config, period, longest = module.config, layout.family.window_period, module.config.max_position_embeddings
    # Where blocks differ, each attention has its own. Llama and the first Gemma ignore the setting.
    usual = None if config.model_type in ("llama", "gemma") else getattr(config, "sliding_window", None)
    windows = [getattr(module.model.layers[block].self_attn, "sliding_window", usual) for block in layout.blocks]
    window = min(filter(None, windows), default=None)
    if period:
        slides = [(place + 1) % period != 0 for place in range(len(windows))]
        _need(
            [each is not None for each in windows] == slides,
            f"layer_types, since llama.cpp gives full attention to the last of every {period} blocks and to no other",
        )
        settings.values["attention.sliding_window"] = int(window or longest)
    elif window and window < longest:
        settings.values["context_length"] = int(window)
        settings.warnings.append(
            f"llama.cpp has no sliding window for this architecture, so the file gives its context as the window's "
            f"{window:,} tokens, and not {longest:,}. Past those, it would write otherwise than in transformers."
        )


def _add_gemma(settings: Settings, config: Any, layout: Layout) -> None:
    is_largest = len(layout.blocks) == _LARGEST_GEMMAS[layout.architecture]
    scalar = layout.width // layout.sizes[0].heads if is_largest else layout.head_size
    _need(config.query_pre_attn_scalar == scalar, f"query_pre_attn_scalar of {config.query_pre_attn_scalar}")
    for name in ("attn_logit_softcapping", "final_logit_softcapping"):
        cap = getattr(config, name)
        # llama.cpp always caps both for Gemma 2, and never the attention for Gemma 3.
        _need(cap if layout.architecture == "gemma2" else not cap or name.startswith("final"), f"{name} of {cap}")
        if cap:
            settings.values[name] = float(cap)
