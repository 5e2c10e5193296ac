"""What a run of distillation will take, and the refusal of one that cannot fit."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import psutil
import torch
from torch import Tensor

from ...errors import Error, counted
from ...model.layer import Layer
from ...model.model import Model
from ...model.placing import as_a_whole, placement_of, work_device
from ...numerics import devices

_COPIES_IN_TRAINING = 6  # the gradient, Adam's two moments, the average, the best state and the one being checked


@dataclass(frozen=True, repr=False)
class DistillationCost:
    """What distilling a plan would take. It prints as a sentence.

    Attributes:
        bytes: The memory, at its peak.
        seconds_per_step: As timed on a few steps.
        seconds_to_prepare: Before the first step.
        examples: How many have been read so far. A long run reads more, if there are any.
    """

    bytes: int
    seconds_per_step: float
    seconds_to_prepare: float
    examples: int

    def __repr__(self) -> str:
        seconds = self.seconds_to_prepare + 1000 * self.seconds_per_step
        time = counted(math.ceil(seconds), "second") if seconds < 90 else counted(round(seconds / 60), "minute")
        memory = f"{self.bytes / 1e9:.1f} GB" if self.bytes > 1e9 else f"{math.ceil(self.bytes / 1e6)} MB"
        return f"Distilling for 1,000 steps takes about {time} and {memory} of memory."


def weight_bytes(dense: Model, student: Model, trained: Iterable[Layer]) -> int:
    return _in_float32([*dense.layers.values(), *student.layers.values()]) + training_bytes(trained)


def training_bytes(trained: Iterable[Layer]) -> int:
    return _COPIES_IN_TRAINING * _in_float32(trained)


def _in_float32(layers: Iterable[Layer]) -> int:
    return sum(each.size * max(4, each.dtype.itemsize) for each in layers)


def saved_bytes(run: Callable[[], object]) -> int:
    """Of the activations that a backward pass would need. None of them is kept meanwhile."""
    total = 0

    def count(tensor: Tensor) -> None:
        nonlocal total
        base = tensor if tensor._base is None else tensor._base
        total += 0 if isinstance(base, torch.nn.Parameter) else tensor.numel() * tensor.element_size()

    with torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing):
        run()
    return total


def check_room(dense: Model, needed: int) -> None:
    device = work_device(as_a_whole(dense))
    free = devices.free_bytes(device) if device.type == "cuda" else psutil.virtual_memory().available
    if needed > free and device.type == "cuda" and (placement := placement_of(dense)) and placement.is_chosen:
        raise torch.OutOfMemoryError  # the placement steps down, and the CPU trains
    if needed > free:
        raise Error(
            f"Distilling {dense.name} needs {needed / 1e9:,.1f} GB more memory on {device}, and {free / 1e9:,.1f} GB "
            "are free. Use shorter examples or smaller batches, remove more with the structured pattern, or leave "
            "distill out."
        )
