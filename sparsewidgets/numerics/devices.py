"""The devices that there are, their memory, and what each needs.

Apple's GPUs can abort the process when two threads use them, and they lack float64 and 8-bit floats. So only the
model itself runs there, one thread at a time. All other array work is done on the CPU.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import psutil
import torch

from .. import turns
from ..errors import Error

Device = str | torch.device | None

CPU = torch.device("cpu")
_LIMITED = ("mps",)


def checked(device: Device) -> torch.device | None:
    """The user's `device`, with its index, because "cuda" alone means whichever GPU a thread has chosen."""
    if device is None:
        return None
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise Error(f"Unknown device {device!r}. Use 'cpu', 'cuda' or 'cuda:1', for example.") from error
    if parsed.type == "cuda" and not torch.cuda.is_available():
        raise Error(f"device={device!r} needs a CUDA GPU, and torch finds none. Leave device out to use the CPU.")
    if parsed.type == "cuda" and (parsed.index or 0) >= (count := torch.cuda.device_count()):
        raise Error(f"There is no device {device!r}. The last GPU that torch finds is 'cuda:{count - 1}'.")
    try:
        with using(parsed):
            (probe := torch.zeros(1, device=parsed)).item()
    except Exception as error:
        problem = "has no free memory" if is_out_of_memory(error) else "is not one that torch can compute on here"
        raise Error(f"The device {device!r} {problem}. Pass device='cpu'.") from error
    return probe.device


def default_gpu() -> torch.device | None:
    """The current CUDA GPU, if torch can compute on it. One that is too old or too full is listed all the same."""
    with suppress(Error):
        return checked("cuda")
    return None


def work_device(device: torch.device) -> torch.device:
    """Where array work is done on values that are on this device."""
    return CPU if device.type in _LIMITED else device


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


@cache
def cpu_has_bf16() -> bool:
    """Whether the processor has instructions for it. torch has no public way to ask."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)())


def memory_bytes(device: torch.device) -> int:
    """All that the device has, whether or not it is in use."""
    return int(torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total)


def free_bytes(gpu: torch.device) -> int:
    """What nothing uses on a CUDA GPU. The driver counts torch's cache as used."""
    return torch.cuda.mem_get_info(gpu)[0] + torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)


def is_out_of_memory(error: BaseException) -> bool:
    """The driver and CUDA's libraries say so in a plain RuntimeError."""
    said = isinstance(error, RuntimeError) and any(each in str(error) for each in ("out of memory", "ALLOC_FAILED"))
    return said or isinstance(error, torch.OutOfMemoryError)
