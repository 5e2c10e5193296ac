"""Timing models beside the dense one. Speed is never derived from MACs."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch
from torch import nn

from .. import progress
from ..errors import Error
from ..model.layer import is_in_files
from ..model.model import Model
from .batches import Batch, blaming, device_of, forward, on_device, tensors_in
from .runnable import ModelFile, Runnable, Stopwatch, opened
from .writing_speed import prompt_in, seconds_a_token

# A quick model runs several times in a round, since its first run shares the cores with the other's spinning threads.
_MIN_SECONDS, _MAX_REPEATS = 0.06, 25
_QUICK_SECONDS, _SLOW_SECONDS = 0.05, 5
# Whose turn it is, with 0 for the dense model. The turns are mixed so that a slow spell hits both. Where only one model
# can be open at a time, each change costs a copy and a warm-up, so there are fewer.
_TURNS, _FEW_CHANGES, _IF_SLOW = "0110011001", "0011111000", "0110"


@dataclass(frozen=True)
class Timing:
    """`speed` is the median of the rounds' ratios to the dense model in torch, and `spread` is half their range."""

    seconds: float
    speed: float
    spread: float
    #: What takes `seconds`: the largest batch, or a token that is written.
    unit: Literal["batch", "token"] = "batch"
    device: str = "the CPU"
    dense_device: str = "the CPU"

    @property
    def tokens_per_second(self) -> float | None:
        return 1 / self.seconds if self.unit == "token" else None

    @property
    def rate(self) -> str:
        if tokens := self.tokens_per_second:
            return f"{tokens:,.0f} tokens a second" if tokens >= 10 else f"{tokens:.2g} tokens a second"
        return (
            f"{1000 * self.seconds:,.0f} ms a batch" if self.seconds >= 1 else f"{1000 * self.seconds:.3g} ms a batch"
        )

    @property
    def where(self) -> str:
        other = "" if self.device == self.dense_device else f", and the dense model on {self.dense_device}"
        return f"on {self.device}{other}"


def largest_batch(data: Sequence[Batch]) -> Batch:
    return max(data, key=lambda each: sum(tensor.numel() for tensor in tensors_in(each)))


def why_not_timed(runnable: Runnable) -> str | None:
    return runnable.why_not_timed() if isinstance(runnable, ModelFile) else None


def timings(models: Sequence[Runnable], batch: Batch) -> list[Timing]:
    """Each beside the first, which is in torch. Models that write text are timed by that, if all of them can."""
    dense, *others = models
    assert isinstance(dense, Model)
    files = [each for each in others if isinstance(each, ModelFile)]
    if reason := next(filter(None, map(why_not_timed, files)), None):
        raise Error(reason)
    prompt = prompt_in(dense, batch) if all(each.writes for each in files) else None
    writer = next((each for each in files if each.writes), None)
    if writer and prompt is None:
        raise Error(f"{writer.path.name} is timed by writing text, which the models beside it cannot all do.")
    try:
        pairs = [_beside(dense, other, batch, prompt) for other in others or [dense]]
    except Error:
        if writer or prompt is None or _can_write(dense, prompt):
            raise
        pairs = [_beside(dense, other, batch, None) for other in others or [dense]]
    yardstick = replace(pairs[0][0], seconds=statistics.median(first.seconds for first, _ in pairs))
    return [yardstick, *(second for _, second in pairs)][: len(models)]


def _can_write(model: Model, prompt: list[int]) -> bool:
    """Its `generate` may need more than a prompt, such as a token to start with."""
    with suppress(Error), opened(model, timed=True) as module:
        return seconds_a_token(module, prompt) > 0
    return False


def _beside(dense: Model, other: Runnable, batch: Batch, prompt: list[int] | None) -> tuple[Timing, Timing]:
    """No more than two copies of the weights are in memory, of which the source may be one."""
    holds_both = all(map(is_in_files, dense.layers.values()))
    beside, times = next(iter(dense.layers.values())).device, (list[float](), list[float]())
    places, watches = ["", ""], dict[int, Stopwatch]()
    with ExitStack() as stack:

        def take_turn(who: int) -> None:
            if who not in watches:
                if not holds_both:
                    watches.clear()
                    stack.close()
                watches[who] = stack.enter_context(_stopwatch(other if who else dense, batch, prompt, beside))
            times[who].append(watches[who].seconds())
            places[who] = watches[who].device

        progress.report("Timing", 0)
        began = time.perf_counter()
        with progress.without_listener():  # a widget can pause its stand-ins between modules, which would be timed too
            take_turn(0)
        took = time.perf_counter() - began
        turns = (
            _IF_SLOW if took > 2 * _SLOW_SECONDS else _TURNS if holds_both or took < _QUICK_SECONDS else _FEW_CHANGES
        )
        for done, who in enumerate(turns[1:], 1):
            progress.report("Timing", done / len(turns))
            with progress.without_listener():
                take_turn(int(who))
    ratios = [first / second for first, second in zip(*times, strict=True)]
    first = Timing(statistics.median(times[0]), 1.0, 0.0, "token" if prompt else "batch", places[0], places[0])
    speed, spread = statistics.median(ratios), (max(ratios) - min(ratios)) / 2
    return first, replace(first, seconds=statistics.median(times[1]), speed=speed, spread=spread, device=places[1])


@contextmanager
def _stopwatch(runnable: Runnable, batch: Batch, prompt: list[int] | None, beside: torch.device) -> Iterator[Stopwatch]:
    """The model has had its warm-up."""
    if prompt and isinstance(runnable, ModelFile):
        with runnable.writing(prompt, beside) as watch:
            watch.seconds()
            yield watch
        return
    with opened(runnable, timed=True) as module:
        if prompt:
            seconds = partial(seconds_a_token, module, prompt)
            seconds()
        else:
            warm_up = _timed(module, batch, checked=True)
            seconds = partial(_median_time, module, batch, min(_MAX_REPEATS, int(_MIN_SECONDS / warm_up) + 1))
        yield Stopwatch(seconds, _device_name(device_of(module)))


def _median_time(module: nn.Module, batch: Batch, repeats: int) -> float:
    return statistics.median(_timed(module, batch) for _ in range(repeats))


def _timed(module: nn.Module, batch: Batch, *, checked: bool = False) -> float:
    device = device_of(module)
    batch = on_device(batch, device)
    if device.type == "cuda":  # the copy of the batch may still be under way
        torch.cuda.synchronize(device)
    began = time.perf_counter()
    with torch.no_grad(), blaming("The model's forward pass"):
        output = forward(module, batch, checked=checked)
    for tensor in tensors_in(output):
        tensor.flatten()[:1].cpu()  # a GPU has only finished once a result is read
    return time.perf_counter() - began


def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return "the CPU" if device.type == "cpu" else str(device)


_STEADY_SPREAD, _MAX_TIMINGS = 0.2, 3


def is_steady(timing: Timing) -> bool:
    return timing.spread <= _STEADY_SPREAD * timing.speed


def steadiest(time: Callable[[], Timing]) -> Timing:
    found = [time()]
    while len(found) < _MAX_TIMINGS and not is_steady(found[-1]):
        found.append(time())
    return min(found, key=lambda each: each.spread / each.speed)
