"""Smaller and faster: the repaired curve, the file where the slider rests, and giving way to a cell."""

import threading
from contextlib import closing
from dataclasses import replace

import pytest
import torch
import transformers
from torch import nn

import sparsewidgets as sw
from sparsewidgets import progress
from sparsewidgets.plans import steps
from sparsewidgets.targets.onnx import runtime as onnx_runtime
from sparsewidgets.targets.onnx import target as onnx_target
from sparsewidgets.widgets.explorer.measuring import cell_priority
from tests.tasks import tiny
from tests.widgets.front_end import click, error_of, measured_places, send, shown, write

NARROWED = sw.Recipe(0.4, pattern="structured")


@pytest.fixture
def module():
    return nn.Sequential(nn.Linear(8, 24), nn.ReLU(), nn.Linear(24, 4))


@pytest.fixture
def data():
    return torch.randn(200, 3) @ torch.randn(3, 8)


@pytest.fixture
def view(module, data):
    with closing(sw.Explorer(module, data=data)) as opened:
        opened.wait()
        yield opened


@pytest.fixture
def endless_repair(monkeypatch):
    """The first repair goes on until it is stopped. The events say that it has begun, and that it has ended."""
    begun, ended, real = threading.Event(), threading.Event(), steps.Repairer._work_out

    def work_out(repairer):
        if begun.is_set():
            return real(repairer)
        begun.set()
        try:
            while not ended.wait(0.01):
                progress.check()
        finally:
            ended.set()

    monkeypatch.setattr(steps.Repairer, "_work_out", work_out)
    return begun, ended


def test_the_curve_is_the_repaired_model_in_floats_and_the_sliders_stop_is_also_rounded(view, module, data):
    view.recipe = rounded = replace(NARROWED, sparsity=0.33, precision="int4")
    assert error_of(view) is None
    floats, curve = sw.plan(module, NARROWED, data=data), shown(view, "_curve")
    assert curve["repairs"][0]["levels"] == [0.33]
    assert len(curve["points"]) == 21
    assert dict(curve["points"]) == {at: floats.at(at).measure() for at, _ in curve["points"]}
    assert measured_places(view, repair=True) == {(0.33,): sw.plan(module, rounded, data=data).measure()}
    assert view.curves["repaired"].all()
    view.keep()
    view.recipe = replace(NARROWED, repair=False)
    view.wait()
    assert dict(shown(view, "_curve")["points"])[0.9] < dict(shown(view, "_kept")[0]["points"])[0.9]


def test_a_move_of_the_slider_gives_up_the_repair_of_the_last_stop(view, endless_repair):
    view.recipe = NARROWED
    assert endless_repair[0].wait(30)
    write(view, sparsity=0.77)
    assert error_of(view) is None
    assert shown(view, "_curve")["repairs"][0]["levels"] == [0.77]


def test_repairs_give_way_to_a_cell_and_go_on_after_it_or_when_it_waits(view, endless_repair, monkeypatch):
    monkeypatch.setattr(cell_priority, "PAUSE_SECONDS", 0.05)
    (begun, ended), cells = endless_repair, view._measurer.cells
    view.recipe = NARROWED
    assert begun.wait(30)
    cells.begin_cell()
    assert ended.wait(30)
    view.sparsity = 0.5
    view._jobs.wait()
    assert view.curve["sparsity"].tolist() == []
    cells.end_cell()
    view._jobs.wait()
    assert len(view.curve) == 20
    cells.begin_cell()
    view.sparsity = 0.33
    view.wait()
    assert len(view.curve) == 21


def test_a_cancelled_goal_takes_its_runtime_back_too(view, monkeypatch):
    begun = threading.Event()

    def endless(*given, **options):
        while True:
            begun.set()
            progress.check()

    monkeypatch.setattr(view._scene.get().workspace, "ranking", endless)
    write(view, _options=shown(view, "_model")["goals"]["narrowed"], _format="onnx", _goal="smaller")
    assert begun.wait(30)
    send(view, "cancel", lane="update")
    assert error_of(view) is None
    assert (view.recipe, shown(view, "_format"), shown(view, "_goal")) == (sw.Recipe(), "safetensors", "faster")


def test_a_file_that_cannot_be_made_says_why_and_leaves_the_curve(view, monkeypatch):
    def refuse(*given):
        raise sw.Error("It has an odd operator.")

    monkeypatch.setattr(onnx_target, "why_no_onnx", lambda *given: None)
    monkeypatch.setattr(onnx_target, "float_onnx", refuse)
    write(view, _options=shown(view, "_model")["goals"]["narrowed"], _format="onnx")
    assert error_of(view) is None
    notes = shown(view, "_notes")
    assert ("onnx" in notes["refused"], notes["export"]["onnx"], len(view.curve)) == (
        True,
        "It has an odd operator.",
        20,
    )


def test_each_runtime_offers_what_it_holds_of_the_model(tmp_path, monkeypatch):
    def runtimes(source):
        with closing(sw.Explorer(source)) as opened:
            return {each["name"]: each for each in shown(opened, "_model")["goals"]["runtimes"]}

    pytest.importorskip("onnxruntime")
    for kind in ("classifier", "causal"):
        tiny.saved(kind, tmp_path / kind)
    found = runtimes(tmp_path / "classifier")
    assert found["ONNX Runtime"]["faster"] == {
        "format": "onnx",
        "sparsity": 0.5,
        "pattern": "structured",
        "allocation": "measured",
        "precision": "int8",
        "include": [],
    }
    assert (found["ONNX Runtime"]["precisions"], found["torch"]["faster"]["precision"]) == (["int8", "int4"], None)
    assert "writes text" in runtimes(tmp_path / "causal")["ONNX Runtime"]["refusal"]
    assert runtimes(nn.Linear(4, 4))["torch"]["smaller"]["format"] == "compact"
    monkeypatch.setattr(onnx_runtime, "find_spec", lambda name: None)
    assert "pip install" in runtimes(tmp_path / "classifier")["ONNX Runtime"]["refusal"]


@pytest.mark.parametrize("width", [32, 64])
def test_smaller_is_a_file_that_transformers_reads_at_the_size_shown(tmp_path, width):
    """BERT with rounded embeddings loads in int4 only if all groups are of one size, which small heads do not fill."""
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "vocab_size": 400}
    transformers.BertForSequenceClassification(transformers.BertConfig(**tiny.TEXT_SIZES | sizes)).save_pretrained(
        tmp_path / "model"
    )
    tiny.tokenizer(wrapped=True).save_pretrained(tmp_path / "model")
    with closing(sw.Explorer(tmp_path / "model", data=tiny.sentences(20))) as view:
        goals = shown(view, "_model")["goals"]
        start = dict(goals["runtimes"][0]["smaller"])
        assert "bert.embeddings.word_embeddings.weight" in start["include"]
        write(view, _format=start.pop("format"), _options=goals["narrowed"] | start, sparsity=0.4, _tab="outputs")
        assert error_of(view) is None
        (_, (title, number)), rows = shown(view, "_predictions")["columns"], shown(view, "_results")["rows"]
        row = next(each for each in rows if each["id"] == number)
        click(view, "export", folder=str(tmp_path / "out"), format="safetensors", overwrite=False)
        assert error_of(view) is None
        measured = view.plan.measure()
    assert (title, row["metric"], row["change"]) == ("40.0% removed, in int4", measured, measured.change)
    assert row["bytes"] == pytest.approx(next((tmp_path / "out").glob("model*.safetensors")).stat().st_size, abs=256)
