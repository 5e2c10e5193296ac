"""A slow result, such as a repair, that the plans of one ranking share for as long as any of them holds it."""

from collections.abc import Callable
from typing import Generic, TypeVar

from .. import turns

T = TypeVar("T")


class Shared(Generic[T]):
    """Work that fails or is cancelled leaves it empty."""

    def __init__(self) -> None:
        self.result: T | None = None
        self._lock = turns.Lock()

    def get(self, make: Callable[[], T]) -> tuple[T, bool]:
        """The result, and whether this call made it."""
        with self._lock:
            if self.result is not None:
                return self.result, False
            self.result = make()
            return self.result, True
