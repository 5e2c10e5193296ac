"""Which rows a repair is fitted on, and which are set aside to check it."""

import math
import zlib
from collections.abc import Sequence

from ..model.layer import Layer
from ..running.batches import Batch, sample_count

_ONE_IN = 12
_MIN_BATCHES = 6
_MIN_PATCHES, _PATCHES_PER_INPUT = 8192, 6


class Sampling:
    """Whole batches are set aside, since the rows of one example are alike. Of a few batches, the end of each is."""

    def __init__(self, data: Sequence[Batch]) -> None:
        self.samples = max(1, sum(map(sample_count, data)))
        count = max(1, round(len(data) / _ONE_IN)) if len(data) >= _MIN_BATCHES else 0
        self._aside = {(2 * place + 1) * len(data) // (2 * count) for place in range(count)}

    def aside(self, batch: int, rows: int) -> int:
        """How many of a batch's last rows are set aside."""
        if self._aside:
            return rows if batch in self._aside else 0
        return math.ceil(rows / _ONE_IN) if rows > 1 or batch else 0

    def patches(self, layer: Layer, call: object) -> tuple[int, int]:
        """For a convolution: how many patches to take from each sample, and the seed that chooses them."""
        wanted = max(_MIN_PATCHES, _PATCHES_PER_INPUT * layer.layout.columns)
        return math.ceil(wanted / self.samples), zlib.crc32(repr(call).encode(errors="replace"))
