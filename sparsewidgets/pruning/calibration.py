"""A model at one moment, with the user's data. Each pass over the data is made once, and kept."""

import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import torch
from torch import nn

from .. import progress
from ..analysis.input_norms import input_norms
from ..analysis.macs import Macs, count_macs
from ..errors import Error
from ..model.checksums import Checksums, buffer_layers
from ..model.model import Model
from ..running.batches import Batch, Loss, blaming, default_loss, device_of, on_device, own_batches, sample_count
from ..running.guard import guarding
from ..running.similarity import DenseOutputs
from ..running.stand_in import stand_in, why_not_runnable

T = TypeVar("T")
Evaluate = Callable[[nn.Module], Any]


def checked_function(name: str, function: T) -> T:
    if function is not None and not callable(function):
        raise Error(f"{name} must be a function, not {function!r:.80}.")
    return function


class Study:
    def __init__(self, model: Model, data: Any = None, loss: Loss | None = None) -> None:
        self.model = model
        self.data: list[Batch] | None = None if data is None else own_batches(data)
        self.loss = checked_function("loss", loss)
        self.checksums = Checksums()
        self._buffers = buffer_layers(model)
        self._results: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def lack(self) -> str | None:
        """Why no data can be run through the model, if that is so."""
        return "Pass data=, a few batches of typical input." if self.data is None else why_not_runnable(self.model)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                self._results[key] = make()
        result: T = self._results[key]
        return result

    def verify_all(self) -> None:
        """What comes from running the model depends on every weight, the dense ones too, and on the buffers."""
        self.checksums.verify(layer for layer in (*self.model.layers.values(), *self._buffers) if not layer.unreadable)

    def gradients(self) -> Mapping[str, torch.Tensor]:
        """Summed over the batches, in float32 at least. A layer that the loss does not depend on is left out."""
        return self.once("gradients", lambda: _gradients(self.model, self._batches(), self.loss or default_loss))

    def input_norms(self) -> Mapping[str, torch.Tensor]:
        return self.once("input norms", lambda: input_norms(self.model, self._batches()))

    def dense_outputs(self) -> DenseOutputs:
        return self.once("dense outputs", lambda: DenseOutputs(data=self._batches(), dense=stand_in(self.model)))

    def macs(self) -> Macs:
        """For one sample of the first batch."""

        def count() -> Macs:
            batch = self._batches()[0]
            whole, samples = count_macs(self.model, batch), max(1, sample_count(batch))
            return Macs(whole.total // samples, {name: macs // samples for name, macs in whole.by_layer.items()})

        return self.once("macs", count)

    def _batches(self) -> list[Batch]:
        if (lack := self.lack()) or self.data is None:
            raise Error(f"This needs to run the model. {lack}")
        self.verify_all()
        return self.data


def _gradients(model: Model, data: list[Batch], loss: Loss) -> dict[str, torch.Tensor]:
    sums: dict[str, torch.Tensor] = {}
    with torch.inference_mode(False), torch.enable_grad():
        twin = stand_in(model)
        for part in twin.modules():
            if isinstance(part, nn.RNNBase):  # cuDNN has no backward pass in eval mode
                part.train().dropout = 0.0
        weights = {
            name: weight.requires_grad_()
            for name, weight in twin.named_parameters(remove_duplicate=False)
            if name in model.layers and weight.is_floating_point()
        }
        for done, batch in enumerate(data):
            progress.report("Measuring gradients", done / len(data))
            with blaming("Taking the loss"), guarding(twin, loss):
                value = loss(twin, on_device(batch, device_of(twin)))
                if not isinstance(value, torch.Tensor) or value.numel() != 1 or not value.requires_grad:
                    raise Error("loss must return a tensor of one value, computed from the module that it is given.")
                found = torch.autograd.grad(value, list(weights.values()), allow_unused=True)
            for name, gradient in zip(weights, found, strict=True):
                if gradient is not None:
                    wide = gradient.to_dense().to(torch.promote_types(gradient.dtype, torch.float32))
                    sums[name] = sums[name] + wide if name in sums else wide
    if broken := next((name for name, gradient in sums.items() if not gradient.isfinite().all()), None):
        raise Error(f"The gradient of {broken!r} is NaN or infinite, so it ranks nothing. Check data and loss.")
    return sums
