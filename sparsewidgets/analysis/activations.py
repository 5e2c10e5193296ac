"""`sw.activations`: what each module puts out for one batch."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import nn

from .. import progress
from ..checkpoints.loading import Source, load
from ..checks import Names, chosen, strict_options
from ..errors import Error
from ..model.model import Model
from ..model.modules import distinct_parts, type_name, walk
from ..numerics import devices
from ..running.batches import Batch, blaming, device_of, forward, on_device, tensors_in
from ..running.padding import RealPositions
from ..running.stand_in import stand_in
from ..tasks.task import first_batch
from .histogram import Histogram, histogram

WHOLE_MODEL = "(model)"


@dataclass(frozen=True, eq=False)
class Activation:
    """One module's output for one batch, as `sw.activations` returns it.

    A unit is a channel of an image or a signal, and otherwise a place on the last axis. A dead unit is zero for the
    whole batch. `values` is the whole output, but `dead_units` and `histogram` leave out the positions that the
    batch's `attention_mask` marks as padding.
    """

    name: str
    type: str
    shape: tuple[int, ...]
    values: torch.Tensor = field(repr=False)
    unit_axis: int = field(repr=False)
    real: torch.Tensor | None = field(default=None, repr=False)  # False at padding; it broadcasts to `values`

    @property
    def real_values(self) -> torch.Tensor:
        """The values that are not at padding. They are flat if any were left out."""
        return self.values if self.real is None else self.values[self.real.expand(self.shape)]

    @property
    def units(self) -> int:
        return self.shape[self.unit_axis] if self.shape else 1

    @cached_property
    def dead_units(self) -> list[int]:
        if not self.values.numel():
            return []
        nonzero = torch.atleast_1d(self.values) != 0
        if self.real is not None:
            nonzero &= self.real
        active = nonzero.movedim(self.unit_axis, 0).reshape(self.units, -1).any(1)
        return [unit for unit, alive in enumerate(active.tolist()) if not alive]

    @cached_property
    def histogram(self) -> Histogram:
        return histogram(self.real_values)


def module_of(name: str) -> str:
    """The module of an activation's name. Its later calls in one pass are named "relu#2" and so on."""
    module, mark, call = name.rpartition("#")
    return module if mark and call.isdigit() else name


def watch(model: Model, batch: Batch, visit: Callable[[Activation], None]) -> Any:
    """Run a batch through a stand-in, and return the result. `visit` must copy any values that it keeps."""
    with stand_in(model) as twin:
        return _watch(twin, batch, visit, has_decoder=bool(model.config.get("is_encoder_decoder")))


def _watch(twin: nn.Module, batch: Batch, visit: Callable[[Activation], None], *, has_decoder: bool) -> Any:
    calls, axes, positions = Counter[str](), UnitAxes(), RealPositions(batch)

    def seen(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        progress.report("Running the data", min(1, len(calls) / len(parts)))
        tensors = [tensor for tensor in tensors_in(output) if not tensor.is_nested and tensor.layout == torch.strided]
        if not tensors:
            return
        logits = output.get("logits") if isinstance(output, Mapping) else None
        values = (
            logits if isinstance(logits, torch.Tensor) else next((each for each in tensors if each.ndim), tensors[0])
        )
        values = values.dequantize() if values.is_quantized else devices.for_work(values.detach())
        calls[name] += 1
        call = name if calls[name] == 1 else f"{name}#{calls[name]}"
        shape = tuple(values.shape)
        axis = axes.find(module, shape)
        real = positions.find(shape, axis)
        real = None if real is None else real.to(values.device)
        visit(Activation(call, type_name(module), shape, values, axis, real))
        if has_decoder and name.rpartition(".")[2] == "encoder":
            positions.begin_decoder()

    parts = distinct_parts(twin)
    for prefix, part in parts:
        part.register_forward_hook(partial(seen, prefix[:-1] or WHOLE_MODEL))
    with torch.no_grad(), blaming("The model's forward pass"):
        return forward(twin, on_device(batch, device_of(twin)))


@strict_options
def activations(module: Source, data: Any, names: Names = None) -> dict[str, Activation]:
    """Run one batch through a private copy of a model, in eval mode, and keep what its modules put out.

    Args:
        module: Anything that `sw.load` takes and that has an architecture.
        data: A batch, a list of batches or a DataLoader. Only the first batch is run.
        names: Names or globs of modules. By default all are kept.

    Returns:
        The outputs by module name. The model's own is "(model)", and a module's second call is "name#2". Of a module
        that returns several tensors, the logits or else the first is taken.

    Example:
        >>> relu = sw.activations(torch.nn.Sequential(torch.nn.ReLU()), torch.tensor([[-1.0, 2.0]]))["0"]
        >>> relu.values.tolist(), relu.dead_units
        ([[0.0, 2.0]], [0])
    """
    model = load(module)
    batch = first_batch(data, model)
    wanted = None
    if names is not None and model.module is not None:
        firsts: dict[int, str] = {}
        parts = {prefix[:-1] or WHOLE_MODEL: part for prefix, part in walk(model.module)}
        aliases = {name: firsts.setdefault(id(part), name) for name, part in parts.items()}
        wanted = chosen(names, firsts.values(), "module", aliases)
    found: dict[str, Activation] = {}

    def keep(seen: Activation) -> None:
        if wanted is None or module_of(seen.name) in wanted:
            found[seen.name] = replace(seen, values=seen.values.clone())

    watch(model, batch, keep)
    if wanted and not found:
        raise Error(f"{wanted[0]!r} gave no tensor for this batch: the forward pass does not call it. Name its parent.")
    return found


Shape = tuple[int, ...]

_CHANNEL_COUNTS = ("out_channels", "num_features", "num_channels")


class UnitAxes:
    """Tells which axis of a module's output holds its channels or features, given the outputs of one pass in order.

    A convolution or a linear layer says where its units are. An activation function does not, and its input may have
    been joined, gated or transposed on the way. Its shape is matched with those whose units are known.
    """

    def __init__(self) -> None:
        self._known: dict[Shape, int] = {}  # the latest last

    def find(self, module: nn.Module, shape: Shape) -> int:
        if len(shape) < 2:
            return -1
        if (axis := _declared(module, shape)) is None:
            return self._matched(shape)
        self._known.pop(shape, None)
        self._known[shape] = axis
        return axis

    def _matched(self, shape: Shape) -> int:
        if shape in self._known:
            return self._known[shape]
        if len(shape) == 2:
            return -1
        latest = list(reversed(self._known.items()))
        for known, axis in latest:
            if len(known) == len(shape) and _without(known, axis) == _without(shape, axis):
                return axis  # joined or split along its units
        for known, axis in latest:
            # Resized or transposed. A flat layer, such as a gate's, says nothing about that.
            if len(known) > 2 and known[axis] in (shape[1], shape[-1]):
                return axis if shape[axis] == known[axis] else 1 if shape[1] == known[axis] else -1
        return 1 if len(shape) > 3 else -1


def _declared(module: nn.Module, shape: Shape) -> int | None:
    counts = [vars(module).get(name) for name in _CHANNEL_COUNTS]
    kernel = vars(module).get("kernel_size")
    if shape[0] in counts and isinstance(kernel, tuple) and len(shape) == len(kernel) + 1:
        return 0  # a convolution of one sample, with no batch axis
    if shape[1] in counts:
        return 1 if len(shape) > 2 else -1
    if isinstance(module, nn.LayerNorm):
        first = vars(module).get("data_format") == "channels_first" or module.normalized_shape[-1:] != shape[-1:]
        return 1 if first else -1 if len(module.normalized_shape) == 1 else None
    if any(hasattr(module, name) for name in ("out_features", "nf", "embedding_dim")) or isinstance(module, nn.RNNBase):
        return -1
    # torch names its padding, pooling and dropout after the axes that follow the channels.
    own = next(base for base in type(module).__mro__ if base.__module__.startswith("torch.nn"))
    spatial = re.search(r"(\d)d$", own.__name__)
    return 1 if spatial and len(shape) == int(spatial[1]) + 2 else None


def _without(shape: Shape, axis: int) -> Shape:
    return tuple(size for place, size in enumerate(shape) if place != axis % len(shape))
