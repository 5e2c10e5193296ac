"""Rounding one input column at a time, while the columns that are left make up for its error.

The method is GPTQ's (Frantar and others, "GPTQ: Accurate Post-Training Quantization for Generative Pre-trained
Transformers"). The scales are chosen first, so that groups stay runs of neighbouring inputs.
"""

import torch
from torch import Tensor

from .. import progress
from ..numerics.precisions import BlockPrecision
from ..quantisation.grids import Grid
from .solving import damp

DAMPING = 0.05
# GGUF's files are for language models, which meet text unlike their calibration. They gain from trusting it less.
_DAMPING_IN_BLOCKS = 0.5
_BLOCK = 64  # columns whose errors are passed on to the others in one product


def compensated(weights: Tensor, kept: Tensor, gram: Tensor | None, grid: Grid) -> tuple[Tensor, Tensor]:
    """The levels and scales for groups × outputs × inputs. Where `kept` is False, the level is 0."""
    if gram is None:
        return grid.nearest(weights)
    kept = kept if grid.precision.has_zero else torch.ones_like(kept)
    order = gram.diagonal(dim1=1, dim2=2).sum(0).argsort(descending=True, stable=True)
    gram = gram[:, order][..., order]
    spread = damp(gram, _DAMPING_IN_BLOCKS if isinstance(grid.precision, BlockPrecision) else DAMPING)
    # With the order reversed, this factor's inverse is that of the gram's inverse.
    lower, failed = torch.linalg.cholesky_ex(gram.flip(1, 2))
    if failed.any():
        return grid.nearest(weights)
    identity = torch.eye(len(order), device=gram.device).expand_as(gram)
    factor = torch.linalg.solve_triangular(lower.flip(1, 2), identity, upper=True).div_(spread)
    own = factor.diagonal(dim1=1, dim2=2).clone()
    scales = grid.fitted_scales(weights, own.pow(-2)[:, None, order.argsort()])
    steps = scales.repeat_interleave(len(order) // scales.shape[-1], -1)
    weights, steps, kept = (each.mT[:, order].contiguous() for each in (weights, steps.float(), kept))
    return _one_by_one(weights, steps, kept, factor.div_(own[..., None]), grid)[:, order.argsort()].mT, scales


def _one_by_one(weights: Tensor, steps: Tensor, kept: Tensor, shares: Tensor, grid: Grid) -> Tensor:
    """All are groups × inputs × outputs. Row j of `shares` says how the later inputs take up the error of input j."""
    levels, count = torch.empty_like(weights), weights.shape[1]
    for start in range(0, count, _BLOCK):
        progress.check()
        end = min(start + _BLOCK, count)
        for column in range(start, end):
            own, later = slice(column, column + 1), slice(column + 1, end)
            levels[:, own] = level = grid.precision.nearest(weights[:, own] / steps[:, own]).mul_(kept[:, own])
            error = weights[:, own].sub_(level.mul_(steps[:, own]).to(grid.layer.dtype))
            weights[:, later].addcmul_(shares[:, own, later].mT, error, value=-1)
        weights[:, end:].baddbmm_(shares[:, start:end, end:].mT, weights[:, start:end], alpha=-1)
    return levels
