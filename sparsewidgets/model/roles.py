"""Layers with a special part to play, told from names and shapes so that a bare checkpoint gives the same answer."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

from .layer import Layer
from .model import Model

_HEAD = re.compile(r"(^|\.)(lm_head|embed_out|unembed\w*|vocab_projector|predictions\.decoder)(\.|$)")
_INSIDE_A_HEAD = re.compile(r"\.(dense|transform)\.")
_NO_VOCABULARY = re.compile(r"pos|wpe|type|segment|relative", re.IGNORECASE)
_ADAPTER = re.compile(r"(^|[._])(lora|adapters?|hada|lokr|oft|vera|ia3|prompt_encoder)([._]|$)", re.IGNORECASE)
_ROUTER = re.compile(r"((?:.*\.)?)(?:gate|router|shared_expert_gate)\.(?:(?:classifier|layer|wg|proj)\.)?weight")
_CLASSIFIER = re.compile(r"(?:[^\d]*\.)?(?:classifier|classification_head|heads?|score|logits|qa_outputs|fc)\.")
_IN_A_BLOCK = re.compile(r"(^|\.)\d+\.\w+\.")


def vocabulary_heads(model: Model) -> set[Layer]:
    """The linear layers that score every token. Pruning one ruins a language model."""
    linears = [layer for layer in model.layers.values() if layer.kind == "linear" and not layer.layout.stacked]
    readers, sizes = Counter(layer.layout.inputs for layer in linears), _vocabulary_sizes(model)

    def is_head(layer: Layer) -> bool:
        outputs = layer.layout.outputs
        if _HEAD.search(layer.name):
            return outputs in sizes if _INSIDE_A_HEAD.search(layer.name) else True
        # A hidden layer can be as wide as the vocabulary by chance, but then another layer reads it.
        unread = readers[outputs] == (layer.layout.inputs == outputs)
        return outputs in sizes and unread and (layer is linears[-1] or not _IN_A_BLOCK.search(layer.name))

    return set(filter(is_head, linears))


def _vocabulary_sizes(model: Model) -> set[int]:
    tables = [layer for layer in model.layers.values() if layer.kind == "embedding" and len(layer.shape) == 2]
    rows = [table.shape[0] for table in tables if not _NO_VOCABULARY.search(".".join(table.name.split(".")[-2:]))]
    stated = [value for key, value in model.config.items() if str(key).endswith("vocab_size") and "type" not in key]
    return {size for size in rows if size * 10 >= max(rows)} | {size for size in stated if isinstance(size, int)}


def adapters(model: Model) -> set[Layer]:
    """Small layers added for fine-tuning, such as LoRA's. Some start at zero, so a mask would remove them for good."""
    return {layer for layer in model.layers.values() if _ADAPTER.search(layer.name)}


def routers(model: Model) -> set[Layer]:
    """The layers that choose among the experts of a mixture."""
    mixtures = {name[: name.index("experts.")] for name in model.layers if "experts." in name}
    mixtures |= {name.rsplit(".", 2)[0] + "." for name, layer in model.layers.items() if layer.layout.stacked}
    return {
        layer for name, layer in model.layers.items() if (match := _ROUTER.fullmatch(name)) and match[1] in mixtures
    }


def output_layers(model: Model) -> set[Layer]:
    """The layers whose output channels are the model's own results, such as its classes."""
    matrices = [layer for layer in model.layers.values() if layer.kind in ("linear", "convolution")]
    last_of_each = {match[0]: layer for layer in matrices if (match := _CLASSIFIER.match(layer.name))}
    if named := {*last_of_each.values(), *vocabulary_heads(model)}:
        return named
    has_tied_head = any(layer.kind == "embedding" and layer.aliases for layer in model.layers.values())
    return set() if has_tied_head else {layer for layer in matrices[-1:] if not _IN_A_BLOCK.search(layer.name)}


def fused_experts(model: Model) -> set[Layer]:
    return {layer for layer in model.layers.values() if layer.layout.stacked}


#: What `include` and `exclude` take besides names. Unlike a name, a role may match nothing.
ROLES: dict[str, Callable[[Model], set[Layer]]] = {
    "role:vocabulary-head": vocabulary_heads,
    "role:adapter": adapters,
    "role:router": routers,
    "role:output": output_layers,
    "role:fused-experts": fused_experts,
}


def without_roles(names: Iterable[str]) -> list[str]:
    return [name for name in names if name not in ROLES]
