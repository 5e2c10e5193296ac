import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

import sparsewidgets as sw
from sparsewidgets.numerics import arrays, quantiles

from .reference import Conv1D, linears, masks_of, same, sorted_masks

pytestmark = pytest.mark.filterwarnings("ignore:No weight is left", "ignore:NaN or infinite")
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.float8_e5m2]


def awkward_weights(dtype):
    """Plain values, heavy ties, zeros of both signs, subnormals, infinities and NaN of both signs."""
    specials = torch.tensor([0.0, -0.0, 1e-42, math.inf, -math.inf, math.nan, -math.nan, 0.5]).repeat(6).view(6, 8)
    weights = [torch.randn(190, 200), torch.randint(-3, 4, (30, 50)) / 4, specials, torch.randn(7, 9) * 1e-3]
    return [weight.to(dtype) for weight in weights]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("chunk", "most_kept"), [(2**19, 2**23), (3000, 9000), (3000, 50)])
def test_global_counts_equal_a_plain_sort_at_every_stop(device, dtype, chunk, most_kept, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK", chunk)
    monkeypatch.setattr(quantiles, "MAX_KEPT", most_kept)
    weights = awkward_weights(dtype)
    plan = sw.plan(linears(*weights).to(device), sw.Recipe(allocation="global"))

    flat = torch.cat([weight.double().abs().flatten() for weight in weights])
    owners = np.repeat(np.arange(4), [weight.numel() for weight in weights])[flat.argsort(stable=True)]
    for stop in range(1001):
        expected = np.bincount(owners[: round(stop / 1000 * len(flat))], minlength=4)
        assert plan.at(stop / 1000).counts.tolist() == expected.tolist()
    for sparsity in (0, 0.002, 0.2, 0.61234, 0.9995, 1):
        assert same(masks_of(plan.at(sparsity)), sorted_masks(weights, round(sparsity * len(flat))))


@pytest.mark.parametrize("dtype", DTYPES)
def test_uniform_masks_equal_a_plain_sort(device, dtype, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK", 3000)
    weights = awkward_weights(dtype)
    for sparsity in (0.1, 0.5, 0.77777, 0.9):
        expected = [sorted_masks([weight], round(sparsity * weight.numel()))[0] for weight in weights]
        assert same(masks_of(sw.plan(linears(*weights).to(device), sw.Recipe(sparsity))), expected)


@pytest.mark.parametrize("zeros", [1, 5, 6, 60, 100])
def test_an_already_sparse_layer_is_cut_like_a_plain_sort_at_every_count(zeros):
    weight = torch.randn(10, 10) * (torch.randperm(100).view(10, 10) >= zeros)
    plan = sw.plan(linears(weight), sw.Recipe())
    for count in range(101):
        assert same(masks_of(plan.at(count / 100)), sorted_masks([weight], count))


def test_mixed_dtypes_are_ranked_by_value(device):
    weights = [torch.randn(20, 30).to(dtype) for dtype in (torch.bfloat16, torch.float16, torch.float8_e4m3fn)]
    plan = sw.plan(linears(*weights).to(device), sw.Recipe(0.4, allocation="global"))
    assert same(masks_of(plan), sorted_masks(weights, 720))


@given(st.lists(st.lists(st.floats(width=32), min_size=1, max_size=12), min_size=1, max_size=4), st.floats(0, 1))
def test_any_floats_are_ranked_as_a_sort_would(rows, sparsity):
    weights = [torch.tensor([row]) for row in rows]
    plan = sw.plan(linears(*weights), sw.Recipe(sparsity, allocation="global"))
    assert same(masks_of(plan), sorted_masks(weights, round(sparsity * plan.total)))


@pytest.mark.parametrize("allocation", ["uniform", "global"])
def test_masks_equal_torchs_own(device, allocation):
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Linear(40, 30), nn.Linear(30, 7)).to(device)
    masks = masks_of(sw.plan(module, sw.Recipe(0.37, allocation=allocation)))
    if allocation == "global":
        prune.global_unstructured([(layer, "weight") for layer in module], prune.L1Unstructured, amount=0.37)
    else:
        for layer in module:
            prune.l1_unstructured(layer, "weight", 0.37)
    assert same(masks, [layer.weight_mask.bool().cpu() for layer in module])


@pytest.mark.parametrize(
    ("size", "sparsity", "pruned"), [(16, 0.5, 8), (100, 0.29, 29), (100, 0.53, 53), (5, 0.5, 2), (7, 0.5, 4)]
)
@pytest.mark.parametrize("allocation", ["uniform", "global"])
def test_equal_weights_lose_exactly_the_rounded_count(size, sparsity, pruned, allocation):
    plan = sw.plan(linears(torch.ones(1, size)), sw.Recipe(sparsity, allocation=allocation))
    assert plan.pruned == pruned
    assert plan.mask("0.weight")[0].tolist() == [False] * pruned + [True] * (size - pruned)


def test_ties_follow_the_outputs_by_inputs_view_whatever_the_storage(device):
    matrix = torch.randint(1, 3, (6, 10)).float()
    mask = sw.plan(Conv1D(matrix).to(device), sw.Recipe(0.3)).mask("weight")
    assert torch.equal(mask.T.cpu(), sorted_masks([matrix], 18)[0])


def test_the_first_ties_of_a_grouped_transposed_convolution_are_its_first_outputs():
    layer = nn.ConvTranspose1d(4, 6, 2, groups=2, bias=False)
    nn.init.ones_(layer.weight)
    sw.plan(layer, sw.Recipe(4 / 6)).apply(layer)
    assert layer(torch.ones(4, 5)).sum(1).bool().tolist() == [False] * 4 + [True] * 2


def test_channels_last_storage_changes_nothing():
    layer = nn.Conv2d(4, 6, 3)
    mask = sw.plan(layer, sw.Recipe()).mask("weight")
    assert torch.equal(sw.plan(layer.to(memory_format=torch.channels_last), sw.Recipe()).mask("weight"), mask)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "parameters", "selected", "layers"),
    [
        ("openai-community/gpt2", 124_439_808, 84_934_656, 48),
        ("distilbert/distilgpt2", 81_912_576, 42_467_328, 24),
        ("microsoft/resnet-50", 25_557_032, 25_502_912, 54),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 134_515_008, 106_168_320, 210),
    ],
)
def test_real_models_are_counted_and_cut_exactly(name, parameters, selected, layers):
    model = sw.load(name)
    plan = sw.plan(model, sw.Recipe(0.5, allocation="global"))
    assert (model.total_parameters, plan.total, len(plan.layers)) == (parameters, selected, layers)
    pruned, largest_pruned, smallest_kept = 0, 0.0, math.inf
    for layer in plan.layers.index:
        sizes, mask = model.layers[layer].read().abs(), plan.mask(layer)
        pruned += mask.numel() - int(mask.count_nonzero())
        largest_pruned = max(largest_pruned, sizes.masked_fill(mask, 0).max().item())
        smallest_kept = min(smallest_kept, sizes.masked_fill(~mask, math.inf).min().item())
    assert pruned == plan.pruned == selected // 2
    assert largest_pruned <= smallest_kept


@pytest.mark.parametrize("numpy_devices", [("cpu",), ()], ids=["numpy", "torch"])
@pytest.mark.parametrize("allocation", ["global", "lamp"])
def test_two_million_weights_are_ranked_alike_by_either_sort(numpy_devices, allocation, monkeypatch):
    monkeypatch.setattr(arrays, "NUMPY_DEVICES", numpy_devices)
    weights = [torch.randn(2000, 1000), torch.randint(-300, 300, (400, 500)) / 256]
    plan = sw.plan(linears(*weights), sw.Recipe(allocation=allocation))
    ordered = [weight.abs().flatten().sort(stable=True) for weight in weights]
    scores = [values for values, _ in ordered]
    if allocation == "lamp":
        scores = [(each.double() ** 2 / (each.double() ** 2).flip(0).cumsum(0).flip(0)).float() for each in scores]
    from_first = (torch.cat(scores).argsort(stable=True) < 2_000_000).cumsum(0)
    for stop in range(1, 1001):
        assert plan.at(stop / 1000).counts[0] == from_first[2200 * stop - 1]
    for order, (_, positions) in zip(plan.ranking.orders, ordered, strict=True):
        assert order.order().equal(positions)
