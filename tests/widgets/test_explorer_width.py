"""Width, depth and measured speed in the Explorer."""

import time
from contextlib import closing

import pytest
import torch
from torch import nn

import sparsewidgets as sw
from tests.narrowing.narrowable import Net
from tests.tasks import tiny
from tests.widgets.front_end import click, error_of, shown, write


def test_export_says_beforehand_when_from_pretrained_needs_the_folders_code(tmp_path):
    tiny.saved("classifier", tmp_path / "model")
    with closing(sw.Explorer(tmp_path / "model")) as view:
        write(view, _options=shown(view, "_options") | {"pattern": "width"})
        assert (error_of(view), shown(view, "_notes")["export"]["safetensors"]) == (None, None)
        write(view, _options=shown(view, "_options") | {"include": ["bert.pooler.dense.weight"]})
        view.wait()
        assert "trust_remote_code=True" in shown(view, "_notes")["export"]["safetensors"]
        click(view, "export", folder=str(tmp_path / "out"), format="safetensors", overwrite=False)
        view.wait()
        assert shown(view, "_written")[0]["warnings"] == []
        assert sw.load(tmp_path / "out").to_module().num_parameters() == view.plan.parameters_kept


def test_fine_tune_opens_on_the_narrowed_model_and_keeps_the_whole_models_lab():
    module, data = (
        nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)),
        (torch.randn(64, 4), torch.randint(2, (64,))),
    )
    with closing(sw.Explorer(module, data=data)) as view:
        click(view, "companion", name="training", pressed=False)
        view.wait()
        whole, view.recipe = view.training_lab, sw.Recipe(0.75, pattern="width", repair=True)
        click(view, "companion", name="training", pressed=True)
        assert error_of(view) is None
        view.training_lab.step(1)
        trained, start = view.training_lab.model()[2].weight, view.plan.to_module()[2].weight
        assert trained.shape == (2, 2)
        assert 0 < (trained - start).abs().max() < 0.02
        view.recipe = sw.Recipe()
        click(view, "companion", name="training", pressed=True)
        view.wait()
        assert view.training_lab is whole


def test_speed_is_the_ratio_of_the_two_models_times(monkeypatch):
    """On a clock that each hidden channel moves by a second."""
    clock = [0.0]

    def run(net, inputs):
        clock[0] += net.a.out_features
        return net.b(net.a(inputs))

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    module, data = Net(lambda net, inputs: run(net, inputs), a=nn.Linear(4, 8), b=nn.Linear(8, 2)), torch.randn(4, 4)
    with closing(sw.Explorer(module, recipe=sw.Recipe(0.75, pattern="width"), data=data)) as view:
        view.wait()
        alike = [0.75, 0.8, 0.7]  # each removes six of the eight channels
        timing = {"speed": 4, "spread": 0, "seconds": 2, "writes": False, "where": "on the CPU", "isOnCpu": True}
        speeds = [{"levels": [each], "timing": timing} for each in alike]
        assert shown(view, "_curve")["speeds"] == speeds
        table = sw.compare({"dense": module, "masked": sw.plan(module, sw.Recipe()), "narrow": view.plan}, data=data)
    assert table["speed"].tolist() == pytest.approx([1, 1, 4])


def test_a_pattern_that_the_pins_stand_against_is_disabled_with_the_reason():
    def refusal(pattern):
        return next(each["refusal"] for each in shown(view, "_table")["choices"]["pattern"] if each["value"] == pattern)

    module = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2))
    with closing(sw.Explorer(module, data=torch.randn(8, 3))) as view:
        assert refusal("2:4") is None
        view.recipe = sw.Recipe(pins={"0.weight": 0.9})
        assert "inputs (3) do not divide into groups of 4" in refusal("2:4")
        write(view, _options=shown(view, "_options") | {"pattern": "depth"})
        view._jobs.wait()
        assert error_of(view) == refusal("depth") is not None
