"""A result that is computed at its first use, and that stays out of pickles."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Once(Generic[T]):
    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute = compute
        self._lock = threading.Lock()
        self._result: list[T] = []

    def __call__(self) -> T:
        with self._lock:
            if not self._result:
                self._result.append(self._compute())
        return self._result[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Once, (self._compute,)
