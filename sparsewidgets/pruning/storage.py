"""What a pruned model takes up in each format, indexes included. Zeros alone save nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..checkpoints.export_layout import compact_header_size, needed_extras
from ..model.layer import Layer
from ..model.lazy_tensors import without_reading
from ..model.model import Model
from ..numerics.arrays import Ints

INDEX_BYTES = 4


@dataclass(frozen=True)
class Format:
    """A layer is stored dense until it has lost `least` weights. Then it takes `fixed + per_kept × kept` bytes."""

    rest: int  # everything but the selected layers
    least: Ints
    fixed: Ints
    per_kept: Ints


class Storage:
    def __init__(self, model: Model, layers: Sequence[Layer], pattern: str) -> None:
        self.sizes = np.array([layer.size for layer in layers])
        self.item_bytes = items = np.array([layer.dtype.itemsize for layer in layers])
        parameters = sum(layer.size * layer.dtype.itemsize for layer in model.layers.values())
        extras = sum(tensor.nbytes for tensor in without_reading(needed_extras(model)).values())
        rest = parameters - int(self.sizes @ items) + extras
        ones, bits = np.ones_like(items), np.array([math.ceil(layer.size / 8) for layer in layers])
        row_starts = np.array([(layer.layout.outputs + 1) * INDEX_BYTES for layer in layers])
        self.formats = {
            "dense": Format(rest, self.sizes + 1, 0 * ones, items),
            # With its header, this is the size of the compact file to the byte.
            "bitmask": Format(rest + compact_header_size(model, layers), ones, bits, items),
            "CSR": Format(rest, ones, row_starts, items + INDEX_BYTES),
        }
        if pattern == "2:4":
            # Half the values, and two bits of position for each.
            self.formats["2:4"] = Format(rest, self.sizes // 2, self.sizes // 2 * items + bits, 0 * ones)

    def bytes(self, counts: Ints) -> dict[str, int]:
        dense, kept = self.sizes * self.item_bytes, self.sizes - counts
        return {
            name: each.rest + int(np.where(counts >= each.least, each.fixed + each.per_kept * kept, dense).sum())
            for name, each in self.formats.items()
        }
