"""The scales of GGUF's grids, one for each block of a matrix. They are fp16 values, held in float32."""

import torch
from torch import Tensor

from .. import progress
from ..numerics.precisions import BlockPrecision

_SMALLEST = 2.0**-24  # in fp16. A scale of 0 could not be divided by
_WEIGHTS_AT_ONCE = 2**17  # on a CPU, so that the trials stay in its cache
# Where a block's largest weight is tried, as multiples of the grid's lowest level and of its highest.
_TRIALS = (0.88, 0.94, 1, 1.06, 1.12, 1.2), (0.94, 1, 1.06, 1.12)


def widest(matrix: Tensor, precision: BlockPrecision) -> Tensor:
    """Those that put each block's largest weight on the lowest level, which lies furthest from 0."""
    return _storable(_peaks(matrix.unflatten(-1, (-1, precision.groups[0]))) / precision.ends[0])


def fitted(matrix: Tensor, costs: Tensor | None, precision: BlockPrecision) -> Tensor:
    """Those with the least squared error, of some that are tried. `costs` say how much each input's error counts."""
    blocks = matrix.unflatten(-1, (-1, precision.groups[0]))
    costs = (matrix.new_ones(matrix.shape[-1]) if costs is None else costs).unflatten(-1, blocks.shape[-2:])
    rows = max(1, _WEIGHTS_AT_ONCE // matrix.shape[-1]) if matrix.is_cpu else matrix.shape[-2]
    return _storable(torch.cat([_best_trial(part, costs, precision) for part in blocks.split(rows, -3)], -2))


def _best_trial(blocks: Tensor, costs: Tensor, precision: BlockPrecision) -> Tensor:
    """A trial chooses the levels, and least squares then gives the scale for those."""
    progress.check()
    peaks = _peaks(blocks)
    relative = (blocks / peaks[..., None]).nan_to_num_()
    best, most = peaks / precision.ends[0], torch.zeros_like(peaks)
    for end, factors in zip(precision.ends, _TRIALS, strict=True):
        for factor in factors:
            levels = precision.nearest(relative * (end * factor))
            weighted = levels * costs
            along = torch.linalg.vecdot(weighted, blocks)
            scales = along / torch.linalg.vecdot(weighted, levels)
            explained = along * scales
            best, most = scales.where(explained > most, best), torch.fmax(explained, most)
    return best


def _peaks(blocks: Tensor) -> Tensor:
    """Each block's largest weight, with its sign."""
    low, high = blocks.amin(-1), blocks.amax(-1)
    return low.where(-low > high, high)


def _storable(scales: Tensor) -> Tensor:
    return scales.abs().clamp_(_SMALLEST, torch.finfo(torch.float16).max).copysign_(scales).half().float()
