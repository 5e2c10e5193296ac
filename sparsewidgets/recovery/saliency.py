"""What the `obs` score needs: for each weight, how much of its input the layer's other inputs cannot stand in for.

Removing the weight w on input j, and refitting the rest of its output, costs w² / (H⁻¹)ⱼⱼ, where H is the covariance of
the inputs. That is the saliency of Optimal Brain Surgeon (Hassibi and Stork).
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import progress
from ..analysis.input_norms import smallest_form
from ..model.layer import Layer
from ..model.model import Model
from ..numerics import devices
from ..running.batches import Batch
from ..running.blocks import operations
from ..running.blocks.outline import Outline, by_outline
from ..running.blocks.runner import BlockRunner, block_runner
from ..running.blocks.uses import KINDS, find_use
from ..running.products import Operation
from .moments import Moments, Sampling, Statistics
from .solving import damp, damped, in_full_precision

_DAMPING = 0.1


def unique_spreads(model: Model, biased: Collection[str], data: Sequence[Batch]) -> dict[str, Tensor]:
    """Each layer's 1 / √(H⁻¹)ⱼⱼ, in a tensor that broadcasts to its shape. Layers without inputs are left out."""
    layers = {name for name, layer in model.layers.items() if layer.kind in KINDS and layer.size}
    found: dict[str, Tensor] = {}

    def take(moments: Mapping[str, dict[range, Moments]]) -> None:
        spreads = {name: _spreads(model.layers[name], parts) for name, parts in moments.items()}
        found.update({name: own for name, own in spreads.items() if own.any()})

    each_steps_moments(model, layers, biased, data, take)
    return found


def each_steps_moments(
    model: Model,
    layers: set[str],
    biased: Collection[str],
    data: Sequence[Batch],
    take: Callable[[Mapping[str, dict[range, Moments]]], None],
) -> None:
    """Run the dense model block by block, and hand over the moments of these layers' inputs after each block."""
    sampling = Sampling(data)

    def work(outline: Outline) -> None:
        by_step = outline.first_steps(layers)
        steps = max(by_step, default=-1) + 1
        with block_runner(model, outline, data) as runner:
            for step in range(steps):
                gatherer = _Gatherer(runner, by_step.get(step, ()), {*biased, *outline.batch_norms}, sampling)
                for batch in range(len(data)):
                    progress.report("Measuring activations", (step + batch / len(data)) / steps)
                    runner.complete(batch, partial(gatherer.handle, batch), check=True)
                take(gatherer.moments)
                runner.advance()

    with in_full_precision(model):
        by_outline(model, data[0], layers, work)


class _Gatherer:
    def __init__(
        self, runner: BlockRunner, layers: Collection[str], centred: Collection[str], sampling: Sampling
    ) -> None:
        self._weights, self._layers, self._centred, self._sampling = runner.weights, layers, centred, sampling
        self.moments = defaultdict[str, dict[range, Moments]](dict)

    def handle(self, batch: int, operation: Operation) -> Any:
        use = find_use(operation, self._weights)
        if use and (name := use.layer.name) in self._layers:
            for part, rows in use.inputs(*self._sampling.patches(use.layer, (batch, name))).items():
                inputs = devices.for_work(rows).to(torch.float32, copy=True)
                moments = self.moments[name].setdefault(part, Moments(use.layer.layout, centred=name in self._centred))
                moments.add(inputs, inputs[..., :0])
        return operations.run(operation)


def _spreads(layer: Layer, parts: dict[range, Moments]) -> Tensor:
    layout = layer.layout
    matrix = torch.zeros(layout.outputs, layout.columns, dtype=torch.float32, device=layer.work_device)
    while parts:
        progress.check()
        part, moments = parts.popitem()
        if statistics := moments.finish():
            spreads = _unique_spreads(statistics).nan_to_num(1, 1)
            matrix[part.start : part.stop].view(len(spreads), -1, layout.columns).copy_(spreads)
    return smallest_form(layout.stored(matrix))


def _unique_spreads(statistics: Statistics) -> Tensor:
    """Where the inputs are too many or overflow there is no inverse, and each counts with all of its spread."""
    if not isinstance(statistics.gram, Tensor):
        return damped(statistics.input_variance, _DAMPING).sqrt()
    scale = damp(statistics.gram, _DAMPING)
    factor, failed = torch.linalg.cholesky_ex(statistics.gram)
    return scale if failed.any() else scale * torch.cholesky_inverse(factor).diagonal(dim1=1, dim2=2).rsqrt()[:, None]
