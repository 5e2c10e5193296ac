"""Which layers each constant of an ONNX graph holds. The exporter turns, joins and renames the weights."""

import ast
from collections.abc import Collection, Mapping
from typing import Any

_LAYERS = "sparsewidgets.layers"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"


def tag_layers(model: Any, known: Mapping[str, Collection[str]]) -> None:
    """`known` has the layers of the constants before they were folded. The tags replace all other notes."""
    for name, value in model.graph.initializers.items():
        sources = [name, *ast.literal_eval(value.metadata_props.get(_FOLDED_FROM, "[]"))]
        value.metadata_props.clear()
        if layers := sorted({layer for source in sources for layer in known.get(source, ())}):
            value.metadata_props[_LAYERS] = repr(layers)


def tagged_layers(model: Any) -> dict[str, set[str]]:
    """By the name of the constant."""
    return {
        name: set(ast.literal_eval(value.metadata_props[_LAYERS]))
        for name, value in model.graph.initializers.items()
        if _LAYERS in value.metadata_props
    }
