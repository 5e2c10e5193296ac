"""A finished repair, and the one place where it becomes a Model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import torch

from ..model.layer import Fetch
from ..model.lazy_tensors import LazyTensors, without_reading
from ..model.model import Model
from ..model.quantised import Codes
from .fitting import Outcome


@dataclass(frozen=True)
class Repair:
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    layers: dict[str, Fetch] = field(default_factory=dict)  # the weights and biases that have changed
    buffers: dict[str, torch.Tensor] = field(default_factory=dict)  # the statistics of BatchNorms
    codes: dict[str, Callable[[], Codes]] = field(default_factory=dict)  # of the layers that were rounded too
    warnings: list[str] = field(default_factory=list)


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
