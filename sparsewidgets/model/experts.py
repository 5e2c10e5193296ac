"""The fused experts of a mixture: the matrices of many linear layers, stacked in one parameter."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from .layer import Layer
from .layout import Layout

_EXPERTS = re.compile("expert|moe", re.IGNORECASE)
_MATRIX = re.compile(r"weight|.*proj.*|[wv]\d")


def with_experts(layers: Mapping[str, Layer], owners: Mapping[str, nn.Module] | None = None) -> dict[str, Layer]:
    """The layers, with each stack of experts as a linear layer. `owners` are the live modules, by prefix."""
    found = dict(layers)
    for name, layer in layers.items():
        prefix, attribute = name[: name.rfind(".") + 1], name.rpartition(".")[2]
        named = _EXPERTS.search(f"{layer.type} {prefix}") and _MATRIX.fullmatch(attribute)
        if layer.kind == "other" and len(layer.shape) == 3 and layer.size and named:
            transposed = _inputs_come_first(layer, (owners or {}).get(prefix), layers, prefix)
            layout = Layout(layer.shape, transposed, groups=layer.shape[0], stacked=True)
            found[name] = replace(layer, kind="linear", layout=layout)
    return found


def group_experts(module: nn.Module) -> None:
    """Make a stand-in's experts multiply by their weights as they are stored, where a tracer can see that.

    On a GPU, transformers would give each of a few tokens a copy of its experts' weights.
    """
    part: Any
    for part in module.modules():
        if hasattr(type(part), "get_experts_implementation"):
            ways = part.get_experts_implementation()
            if "auto" in ways.values():
                part.set_experts_implementation(
                    {at: "grouped_mm" if way == "auto" else way for at, way in ways.items()}
                )


def _inputs_come_first(layer: Layer, owner: nn.Module | None, layers: Mapping[str, Layer], prefix: str) -> bool:
    if isinstance(said := getattr(owner, "is_transposed", None), bool):
        return said
    if inputs := getattr(owner, "in_features", None):
        return bool(layer.shape[1] == inputs != layer.shape[2])
    # A fused gate and up projection has twice as many outputs as the down projection has inputs.
    up, down = layers.get(prefix + "gate_up_proj"), layers.get(prefix + "down_proj")
    return bool(up and down and len(down.shape) == 3 and up.shape[1:] == (down.shape[2], 2 * down.shape[1]))
