"""Keeping the browser's trait writes in order with its clicks and with the user's cells.

While the kernel is busy, ipywidgets holds trait updates back in the browser, but messages and cells queue at once. So
the browser numbers its writes and repeats them in its next message, and each is applied the first time that it arrives.
js/shared/writes.ts is the other end.
"""

from typing import TypedDict


class Numbers(TypedDict):
    """The number of one view's last write to each trait."""

    view: str
    traits: dict[str, int]


class WriteLog:
    def __init__(self) -> None:
        self._applied: dict[tuple[str, str], int] = {}

    def repeats(self, numbers: Numbers) -> set[str]:
        """The traits whose writes have arrived before. The others count as applied from now on."""
        found = set()
        for name, number in numbers["traits"].items():
            key = numbers["view"], name
            if number <= self._applied.get(key, 0):
                found.add(name)
            else:
                self._applied[key] = number
        return found
