"""Distill…, and models that come back from the TrainingLab."""

import threading
from contextlib import closing
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

import sparsewidgets as sw
from sparsewidgets.widgets.explorer.actions import distilling
from tests.widgets.front_end import click, error_of, request, send, shown, write

NARROWED = sw.Recipe(0.7, pattern="structured")


@pytest.fixture
def module():
    return nn.Sequential(nn.Linear(8, 48), nn.ReLU(), nn.Linear(48, 4))


@pytest.fixture
def data():
    return list(zip(torch.randn(512, 8).split(32), torch.randint(4, (512,)).split(32), strict=True))


@pytest.fixture
def steps_taken():
    """Grows with every step that any optimizer takes."""
    taken = []
    with register_optimizer_step_post_hook(lambda *_: taken.append(None)):
        yield taken


def export(view, folder):
    click(view, "export", folder=str(folder), format=shown(view, "_format"), overwrite=True)
    return error_of(view)


@pytest.mark.parametrize("recipe", [NARROWED, sw.Recipe(0.7)])
def test_a_distilled_stop_is_a_point_a_row_and_the_export_and_is_trained_once(
    module, data, recipe, steps_taken, tmp_path
):
    with closing(sw.Explorer(module, recipe=recipe, data=data)) as view:
        write(view, _wants_estimate=True)
        view.wait()
        line = shown(view, "_curve")["points"]
        assert shown(view, "_estimate")["cost"]["secondsPerStep"] > 0
        write(view, _wants_estimate=False)
        click(view, "distill", steps=20, minutes=None)
        assert error_of(view) is None
        assert view.recipe == replace(recipe, distill=20)
        value, run, curve = view.plan.measure(), shown(view, "_training"), shown(view, "_curve")
        assert curve["distilled"] == [{"sparsity": 0.7, "steps": 20, "repair": recipe.repair, "value": value}]
        assert curve["points"] == line
        assert (run["step"], run["outcome"]["before"], run["outcome"]["after"]) == (20, dict(line)[0.7], value)
        assert value > dict(line)[0.7]

        steps_taken.clear()
        write(view, sparsity=0.3, _options=shown(view, "_options") | {"distill": 0})
        view.wait()
        (row,) = (each for each in shown(view, "_results")["rows"] if "distilled" in each["label"])
        send(view, "result", id=row["id"])
        view.wait()
        assert export(view, tmp_path) is None
        view.recipe = replace(view.recipe, precision="int8")
        view.wait()
        assert view.results.index.str.contains("distilled 20 steps, int8").any()
        assert not steps_taken
    saved = sw.load(tmp_path).layers["2.weight"].read()
    assert torch.equal(saved, sw.plan(module, replace(recipe, distill=20), data=data).to_module()[2].weight)


def test_a_recipe_with_distill_opens_without_training_and_exports_only_once_it_is_run(
    module, data, steps_taken, tmp_path
):
    with closing(sw.Explorer(module, recipe=replace(NARROWED, distill=9), data=data)) as view:
        write(view, _tab="outputs", sparsity=0.6)
        assert "Press Distill" in export(view, tmp_path)
        assert dict(shown(view, "_curve")["points"])[0.6] == sw.plan(module, NARROWED, data=data).at(0.6).measure()
        assert (steps_taken, shown(view, "_distilled")) == ([], [])
        view.distill()
        assert [each["options"]["distill"] for each in shown(view, "_distilled")] == [9]
        assert export(view, tmp_path) is None
    assert sw.Recipe.load(tmp_path) == replace(NARROWED, sparsity=0.6, distill=9)


@pytest.mark.parametrize("moves_on", [False, True])
def test_cancel_keeps_the_best_so_far_and_leaves_a_slider_that_has_moved(module, data, monkeypatch, moves_on):
    reached, cancelled, real = threading.Event(), threading.Event(), distilling._Chart.add

    def add(chart, update):
        real(chart, update)
        if update.step == 12:
            reached.set()
            cancelled.wait(60)

    monkeypatch.setattr(distilling._Chart, "add", add)
    with closing(sw.Explorer(module, recipe=NARROWED, data=data)) as view:
        for _ in range(2):  # a double click
            click(view, "distill", steps=None, minutes=60)
        assert reached.wait(60)
        if moves_on:
            write(view, sparsity=0.2)
        send(view, "cancel", lane="distill")
        cancelled.set()
        assert error_of(view) is None
        assert view.recipe == (replace(NARROWED, sparsity=0.2) if moves_on else replace(NARROWED, distill=12))
        curve = shown(view, "_curve")
        assert ([each["steps"] for each in curve["distilled"]], curve["paused"]) == ([12], False)


@pytest.mark.parametrize(("recipe", "method"), [(NARROWED, "dense"), (sw.Recipe(0.7), "rigl")])
def test_a_run_of_the_lab_comes_back_as_a_result_that_can_be_saved(module, data, recipe, method, tmp_path):
    with closing(sw.Explorer(module, recipe=recipe, data=data)) as view:
        click(view, "companion", name="training", pressed=False)
        assert error_of(view) is None
        lab = view.training_lab
        assert lab.method == ("dense" if recipe == NARROWED else "one-shot")
        lab.method, lab.steps = method, 5
        lab.start()
        lab.wait()
        for _ in range(2):
            request(lab, "hand-back", run=lab.runs.index[0])
        assert error_of(lab) is None
        (row,) = (each for each in shown(view, "_results")["rows"] if each["isTrained"])
        assert (shown(view, "_tab"), shown(view, "_trained"), view.recipe) == ("results", row["id"], recipe)
        assert row["label"].startswith(recipe.pattern if recipe == NARROWED else "trained 5 steps (RigL")
        trained = lab.model()
        assert row["metric"] == pytest.approx(
            sw.compare({"dense": module, "own": trained}, data=data).iloc[1]["similarity"]
        )
        wish = {"folder": str(tmp_path), "overwrite": True, "format": "safetensors", "precision": None}
        request(view, "export-trained", id=row["id"], **wish)
        assert error_of(view) is None
    assert torch.equal(sw.load(tmp_path).layers["2.weight"].read(), trained[2].weight)
