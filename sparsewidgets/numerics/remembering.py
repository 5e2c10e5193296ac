"""Keys that are slow to make, kept from one pass of a ranking to the next in about half their size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Array
from .quantiles import Chunk

MAX_REMEMBERED = 2**27  # keys, at 2 bytes each


def remembered(chunk: Chunk) -> Chunk:
    """Cache a chunk of sorted 32-bit keys, with their upper halves as run lengths. A GPU makes its keys anew."""
    packed: list[NDArray[Any]] = []

    def keys() -> Array:
        if packed:
            uppers, lengths, lowers = packed
            unpacked = np.repeat(uppers << 16, lengths)
            unpacked |= lowers
            return unpacked
        made = chunk()
        if isinstance(made, np.ndarray):
            uppers = made >> 16
            starts = np.append(0, np.flatnonzero(uppers[1:] != uppers[:-1]) + 1)
            packed[:] = uppers[starts], np.diff(starts, append=len(made)), made.astype(np.uint16)
        return made

    return keys
