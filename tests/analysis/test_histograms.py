import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays as array_of

import sparsewidgets as sw
from sparsewidgets.analysis.closeups import Values
from sparsewidgets.analysis.profiles import LOWEST_OCTAVE, layer_profile
from sparsewidgets.model.layer import layer_of
from sparsewidgets.numerics import arrays
from sparsewidgets.numerics.statistics import statistics

NAN, INF = float("nan"), float("inf")


def test_counts_do_not_saturate(device):
    assert sw.histogram(torch.ones(5000, dtype=torch.bfloat16, device=device)).counts.max() == 5000


def test_more_equal_values_than_float32_counts():
    assert sw.histogram(torch.ones(2**24 + 100)).counts.max() == 2**24 + 100


@pytest.mark.parametrize(
    ("values", "expected"),
    [([1, 2, NAN, INF], (2, 0, 1, 1)), ([NAN] * 3, (0, 0, 3, 0)), ([], (0, 0, 0, 0)), ([0.0, -0.0], (2, 2, 0, 0))],
)
def test_awkward_values(device, values, expected):
    h = sw.histogram(torch.tensor(values, device=device))
    assert (h.counts.sum(), h.zeros, h.nans, h.infs) == expected
    assert (np.diff(h.edges) > 0).all()


@pytest.mark.parametrize(
    "dtype", ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "int8", "int64", "bool"]
)
def test_agrees_with_numpy(device, dtype, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK", 7000)
    values = (torch.randn(300, 200) * 9).to(device, getattr(torch, dtype)).T
    h = sw.histogram(values, bins=37)
    assert h.counts.tolist() == np.histogram(values.double().cpu(), h.edges)[0].tolist()
    assert h.counts.sum() == 60_000


@given(
    st.sampled_from(["f2", "f4", "f8"]).flatmap(lambda dtype: array_of(dtype, st.integers(0, 80))), st.integers(1, 20)
)
def test_every_value_counts_once(values, bins):
    h = sw.histogram(values, bins=bins)
    assert (h.counts.sum(), h.nans, h.infs) == (
        np.isfinite(values).sum(),
        np.isnan(values).sum(),
        np.isinf(values).sum(),
    )
    assert h.counts.min() >= 0


@pytest.mark.parametrize(("shift", "scale", "outlier"), [(0, 1, 1), (0, 0.02, 900), (50, 3, -1e9), (0, 1e-12, 0)])
@pytest.mark.parametrize("bins", [4, 64, 128])
def test_large_tensors_are_exact_at_the_edges(shift, scale, outlier, bins):
    values = torch.randn(2**18 + 1) * scale + shift
    values[-1] = outlier
    edges = torch.from_numpy(sw.histogram(values, bins=bins).edges[1:-1]).float()
    probes = torch.cat([edges, edges.nextafter(edges - scale), edges.nextafter(edges + scale)])
    values[: len(probes)] = probes
    for tensor in (values, values.bfloat16()):
        h = sw.histogram(tensor, bins=bins)
        assert h.counts.tolist() == np.histogram(tensor.double(), h.edges)[0].tolist()
        assert h.zeros == (tensor == 0).sum()
        widths = np.diff(h.edges)[h.bulk]
        assert widths.max() < 1.001 * widths.min()


def test_outliers_leave_the_bulk_readable():
    values = torch.cat([torch.randn(100_000), torch.tensor([500.0, 900, -700])])
    h = sw.histogram(values)
    assert (h.tails, h.counts.sum()) == ((True, True), 100_003)
    assert h.counts.max() < 6000


@pytest.mark.hub
def test_the_outliers_of_distilgpt2():
    [weight] = sw.weights("distilbert/distilgpt2", "*h.1.mlp.c_proj.weight")
    h = sw.histogram(weight.values)
    assert h.tails == (True, True)
    assert h.counts.max() < 0.15 * weight.size < np.histogram(weight.values, 64)[0].max()


@pytest.mark.parametrize(("tensor", "bins"), [("text", 4), (torch.ones(2, device="meta"), 4), (torch.ones(2), 0)])
def test_bad_input(tensor, bins):
    with pytest.raises(sw.Error):
        sw.histogram(tensor, bins=bins)


def opened(tensor):
    return Values(layer_of(tensor), statistics(arrays.in_chunks(tensor)))


def test_closeups_by_value_and_by_magnitude(device):
    plain = np.concatenate([np.random.default_rng(0).normal(size=5000), [0, 0, 1, -1, 0.1, -0.1]]).astype("f4")
    values = opened(torch.cat([torch.from_numpy(plain), torch.tensor([NAN, INF, -INF])]).to(device))
    plain = plain.astype(float)
    linear = values.closeup((-1, 0.5), 7, False)
    assert linear.negative.tolist() == np.histogram(plain[plain < 0], 7, (-1, 0.5))[0].tolist()
    assert linear.positive.tolist() == np.histogram(plain[plain >= 0], 7, (-1, 0.5))[0].tolist()
    assert (linear.below, linear.above) == ((plain < -1).sum(), (plain > 0.5).sum())
    log = values.closeup((-2, 0), 2, True)
    assert log.negative.tolist() == np.histogram(-plain, [0.01, 0.1, 1])[0].tolist()
    assert log.positive.tolist() == np.histogram(plain, [0.01, 0.1, 1])[0].tolist()
    assert (log.below, log.above) == ((abs(plain) < 0.01).sum() - 2, (abs(plain) > 1).sum())
    whole = values.closeup(values.whole(True), 9, True)
    assert (whole.below, whole.above, whole.positive.sum() + whole.negative.sum()) == (0, 0, 5004)


def test_losses_are_those_of_real_casts():
    powers = 2.0 ** torch.arange(-30, 20)
    tensor = torch.cat([powers, -powers, powers * 1.01, torch.zeros(3)])
    casts = [(torch.float16, 65504), (torch.bfloat16, 3e38), (torch.float8_e4m3fn, 448), (torch.float8_e5m2, 57344)]
    expected = [((tensor.to(dtype).float() == 0).sum() - 3, (tensor.abs() > most).sum()) for dtype, most in casts]
    assert opened(tensor).outside_formats == expected


def test_profiles(device):
    layer = torch.nn.ConvTranspose1d(40, 60, 5, groups=2).to(device)
    layer.weight.data[:20, 3] = 0
    layer.weight.data[30, 0, :3] = torch.tensor([90, -80, NAN])
    layer.weight.data[0, 0, 0] = 0
    found = layer_profile(sw.load(layer).layers["weight"])
    assert (found.dead, found.units, found.outliers, found.statistics.nans) == ([3], 60, 2, 1)
    values = layer.weight.detach().cpu().double().numpy().ravel()
    exponents = np.frexp(values[np.isfinite(values) & (values != 0)])[1] - 1 - LOWEST_OCTAVE
    assert found.octaves.tolist() == np.bincount(exponents, minlength=64).tolist()
    assert found.outline.counts.tolist() == np.histogram(values[values == values], found.outline.edges)[0].tolist()


def test_pruning_makes_no_outliers():
    weight = torch.randn(400, 400)
    weight[weight.abs() < 3.3] = 0
    found = layer_profile(sw.load({"weight": weight}).layers["weight"])
    assert (found.outliers, found.dead) == (0, (weight == 0).all(1).nonzero()[:, 0].tolist())
