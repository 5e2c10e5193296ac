"""Real low-precision training of a private copy of a module, watched step by step.

A narrow backward pass cannot show what it lost, so each step also takes its first batch's gradients in float32.
"""

import contextlib
import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from .. import demo
from ..analysis.survey import Survey, survey
from ..checkpoints.loading import load
from ..errors import Error
from ..model.model import Model
from ..numerics import devices
from ..numerics.formats import DTYPES, limits, rounded
from ..running import batches
from ..running.stand_in import trainable_copy
from ..tasks.task import Task
from .gradients import BIN_EDGES, BINS_PER_OCTAVE, LOWEST_OCTAVE
from .mixed import MixedPrecision
from .rules import float32
from .scaler import LossScaler, ScaleCollapse

KINDS = ("weights", "activations")
_AUTOCAST_FORMATS = ("fp16", "bf16")
_CHUNK = 1 << 20


class Trainee:
    """A module as it is now, and what to train it on."""

    def __init__(self, source: Any, task: Task, learning_rate: float) -> None:
        if task.data is None:
            raise Error("Training a module needs data=: a batch, a list of batches or a DataLoader.")
        model = load(source)
        self.name, self.task, self.learning_rate = model.name, task.for_model(model).with_data_read(), learning_rate
        self._start = _copy(model)
        self.weights = sum(parameter.numel() for parameter in self._start.parameters() if parameter.requires_grad)
        if not self.weights:
            raise Error(f"No parameter of {self.name} requires a gradient. Unfreeze some with requires_grad_().")

    def survey(self, name: str) -> Survey:
        """Survey the module before any training, on the first batch."""
        return survey(replace(load(self._start), name=name), self.task)

    def module(self) -> nn.Module:
        return _copy(load(self._start))


def digits(seed: int, learning_rate: float) -> Trainee:
    """A 64-wide MLP. A CPU emulates fp16, so anything wider would be slow to replay."""
    generator = torch.Generator().manual_seed(seed)
    with torch.device("meta"):
        parts = [nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)]
    module = nn.Sequential(*parts).to_empty(device="cpu")
    for parameter in module.parameters():
        nn.init.uniform_(parameter, -1 / 8, 1 / 8, generator)
    images, labels = demo.data()
    order = torch.randperm(len(labels), generator=generator, device="cpu")
    return Trainee(module, Task([(images[part], labels[part]) for part in order.split(50)]), learning_rate)


def _copy(model: Model) -> nn.Module:
    with torch.inference_mode(False), model.using_devices():
        module = trainable_copy(model).float()
        for name, parameter in module.named_parameters():
            parameter.requires_grad_(model.layer(name).requires_grad and parameter.is_floating_point())
    return module


class _GradientCounts:
    """What a format would make of one step's float32 gradients, once they are scaled."""

    def __init__(self, scale: float, format: str) -> None:
        self.bins = np.zeros((len(KINDS), len(BIN_EDGES) - 1), np.int64)
        # Per kind: all values, zeros, and how many are under each of the format's limits once scaled.
        self._counts = np.zeros((len(KINDS), 5), np.int64)
        self._scale, self._limits = np.float32(float32(scale)), limits(format)

    def add(self, kind: int, gradient: torch.Tensor) -> None:
        for part in gradient.detach().to_dense().flatten().split(_CHUNK):
            sizes = part.float().abs().cpu().numpy()
            nonzero = sizes[sizes != 0]
            with np.errstate(all="ignore"):
                scaled = nonzero * self._scale
            under = [np.count_nonzero(scaled < limit) for limit in self._limits]
            self._counts[kind] += [len(sizes), len(sizes) - len(nonzero), *under]
            place = ((np.log2(nonzero[nonzero < np.inf]) - LOWEST_OCTAVE) * BINS_PER_OCTAVE).astype(np.int32)
            self.bins[kind] += np.bincount(place, minlength=self.bins.shape[1])[: self.bins.shape[1]]

    def cast_shares(self) -> dict[str, float]:
        values, zeros, kept, normal, finite = self._counts.sum(0).tolist()
        counts = {"lost": kept, "subnormal": normal - kept, "overflowed": values - zeros - finite}
        apart = {f"lost_{kind}": row[2] / max(row[0], 1) for kind, row in zip(KINDS, self._counts, strict=True)}
        return {"values": values} | {name: count / max(values, 1) for name, count in counts.items()} | apart


class Trainer:
    """fp16 and bf16 run under autocast. fp8 has none, so the gradients of weights and layer outputs are rounded."""

    def __init__(
        self, trainee: Trainee, scaler: LossScaler, format: str, clip_norm: float | None, accumulate: int
    ) -> None:
        self._task, self._format, self._accumulate = trainee.task, format, accumulate
        self._module = trainee.module()
        self._device = batches.device_of(self._module)
        self._parameters = [parameter for parameter in self._module.parameters() if parameter.requires_grad]
        optimizer = torch.optim.Adam(self._parameters, trainee.learning_rate)
        self._mixed = MixedPrecision(optimizer, scaler, clip_norm=clip_norm, accumulate=accumulate)
        self._batches = itertools.cycle(self._task.data)
        self._counts: _GradientCounts | None = None  # only during the pass in float32
        self._hooks: list[Any] = []

    def __enter__(self) -> "Trainer":
        leaves = [part for part in self._module.modules() if not any(True for _ in part.children())]
        self._hooks = [leaf.register_forward_hook(self._watch) for leaf in leaves]
        self._hooks += [parameter.register_hook(self._narrow) for parameter in self._parameters]
        return self

    def __exit__(self, *error: object) -> None:
        # The hooks make cycles, which would keep a copy of the model alive until the next collection.
        for hook in self._hooks:
            hook.remove()

    def step(self, inject: bool) -> tuple[dict[str, float], np.ndarray]:
        """One optimizer step: its figures, and its histograms."""
        with devices.using(self._device):
            return self._step(inject)

    def _step(self, inject: bool) -> tuple[dict[str, float], np.ndarray]:
        window = list(itertools.islice(self._batches, self._accumulate))
        counts, losses = _GradientCounts(self._mixed.scaler.scale, self._format), []
        with batches.blaming("The model or its loss"), torch.enable_grad():
            self._counts = counts
            exact = self._loss(window[0], narrow=False) / self._accumulate
            for gradient in torch.autograd.grad(exact, self._parameters, allow_unused=True):
                if gradient is not None:
                    counts.add(0, gradient)
            self._counts = None
            for batch in window:
                loss = self._loss(batch, narrow=self._format in _AUTOCAST_FORMATS)
                losses.append(loss.item())
                self._mixed.backward(loss * torch.inf if inject else loss)
        for parameter in self._parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = parameter.grad.to_dense()  # Adam takes no sparse gradients
        with contextlib.suppress(ScaleCollapse):
            self._mixed.step()
        figures = {"loss": sum(losses) / len(losses), "grad_norm": self._mixed.grad_norm or 0.0}
        return figures | counts.cast_shares(), counts.bins

    def _loss(self, batch: Any, *, narrow: bool) -> torch.Tensor:
        batch = batches.on_device(batch, self._device)
        with torch.autocast(self._device.type, DTYPES[self._format] if narrow else None, enabled=narrow):
            return self._task.take_loss(self._module, batches.as_float32(batch))

    def _watch(self, module: nn.Module, inputs: Any, output: Any) -> None:
        passed_through = {id(tensor) for tensor in batches.tensors_in(inputs)}
        for tensor in batches.tensors_in(output):
            if tensor.grad_fn is not None and id(tensor) not in passed_through:
                tensor.register_hook(self._on_activation)

    def _on_activation(self, gradient: torch.Tensor | None) -> torch.Tensor | None:
        if self._counts is not None and gradient is not None:
            self._counts.add(1, gradient)
        return self._narrow(gradient)

    def _narrow(self, gradient: torch.Tensor | None) -> torch.Tensor | None:
        if gradient is None or gradient.is_sparse or self._counts is not None or self._format in _AUTOCAST_FORMATS:
            return None
        return rounded(devices.for_work(gradient), self._format).to(gradient.dtype).to(gradient.device)
