"""The one place where all floats of a model get another format."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import torch

from ..checkpoints.transformers_adapter.internals import kept_in_float32
from ..checkpoints.transformers_adapter.saving import is_hugging_face
from ..errors import Error
from ..model.layer import ALL_ROWS, Fetch
from ..model.lazy_tensors import LazyTensors, Unread, without_reading
from ..model.model import Model
from ..model.modules import memory_of, unreadable
from ..numerics import devices
from ..numerics.formats import NumberFormat

FP32 = NumberFormat("fp32", "fp32", torch.float32)


@dataclass(frozen=True)
class _Cast:
    name: str
    fetch: Fetch
    format: NumberFormat

    def __call__(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        return cast_values(self.name, self.fetch(rows), self.format)


def cast_model(model: Model, format: NumberFormat) -> Model:
    """Layers are cast as they are read, and buffers at once."""
    wide, done = layers_kept_wide(model, format.dtype), dict[Hashable, torch.Tensor]()
    layers = {
        name: replace(layer, dtype=format.dtype, fetch=_Cast(name, layer.fetch, format))
        for name, layer in model.layers.items()
        if layer.dtype.is_floating_point and not layer.unreadable and name not in wide
    }

    def cast(name: str, value: torch.Tensor) -> torch.Tensor:
        if not value.is_floating_point() or unreadable(value) or buffer_stays_wide(model, name):
            return value
        # One that stands under two names must still be one tensor.
        return done.setdefault(memory_of(value), cast_values(name, devices.for_work(value.detach()), format))

    def lazily(name: str, value: torch.Tensor | Unread) -> torch.Tensor | Unread:
        if not isinstance(value, Unread):
            return cast(name, value)
        is_float = value.dtype.is_floating_point
        return replace(value, dtype=format.dtype, fetch=_Cast(name, value.fetch, format)) if is_float else value

    def all_of(tensors: Mapping[str, torch.Tensor]) -> LazyTensors:
        return LazyTensors({name: lazily(name, value) for name, value in without_reading(tensors).items()})

    own = {} if model.module is None else dict(model.module.named_buffers())
    buffers = {name: value for name, value in own.items() if name in model.buffers} | dict(model.changed_buffers)
    return replace(
        model,
        layers={**model.layers, **layers},
        buffers=all_of(model.buffers),
        extras=all_of(model.extras),
        changed_buffers={name: cast(name, value) for name, value in buffers.items() if not unreadable(value)},
    )


def cast_values(name: str, values: torch.Tensor, format: NumberFormat) -> torch.Tensor:
    narrow = values.to(format.dtype)
    if narrow.isinf().any() and (overflows := narrow.isinf() & values.double().isfinite()).any():
        way_out = "bf16, which reaches as far as float32" if format.name == "fp16" else "int8"
        raise Error(
            f"{name!r} holds {float(values.double()[overflows].abs().max()):.4g}, and {format.name} ends at "
            f"{format.largest:.5g}. Choose {way_out}."
        )
    return narrow


def layers_kept_wide(model: Model, dtype: torch.dtype) -> set[str]:
    """The layers that transformers keeps in float32, such as those of T5 whose results overflow fp16."""
    parts = kept_in_float32(model.module, dtype) if is_hugging_face(model) else []
    return {name for name in model.layers if any(re.search(part.replace("*", ".*"), name) for part in parts)}


def buffer_stays_wide(model: Model, name: str) -> bool:
    """The frequencies of rotary positions are worked out anew on loading, always in float32."""
    return name.endswith("inv_freq") and is_hugging_face(model)
