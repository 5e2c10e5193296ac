"""Taking turns on a device that only one thread may use at a time.

A thread gives its turn up whenever it waits for another, so no two can wait for each other.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_changed = threading.Condition()
_queue: deque[int] = deque()  # of threads. The first has the turn
_thread = threading.local()


def has_turn() -> bool:
    return getattr(_thread, "depth", 0) > 0


def take() -> None:
    """Wait for the turn. A thread that has it may take it again, and gives it back as often."""
    if has_turn():
        _thread.depth += 1
        return
    with _changed:
        _queue.append(me := threading.get_ident())
        try:
            _changed.wait_for(lambda: _queue[0] == me)
        except BaseException:  # such as an interrupt
            _queue.remove(me)
            _changed.notify_all()
            raise
    _thread.depth = 1


def give_back() -> None:
    if not has_turn():  # an interrupt came while it was waiting to go on
        return
    _thread.depth -= 1
    if not _thread.depth:
        with _changed:
            _queue.popleft()
            _changed.notify_all()


@contextmanager
def waiting() -> Iterator[None]:
    """Around anything that blocks. Others may use the device meanwhile."""
    if not has_turn():
        yield
        return
    depth, _thread.depth = _thread.depth, 1
    give_back()
    try:
        yield
    finally:
        take()
        _thread.depth = depth


class Lock:
    """A re-entrant lock for code that may use the device. Its holder could be waiting for the caller's turn."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        acquired = self._lock.acquire(blocking=False)
        if acquired:
            return
        try:
            with waiting():
                acquired = self._lock.acquire()
        except BaseException:
            if acquired:
                self._lock.release()
            raise

    def __exit__(self, *error: object) -> None:
        self._lock.release()


class Once(Generic[T]):
    """A slow result that one thread works out while others wait. Work that fails or is cancelled leaves it empty."""

    def __init__(self) -> None:
        self._lock, self._results = Lock(), list[T]()

    @property
    def result(self) -> T | None:
        return self._results[0] if self._results else None

    @property
    def is_done(self) -> bool:
        return bool(self._results)

    def get(self, make: Callable[[], T]) -> T:
        with self._lock:
            if not self._results:
                self._results.append(make())
        return self._results[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Once, ()  # another process works it out for itself


def lazily(make: Callable[[], T]) -> Callable[[], T]:
    """A function that calls `make` at its first use only."""
    return partial(Once[T]().get, make)
