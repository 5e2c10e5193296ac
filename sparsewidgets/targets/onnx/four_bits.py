"""int4 in an ONNX file: 4-bit levels with whole multiples, which standard operators turn into int8 weights.

ONNX Runtime works those operators out once, as it opens the file, and then runs its int8 kernels. Its own operator for
4 bits, MatMulNBits, is only half as fast on a batch.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...model.layer import Layer
from ...model.model import Model
from ...model.quantised import Codes, Quantised, quantised_layers
from ...numerics.precisions import IN_MULTIPLES
from ...quantisation.multiples import best_multiples, levels_of
from .nodes import Nodes

_MIN_VALUES = 4096  # in a smaller layer, the operators would take most of the room that is saved
_BOTH_LEVELS = np.stack([np.arange(256) % 16 - 8, np.arange(256) // 16 - 8], 1).astype(np.int8)  # by byte


def group_for(outputs: int, columns: int) -> int | None:
    """How many inputs share a multiple. None for a layer that stays in int8."""
    return IN_MULTIPLES.group_for(columns) if outputs * columns >= _MIN_VALUES else None


def has_grid(layer: Layer) -> bool:
    """Whether it is packed, and its outputs have the same inputs in the file as in torch."""
    layout = layer.layout
    is_product = layer.kind in ("linear", "attention", "convolution", "recurrent") and len(layer.shape) > 1
    is_rearranged = layer.aliases or layer.length_key or layout.stacked or (layout.transposed and layout.kernel > 1)
    return is_product and not is_rearranged and bool(group_for(layout.outputs, layout.columns))


def at_full_reach(model: Model) -> Model:
    """The quantiser reads an output's unit from its largest weight. Where a repair has lowered that, it goes back."""

    def codes(layer: Quantised) -> Codes:
        found, scales = layer.read()
        is_widest = (scales.abs() == scales.abs().amax(1, keepdim=True)).repeat_interleave(layer.group, 1)
        levels = layer.precision.decode(found)
        lowest, place = (levels * is_widest).min(1, keepdim=True)
        levels.scatter_(1, place, torch.where(lowest < 0, -8, levels.gather(1, place)))
        return Codes(layer.precision.encode(levels), scales)

    changed = {
        name: replace(model.layers[name], fetch=replace(layer, read=partial(codes, layer)))
        for name, layer in quantised_layers(model).items()
    }
    return replace(model, layers={**model.layers, **changed})


def unpacked(nodes: Nodes, units: NDArray[np.int8], axes: Sequence[int]) -> Any:
    """The value of an int8 constant, from 4 bits if it fills groups. The values along `axes` are one output's."""
    within = [axis % units.ndim for axis in axes]
    order = [*(axis for axis in range(units.ndim) if axis not in within), *within]
    turned, columns = units.transpose(order), math.prod(units.shape[axis] for axis in within)
    if not group_for(units.size // columns, columns):
        return nodes.constant(units)
    grouped = in_units(nodes, *packed(turned.reshape(-1, columns)))
    whole = nodes.op("Reshape", grouped, np.array(turned.shape, np.int64))
    return whole if order == sorted(order) else nodes.op("Transpose", whole, perm=np.argsort(order).tolist())


def packed(matrix: NDArray[np.int8]) -> tuple[NDArray[np.uint8], NDArray[np.int8]]:
    """Outputs × groups × bytes, and the multiples in a shape that multiplies the two levels of each byte."""
    group = group_for(*matrix.shape)
    assert group
    units = torch.tensor(matrix).unflatten(1, (-1, group))
    multiples = best_multiples(units)[..., None]
    codes = IN_MULTIPLES.pack(IN_MULTIPLES.encode(levels_of(units, multiples)), group // 2)
    return codes.numpy(), multiples[..., None].to(torch.int8).numpy()


def in_units(nodes: Nodes, codes: Any, multiples: Any) -> Any:
    """The levels times their multiples, still by group."""
    return nodes.op(
        "Mul", nodes.op("Gather", nodes.shared("levels", _BOTH_LEVELS), nodes.cast(codes, "INT32")), multiples
    )
