"""From an ONNX file in float32 to one in int8 or int4. This runs in a process of its own."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...quantisation.multiples import REACH
from ...running.worker import silenced
from . import four_bits
from .inputs import Inputs
from .layer_tags import tag_layers, tagged_layers
from .nodes import Nodes
from .runtime import DATA

_RECURRENT = ("LSTM", "GRU", "RNN")
# ONNX Runtime has no int8 kernels for these, so rounding around them would only add error.
_NORMS = ("BatchNormalization", "InstanceNormalization", "LayerNormalization")


@dataclass(frozen=True)
class Options:
    """With `calibration`, the range of each activation is fixed ahead. Without it, each run finds its own."""

    bits: int
    excluded: Collection[str]  # layers that stay in float32
    calibration: Sequence[Inputs] = ()
    weights_only: bool = False


def quantise(source: Path, path: Path, options: Options) -> None:
    """ONNX Runtime's quantiser takes the layers that it has quick kernels for. The others run in float32."""
    import onnx
    import onnx_ir

    with silenced("ONNX Runtime cannot quantise it"):
        is_large = source.with_name(DATA).exists()
        model = onnx_ir.from_proto(onnx.load(source))
        _fold_weights(model)
        layers = tagged_layers(model)
        excluded = {name for name, own in layers.items() if not own.isdisjoint(options.excluded)}
        rounded, weights = layers.keys() - excluded, model.graph.initializers
        tables = {name for name in rounded if options.bits == 4 and _is_table(weights[name])}
        if not options.weights_only:
            model = _run_quantiser(model, path.parent, excluded | tables, options.calibration, is_large)
        graph = model.graph
        for value in list(graph.initializers.values()):
            if value.name in tables:
                _store_table(graph, value)
            elif value.name in rounded:
                _store(graph, value, options.bits)
            elif options.bits == 4 and value.name.removesuffix("_quantized") in rounded:
                _pack(graph, value)
        _keep_norms_apart(graph)
        onnx_ir.save(model, path, external_data=DATA if is_large else None)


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
    model: Any, folder: Path, excluded: Collection[str], calibration: Sequence[Inputs], is_large: bool
) -> Any:
    """Returns the new model."""
    import onnx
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
    with TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch, "quantised.onnx")
        if calibration:
            reader = _Reader(calibration)
            quantization.quantize_static(graph, path, reader, activation_type=quantization.QuantType.QUInt8, **shared)
        else:
            quantization.quantize_dynamic(graph, path, op_types_to_quantize=["MatMul", "Gather", "LSTM"], **shared)
        return onnx_ir.from_proto(onnx.load(path))


def _keep_norms_apart(graph: Any) -> None:
    """ONNX Runtime fuses an Add with the norm after it, into a kernel that is several times slower on a CPU.

    A Sum is the same, and is left alone. A bias stays an Add, which becomes part of its product.
    """
    for node in graph:
        add = node.inputs[0].producer() if node.op_type == "LayerNormalization" else None
        if add and add.op_type == "Add" and not any(each.is_initializer() for each in add.inputs):
            add.op_type = "Sum"


def _store(graph: Any, value: Any, bits: int) -> None:
    """ONNX Runtime works out a Cast and a Mul once, as it opens the file. A DequantizeLinear would run every time."""
    if not _can_be_rounded(value):
        return
    nodes, axes = Nodes(graph, value), _axes_of_a_channel(value)
    codes, scales = _in_int8(value, axes, 127 if bits == 8 else REACH)
    whole = nodes.constant(codes) if bits == 8 else four_bits.unpacked(nodes, codes, axes)
    nodes.replace_with(nodes.op("Mul", nodes.cast(whole, "FLOAT"), scales))


def _pack(graph: Any, value: Any) -> None:
    """Weights that the quantiser has left in int8."""
    codes, (user, *_) = value.const_value.numpy(), value.consumers()
    if codes.dtype != np.int8 or codes.ndim < 2 or max(codes.max(), -int(codes.min())) > REACH:
        return
    axes = [-2]
    if user.op_type == "DequantizeLinear":
        axes = [axis for axis in range(codes.ndim) if axis != user.attributes.get_int("axis", 0) % codes.ndim]
    nodes = Nodes(graph, value)
    nodes.replace_with(four_bits.unpacked(nodes, codes, axes))


def _is_table(value: Any) -> bool:
    """Whether it is a matrix for 4 bits, of which only rows are taken, as of an embedding."""
    shape, users = value.const_value.shape, value.consumers()
    if not users or any(node.op_type != "Gather" or node.attributes.get_int("axis", 0) for node in users):
        return False
    return len(shape) == 2 and bool(four_bits.group_for(*shape)) and _can_be_rounded(value)


def _store_table(graph: Any, value: Any) -> None:
    """Only the rows that a run takes are unpacked, so the table stays in 4 bits in memory."""
    codes, scales = _in_int8(value, (1,), REACH)
    stored = Nodes(graph, value)
    parts = [stored.constant(each) for each in (*four_bits.packed(codes), scales)]
    for user in value.consumers():
        nodes, rows = Nodes(user.graph, user.outputs[0]), user.inputs[1]
        *found, own_scales = (nodes.op("Gather", part, rows) for part in parts)
        shape = nodes.op("Concat", nodes.op("Shape", rows), np.array(codes.shape[1:], np.int64), axis=0)
        units = nodes.op("Reshape", four_bits.in_units(nodes, *found), shape)
        nodes.replace_with(nodes.op("Mul", nodes.cast(units, "FLOAT"), own_scales))
    del graph.initializers[value.name]


def _can_be_rounded(value: Any) -> bool:
    weights = value.const_value.numpy()
    return bool(weights.dtype == np.float32 and weights.squeeze().ndim > 1 and np.isfinite(weights).all())


def _in_int8(value: Any, axes: tuple[int, ...], reach: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    weights = value.const_value.numpy()
    scales = np.abs(weights).max(axes, keepdims=True) / np.float32(reach)
    return np.rint(weights / np.where(scales, scales, 1)).astype(np.int8), scales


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
