"""A tensor's magnitudes, counted once so that any format and any power of two as a factor is a look-up."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike

from ...numerics.formats import FORMATS, limits

_CHUNK = 1 << 20
_LOWEST_EXPONENT, _EXPONENTS = -148, 277
# Each octave is cut wherever a format's limit can fall in it.
_CUTS = np.unique([0.5, *(math.frexp(limit)[0] for name in FORMATS for limit in limits(name))]).astype(np.float32)
_BINS = _EXPONENTS * len(_CUTS)
# Attention masks hold -inf or the lowest float, and are made anew for each format.
_MASKED = -1e38


class Census:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.count, self.not_finite, self.largest = tensor.numel(), 0, 0.0
        counts, sums = np.zeros(_BINS, np.int64), np.zeros(_BINS)
        for part in tensor.detach().to_dense().flatten().split(_CHUNK):
            values = part.cpu().float().numpy()
            sizes = np.abs(values[(values != 0) & ~(values <= _MASKED)])
            if not (finite := np.isfinite(sizes)).all():
                self.not_finite, sizes = self.not_finite + int((~finite).sum()), sizes[finite]
            mantissas, bins = np.frexp(sizes)
            bins = (bins - _LOWEST_EXPONENT) * len(_CUTS)
            for cut in _CUTS[1:]:
                bins += mantissas >= cut
            counts += np.bincount(bins, minlength=_BINS)
            sums += np.bincount(bins, sizes, _BINS)
            self.largest = max(self.largest, float(sizes.max(initial=0)))
        self.largest = math.inf if self.not_finite else self.largest
        self._below, self._sum_below = np.r_[0, np.cumsum(counts)], np.r_[0, np.cumsum(sums)]

    def overflowed(self, format: str, octaves: ArrayLike) -> np.ndarray:
        """The share of the values that overflow when they are multiplied by 2 to the power of each of `octaves`."""
        over = self._below[-1] - self._below[_bin(limits(format).overflow, octaves)] + self.not_finite
        return np.asarray(over / max(self.count, 1))

    def lost(self, format: str, octaves: ArrayLike) -> np.ndarray:
        return np.asarray(self._below[_bin(limits(format).kept, octaves)] / max(self.count, 1))

    def lost_magnitude(self, format: str, octaves: ArrayLike) -> np.ndarray:
        """The share of the sum of all magnitudes that the lost values make up."""
        return np.asarray(self._sum_below[_bin(limits(format).kept, octaves)] / (self._sum_below[-1] or 1))

    def octave_at(self, share: float) -> float:
        """About where so large a share of the nonzero values lies below. NaN if all are zero."""
        if not self._below[-1]:
            return math.nan
        exponent, cut = divmod(int(np.searchsorted(self._below, share * self._below[-1])) - 1, len(_CUTS))
        return exponent + _LOWEST_EXPONENT + math.log2(_CUTS[cut])


def _bin(limit: float, octaves: ArrayLike) -> np.ndarray:
    mantissa, exponent = math.frexp(limit)
    first = (exponent - np.asarray(octaves) - _LOWEST_EXPONENT) * len(_CUTS) + np.searchsorted(_CUTS, mantissa)
    return np.asarray(np.clip(first, 0, _BINS))
