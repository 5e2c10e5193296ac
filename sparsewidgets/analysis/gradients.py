"""For each weight, the gradient of the loss: what the gradient score needs."""

import warnings

import torch
from torch import nn

from .. import progress
from ..errors import Error
from ..model.model import Model
from ..model.placing import placement_of, work_device
from ..numerics import devices
from ..running.batches import blaming
from ..running.stand_in import stand_in
from ..tasks.task import Task

_LABEL = "Measuring gradients"
_WORTH_SAYING = 2 * 10**9  # bytes


def bytes_needed(model: Model) -> int:
    """The memory for a copy of the weights, one batch's gradients and their sums. Activations come on top."""
    return sum(each.size * (2 * each.dtype.itemsize + max(4, each.dtype.itemsize)) for each in model.layers.values())


def why_too_large(model: Model) -> str | None:
    device = work_device(model)
    if placement_of(model):  # if its device is too small, the pass is made on the CPU
        device = max(device, devices.CPU, key=devices.memory_bytes)
    if (needed := bytes_needed(model)) <= (total := devices.memory_bytes(device)):
        return None
    return (
        f"The gradient score needs {needed / 1e9:,.1f} GB for the weights and their gradients, and {device} has "
        f"{total / 1e9:,.1f} GB. Use the magnitude score, which needs no data, or a machine with more memory."
    )


def gradients(model: Model, task: Task) -> dict[str, torch.Tensor]:
    """Each layer's gradient, summed over the batches in at least float32. Layers without one are left out."""
    sums: dict[str, torch.Tensor] = {}
    label = _LABEL
    if (needed := bytes_needed(model)) > _WORTH_SAYING:
        size = f"{needed / 1e9:,.1f} GB"
        label = f"{_LABEL} in at least {size}"
        if progress.listener():
            progress.report(label)
        else:
            sentence = f"The gradient score needs {size} for the weights and their gradients, and more for activations."
            warnings.warn(sentence, stacklevel=2)
    with torch.inference_mode(False), torch.enable_grad(), stand_in(model) as module:
        for part in module.modules():
            if isinstance(part, nn.RNNBase):  # cuDNN has no backward pass in eval mode
                part.train().dropout = 0.0
        weights = {
            name: weight.requires_grad_()
            for name, weight in module.named_parameters(remove_duplicate=False)
            if name in model.layers and weight.is_floating_point()
        }
        for done, batch in enumerate(task.data):
            progress.report(label, done / len(task.data))
            with blaming("Taking the loss"):
                found = torch.autograd.grad(task.take_loss(module, batch), list(weights.values()), allow_unused=True)
            for name, gradient in zip(weights, found, strict=True):
                if gradient is not None:
                    wide = devices.for_work(gradient).to_dense().to(torch.promote_types(gradient.dtype, torch.float32))
                    sums[name] = sums[name] + wide if name in sums else wide
    if broken := next((name for name, gradient in sums.items() if not gradient.isfinite().all()), None):
        raise Error(f"The gradient of {broken!r} is NaN or infinite, so it ranks nothing. Check data and loss.")
    # They are as large as the weights and are kept, so a GPU gets them a chunk at a time.
    return {name: gradient.cpu() for name, gradient in sums.items()}
