import copy
import json

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from torch import nn

import sparsewidgets as sw
from sparsewidgets.numerics import arrays

CONFIG = {
    "model_type": "ecd",
    "combiner": {"type": "concat"},
    "input_features": [{"name": "age", "type": "number"}, {"name": "job", "type": "category"}, {"name": "flag"}],
    "output_features": [{"name": "income", "type": "binary"}],
}


@pytest.fixture
def net():
    relu = nn.ReLU(inplace=True)
    return nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), relu, nn.Flatten(), nn.Linear(12, 5), relu)


@pytest.fixture
def tabular():
    features = nn.ModuleDict({"age__ludwig": nn.Linear(1, 2), "job__ludwig": nn.Embedding(3, 2)})
    module = nn.ModuleDict({"input_features": nn.ModuleDict({"module_dict": features}), "combiner": nn.Linear(4, 1)})
    for part, value in ((features["age__ludwig"], -0.5), (features["job__ludwig"], 2), (module["combiner"], 9)):
        for parameter in part.parameters():
            parameter.data.fill_(value)
    module.config = CONFIG
    return module


def test_totals(net):
    net[0].requires_grad_(False)
    net[4].half()
    info = sw.summary(net)
    assert (info.total_parameters, info.trainable_parameters, info.frozen_parameters) == (101, 73, 28)
    assert (info.nonzero_parameters, info.buffer_values, info.macs) == (97, 9, None)
    assert (info.bytes, info.bytes_by_dtype) == (274, {"float32": 144, "float16": 130})
    assert info.layer_counts == dict.fromkeys(["Conv1d", "BatchNorm1d", "ReLU", "Flatten", "Linear"], 1)
    assert info.modules["parameters"].to_dict() == {"(model)": 101, "0": 28, "1": 8, "2": 0, "3": 0, "4": 65, "5": 0}
    assert sw.summary(net.state_dict()).layer_counts == {"convolution": 1, "norm": 1, "linear": 1}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_figures_agree_with_numpy(device, dtype, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK", 1000)
    weight = (torch.randn(90, 70) + 300).to(device, dtype)
    weight[50, :4] = torch.tensor([0, torch.nan, torch.inf, -torch.inf])
    row = sw.summary({"weight": weight}).layers.loc["weight"]
    finite = weight[weight.isfinite()].double().cpu().numpy()
    assert row[["zeros", "nans", "infs", "min", "max"]].tolist() == [1, 1, 2, finite.min(), finite.max()]
    assert row[["mean", "std"]].tolist() == pytest.approx([finite.mean(), finite.std()], rel=1e-12)


def test_data_adds_shapes_macs_and_the_schema(net):
    net[0].weight.data[0] = torch.nan
    net[1].weight.data[:] = torch.inf
    info = sw.summary(net, data=(torch.ones(7, 2, 5), torch.ones(7)))
    assert info.macs == info.layers["macs"].sum() == 7 * (3 * 24 + 60)
    assert (info.layers["output_shape"]["0.weight"], info.modules["output_shape"]["3"]) == ((7, 4, 3), (7, 12))
    plain = info.to_dict()
    assert json.loads(json.dumps(plain, allow_nan=False)) == plain
    assert plain["inputs"] == [{"name": "input", "shape": [7, 2, 5], "dtype": "float32"}]
    assert plain["outputs"] == [{"name": "output", "shape": [7, 5], "dtype": "float32"}]
    assert (plain["layers"][2]["name"], plain["layers"][2]["mean"]) == ("1.weight", None)


@pytest.mark.parametrize("module", [nn.ReLU(), nn.Linear(2, 2, device="meta"), nn.LazyBatchNorm1d()])
def test_models_without_values_are_json_safe(module):
    assert json.loads(json.dumps(sw.summary(module).to_dict(), allow_nan=False))["name"] == type(module).__name__


def test_wrong_data(net):
    with pytest.raises(sw.Error, match="forward pass raised RuntimeError"):
        sw.summary(net, data=torch.ones(3))
    with pytest.raises(sw.Error, match="no architecture"):
        sw.activations(net.state_dict(), torch.ones(3))


def test_a_ludwig_style_model_live_and_saved(tabular, tmp_path):
    torch.save(tabular.state_dict(), tmp_path / "model_weights")
    (tmp_path / "model_hyperparameters.json").write_text(json.dumps(CONFIG), encoding="utf-8-sig")
    for source in (tabular, tmp_path):
        plain = sw.summary(source).to_dict()
        assert plain["config"] == {"model_type": "ecd", "combiner": "concat", "input_features": 3, "output_features": 1}
        assert (plain["inputs"], plain["outputs"]) == (CONFIG["input_features"], CONFIG["output_features"])
        found = sw.importance(source)
        assert (found.to_dict(), found.index.name) == ({"age": 0.25, "job": 1, "flag": 0}, "input feature")


def test_importance_by_part():
    found = sw.importance({"a.weight": torch.tensor([[1, -3, torch.nan]]), "b.0.weight": torch.full((2, 2), 8.0)})
    assert found.to_dict() == {"a": 0.25, "b": 1}
    assert "rough proxy" in found.name
    assert sw.importance({"a.weight": torch.zeros(2, 2)}).tolist() == [0]
    assert sw.importance(nn.ReLU()).empty


def test_names_stay_text():
    page = sw.summary({"<img src=x>.weight": torch.ones(2, 2), "<b>": 1})._repr_html_()
    assert "&lt;img src=x&gt;" in page
    assert "<img" not in page
    assert "<b>" not in page


def test_weights(net):
    net[4].bias.requires_grad = False
    bias, *rest = sw.weights(net, ["4.bias", "*.bias"])
    assert (bias.name, bias.shape, bias.dtype, bias.requires_grad, bias.size) == (
        "4.bias",
        (5,),
        torch.float32,
        False,
        5,
    )
    assert [each.name for each in rest] == ["0.bias", "1.bias"]
    bias.values.zero_()
    assert torch.equal(bias.values, net[4].bias)
    assert net[4].bias.any()
    assert len(sw.weights(net)) == 6
    with pytest.raises(sw.Error, match=r"closest is '4\.weight'"):
        sw.weights(net, "4.wieght")
    with pytest.raises(sw.Error, match="strings or globs"):
        sw.weights(net, 4)


def test_activations(net):
    net[1].bias.data[2] = -99
    net[4].bias.data[:] = torch.tensor([9, -99, 9, 9, -99])
    batch = torch.randn(30, 2, 5)
    found = sw.activations(net, batch)
    assert list(found) == ["0", "1", "2", "3", "4", "2#2", "(model)"]
    torch.testing.assert_close(found["1"].values, net.eval()[:2](batch))
    assert (found["2"].dead_units, found["2"].units, found["2#2"].dead_units) == ([2], 4, [1, 4])
    assert found["2"].histogram.counts.sum() == 360
    assert list(sw.activations(net, batch, "[04]")) == ["0", "4"]
    with pytest.raises(sw.Error, match=r"no module '44'\. The closest is '4'"):
        sw.activations(net, batch, ["44"])


def test_units_of_sequences_are_on_the_last_axis():
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation=nn.ReLU(), batch_first=True)
    layer.linear1.bias.data[:] = 50 - 100 * (torch.arange(16) == 5)
    assert sw.activations(layer, torch.randn(2, 3, 8))["activation"].dead_units == [5]
    with pytest.raises(sw.Error, match="does not call it"):
        sw.activations(layer, torch.randn(2, 3, 8), "self_attn.out_proj")


def test_looking_changes_nothing(net):
    net.append(nn.Dropout()).append(nn.BatchNorm1d(5).eval())
    batch = torch.randn(3, 2, 5)
    before, modes, state = copy.deepcopy(net.state_dict()), [m.training for m in net.modules()], torch.get_rng_state()
    sw.summary(net, data=batch), sw.activations(net, batch), sw.importance(net), sw.Inspector(net, data=batch).close()
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert modes == [m.training for m in net.modules()]
    assert torch.equal(state, torch.get_rng_state())
    assert not any(m._forward_hooks for m in net.modules())


def test_figures_draw_the_real_values_on_a_given_ax():
    module = nn.ModuleDict({"$a": nn.ConvTranspose1d(3, 5, 2), "b": nn.Linear(1024, 2)})
    recipe = sw.Recipe(0.8, schedule=sw.Schedule("cubic", 100, 500, every=50))
    plan, h, figure = sw.plan(module, recipe), sw.histogram(torch.randn(999), bins=10), Figure()
    a, b, c, d, e = figure.subplots(5)
    drawn = [sw.plots.histogram(h, a, log=True), sw.plots.layers(plan, b), sw.plots.mask(plan, "$a.weight", c)]
    assert [*drawn, sw.plots.mask(plan, "b.weight", d), sw.plots.schedule(recipe, e)] == [figure] * 5
    figure.draw_without_rendering()
    assert sum(patch.get_data().values for patch in a.patches).tolist() == h.counts.tolist()
    assert b.patches[2].get_width() == pytest.approx(0.2)
    assert np.array_equal(c.images[0].get_array(), plan.mask("$a.weight").transpose(0, 1).flatten(1))
    assert np.array_equal(d.images[0].get_array(), plan.mask("b.weight").view(2, 512, 2).float().mean(2))
    assert dict(e.lines[0].get_xydata())[300] == pytest.approx(0.7)
    assert sw.plots.schedule(recipe.schedule, target=0.5)._repr_png_().startswith(b"\x89PNG")
    for wrong in (lambda: sw.plots.schedule(recipe.schedule), lambda: sw.plots.layers(plan, figure)):
        with pytest.raises(sw.Error):
            wrong()
