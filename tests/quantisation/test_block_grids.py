"""GGUF's grids, against the gguf package, a plain search over all levels, and a plain rounding."""

import gguf
import pytest
import torch

import sparsewidgets as sw
from sparsewidgets.numerics.precisions import IQ4_NL, Q4_0, Q8_0
from sparsewidgets.quantisation.grids import Grid
from sparsewidgets.recovery.gptq import compensated

FOUR_BITS = pytest.mark.parametrize("precision", [Q4_0, IQ4_NL], ids=lambda each: each.name)


def grid_and_weights(precision, seed=0):
    weights = torch.randn(48, 128, generator=torch.Generator().manual_seed(seed)) ** 3 / 20
    return Grid.of(sw.load({"fc.weight": weights}).layers["fc.weight"], precision), weights


def test_the_table_is_that_of_the_gguf_package():
    assert IQ4_NL.table == gguf.quants.IQ4_NL.kvalues


@pytest.mark.parametrize(
    ("precision", "levels"), [(Q4_0, range(-8, 8)), (Q8_0, range(-127, 128)), (IQ4_NL, IQ4_NL.table)]
)
def test_each_value_goes_to_its_nearest_level_and_comes_back_from_its_code(precision, levels):
    levels = torch.tensor(levels).float()
    values = torch.randn(5000, generator=torch.Generator().manual_seed(0)) * precision.reach
    found = precision.nearest(values)
    assert torch.equal(found, levels[(values[:, None] - levels).abs().argmin(1)])
    assert torch.equal(precision.decode(precision.encode(found)), found)


@pytest.mark.parametrize("seed", range(3))
def test_fitted_scales_beat_the_gguf_packages_own_rounding(seed):
    grid, weights = grid_and_weights(Q4_0, seed)
    kind = gguf.GGMLQuantizationType.Q4_0
    theirs = torch.tensor(gguf.dequantize(gguf.quantize(weights.numpy(), kind), kind))
    levels, scales = grid.nearest(weights, grid.fitted_scales(weights))
    assert torch.equal(scales, scales.half().float())
    assert (grid.values(levels, scales) - weights).norm() < (theirs - weights).norm()


@FOUR_BITS
def test_compensation_stays_on_the_grid_and_moves_the_outputs_less(precision):
    (grid, weights), draw = grid_and_weights(precision), torch.Generator().manual_seed(1)
    mixing = torch.cat([torch.randn(16, 128, generator=draw), torch.eye(128)])
    fitted, unseen = (torch.randn(2000, 144, generator=draw) @ mixing for _ in range(2))
    kept = torch.ones_like(weights, dtype=torch.bool)
    levels, scales = (each[0] for each in compensated(weights[None], kept[None], (fitted.T @ fitted)[None], grid))
    assert torch.equal(precision.nearest(levels), levels)
    plain = grid.values(*grid.nearest(weights, grid.fitted_scales(weights)))
    assert (unseen @ (grid.values(levels, scales) - weights).T).norm() < 0.6 * (unseen @ (plain - weights).T).norm()


@FOUR_BITS
def test_a_block_of_zeros_stays_next_to_zero(precision):
    grid, weights = grid_and_weights(precision)
    weights[0, :32] = 0
    assert grid.values(*grid.nearest(weights, grid.fitted_scales(weights)))[0, :32].abs().max() < 1e-7


def test_weights_past_the_range_of_the_scales_are_refused_by_name():
    grid, weights = grid_and_weights(Q4_0)
    with pytest.raises(sw.Error, match=r"'fc.weight' holds weights that are too large for q4_0"):
        grid.fitted_scales(weights * 1e7)
