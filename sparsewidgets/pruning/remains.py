"""What is left of one layer at each count: its weight energy, and its output channels."""

from dataclasses import dataclass

import numpy as np
import torch

from ..model.layer import Layer
from ..numerics import arrays
from ..numerics.arrays import Floats, Ints
from .patterns import Order


@dataclass(frozen=True)
class Remains:
    """`energy_lost` is the pruned part of the sum of the finite weights' squares. A dead output keeps no weight."""

    energy: float
    energy_lost: Floats
    dead_outputs: Ints


def remains(order: Order, counts: Ints) -> Remains:
    layout = order.layer.layout
    sequence = arrays.host(order.order())
    values = arrays.host(arrays.singles(layout.matrix(order.layer.read()))).ravel()
    lost, total = np.zeros(len(counts)), 0.0
    last_rank = np.zeros(layout.outputs, np.int64)
    for start in range(0, len(sequence), arrays.CHUNK):
        positions = sequence[start : start + arrays.CHUNK]
        squares = np.square(values.take(positions), dtype=np.float64)
        running = squares.cumsum()
        if not np.isfinite(running[-1]):
            running = np.nan_to_num(squares, posinf=0).cumsum()
        inside = (start < counts) & (counts <= start + len(positions))
        lost[inside] = total + running[counts[inside] - start - 1]
        total += running[-1]
        # Of repeated indexes numpy keeps the last value written, which here is the highest rank.
        last_rank[positions // layout.columns] = np.arange(start, start + len(positions))
    return Remains(float(total), lost, np.sort(last_rank).searchsorted(counts))


def remains_under(layer: Layer, mask: torch.Tensor) -> tuple[float, int]:
    """The share of the energy that one mask keeps, and the outputs that it leaves dead. This needs no sorting."""
    total = kept = 0.0
    for rows in layer.slabs():
        values = arrays.host(arrays.singles(torch.atleast_1d(layer.read(rows))))
        squares = np.square(values, dtype=np.float64)
        squares[~np.isfinite(squares)] = 0
        total += squares.sum()
        kept += (squares * arrays.host(torch.atleast_1d(mask)[rows])).sum()
    return float(kept / total) if total else 1.0, int((~layer.layout.matrix(mask).any(1)).sum())
