"""Mapping work over a few threads, or over the workers of an executor."""

import contextvars
import operator
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, nullcontext
from functools import partial
from typing import Any, TypeVar

import torch

from .. import progress, turns
from ..workers import Workers, running_on
from . import arrays

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 8
_SECONDS_BETWEEN_CHECKS = 0.1
_SECONDS_BETWEEN_COUNTS = 2


def threads(workers: Workers | None = None) -> int:
    """How many items `each` works on at once."""
    if running_on.get():
        return 1
    if workers:
        return max(1, workers.threads())
    # A GPU runs in parallel by itself, and other threads would not share the caller's stream.
    on_gpu = not arrays.NUMPY_DEVICES or torch.cuda.is_initialized()
    return 1 if on_gpu else min(torch.get_num_threads(), MAX_THREADS)


def each(
    function: Callable[[T], R],
    items: Sequence[T],
    label: str,
    *,
    sizes: Sequence[int] | None = None,
    workers: Workers | None = None,
) -> Generator[R, None, None]:
    """`map`, in order, with progress by `sizes`. For `workers`, the function and the items must be picklable."""
    if workers and items and not running_on.get():
        results = _on_workers(function, items, workers)
    elif (count := min(threads(), len(items))) > 1:
        results = _on_threads(function, items, count)
    else:
        results = _here(function, items)
    sizes = sizes or [1] * len(items)
    done, total = 0, sum(sizes) or 1
    with closing(results):
        for size, result in zip(sizes, results, strict=True):
            progress.report(label, (done := done + size) / total)
            yield result


def both(first: Callable[[], T], second: Callable[[], R]) -> tuple[T, R]:
    """Call the two, side by side if there are threads for it."""
    if threads() == 1:
        return first(), second()
    works: list[Callable[[], Any]] = [first, second]
    one, other = _on_threads(operator.call, works, 2)
    return one, other


def batches(items: Sequence[T], sizes: Sequence[int], batch_size: float) -> list[list[T]]:
    """Neighbouring items, gathered until they reach that size."""
    gathered: list[list[T]] = []
    room = 0.0
    for item, size in zip(items, sizes, strict=True):
        if room <= 0:
            gathered.append([])
            room = batch_size
        gathered[-1].append(item)
        room -= size
    return gathered


def _here(function: Callable[[T], R], items: Sequence[T]) -> Generator[R, None, None]:
    for item in items:
        with progress.quietly() if len(items) > 1 else nullcontext():
            result = function(item)
        yield result


def _on_threads(function: Callable[[T], R], items: Sequence[T], count: int) -> Generator[R, None, None]:
    pool, given_up = ThreadPoolExecutor(count, "sparsewidgets"), threading.Event()

    def stop_if_given_up(label: str, done: float | None) -> None:
        if given_up.is_set():
            raise progress.Cancelled

    def task(item: T) -> R:
        running_on.set("thread")
        with progress.listening(stop_if_given_up):
            return function(item)

    try:
        for future in _ahead(lambda item: pool.submit(contextvars.Context().run, task, item), items, 2 * count):
            yield future.result()
    finally:
        given_up.set()
        with turns.waiting():
            pool.shutdown(cancel_futures=True)


def _on_workers(function: Callable[[T], R], items: Sequence[T], workers: Workers) -> Generator[R, None, None]:
    # More wait than run, so that one slow task does not leave the other workers idle.
    most = 4 * max(workers.threads(), 2)
    with closing(_ahead(partial(workers.submit, function), items, most, _WorkerWatch(workers).check)) as finished:
        yield from map(workers.result, finished)


class _WorkerWatch:
    """Says when no worker is left. The work goes on waiting, since a cluster may start its workers on demand."""

    def __init__(self, workers: Workers) -> None:
        self._workers, self._counted_at, self._has_said = workers, time.monotonic(), False

    def check(self) -> None:
        progress.check()
        if time.monotonic() - self._counted_at < _SECONDS_BETWEEN_COUNTS:
            return
        is_empty, self._counted_at = not self._workers.threads(), time.monotonic()
        if is_empty and progress.listener():
            progress.report("Waiting for a worker")
        elif is_empty and not self._has_said:
            # With the time in it, Python does not hide the warning when it comes a second time.
            warnings.warn(
                f"At {time.strftime('%X')}, the Dask cluster has no worker, and the work waits for one. Start one with "
                "`dask worker`, or interrupt this and load the model without executor=.",
                stacklevel=1,
            )
        self._has_said = is_empty


def _ahead(
    submit: Callable[[T], Future[R]], items: Sequence[T], max_running: int, check: Callable[[], None] = progress.check
) -> Generator[Future[R], None, None]:
    """Finished futures, in order. Only a few are started ahead, so that the work pauses when the caller does."""
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(submit(item))
            yield from _finished(running, max_running - 1, check)
        yield from _finished(running, 0, check)
    finally:
        for future in running:
            future.cancel()


def _finished(running: deque[Future[Any]], leaving: int, check: Callable[[], None]) -> Iterator[Future[Any]]:
    while len(running) > leaving:
        while not running[0].done():
            check()
            with turns.waiting():
                wait([running[0]], _SECONDS_BETWEEN_CHECKS)
        yield running.popleft()
