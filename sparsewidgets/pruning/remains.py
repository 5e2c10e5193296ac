"""What is left of one layer at each count: its weight energy, and its output channels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from ..model.layer import Layer, workers_for
from ..model.masking import MaskCache
from ..model.parts import any_by_output
from ..numerics import arrays, parallel
from ..numerics.arrays import Floats, Ints
from .patterns import Order


@dataclass(frozen=True)
class Remains:
    """`energy_lost` is the pruned part of the sum of the finite weights' squares. A dead output keeps no weight."""

    energy: float
    energy_lost: Floats
    dead_outputs: Ints


def each_remains(rows: Sequence[tuple[Order, Ints]]) -> Iterator[Remains]:
    """What remains of each order at its counts, worked out on the model's workers or else on threads."""
    layers = [order.layer for order, _ in rows]
    return parallel.each(
        _remains, rows, "Weighing what is kept", sizes=[layer.size for layer in layers], workers=workers_for(layers)
    )


def _remains(row: tuple[Order, Ints]) -> Remains:
    order, counts = row
    if not order.is_large:
        return _of_small(order, counts)
    bands = order.bands()
    found = list(
        each_remains([*zip((band.order for band in bands), order.share_among(bands, counts).counts, strict=True)])
    )
    # An output that runs through several bands is dead once it is so in all. Such bands lose whole columns.
    dead: dict[int, Ints] = {}
    for band, own in zip(bands, found, strict=True):
        dead[band.window.top] = np.minimum(dead.get(band.window.top, own.dead_outputs), own.dead_outputs)
    lost = np.sum([each.energy_lost for each in found], axis=0)
    return Remains(sum(each.energy for each in found), lost, np.sum([*dead.values()], axis=0))


def _of_small(order: Order, counts: Ints) -> Remains:
    layout = order.layer.layout
    sequence = arrays.host(order.order())
    values = arrays.host(arrays.singles(layout.matrix(order.layer.read()))).ravel()
    lost, total = np.zeros(len(counts)), 0.0
    last_rank = np.zeros(layout.outputs, np.int64)
    step = max(1, arrays.CHUNK // 4)  # each weight takes several float64 numbers here
    for start in range(0, len(sequence), step):
        positions = sequence[start : start + step]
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


def remains_under(layer: Layer, masks: MaskCache) -> tuple[float, int]:
    """The share of the energy that one mask keeps, and the outputs that it leaves dead. This needs no sorting."""
    total = kept = 0.0
    for rows in layer.slabs():
        values = arrays.host(arrays.singles(torch.atleast_1d(layer.read(rows))))
        squares = np.square(values, dtype=np.float64)
        squares[~np.isfinite(squares)] = 0
        total += squares.sum()
        kept += (squares * arrays.host(masks.rows(layer, rows))).sum()
    return float(kept / total) if total else 1.0, int((~any_by_output(layer, partial(masks.rows, layer))).sum())
