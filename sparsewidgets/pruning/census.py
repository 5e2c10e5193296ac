"""The first pass over a layer, which every ranking needs."""

from dataclasses import dataclass

import torch

from ..analysis.calibration import Calibration
from ..model.layer import FOR_LIGHT_WORK, Layer
from ..numerics import arrays
from ..numerics.keys import KeyCounts, common_dtype, infinity_key, key_bits, to_keys


@dataclass(frozen=True)
class Census:
    zeros: int
    nonfinite: int
    dtype: torch.dtype  # of its keys
    counted: KeyCounts | None = None  # for keys of 16 bits, which then need no second pass to be ranked


def known_censuses(calibration: Calibration) -> dict[str, Census]:
    """The censuses so far, by layer. Every ranking of the model adds to them."""
    return calibration.once("censuses", dict)


def census(layer: Layer) -> Census:
    dtype = common_dtype([layer.dtype])
    chunks, infinity = (to_keys(chunk.to(dtype)) for chunk in layer.chunks(FOR_LIGHT_WORK)), infinity_key(dtype)
    if dtype.itemsize == 2:
        counted = KeyCounts.of(chunks, key_bits(dtype))
        zeros, nonfinite = (int(counted.counts[which].sum()) for which in (counted.keys == 0, counted.keys >= infinity))
        return Census(zeros, nonfinite, dtype, counted)
    zeros = nonfinite = 0
    for keys in chunks:
        zeros += arrays.count_true(keys == 0) if keys.min() == 0 else 0
        nonfinite += arrays.count_true(keys >= infinity) if keys.max() >= infinity else 0
    return Census(zeros, nonfinite, dtype)
