"""Plain figures about one tensor's values."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from . import arrays


@dataclass
class Statistics:
    """`min`, `max`, `mean` and `std` (of the population) are those of the finite values."""

    zeros: int = 0
    nans: int = 0
    infs: int = 0
    min: float = math.nan
    max: float = math.nan
    mean: float = math.nan
    std: float = math.nan


@np.errstate(over="ignore", invalid="ignore")
def statistics(parts: Iterable[torch.Tensor]) -> Statistics:
    found = Statistics()
    count, mean, spread = 0, 0.0, 0.0
    for part in parts:
        values = arrays.numbers(part)
        found.zeros += arrays.count_true(values == 0)
        low, high = float(values.min()), float(values.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            found.nans += arrays.count_nans(values)
            found.infs += arrays.count_true(arrays.magnitudes(values) == math.inf)
            values = arrays.finite(values)
            if not len(values):
                continue
            low, high = float(values.min()), float(values.max())
        found.min, found.max = min(low, found.min), max(high, found.max)
        # Chunks are merged by their own means (Chan's method): a sum of raw squares would cancel.
        centred = arrays.doubles(values)
        own_mean = float(centred.mean())
        centred -= own_mean
        centred *= centred
        shift, merged = own_mean - mean, count + len(values)
        spread += float(centred.sum()) + shift * shift * (count * len(values) / merged)
        mean, count = mean + shift * (len(values) / merged), merged
    if count:
        found.mean, found.std = mean, math.sqrt(spread / count)
    return found
