"""From an ONNX file in float32 to one in int8. This runs in a process of its own."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...running.worker import silenced
from .inputs import Inputs
from .layer_tags import tag_layers, tagged_layers

_RECURRENT = ("LSTM", "GRU", "RNN")
# ONNX Runtime has no int8 kernels for these, so rounding around them would only add error.
_NORMS = ("BatchNormalization", "InstanceNormalization", "LayerNormalization")


@dataclass(frozen=True)
class Int8:
    """With `calibration`, the range of each activation is fixed ahead. Without it, each run finds its own."""

    excluded: Collection[str]  # layers that stay in float32
    calibration: Sequence[Inputs] = ()
    weights_only: bool = False


def quantise(source: Path, path: Path, options: Int8) -> None:
    """ONNX Runtime's quantiser takes the layers that it has quick kernels for. The others are only stored in int8."""
    import onnx
    import onnx_ir

    with silenced("ONNX Runtime cannot quantise it"):
        is_large = source.with_name(f"{source.name}.data").exists()
        model = onnx_ir.from_proto(onnx.load(source))
        _fold_weights(model)
        layers = tagged_layers(model)
        excluded = {name for name, own in layers.items() if not own.isdisjoint(options.excluded)}
        if not options.weights_only:
            _run_quantiser(model, path, excluded, options.calibration, is_large)
            model = onnx_ir.from_proto(onnx.load(path))
        left = [value for name, value in model.graph.initializers.items() if name in layers.keys() - excluded]
        for value in left:
            _store_in_int8(model.graph, value)
        if left or options.weights_only:
            onnx_ir.save(model, path, external_data=f"{path.name}.data" if is_large else None)


def _fold_weights(model: Any) -> None:
    """The quantiser only rounds constants, and the exporter leaves large weights to be cut and turned in the graph."""
    from onnxscript import optimizer

    layers = tagged_layers(model)
    from_weights = set(layers)

    def should_fold(node: Any) -> bool | None:
        if node.op_type in ("Expand", "Tile") or not any(each and each.name in from_weights for each in node.inputs):
            return None
        from_weights.update(each.name for each in node.outputs)
        return True

    optimizer.fold_constants(model, should_fold=should_fold, output_size_limit=sys.maxsize)
    optimizer.remove_unused_nodes(model)
    tag_layers(model, layers)


def _run_quantiser(
    model: Any, path: Path, excluded: Collection[str], calibration: Sequence[Inputs], is_large: bool
) -> None:
    import onnx_ir
    from onnxruntime import quantization

    left = [node.name for name in excluded for node in model.graph.initializers[name].consumers()]
    left += [node.name for node in model.graph if node.op_type in _NORMS]
    graph = onnx_ir.to_proto(model)
    # The quantiser turns some weights round, and then finds the exporter's shapes wrong.
    del graph.graph.value_info[:]
    shared = {
        "per_channel": True,
        # On x86 without VNNI, sums of products with 8-bit weights saturate, and DistilBERT fell to guessing.
        "reduce_range": True,
        "weight_type": quantization.QuantType.QInt8,
        "nodes_to_exclude": [*left, *(f"{name}_MatMul" for name in left)],
        "use_external_data_format": is_large,
    }
    if calibration:
        reader = _Reader(calibration)
        quantization.quantize_static(graph, path, reader, activation_type=quantization.QuantType.QUInt8, **shared)
    else:
        quantization.quantize_dynamic(graph, path, op_types_to_quantize=["MatMul", "Gather", "LSTM"], **shared)


def _store_in_int8(graph: Any, value: Any) -> None:
    """ONNX Runtime works out a Cast and a Mul once, as it opens the file. A DequantizeLinear would run every time."""
    import onnx_ir

    weights = value.const_value.numpy()
    if weights.dtype != np.float32 or weights.squeeze().ndim < 2 or not np.isfinite(weights).all():
        return
    scales = np.abs(weights).max(_axes_of_a_channel(value), keepdims=True) / np.float32(127)
    codes = np.rint(weights / np.where(scales, scales, 1)).astype(np.int8)
    nodes = onnx_ir.tape.Tape()
    stored = [
        nodes.initializer(onnx_ir.tensor(array, name=f"{value.name}_{part}"))
        for part, array in (("codes", codes), ("scales", scales))
    ]
    floats = nodes.op("Cast", stored[:1], {"to": onnx_ir.DataType.FLOAT})
    restored = nodes.op("Mul", [floats, stored[1]])
    floats.name, restored.name = f"{value.name}_floats", f"{value.name}_restored"
    for node in nodes.nodes:
        node.name = f"node_{node.outputs[0].name}"
    onnx_ir.convenience.replace_all_uses_with(value, restored)
    del graph.initializers[value.name]
    for each in stored:
        graph.register_initializer(each)
    graph.insert_before(graph[0], nodes.nodes)


def _axes_of_a_channel(value: Any) -> tuple[int, ...]:
    """The values along these axes share a scale."""
    users, shape = {node.op_type for node in value.consumers()}, value.const_value.shape
    if not users.isdisjoint(_RECURRENT):
        return (-1,)
    if "MatMul" in users and len(shape) > 1:
        return (-2,)
    first = next((axis for axis, size in enumerate(shape[:-1]) if size > 1), -1)
    return tuple(range(first + 1, len(shape)))


class _Reader:
    def __init__(self, batches: Sequence[Inputs]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> dict[str, Any] | None:
        return {name: each.numpy() for name, each in next(self._batches, {}).items()} or None
