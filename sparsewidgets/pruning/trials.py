"""Trying masks out on a stand-in, so that the user's module is never touched."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import nn

from .. import progress
from ..errors import Error
from ..model.model import Layer, Model
from ..model.targets import masked
from ..numerics.arrays import Floats
from ..running.batches import blaming
from ..running.guard import guarding
from ..running.stand_in import stand_in
from .calibration import Evaluate, Study
from .patterns import Order, Pattern


def bias_of(model: Model, layer: Layer) -> Layer | None:
    owner, dot, attribute = layer.name.rpartition(".")
    bias = model.layers.get(owner + dot + attribute.replace("weight", "bias"))
    fits = bias and bias.kind == "bias" and bias.shape == (layer.layout.outputs,) and not bias.unreadable
    return bias if fits else None


def bias_mask(layer: Layer, mask: torch.Tensor) -> torch.Tensor:
    return layer.layout.matrix(mask).any(1)


def pruned_stand_in(model: Model, masks: Iterable[tuple[str, torch.Tensor]]) -> nn.Module:
    """Only the masked layers are copied."""
    weights = {}
    for name, mask in masks:
        progress.check()
        weights[name] = masked(model.layers[name].read(), mask)
    twin = stand_in(model, weights)
    if progress.listener():  # in a widget, a long pass can be paused or cancelled between layers
        for part in twin.modules():
            part.register_forward_pre_hook(_check)
    return twin


def _check(module: nn.Module, inputs: object) -> None:
    progress.check()


def evaluated(evaluate: Evaluate, module: nn.Module) -> float:
    with blaming("evaluate"), guarding(module, evaluate):
        result = evaluate(module)
    try:
        return float(result.detach() if isinstance(result, torch.Tensor) else result + 0)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"evaluate must return one number, not {result!r:.80}.") from error


def scan(
    study: Study, orders: Sequence[Order], pattern: Pattern, levels: Sequence[float], evaluate: Evaluate | None = None
) -> Floats:
    """Layers × levels: the divergence from the dense outputs, or `evaluate`'s metric, with that layer alone pruned."""
    study.verify_all()
    dense = None if evaluate else study.dense_outputs()

    def measure(order: Order, count: int) -> float:
        masks = {order.layer.name: order.mask(count)}
        if pattern.prunes_biases and (bias := bias_of(study.model, order.layer)):
            masks[bias.name] = bias_mask(order.layer, masks[order.layer.name])
        twin = pruned_stand_in(study.model, masks.items())
        return evaluated(evaluate, twin) if evaluate else dense.compare(twin).divergence if dense else math.nan

    results = np.empty((len(orders), len(levels)))
    for row, order in enumerate(orders):
        for column, count in enumerate(order.counts(np.array(levels)).tolist()):
            progress.report("Scanning the layers", (row * len(levels) + column) / results.size)
            key = ("scan", order.layer.name, order.scores.method, pattern.name, count, evaluate)
            results[row, column] = study.once(key, lambda: measure(order, count))  # noqa: B023 - called at once
    return results
