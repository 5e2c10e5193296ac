"""The `measured` allocation of heads and channels under the `obs` score.

The gradients say how much each group should lose. They are right for small changes, and may overrate large ones. So
their shares, equal shares and blends of the two are tried, on examples that the repair was not fitted on.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn

from .. import progress
from ..analysis.calibration import Calibration
from ..checkpoints.transformers_adapter.tasks import purpose_of
from ..model.quantised import as_floats
from ..narrowing.removal import narrowed_module
from ..numerics.arrays import Floats, Ints
from ..recovery.gradient_pass import where_it_fits
from ..recovery.imitation import Output, outputs_of
from ..recovery.moments import Sampling
from ..recovery.one_pass import OnePass
from ..recovery.result import repaired_model
from ..running.batches import Batch, blaming, device_of, on_device
from ..running.stand_in import stand_in
from .allocations import Layers, one_ranking
from .patterns.channels import nearest
from .structure import Structure

FINE_STOPS = np.linspace(0, 1, 4001)
_GRADIENTS, _MEAN, _EQUAL = 1.0, 0.5, 0.0  # how much of each blend is the gradients' shares
_LEVELS = (0.35, 0.75)  # the sparsities at which they are compared
_WORST = 1e30
_CLEAR_LEAD = 2  # in standard errors
_MAX_VALUES = 2**26  # of the dense outputs that are kept for that


@dataclass(frozen=True)
class Nesting:
    """Ever smaller models, each inside the one before: the counts of the unpinned rows, and the sparsity of each."""

    counts: Ints
    sparsities: Floats

    @staticmethod
    def through(structure: Structure, rows: Sequence[int], counts: Ints, *, in_step: bool = False) -> "Nesting":
        """Groups that would lose a unit at once take turns, for finer steps, unless they must stay `in_step`."""
        counts = counts[:, np.append(True, np.diff(counts).any(0))]
        if not in_step:
            columns, changed = np.diff(counts).T.nonzero()
            is_done = np.arange(len(counts))[:, None] <= changed
            counts = np.hstack([counts[:, :1], np.where(is_done, counts[:, columns + 1], counts[:, columns])])
        units = np.zeros((len(structure.groups), counts.shape[1]), np.int64)
        units[rows] = counts // np.array([[structure.orders[row].unit_size] for row in rows])
        return Nesting(counts, structure.amount(units) / structure.whole(rows))

    def at(self, sparsities: Floats) -> Ints:
        return self.counts[:, nearest(self.sparsities, sparsities)]


def best_blend(structure: Structure, rows: Sequence[int], layers: Layers) -> Nesting:
    calibration, passed = layers.calibration, structure.one_pass
    assert passed is not None
    wholes = np.array([[order.units * order.unit_size] for order in layers.orders])
    ranked = one_ranking(layers, FINE_STOPS, lamp=False).counts / wholes

    def blend(weights: float | Floats) -> Nesting:
        shares = np.maximum.accumulate(weights * ranked + (1 - weights) * FINE_STOPS, axis=1)
        return Nesting.through(structure, rows, layers.losing(shares).counts)

    readers = structure.readers
    if len(rows) < 2 or not passed.can_repair(readers) or not where_it_fits(calibration.model, readers):
        return blend(0)
    blends = _blends(passed, readers)
    key = "blend", layers.pattern.name, tuple(structure.groups[row] for row in rows)
    compare = partial(divergences, calibration, structure, rows, [blend(each) for each in blends])
    found = calibration.once(key, partial(calibration.with_more_data, compare))
    return blend(np.interp(FINE_STOPS, _LEVELS, [blends[_best(own)] for own in found.swapaxes(0, 1)]))


def _blends(passed: OnePass, readers: Collection[str]) -> tuple[float, ...]:
    """The likeliest to be best comes first."""
    if passed.kind and passed.kind.output_holds == "tokens":
        return _MEAN, _GRADIENTS, _EQUAL
    # In a transformer's last blocks only one token of an example counts. With more classes than examples, a few
    # channels fit those rows, and the gradients give away what the other classes need.
    is_transformer = all(passed.model.layers[name].kind != "convolution" for name in readers)
    if is_transformer and len(purpose_of(passed.model).label_names) > passed.samples:
        return _EQUAL, _MEAN, _GRADIENTS
    return _GRADIENTS, _MEAN, _EQUAL


def _best(found: Floats) -> int:
    """Of blends × rows. There are few rows, so the first blend, which is mostly best, yields only to a clear lead."""
    found = np.nan_to_num(found, nan=_WORST, posinf=_WORST)
    leads = found[0] - found
    is_clear = leads.mean(1) > _CLEAR_LEAD * leads.std(1) / math.sqrt(max(1, found.shape[1] - 1))
    return int(np.where(is_clear, leads.mean(1), 0).argmax())


def divergences(
    calibration: Calibration,
    structure: Structure,
    rows: Sequence[int],
    nestings: Sequence[Nesting],
    data: Sequence[Batch],
) -> Floats:
    """Nestings × levels × rows set aside: how far each repaired model's outputs are from the dense ones."""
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
    found = np.empty((len(nestings), len(_LEVELS), sum(len(each.rows) for each in dense)))
    counts = np.zeros(len(structure.groups), np.int64)
    for done, (nesting, level) in enumerate(np.ndindex(found.shape[:2])):
        progress.report("Sharing out what goes", done / len(nestings) / len(_LEVELS))
        counts[rows] = nestings[nesting].at(np.array([_LEVELS[level]]))[:, 0]
        removal = structure.removal(counts)
        with model.using_devices():
            module = narrowed_module(repaired_model(model, passed.repair(model, removal, structure.readers)), removal)
            found[nesting, level] = torch.cat([*map(Output.divergence, dense, set_aside(module))]).cpu().numpy()
    return found
