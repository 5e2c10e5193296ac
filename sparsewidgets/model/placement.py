"""The device that does the work on a model, and what happens when that device turns out not to be up to it."""

import gc
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import torch

from .. import progress
from ..errors import Error
from ..numerics import devices

T = TypeVar("T")

# What torch says of mixed devices, of numpy on a GPU, and of an operation without a kernel there.
_ABOUT_THE_GPU = re.compile(r"cuda|cudnn|cublas|cusolver|same device", re.IGNORECASE)
_guarded: ContextVar[tuple["Placement", ...]] = ContextVar("sparsewidgets_guarded", default=())


class Placement:
    """The layers of a model share one, and so do the models that are made from it. It only ever steps down.

    The steps are the whole model on the device, then a block at a time, and then the CPU if the choice was ours.
    """

    def __init__(self, device: torch.device, *, by_blocks: bool = False, is_chosen: bool = False) -> None:
        self.device, self.by_blocks, self.is_chosen = device, by_blocks, is_chosen
        self.note = ""  # a sentence on why the work is not all on the GPU
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Placement, (devices.CPU if self.is_chosen else self.device,)  # another machine may have no GPU

    def attempt(self, work: Callable[[], T]) -> T:
        """Do the work, and do it again a step down if the device fails it. It must be safe to repeat.

        Only the outermost call does that, so that no work goes on with tensors from before the step.
        """
        if self.device.type == "cpu" or self in _guarded.get():
            return work()
        token = _guarded.set((*_guarded.get(), self))
        try:
            while True:
                before = self.device, self.by_blocks
                try:
                    return work()
                except Exception as error:
                    with self._lock:
                        # Another thread may have stepped down in the middle of this work.
                        if before == (self.device, self.by_blocks) and not self._step_down(error):
                            raise
                gc.collect()  # stand-ins refer to themselves
                with suppress(RuntimeError):  # after some faults, CUDA refuses every call
                    torch.cuda.empty_cache()
        finally:
            _guarded.reset(token)

    def _step_down(self, error: Exception) -> bool:
        if self.device.type == "cpu":
            return False
        causes = [each for each in _causes(error) if not isinstance(each, Error)]
        is_full = any(map(devices.is_out_of_memory, causes))
        if is_full and not self.by_blocks:
            self.by_blocks = True
            self.note = f"{self.device} ran out of memory, so the work goes on there a block at a time."
        elif is_full and not self.is_chosen:
            raise Error(
                f"{self.device} ran out of memory, even with one block of the model at a time. Free some of it, use "
                "smaller batches, or pass device='cpu'."
            ) from error
        elif is_full:
            self._to_cpu(f"{self.device} ran out of memory")
        elif self.is_chosen and (cause := next((each for each in causes if _ABOUT_THE_GPU.search(str(each))), None)):
            self._to_cpu(f"Something does not run on {self.device} ({str(cause).splitlines()[0]:.200})")
        else:
            return False
        return True

    def _to_cpu(self, reason: str) -> None:
        self.device, self.by_blocks, self.note = devices.CPU, False, f"{reason}, so the CPU takes over."
        if not progress.listener():  # a widget shows the note
            warnings.warn(self.note, stacklevel=1)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
