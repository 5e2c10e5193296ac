"""What the `obs` score needs: for each weight, how much of its input the layer's other inputs cannot stand in for.

Removing the weight w on input j, and refitting the rest of its output, costs w² / (H⁻¹)ⱼⱼ, where H is the covariance of
the inputs. That is the saliency of Optimal Brain Surgeon (Hassibi and Stork).
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from .. import progress
from ..analysis.input_norms import smallest_form
from ..model.layer import Layer
from ..model.model import Model
from ..numerics import devices
from ..running.batches import Batch
from ..running.blocks.outline import Outline
from ..running.blocks.uses import KINDS, Use
from .moments import Moments, Sampling, Statistics
from .passes import Visitor, visit_by_blocks
from .solving import damp, damped

_DAMPING = 0.1


def unique_spreads(model: Model, biased: Collection[str], data: Sequence[Batch]) -> dict[str, Tensor]:
    """Each layer's 1 / √(H⁻¹)ⱼⱼ, in a tensor that broadcasts to its shape. Layers without inputs are left out."""
    layers = {name for name, layer in model.layers.items() if layer.kind in KINDS and layer.size}
    found, sampling = dict[str, Tensor](), Sampling(data)

    @contextmanager
    def gathering(outline: Outline) -> Iterator[Visitor]:
        centred, moments = {*biased, *outline.batch_norms}, defaultdict[str, dict[range, Moments]](dict)

        def add(batch: int, use: Use) -> None:
            name = use.layer.name
            for part, rows in use.inputs(*sampling.patches(use.layer, (batch, name))).items():
                inputs = devices.for_work(rows).to(torch.float32, copy=True)
                own = moments[name].setdefault(part, Moments(use.layer.layout, centred=name in centred))
                own.add(inputs, inputs[..., :0])

        yield add
        spreads = {name: _spreads(model.layers[name], parts) for name, parts in moments.items()}
        found.update({name: own for name, own in spreads.items() if own.any()})

    visit_by_blocks(model, layers, data, gathering)
    return found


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
