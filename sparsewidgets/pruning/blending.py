"""The `measured` allocation of heads and channels under the `obs` score.

The gradients say how much each group should lose. They are right for small changes, and may overrate large ones. So
their shares, equal shares and blends of the two are tried, on examples that the repair was not fitted on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn

from .. import progress
from ..analysis.calibration import Calibration
from ..model.quantised import as_floats
from ..narrowing.removal import narrowed_module
from ..numerics.arrays import Floats, Ints
from ..recovery.gradient_pass import has_room
from ..recovery.imitation import Output, outputs_of
from ..recovery.moments import Sampling
from ..recovery.result import repaired_model
from ..running.batches import Batch, blaming, device_of, on_device
from ..running.stand_in import stand_in
from .allocations import Layers, one_ranking
from .patterns.channels import nearest
from .structure import Structure

FINE_STOPS = np.linspace(0, 1, 4001)
_BLENDS = (0.0, 0.5, 1.0)  # how much of each is the gradients' shares
_LEVELS = (0.5,)
_MAX_VALUES = 2**24  # of the dense outputs that are kept for each comparison


@dataclass(frozen=True)
class Path:
    """Ever smaller models, each inside the one before: the counts of the unpinned rows, and the sparsity of each."""

    counts: Ints
    sparsities: Floats

    @staticmethod
    def through(structure: Structure, rows: Sequence[int], counts: Ints) -> "Path":
        counts = counts[:, np.append(True, np.diff(counts).any(0))]
        units = np.zeros((len(structure.groups), counts.shape[1]), np.int64)
        units[rows] = counts // np.array([[structure.orders[row].unit_size] for row in rows])
        return Path(counts, structure.amount(units) / structure.whole(rows))

    def at(self, sparsities: Floats) -> Ints:
        return self.counts[:, nearest(self.sparsities, sparsities)]


def blend(structure: Structure, rows: Sequence[int], layers: Layers, weight: float) -> Path:
    wholes = [[order.units * order.unit_size] for order in layers.orders]
    ranked = one_ranking(layers, FINE_STOPS, lamp=False).counts / np.array(wholes)
    return Path.through(structure, rows, layers.losing(weight * ranked + (1 - weight) * FINE_STOPS).counts)


def best_blend(structure: Structure, rows: Sequence[int], layers: Layers) -> Path:
    calibration, passed = layers.calibration, structure.one_pass
    assert passed is not None
    if len(rows) < 2 or not passed.can_repair(structure.readers) or not has_room(calibration.model, structure.readers):
        return blend(structure, rows, layers, 0)
    paths = [blend(structure, rows, layers, weight) for weight in _BLENDS]
    key = "blend", layers.pattern.name, tuple(structure.groups[row] for row in rows)
    compare = partial(divergences, calibration, structure, rows, paths, _LEVELS)
    found = calibration.once(key, partial(calibration.with_more_data, compare))
    return paths[int(found.prod(1).argmin())]


def divergences(
    calibration: Calibration,
    structure: Structure,
    rows: Sequence[int],
    paths: Sequence[Path],
    levels: Sequence[float],
    data: Sequence[Batch],
) -> Floats:
    """Paths × levels: how far each repaired model's outputs are from the dense ones."""
    model, passed = as_floats(calibration.model), structure.one_pass
    assert passed is not None
    sampling = Sampling(data)
    batches = sampling.checked(len(data))

    def set_aside(module: nn.Module) -> list[Output]:
        found = []
        for number in batches:
            progress.check()
            with torch.no_grad(), blaming("The model's forward pass"):
                outputs = outputs_of(module, on_device(data[number], device_of(module)), passed.kind)
            most = _MAX_VALUES // len(batches)
            found += [each.last(sampling.aside(number, len(each.rows)) or len(each.rows), most) for each in outputs]
        return found

    with stand_in(model) as module:
        dense = set_aside(module)
    del module
    found, counts = np.empty((len(paths), len(levels))), np.zeros(len(structure.groups), np.int64)
    for done, (path, level) in enumerate(np.ndindex(found.shape)):
        progress.report("Sharing out what goes", done / found.size)
        counts[rows] = paths[path].at(np.array([levels[level]]))[:, 0]
        removal = structure.removal(counts)
        with model.using_devices():
            module = narrowed_module(repaired_model(model, passed.repair(model, removal, structure.readers)), removal)
            found[path, level] = sum(map(Output.divergence, dense, set_aside(module)))
    return found
