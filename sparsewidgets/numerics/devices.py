"""Apple's GPUs, which can abort the process when two threads use them, and which lack float64 and 8-bit floats.

So only the model itself runs there, one thread at a time. All other array work is done on the CPU.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from .. import turns

_LIMITED = ("mps",)


def work_device(device: torch.device) -> torch.device:
    """Where array work is done on values that are on this device."""
    return torch.device("cpu") if device.type in _LIMITED else device


@contextmanager
def using(*devices: torch.device) -> Iterator[None]:
    """The context for anything that computes on these devices, or copies to or from them."""
    if not any(device.type in _LIMITED for device in devices):
        yield
        return
    turns.take()
    try:
        yield
    finally:
        turns.give_back()


def moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    if tensor.device == device:
        return tensor
    with using(tensor.device, device):
        return tensor.to(device)


def for_work(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself, or a copy on the CPU."""
    return moved(tensor, work_device(tensor.device))


def memory_bytes(device: torch.device) -> int:
    """All that the device has, whether or not it is in use."""
    return int(torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total)
