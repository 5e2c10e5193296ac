"""One forward and backward pass of the dense model, without labels, which shows the readers their rows."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .. import progress
from ..errors import Error
from ..model.model import Model
from ..model.placing import as_a_whole, on_cpu, work_device
from ..numerics import devices
from ..running.batches import Batch, as_float32, blaming, device_of, on_device, tensors_in
from ..running.blocks.uses import Use, find_use
from ..running.blocks.weights import Weights, empty_stand_in
from ..running.products import Operation, intercepting
from ..tasks.kinds.base import TaskKind
from .imitation import outputs_of
from .moments import Sampling, is_too_wide
from .readers import ReaderRows

# Each is one product, whose result is returned in its own order.
_PRODUCTS = {
    *(nn.functional.linear, torch.addmm, torch.conv1d, torch.conv2d, torch.conv3d),
    *(torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d),
}
_SHARE_FOR_WEIGHTS, _SHARE_FOR_ACTIVATIONS = 0.4, 0.25  # of the device's memory


def where_it_fits(model: Model, readers: Collection[str]) -> list[Model]:
    """The model on each device that holds all weights and all covariances at once, the quickest first.

    The CPU comes before a pass without gradients, so that a small GPU gives no worse a result than none. The memory
    that is free now would make results vary, so it plays no part.
    """
    layouts = [model.layers[name].layout for name in readers]
    values = model.total_parameters + sum(each.columns**2 + each.outputs**2 for each in layouts)
    if any(map(is_too_wide, layouts)):
        return []
    places = {work_device(each): each for each in (as_a_whole(model), on_cpu(model))}
    return [each for each in places.values() if 4 * values <= _SHARE_FOR_WEIGHTS * _memory(each)]


def gather_with_gradients(
    model: Model, readers: Mapping[str, ReaderRows], data: Sequence[Batch], kind: TaskKind | None
) -> None:
    """It raises if the model has no backward pass, or if a batch needs too much memory for one."""
    sampling, generator = Sampling(data), torch.Generator().manual_seed(0)
    with empty_stand_in(model) as weights:
        weights.load_widened()
        is_single = all(each.dtype != torch.float64 for each in weights.parameters.values())
        for number, batch in enumerate(data):
            progress.report("Measuring what matters", number / len(data))
            batch, watcher = on_device(batch, device_of(weights.module)), _Watcher(weights, readers, sampling, number)
            with torch.enable_grad(), blaming("The model's backward pass"):
                with _limited_to(_SHARE_FOR_ACTIVATIONS * _memory(model)), watcher:
                    outputs = outputs_of(weights.module, as_float32(batch) if is_single else batch, kind)
                outputs = [each for each in outputs if each.rows.requires_grad]
                directions = [each.direction(generator) for each in outputs]
                torch.autograd.grad([each.rows for each in outputs], watcher.anchor, directions)
            del outputs, directions
            while watcher.calls:
                call = watcher.calls.pop()
                if call.gradients is not None:
                    aside = sampling.aside(number, call.inputs.shape[1])
                    readers[call.name].add(call.inputs, call.gradients, aside, call.stand_for)
        weights.keep_only(())


@dataclass
class _Call:
    name: str
    inputs: Tensor
    stand_for: float
    gradients: Tensor | None = None


class _Watcher(TorchFunctionMode):
    """Notes each reader's inputs, and adds a zero that needs a gradient to its result. No weight needs one."""

    def __init__(self, weights: Weights, readers: Collection[str], sampling: Sampling, batch: int) -> None:
        super().__init__()
        self._weights, self._sampling, self._batch = weights, sampling, batch
        self._readers = {id(weights.parameters[name]) for name in readers}
        self.anchor, self.calls = torch.zeros((), device=device_of(weights.module), requires_grad=True), list[_Call]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, found = kwargs or {}, list[tuple[Use, torch.Size]]()
        if func not in _PRODUCTS or self._readers.isdisjoint(map(id, tensors_in([args, kwargs]))):
            return func(*args, **kwargs)
        with intercepting(partial(self._handle, found)):
            result = func(*args, **kwargs)
        if len(found) != 1 or not torch.is_grad_enabled():
            return result
        ((use, shape),) = found
        patches = self._sampling.patches(use.layer, (self._batch, use.layer.name))
        with torch.no_grad():
            (inputs,) = use.inputs(*patches).values()
            inputs = devices.for_work(inputs.detach()).to(torch.float32, copy=True)
        if not inputs.numel():
            return result
        call = _Call(use.layer.name, inputs, result.numel() / use.layer.layout.outputs / inputs.shape[1])
        self.calls.append(call)

        def note(gradient: Tensor) -> None:
            (call.gradients,) = use.like_outputs(gradient.reshape(shape), *patches).values()

        result = result + self.anchor
        result.register_hook(note)
        return result

    def _handle(self, found: list[tuple[Use, torch.Size]], operation: Operation) -> Any:
        result = operation.run()
        if use := find_use(operation, self._weights):
            found.append((use, result.shape))
        return result


def _limited_to(room: float) -> AbstractContextManager[object]:
    """Raise before the activations that a backward pass keeps take more than so many bytes."""

    def pack(tensor: Tensor) -> tuple[Tensor, int]:
        nonlocal room
        room -= tensor.nbytes if tensor.requires_grad else 0
        if room < 0:
            raise Error("A batch needs too much memory for a backward pass.")
        return tensor.detach(), tensor._version

    def unpack(packed: tuple[Tensor, int]) -> Tensor:
        tensor, version = packed
        if tensor._version != version:  # torch leaves this check out for a tensor that was packed
            raise Error("The model overwrites a tensor that its backward pass needs.")
        return tensor

    return torch.autograd.graph.saved_tensors_hooks(pack, unpack)


def _memory(model: Model) -> int:
    return devices.memory_bytes(work_device(model))
