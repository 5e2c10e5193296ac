"""Repair in the Explorer, against a fresh call of the core."""

import threading
from contextlib import closing
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import sparsewidgets as sw
from sparsewidgets import progress
from sparsewidgets.plans import steps
from sparsewidgets.widgets.common import time_left
from tests.tasks import tiny
from tests.widgets.front_end import click, error_of, send, shown, write


@pytest.fixture
def module():
    return nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 4))


@pytest.fixture
def data():
    return torch.randn(400, 3) @ torch.randn(3, 8)


@pytest.fixture
def view(module, data):
    with closing(sw.Explorer(module, data=data)) as opened:
        yield opened


@pytest.fixture
def repairs(monkeypatch):
    """An entry for each repair that is begun."""
    begun, real = [], steps.repair_model
    monkeypatch.setattr(steps, "repair_model", lambda *given: begun.append(1) or real(*given))
    return begun


def press_repair(view):
    write(view, _options=shown(view, "_options") | {"repair": True})
    click(view, "repair")


def test_the_repaired_curve_stands_over_the_unrepaired_curve(view, module, data):
    press_repair(view)
    assert error_of(view) is None
    fresh, curve = sw.plan(module, sw.Recipe(repair=True), data=data), shown(view, "_curve")
    point = curve["repairs"][0]
    assert (view.recipe, point["levels"], point["value"]) == (fresh.recipe, [0.5], fresh.measure())
    errors = fresh.repairs()[["error_before", "error_after"]]
    assert {name: list(found[:2]) for name, found in point["layers"].items()} == errors.T.to_dict("list")
    assert dict(curve["points"])[0.5] == sw.plan(module, sw.Recipe(), data=data).measure() < point["value"]
    repaired = dict(view.curves.query("repaired")[["sparsity", "metric"]].to_numpy())
    assert repaired == {at: fresh.at(at).measure() for at in (0, 0.25, 0.5, 0.75, 0.9)}
    assert "repaired" in sw.plots.curves(view.curves).axes[0].get_legend().get_texts()[1].get_text()


def test_the_stop_under_the_slider_is_repaired_first_and_export_reuses_it(view, repairs, tmp_path):
    view.recipe = sw.Recipe(0.3, repair=True)
    view.wait()
    assert [each["levels"] for each in shown(view, "_curve")["repairs"]] == [[0.3], [0], [0.5], [0.9], [0.25], [0.75]]
    expected = view.plan.to_module().state_dict()
    repairs.clear()
    for sparsity in (0.25, 0.75, 0.3):
        write(view, sparsity=sparsity)
        view.wait()
        view._repr_mimebundle_()
    click(view, "export", folder=str(tmp_path / "out"), format="safetensors", overwrite=False)
    assert (error_of(view), len(repairs)) == (None, 0)
    torch.testing.assert_close(load_file(tmp_path / "out/model.safetensors"), expected, rtol=0, atol=0)


def test_export_and_find_repair_where_nobody_has_and_show_it(view, module, data, tmp_path):
    view.recipe = sw.Recipe(0.3, repair=True)
    click(view, "export", folder=str(tmp_path / "out"), format="safetensors", overwrite=False)
    view.wait()
    assert shown(view, "_curve")["repairs"][0]["levels"] == [0.3]
    click(view, "find", goal="least", isRelative=False, value=0.98, format="compact")
    assert error_of(view) is None
    found = sw.find_sparsity(module, recipe=sw.Recipe(repair=True), data=data, bound=0.98)
    assert (view.sparsity, shown(view, "_found")["metric"]) == (found.sparsity, found.metric)
    unrepaired = sw.plan(module, replace(view.recipe, repair=False), data=data)
    assert dict(shown(view, "_curve")["points"])[view.sparsity] == unrepaired.measure()


def test_cancel_leaves_no_point_and_starts_no_other_repair(view, monkeypatch):
    begun = threading.Event()

    def endless(*given):
        while True:
            begun.set()
            progress.report("Repairing", 0.1)

    with monkeypatch.context() as patch:
        patch.setattr(steps, "repair_model", endless)
        press_repair(view)
        assert begun.wait(30)
        send(view, "cancel", lane="repair")
        assert error_of(view) is None
    assert (shown(view, "_curve")["repairs"], shown(view, "_curve")["paused"]) == ([], True)
    view.repair()
    view.wait()
    assert (len(shown(view, "_curve")["repairs"]), len(view.curve)) == (5, 20)


def test_without_data_repair_is_refused_and_fine_tune_does_not_ignore_it(view, module):
    with closing(sw.Explorer(module)) as bare:
        with pytest.raises(sw.Error, match="Repair runs the model"):
            bare.repair()
        write(bare, _options=shown(bare, "_options") | {"repair": True})
        assert "Repair runs the model" in error_of(bare)
        assert not bare.recipe.repair
    view.repair()
    click(view, "companion", name="training", pressed=False)
    assert "Untick Use repair" in error_of(view)


def test_outputs_gain_the_repaired_models_writing(tmp_path):
    _, tokenizer = tiny.saved("causal", tmp_path)
    with closing(sw.Explorer(tmp_path, data=tiny.sentences(60))) as view:
        write(view, _tab="outputs", _prompt="w1 w2")
        view.wait()
        before = shown(view, "_predictions")["comparison"]["texts"]
        press_repair(view)
        assert error_of(view) is None
        *others, repaired = shown(view, "_predictions")["comparison"]["texts"]
        tokens = view.plan.to_module().eval().generate(**tokenizer("w1 w2", return_tensors="pt"), max_new_tokens=32)
    assert (others, "w1 w2" + repaired) == (before, tokenizer.decode(tokens[0], skip_special_tokens=True))


def test_the_time_left_is_extrapolated_from_the_share_done(monkeypatch):
    clock, labels = [0], []
    monkeypatch.setattr(time_left, "monotonic", lambda: clock[0])
    with progress.listening(lambda label, done: labels.append(label)), time_left.telling_time_left():
        for clock[0], done in [(0, 0.0), (1, 0.01), (30, 0.1), (60, 0.6)]:
            progress.report("Repairing", done)
    assert labels == ["Repairing", "Repairing", "Repairing, 4 min left", "Repairing, 40 s left"]
