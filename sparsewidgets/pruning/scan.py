"""Pruning each layer alone, to see how much it matters."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from .. import progress
from ..compression.masking import MaskCache, masked_model
from ..numerics.arrays import Floats
from ..running.stand_in import stand_in
from .biases import bias_mask, bias_of
from .calibration import Calibration
from .patterns import Order, Pattern


def scan(
    calibration: Calibration,
    orders: Sequence[Order],
    pattern: Pattern,
    levels: Sequence[float],
    *,
    use_evaluate: bool = False,
) -> Floats:
    """Layers × levels: the divergence from the dense outputs, or the task's metric, with that layer alone pruned."""
    calibration.verify_all()
    dense = None if use_evaluate else calibration.dense_outputs()

    def measure(order: Order, count: int) -> float:
        masks = {order.layer.name: order.mask(count)}
        if pattern.prunes_biases and (bias := bias_of(calibration.model, order.layer)):
            masks[bias.name] = bias_mask(order.layer, masks[order.layer.name])
        with stand_in(masked_model(calibration.model, masks, MaskCache(masks.__getitem__))) as module:
            return calibration.task.score(module) if dense is None else dense.compare(module).divergence

    results = np.empty((len(orders), len(levels)))
    for row, order in enumerate(orders):
        for column, count in enumerate(order.counts(np.array(levels)).tolist()):
            progress.report("Scanning the layers", (row * len(levels) + column) / results.size)
            key = ("scan", order.layer.name, order.scores.method, pattern.name, count, use_evaluate)
            results[row, column] = calibration.once(key, partial(measure, order, count))
    return results
