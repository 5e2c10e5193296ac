"""A finished repair: how it becomes a Model, and what a user should be told about it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import torch

from ..errors import listed
from ..model.layer import Fetch
from ..model.lazy_tensors import LazyTensors, without_reading
from ..model.model import Model
from ..model.quantised import Codes
from ..numerics import devices
from ..numerics.spill import Spill
from .fitting import NOTHING_ASIDE, NOTHING_PRUNED, Outcome, Refitted


@dataclass(frozen=True)
class Repair:
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    layers: dict[str, Fetch] = field(default_factory=dict)  # the weights and biases that have changed
    buffers: dict[str, torch.Tensor] = field(default_factory=dict)  # the statistics of BatchNorms
    codes: dict[str, Callable[[], Codes]] = field(default_factory=dict)  # of the layers that were rounded too
    warnings: list[str] = field(default_factory=list)


def keep_refitted(
    repair: Repair, masked: Model, name: str, refitted: Refitted, bias: str | None, norm: str | None, spill: Spill
) -> bool:
    """Add a layer to a repair. The BatchNorm that alone reads it takes up its shift, or else its bias does.

    False, with nothing changed, if the shift does not fit the dtype that takes it.
    """
    layers = {name: refitted.weights}
    if norm:
        assert masked.module is not None
        key = f"{norm}.running_mean"
        mean = masked.changed_buffers.get(key, masked.module.get_buffer(key))
        corrected = (devices.for_work(mean).to(refitted.shift.device) - refitted.shift).to(mean.dtype)
        if not corrected.isfinite().all():
            return False
        repair.buffers[key] = corrected
    elif bias:
        old = masked.layers[bias].read()
        layers[bias] = (old + refitted.shift.view(old.shape)).to(old.dtype)
        if not layers[bias].isfinite().all():
            return False
    repair.layers.update({own: spill.add(values) for own, values in layers.items()})
    return True


def repaired_model(masked: Model, repair: Repair) -> Model:
    layers = {name: replace(masked.layers[name], fetch=fetch, computed=False) for name, fetch in repair.layers.items()}
    model = replace(masked, layers={**masked.layers, **layers})
    if not repair.buffers or masked.module is None:
        return model
    # A checkpoint may have its own name for a buffer, but it is the same tensor.
    new = {id(masked.module.get_buffer(name)): values for name, values in repair.buffers.items()}
    new |= {id(masked.buffers[name]): values for name, values in repair.buffers.items() if name in masked.buffers}

    def updated(tensors: Mapping[str, torch.Tensor]) -> LazyTensors:
        return LazyTensors({key: new.get(id(old), old) for key, old in without_reading(tensors).items()})

    changed = {**masked.changed_buffers, **repair.buffers}
    return replace(model, buffers=updated(masked.buffers), extras=updated(masked.extras), changed_buffers=changed)


_ROWS_PER_WEIGHT = 2  # for each weight that one output keeps
_MAX_FACTOR = 4 / 3  # a smaller shortfall is not worth a warning
_MAX_SHARE_LEFT = 0.25
_TOLERATED = 0.1  # of the weights. A classifier's head gets one row per example, and matters little


def repair_warnings(model: Model, outcomes: Mapping[str, Outcome], kept: Mapping[str, int], samples: int) -> list[str]:
    return _shortage(model, outcomes, kept, samples) + _left_as_masked(model, outcomes)


def _left_as_masked(model: Model, outcomes: Mapping[str, Outcome]) -> list[str]:
    sizes = {name: model.layers[name].size for name, outcome in outcomes.items() if outcome.reason != NOTHING_PRUNED}
    left = sorted((name for name in sizes if outcomes[name].reason), key=sizes.__getitem__, reverse=True)
    share = sum(map(sizes.__getitem__, left)) / (sum(sizes.values()) or 1)
    if share <= _MAX_SHARE_LEFT:
        return []
    return [
        f"Layers with {share:.0%} of the weights stay as masked or rounded, without repair. "
        f"The largest is {left[0]!r}: {outcomes[left[0]].reason}."
    ]


def _shortage(model: Model, outcomes: Mapping[str, Outcome], kept: Mapping[str, int], samples: int) -> list[str]:
    """It names the amount of calibration that is enough for nearly all weights."""
    factors = {}
    for name, outcome in outcomes.items():
        if outcome.rows or outcome.reason == NOTHING_ASIDE:
            wanted = max(2, _ROWS_PER_WEIGHT * kept[name] / model.layers[name].layout.outputs)
            factors[name] = wanted / max(1, outcome.rows)
    short = sorted((name for name in factors if factors[name] > _MAX_FACTOR), key=factors.__getitem__, reverse=True)
    spare = _TOLERATED * sum(model.layers[name].size for name in factors)
    for name in short:
        if (spare := spare - model.layers[name].size) < 0:
            return [
                f"There is too little calibration to repair {listed(short, 2)} well. Bring about "
                f"{math.ceil(samples * factors[name]):,} examples of this size, in place of {samples:,}. "
                "With sw.Examples, limit= says how many are used."
            ]
    return []
