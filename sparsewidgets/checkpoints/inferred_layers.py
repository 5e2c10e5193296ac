"""A bare state dict as a Model: what each tensor is, judged from its name and shape."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace

import torch

from ..model.experts import with_experts
from ..model.layer import Kind, Layer
from ..model.layout import Layout
from ..model.lazy_tensors import LazyTensors
from ..model.live import tied
from ..model.model import Model
from ..model.modules import PACKED
from .checkpoint import CheckpointTensor

_BUFFERS = re.compile(
    r"running_(mean|var)|num_batches_tracked|masked_bias|(original_)?inv_freq|position_ids|(cos|sin)_cached"
    r"|freqs_c(is|os)|pe|(\w+_)?mask|relative_coords_table|zero_point|weight_scale(_inv)?|input_scale|_float_tensor"
)
_EMBEDDINGS = re.compile(r"emb(ed|$|s$|_|\d)|^(wte|wpe|shared|relative_attention_bias)$", re.IGNORECASE)
_PROJECTIONS = re.compile(r"proj|linear|dense|mapping|^(fc|embed_out|unembed)", re.IGNORECASE)
_NORMS = re.compile(r"norm|^(ln|bn|gn)(_|\d|$)", re.IGNORECASE)
_UPSAMPLING = re.compile(r"deconv|conv_?t(rans|\d|$)|transpose|upconv", re.IGNORECASE)


def from_tensors(name: str, tensors: Mapping[str, CheckpointTensor], device: torch.device | None = None) -> Model:
    by_memory: dict[Hashable, Layer] = {}
    buffers: dict[Hashable, str] = {}
    extras = {}
    inputs_first = _uses_conv1d(tensors)
    for key, value in tensors.items():
        if _is_buffer(key, value, tensors):
            extras[key] = value.lazily()
            buffers.setdefault(value.memory, key)
            continue
        kind = _kind(key, len(value.shape))
        layer = value.layer(key, kind, kind, _layout(key, kind, tensors, inputs_first), device)
        if not _is_float(value):
            layer = replace(layer, unreadable=PACKED)
        if first := by_memory.get(value.memory):
            layer = tied(first, layer)
            # A shared matrix that is not square, and whose first owner has no bias, is an embedding tied to a head.
            if layer.kind == "linear" and len(set(layer.shape)) > 1 and _sibling(first.name, "bias") not in tensors:
                layer = replace(layer, kind="embedding", type="embedding", layout=Layout(layer.shape))
        by_memory[value.memory] = layer
    lengths: dict[str, torch.Tensor] = {}
    layers = {layer.name: tensors[layer.name].exported(layer, lengths) for layer in by_memory.values()}
    distinct = LazyTensors({key: extras[key] for key in buffers.values()})
    return Model(name, with_experts(layers), distinct, "names and shapes", extras=LazyTensors(extras | lengths))


def _sibling(key: str, attribute: str) -> str:
    return key[: key.rfind(".") + 1] + attribute


def _is_float(value: CheckpointTensor) -> bool:
    return value.dtype.is_floating_point or value.dtype.is_complex


def _is_buffer(key: str, value: CheckpointTensor, tensors: Mapping[str, CheckpointTensor]) -> bool:
    attribute = key.rpartition(".")[2]
    if not _is_float(value):
        return len(value.shape) < 2 or not re.fullmatch(r"q?weight(_packed|_blocks)?", attribute)
    causal_mask = attribute == "bias" and len(value.shape) == 4
    quantiser = attribute == "scale" and _sibling(key, "zero_point") in tensors
    orthogonal = attribute == "base" and "parametrizations." in key
    return causal_mask or quantiser or orthogonal or bool(_BUFFERS.fullmatch(attribute))


def _uses_conv1d(tensors: Mapping[str, CheckpointTensor]) -> bool:
    """GPT-2's fused query, key and value matrix is three times as wide as tall only in `Conv1D`'s storage order."""
    return any(
        key.endswith("c_attn.weight") and len(value.shape) == 2 and value.shape[1] == 3 * value.shape[0]
        for key, value in tensors.items()
    )


def _layout(key: str, kind: Kind, tensors: Mapping[str, CheckpointTensor], inputs_first: bool) -> Layout:
    """A bias has one value per output, which tells the order of the sides unless they are equal."""
    shape, bias = tensors[key].shape, tensors.get(_sibling(key, "bias"))
    if kind not in ("linear", "convolution") or 0 in shape:
        return Layout(shape)
    outputs = bias.shape[0] if bias and len(bias.shape) == 1 else shape[0]
    if kind == "linear":
        named = inputs_first and bool(re.search(r"\b(c_\w+|q_attn)\.weight$", key))
        return Layout(shape, named or outputs == shape[1] != shape[0])
    groups = outputs // shape[1] if bias else 1
    possible = groups > 0 and shape[0] % groups == 0 and (not bias or outputs % shape[1] == 0)
    if possible and (outputs != shape[0] or _UPSAMPLING.search(f".{key}".split(".")[-2])):
        return Layout(shape, True, groups)
    return Layout(shape)


def _kind(key: str, dimensions: int) -> Kind:
    *owners, attribute = f".{key}".split(".")
    owner = next(part for part in reversed(owners) if not part.isdigit())
    if "bias" in attribute.split("_") or (attribute == "beta" and _NORMS.search(owner)):
        return "bias"
    if _NORMS.search(owners[-1]) or (dimensions == 1 and attribute == "weight"):
        return "norm"
    if dimensions < 2:
        return "embedding" if "embed" in attribute else "other"
    if attribute == "weight":
        table = _EMBEDDINGS.search(owner) and not _PROJECTIONS.search(owner)
        return "convolution" if dimensions > 2 else "embedding" if table else "linear"
    if attribute.endswith("proj_weight"):
        return "attention"
    if re.match(r"weight_(ih|hh|hr)", attribute):
        return "recurrent"
    return "embedding" if _EMBEDDINGS.search(attribute) else "other"
