"""Timing models beside each other. Speed is never derived from MACs."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import nn

from .. import progress
from .batches import Batch, blaming, device_of, forward, on_device, tensors_in
from .runnable import Runnable, opened

_ROUNDS, _ROUNDS_IF_SLOW, _SLOW_SECONDS = 5, 2, 5
_MIN_SECONDS, _MAX_REPEATS = 0.01, 50  # a tiny model runs several times in a round, to rise above the clock's noise


@dataclass(frozen=True)
class Timing:
    """`speed` is the median of the rounds' ratios to the first model, and `spread` is half their range."""

    seconds: float
    speed: float
    spread: float


def largest_batch(data: Sequence[Batch]) -> Batch:
    return max(data, key=lambda each: sum(tensor.numel() for tensor in tensors_in(each)))


def timings(models: Sequence[Runnable], batch: Batch) -> list[Timing]:
    """The models take turns, after a warm-up, so that a slow spell hits all."""
    with ExitStack() as stack:
        progress.report("Timing", 0)
        # A widget's stand-ins can be paused between modules, which would be timed too.
        with progress.without_listener():
            modules = [stack.enter_context(opened(model, timed=True)) for model in models]
        warm_ups = [_timed(module, batch, 1, checked=True) for module in modules]
        repeats, rounds = min(_MAX_REPEATS, int(_MIN_SECONDS / min(warm_ups)) + 1), []
        for done in range(count := _ROUNDS if max(warm_ups) < _SLOW_SECONDS else _ROUNDS_IF_SLOW):
            progress.report("Timing", (done + 1) / (count + 1))
            rounds.append([_timed(module, batch, repeats) for module in modules])
    found = []
    for own in zip(*rounds, strict=True):
        ratios = [times[0] / seconds for times, seconds in zip(rounds, own, strict=True)]
        found.append(Timing(statistics.median(own), statistics.median(ratios), (max(ratios) - min(ratios)) / 2))
    return found


def _timed(module: nn.Module, batch: Batch, repeats: int, *, checked: bool = False) -> float:
    batch, began = on_device(batch, device_of(module)), time.perf_counter()
    with torch.no_grad(), progress.without_listener(), blaming("The model's forward pass"):
        for _ in range(repeats):
            output = forward(module, batch, checked=checked)
    for tensor in tensors_in(output):
        tensor.flatten()[:1].cpu()  # a GPU has only finished once a result is read
    return (time.perf_counter() - began) / repeats


_STEADY_SPREAD, _MAX_TIMINGS = 0.2, 3


def is_steady(timing: Timing) -> bool:
    return timing.spread <= _STEADY_SPREAD * timing.speed


def steadiest(time: Callable[[], Timing]) -> Timing:
    found = [time()]
    while len(found) < _MAX_TIMINGS and not is_steady(found[-1]):
        found.append(time())
    return min(found, key=lambda each: each.spread / each.speed)
