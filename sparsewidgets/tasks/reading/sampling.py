"""A seeded sample of a whole source, in one pass and in bounded memory."""

import heapq
import random
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ... import progress

MAX_ROWS = 50_000
MAX_BYTES = 64 * 2**20  # of memory, so a sample of long rows has fewer
_CHECK_EVERY = 1024

Raw = TypeVar("Raw")
Made = TypeVar("Made")


def sampled(items: Iterable[Raw], make: Callable[[int, Raw], Made], seed: int) -> tuple[list[Made], int]:
    """The sample in the order of the items, and how many items there are. `make` gets an item after its place.

    Each item draws a lot, and those with the lowest lots stay. So most items of a large source are never made.
    """
    draw = random.Random(f"sample {seed}").random
    kept: list[tuple[float, int, int, Made]] = []
    place, size, highest = -1, 0, 1.0
    for place, item in enumerate(items):
        if not place % _CHECK_EVERY:
            progress.check()
        if (lot := draw()) < highest:
            made = make(place, item)
            heapq.heappush(kept, (-lot, place, own := _size(made), made))
            size += own
            while len(kept) > MAX_ROWS or (size > MAX_BYTES and len(kept) > 1):
                dropped = heapq.heappop(kept)
                highest, size = -dropped[0], size - dropped[2]
    return [entry[3] for entry in sorted(kept, key=lambda entry: entry[1])], place + 1


def chosen(total: int, seed: int) -> list[int]:
    """The places to fetch from a source that knows its length."""
    return sorted(random.Random(f"places {seed}").sample(range(total), min(total, MAX_ROWS)))


def _size(value: Any) -> int:
    size, waiting = 0, [value]
    while waiting:
        value = waiting.pop()
        size += sys.getsizeof(value)
        if isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, list | tuple):
            waiting += value
        elif hasattr(value, "getbands"):
            size += value.width * value.height * len(value.getbands())
    return size
