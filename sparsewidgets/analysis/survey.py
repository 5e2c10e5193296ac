"""One batch through a float32 stand-in, forward and backward, with a census of every output and gradient."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn
from torch.overrides import TorchFunctionMode

from .. import progress
from ..errors import Error
from ..model.copying import unfreeze
from ..model.model import Model
from ..model.modules import distinct_parts, type_name
from ..numerics.formats import FORMATS, limits
from ..running import batches
from ..running.stand_in import stand_in
from ..tasks.task import Task
from .activations import WHOLE_MODEL, module_of

_CHUNK = 1 << 20
_LOWEST_EXPONENT, _EXPONENTS = -148, 277
# Each octave is cut wherever a format's limit can fall in it.
_CUTS = np.unique([0.5, *(math.frexp(limit)[0] for name in FORMATS for limit in limits(name))]).astype(np.float32)
_BINS = _EXPONENTS * len(_CUTS)
# Attention masks hold -inf or the lowest float, and are made anew for each format.
_MASKED = -1e38


class Census:
    """A tensor's magnitudes, counted once so that any format and any power of two as a factor is a look-up."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.count, self.not_finite, self.largest = tensor.numel(), 0, 0.0
        counts, sums = np.zeros(_BINS, np.int64), np.zeros(_BINS)
        for part in tensor.detach().to_dense().flatten().split(_CHUNK):
            values = part.cpu().float().numpy()
            sizes = np.abs(values[(values != 0) & ~(values <= _MASKED)])
            if not (finite := np.isfinite(sizes)).all():
                self.not_finite, sizes = self.not_finite + int((~finite).sum()), sizes[finite]
            mantissas, bins = np.frexp(sizes)
            bins = (bins - _LOWEST_EXPONENT) * len(_CUTS)
            for cut in _CUTS[1:]:
                bins += mantissas >= cut
            counts += np.bincount(bins, minlength=_BINS)
            sums += np.bincount(bins, sizes, _BINS)
            self.largest = max(self.largest, float(sizes.max(initial=0)))
        self.largest = math.inf if self.not_finite else self.largest
        self._below, self._sum_below = np.r_[0, np.cumsum(counts)], np.r_[0, np.cumsum(sums)]

    def overflowed(self, format: str, octaves: ArrayLike) -> np.ndarray:
        """The share of the values that overflow when they are multiplied by 2 to the power of each of `octaves`."""
        over = self._below[-1] - self._below[_bin(limits(format).overflow, octaves)] + self.not_finite
        return np.asarray(over / max(self.count, 1))

    def lost(self, format: str, octaves: ArrayLike) -> np.ndarray:
        return np.asarray(self._below[_bin(limits(format).kept, octaves)] / max(self.count, 1))

    def lost_magnitude(self, format: str, octaves: ArrayLike) -> np.ndarray:
        """The share of the sum of all magnitudes that the lost values make up."""
        return np.asarray(self._sum_below[_bin(limits(format).kept, octaves)] / (self._sum_below[-1] or 1))

    def octave_at(self, share: float) -> float:
        """The octave below which about this share of the nonzero values lies. It is NaN if all are zero."""
        if not self._below[-1]:
            return math.nan
        exponent, cut = divmod(int(np.searchsorted(self._below, share * self._below[-1])) - 1, len(_CUTS))
        return exponent + _LOWEST_EXPONENT + math.log2(_CUTS[cut])


def _bin(limit: float, octaves: ArrayLike) -> np.ndarray:
    mantissa, exponent = math.frexp(limit)
    first = (exponent - np.asarray(octaves) - _LOWEST_EXPONENT) * len(_CUTS) + np.searchsorted(_CUTS, mantissa)
    return np.asarray(np.clip(first, 0, _BINS))


OUTPUT, PRODUCT, LOSS = "output", "product", "(loss)"
# Attention scores are the usual first overflow, and are no module's output.
_PRODUCTS = frozenset(
    {torch.einsum, torch.Tensor.__matmul__}
    | {getattr(owner, name) for owner in (torch, torch.Tensor) for name in ("matmul", "mm", "bmm", "baddbmm")}
)


@dataclass(frozen=True)
class Row:
    module: str
    type: str
    direction: str
    #: The module's output, a matrix product in its own code, or the name of one of its parameters.
    tensor: str
    census: Census
    #: The gradient of a bias can be pure rounding noise, as before a normalisation, and then its loss means nothing.
    is_bias: bool = False

    @property
    def is_product(self) -> bool:
        return module_of(self.tensor) == PRODUCT


@dataclass(frozen=True, eq=False)
class Survey:
    """The rows are in running order. The gradients are those of the loss times `scale`."""

    model: Model = field(repr=False)
    batch: batches.Batch = field(repr=False)
    rows: list[Row] = field(repr=False)
    scale: float
    #: The format that it was asked for, if any. It serves every other too.
    format: str | None = None

    @property
    def name(self) -> str:
        return f"layers of {self.model.name}"


def survey(model: Model, task: Task, scale: float = 1.0) -> Survey:
    if task.data is None:
        raise Error("The layers can only be measured on data: pass a batch, a DataLoader or examples.")
    task = task.for_model(model)
    if (given := next(batches.each_batch(task.data), None)) is None:
        raise Error("data has no batches.")
    batch = batches.on_device(given, None)
    with torch.inference_mode(False), torch.enable_grad(), stand_in(model) as module:
        unfreeze(module.float(), model.layers.values())
        recorder, device = _Recorder(module), batches.device_of(module)
        with batches.blaming("The model or its loss"), torch.autocast(device.type, enabled=False):
            try:
                with recorder:
                    loss = task.take_loss(module, batches.as_float32(batches.on_device(batch, device)))
            except batches.NoLoss:
                loss = None
            recorder.is_forward = False
            if loss is not None:
                (loss * scale).backward()
    if not recorder.rows:
        raise Error(f"No module of {model.name} gave a tensor of floats for this batch. Check the data.")
    return Survey(model, batch, recorder.rows, scale)


class _Recorder(TorchFunctionMode):
    def __init__(self, whole: nn.Module) -> None:
        super().__init__()
        self.rows: list[Row] = []
        #: Gradient checkpointing runs modules again in the backward pass.
        self.is_forward = True
        self._calls = Counter[tuple[str, str]]()
        self._running = [(LOSS, "")]
        parts = [(prefix[:-1] or WHOLE_MODEL, part) for prefix, part in distinct_parts(whole)]
        owned = {
            id(own): (name, part, key, own) for name, part in parts for key, own in part.named_parameters(recurse=False)
        }
        self._expected = 2 * len(parts) + len(owned)
        for name, part in parts:
            if isinstance(part, nn.RNNBase):  # cuDNN has no backward pass in eval mode
                part.train().dropout = 0.0
            part.register_forward_pre_hook(partial(self._on_input, name))
            part.register_forward_hook(partial(self._on_output, name))
        for name, part, key, parameter in owned.values():
            if parameter.requires_grad:
                parameter.register_post_accumulate_grad_hook(partial(self._on_parameter, name, type_name(part), key))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func in _PRODUCTS and result.is_floating_point() and not result.is_nested:
            self._follow(*self._running[-1], PRODUCT, result)
        return result

    def _on_input(self, name: str, module: nn.Module, inputs: Any) -> None:
        self._running.append((name, type_name(module)))

    def _on_output(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        self._running.pop()
        logits = output.get("logits") if isinstance(output, Mapping) else None
        floats = (each for each in batches.tensors_in(output if logits is None else logits) if each.is_floating_point())
        tensor = next((each for each in floats if each.ndim and not each.is_nested), None)
        if tensor is not None and self.is_forward:
            self._follow(name, type_name(module), OUTPUT, tensor)

    def _follow(self, name: str, type: str, key: str, tensor: torch.Tensor) -> None:
        self._calls[name, key] += 1
        mark = f"#{self._calls[name, key]}" if self._calls[name, key] > 1 else ""
        name, key = (name + mark, key) if key == OUTPUT else (name, key + mark)
        self._add(name, type, "forward", key, tensor)
        if tensor.requires_grad:
            tensor.register_hook(partial(self._add, name, type, "backward", key))

    def _on_parameter(self, name: str, type: str, key: str, parameter: torch.Tensor) -> None:
        self._add(name, type, "backward", key, parameter.grad, is_bias=parameter.ndim < 2)
        parameter.grad = None  # or they would take the memory of the weights once more

    def _add(
        self, name: str, type: str, direction: str, key: str, tensor: torch.Tensor | None, *, is_bias: bool = False
    ) -> None:
        progress.report(f"Running the data {direction}", min(len(self.rows) / self._expected, 1))
        if tensor is not None:
            self.rows.append(Row(name, type, direction, key, Census(tensor), is_bias))
