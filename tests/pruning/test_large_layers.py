"""A layer that is handled in bands gives what it gives as a whole, which other tests hold against a plain sort."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch import nn

import sparsewidgets as sw
from sparsewidgets.numerics import arrays, sorting

from .reference import Conv1D, linears, masks_of, same, sorted_masks

pytestmark = pytest.mark.filterwarnings("ignore:No weight is left", "ignore:NaN or infinite", "ignore:Whole outputs")
SPARSITIES = (0.013, 0.4321, 0.5)
METHODS = [
    {},
    {"allocation": "global"},
    {"allocation": "lamp"},
    {"score": "random", "allocation": "global"},
    {"pattern": "2:4"},
    {"pattern": "2:4", "allocation": "global"},
    {"pattern": "2:4", "allocation": "lamp"},
    {"pattern": "per-output"},
    {"pattern": "block:4x4"},
    {"pattern": "block:3x5", "allocation": "global"},
    {"pattern": "block:3x5", "allocation": "lamp"},
    {"pattern": "out-channels", "allocation": "global"},
    {"pattern": "in-channels"},
    {"pattern": "in-channels", "score": "random"},
]


def layouts(dtype):
    """With many ties, and sides that no band divides."""
    module = nn.Sequential(
        nn.Linear(52, 37), Conv1D(torch.zeros(41, 44)), nn.Conv2d(20, 13, 3), nn.ConvTranspose1d(28, 22, 3)
    )
    for layer in module:
        layer.weight.data = (torch.randn_like(layer.weight) * 20).round() / 64
    return module.to(dtype)


def outcome(source, method):
    plan = sw.plan(source, sw.Recipe(0.5, **method))
    return plan, plan.ranking.table.tolist(), [mask for each in SPARSITIES for mask in masks_of(plan.at(each))]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("method", METHODS, ids=lambda method: " ".join(method.values()) or "default")
def test_bands_give_the_counts_and_masks_of_the_whole_layer(method, dtype, monkeypatch):
    module = layouts(dtype)
    _, table, masks = outcome(module, method)
    monkeypatch.setattr(arrays, "CHUNK", 150)
    monkeypatch.setattr(sorting, "MAX_SORTED", 300)
    plan, banded_table, banded_masks = outcome(module, method)
    assert all(order.is_large for order in plan.ranking.orders)
    assert banded_table == table
    assert same(banded_masks, masks)


@pytest.mark.parametrize("pattern", ["unstructured", "2:4", "block:3x5", "in-channels"])
def test_a_large_layer_of_a_file_is_exported_as_a_small_one(pattern, device, tmp_path, monkeypatch):
    save_file({"a.weight": torch.randn(37, 52), "b.weight": torch.randn(13, 20, 3, 3)}, tmp_path / "m.safetensors")
    recipe = sw.Recipe(0.4, pattern=pattern, allocation="global")
    sw.plan(sw.load(tmp_path / "m.safetensors", device=device), recipe).save(tmp_path / "whole")
    monkeypatch.setattr(arrays, "CHUNK", 150)
    sw.plan(sw.load(tmp_path / "m.safetensors", device=device), recipe).save(tmp_path / "banded")
    for name in ("model.safetensors", "masks.sparsewidgets"):
        assert same([*load_file(tmp_path / "banded" / name).values()], [*load_file(tmp_path / "whole" / name).values()])


def test_scores_from_data_are_banded_with_their_layer(monkeypatch):
    module, data = nn.Sequential(nn.Linear(52, 37), Conv1D(torch.randn(45, 37))), torch.randn(16, 52) * torch.rand(52)
    recipe = sw.Recipe(0.3, score="wanda", pattern="per-output")
    whole = masks_of(sw.plan(module, recipe, data=data))
    monkeypatch.setattr(arrays, "CHUNK", 150)
    assert same(masks_of(sw.plan(module, recipe, data=data)), whole)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_lamp_from_the_counts_of_16_bit_weights_equals_its_definition(dtype):
    weights = [
        (torch.randn(shape) * scale).to(dtype) for shape, scale in (((90, 80), 1), ((7, 9), 3), ((40, 50), 0.01))
    ]
    weights[0][0, :3] = torch.tensor([0, math.inf, math.nan])
    scores = []
    for weight in weights:
        squares = weight.double().flatten().square().sort().values
        finite = squares[squares.isfinite()]
        scores.append(torch.cat([finite / finite.flip(0).cumsum(0).flip(0), squares[len(finite) :]]).float())
    plan = sw.plan(linears(*weights), sw.Recipe(allocation="lamp"))
    for sparsity in np.arange(0, 1001, 37) / 1000:
        expected = [int((~mask).sum()) for mask in sorted_masks(scores, round(sparsity * plan.total))]
        assert plan.at(sparsity).counts.tolist() == expected


@given(st.lists(st.lists(st.integers(0, 30), min_size=1, max_size=25), min_size=1, max_size=8), st.integers(1, 40))
def test_keys_that_are_sorted_through_a_file_equal_a_plain_sort(chunks, max_sorted):
    keys = sorted(key for chunk in chunks for key in chunk)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sorting, "MAX_SORTED", max_sorted)
        pieces = list(sorting.sorted_from_top((np.array(chunk, np.int32) for chunk in chunks), len(keys)))
    assert np.concatenate(pieces[::-1]).tolist() == keys
