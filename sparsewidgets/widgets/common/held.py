"""What a widget keeps only while it is open. Asking for it is the one check of whether the widget is closed."""

from typing import Generic, TypeVar

from ...errors import Error

T = TypeVar("T")


class Held(Generic[T]):
    def __init__(self, value: T, widget_name: str) -> None:
        #: None once the widget is closed.
        self.value: T | None = value
        self._widget_name = widget_name

    def get(self) -> T:
        if (value := self.value) is None:
            raise Error(f"This {self._widget_name} is closed. Make a new one.")
        return value

    def set(self, value: T) -> None:
        self.get()
        self.value = value

    def release(self) -> None:
        self.value = None
