"""The user's `data` and `loss`: what a batch is, and how a module is called with one."""

import copy
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from ..errors import Error
from ..numerics import devices
from .stand_in import fenced

Batch = Any
Loss = Callable[[nn.Module, Batch], torch.Tensor]

MAX_BATCHES = 1024


class NoLoss(Error):
    """The batch has no targets, and the model gives no loss of its own."""


class Batches(list[Batch]):
    """Data that has been read. Unlike a plain list of tensors, it is never taken for a single batch."""


def batches(data: Any) -> Batches:
    """All of `data`, read once, so that every pass sees the same batches."""
    too_long = isinstance(data, DataLoader) and operator.length_hint(data) > MAX_BATCHES
    found = Batches(() if too_long else itertools.islice(each_batch(data), MAX_BATCHES + 1))
    if too_long or len(found) > MAX_BATCHES:
        raise Error(f"data has more than {MAX_BATCHES:,} batches. Pass a sample of it: a few batches are enough.")
    if not found:
        raise Error("data has no batches.")
    return found


def own_batches(data: Any) -> Batches:
    """The batches, with copies of the user's own tensors, since the user may fill those again."""
    if isinstance(data, Batches):
        return data
    found = batches(data)
    return found if isinstance(data, DataLoader) else Batches(on_device(batch, None) for batch in found)


def each_batch(data: Any, seed: int = 0) -> Iterator[Batch]:
    """One pass over `data`. A DataLoader shuffles by `seed`, and leaves the global random state alone."""
    if _is_batch(data):
        yield data
        return
    single_samples = isinstance(data, Dataset) and not isinstance(data, IterableDataset)
    if single_samples or isinstance(data, str | bytes) or not isinstance(data, Iterable):
        raise Error(f"data must be a batch, a list of batches or a DataLoader, not a {type(data).__name__}.")
    for batch in _with_private_generator(data, seed) if isinstance(data, DataLoader) else data:
        if not _is_batch(batch) and not (isinstance(batch, tuple | list) and batch and _is_batch(batch[0])):
            raise Error(f"A batch must be a tensor, a tuple of tensors or a dict, not a {type(batch).__name__}.")
        yield batch


def _is_batch(data: Any) -> bool:
    if isinstance(data, tuple | list):
        return bool(data) and not isinstance(data, Batches) and all(isinstance(item, torch.Tensor) for item in data)
    return isinstance(data, torch.Tensor | Mapping)


def _with_private_generator(loader: DataLoader[Any], seed: int) -> DataLoader[Any]:
    generator = torch.Generator().manual_seed(seed)

    def private(part: Any) -> Any:
        if not hasattr(part, "generator") and not hasattr(part, "sampler"):
            return part
        twin = copy.copy(part)
        fields = vars(twin)  # a DataLoader refuses these as attributes
        fields.update({name: private(fields[name]) for name in ("sampler", "batch_sampler") if name in fields})
        fields.update({"generator": generator} if "generator" in fields else {})
        fields.update({"_iterator": None} if "_iterator" in fields else {})
        return twin

    twin: DataLoader[Any] = private(loader)
    return twin


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def on_device(batch: Batch, device: torch.device | None) -> Batch:
    """A copy of the batch, so that a module that works in place does not change the user's."""
    if isinstance(batch, torch.Tensor):
        with devices.using(batch.device, device or batch.device):
            return batch.detach().to(device or batch.device, copy=True)
    if isinstance(batch, Mapping):
        return {key: on_device(value, device) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        items = [on_device(item, device) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    return batch


def as_float32(batch: Batch) -> Batch:
    """Cast a copy of a batch in place, for a float32 copy of the module."""
    for tensor in tensors_in(batch):
        if tensor.is_floating_point() and tensor.dtype != torch.float32:
            tensor.data = tensor.data.float()
    return batch


def device_of(module: nn.Module) -> torch.device:
    return next((parameter.device for parameter in module.parameters()), torch.device("cpu"))


def sample_count(batch: Batch) -> int:
    return next((len(tensor) for tensor in tensors_in(batch) if tensor.ndim), 1)


def inputs_of(batch: Batch) -> Any:
    """What the model is called with: the first item of a tuple, or else the whole batch."""
    return batch[0] if isinstance(batch, tuple | list) else batch


def forward(module: nn.Module, batch: Batch, *, checked: bool = True) -> Any:
    """Call a module with a batch's inputs, which are keyword arguments if they are a dict.

    `checked=False` is for timing a stand-in that has run before, since the check slows every operation a little.
    """
    inputs = inputs_of(batch)
    with fenced(module) if checked else nullcontext():
        return module(**inputs) if isinstance(inputs, Mapping) else module(inputs)


def main_output(output: Any) -> torch.Tensor:
    """The logits if there are any, or else the first float tensor that is not a loss."""
    logits = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    floats = [tensor for tensor in tensors_in(output if logits is None else logits) if tensor.is_floating_point()]
    if not floats:
        raise Error(f"The model returned a {type(output).__name__} with no floating-point tensor in it.")
    return next((tensor for tensor in floats if tensor.ndim), floats[0])


def classes_come_second(logits: torch.Tensor, target: torch.Tensor | None) -> bool:
    """The target's shape decides. Failing that, classes are second in an image or volume, and last in a sequence."""
    if target is not None:
        second, last = target.shape[1:] == logits.shape[2:], target.shape == logits.shape[:-1]
        if second != last:
            return second
    return logits.ndim > 3


def default_loss(module: nn.Module, batch: Batch) -> torch.Tensor:
    """The output's own loss, or else cross-entropy for integer targets and mean squared error for others."""
    output = forward(module, batch)
    own = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(own, torch.Tensor):
        return own
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise NoLoss("There is no loss to take. Give data targets, as (input, target) or as labels, or pass loss=.")
    predicted, target = main_output(output), batch[-1]
    predicted = predicted.to(torch.promote_types(predicted.dtype, torch.float32))
    if target.is_floating_point():
        return nn.functional.mse_loss(predicted, target.to(predicted.dtype).reshape(predicted.shape))
    if predicted.ndim > 2 and not classes_come_second(predicted, target):
        predicted, target = predicted.reshape(-1, predicted.shape[-1]), target.reshape(-1)
    return nn.functional.cross_entropy(predicted, target.long())


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turn a failure in the user's own code into an `Error` that says whose it was."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        if devices.is_out_of_memory(error):  # it must not pass for something that the model cannot do
            raise
        raise Error(f"{what} raised {type(error).__name__}: {error}") from error
