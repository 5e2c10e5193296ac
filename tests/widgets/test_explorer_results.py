"""Precision, the Results tab, Find best and Report in the Explorer."""

import threading
from contextlib import closing

import numpy as np
import pytest
import torch
from torch import nn

import sparsewidgets as sw
from sparsewidgets.running import onnx_runtime
from tests.running.examples import tiny
from tests.search.test_compress import inputs, labelled, network, weights_in
from tests.widgets.front_end import click, error_of, send, shown, write

WISH = {"goal": "size", "bound": 0.9, "higherIsBetter": True, "minutes": 5}


@pytest.fixture
def without_onnx(monkeypatch):
    monkeypatch.setattr(onnx_runtime, "find_spec", lambda name: None)


def choose(view, **options):
    write(view, _options=shown(view, "_options") | options)
    assert error_of(view) is None


def test_each_measured_point_is_a_result_and_a_click_returns_to_it(tmp_path):
    module, data = network(), inputs()
    with closing(sw.Explorer(module, data=data)) as view:
        view.wait()
        choose(view, precision="int4", pattern="width")
        view.repair()
        view.wait()
        table, rows = view.results, {row["label"]: row for row in shown(view, "_results")["rows"]}
        assert list(table.index) == list(rows)
        assert (table.index[0], table.metric["dense"], shown(view, "_curve")["dense"]) == ("dense", 1, 1)
        for label in ("pruned 90%, compact", "int4, compact", "width 50%, magnitude, repaired, int4, compact"):
            send(view, "result", id=rows[label]["id"])
            assert error_of(view) is None
            assert view.recipe == table.recipe[label]
            assert sw.plan(module, view.recipe, data=data).measure() == pytest.approx(table.metric[label])
            click(view, "export", folder=str(tmp_path), overwrite=True, format=shown(view, "_format"))
            view.wait()
            assert weights_in(tmp_path) == pytest.approx(table.bytes[label], abs=32 * ("width" in label))
            assert rows[label]["id"] in [place["id"] for place in shown(view, "_curve")["results"]]
        assert table.speed["width 50%, magnitude, repaired, int4, compact"] > 0


def test_the_grid_is_that_of_the_rounded_weights_or_says_why_there_is_none():
    module = nn.Sequential(nn.Linear(64, 4), nn.Linear(4, 4))
    with torch.no_grad():
        module[0].weight[:] = torch.linspace(-1, 1, 64)
    with closing(sw.Explorer(module, recipe=sw.Recipe(0, precision="int4"))) as view:
        rounded = view.plan.to_module()[0].weight.unique().tolist()
        np.testing.assert_allclose(shown(view, "_grid")["levels"][-len(rounded) :], rounded, atol=1e-6)
        assert "1.weight" in shown(view, "_notes")["rounding"][0]
        view.layer = "1.weight"
        assert "do not fill groups" in shown(view, "_grid")["sentence"]
        choose(view, precision=None)
        assert (shown(view, "_grid"), shown(view, "_notes")["rounding"]) == (None, [])


def test_export_says_beforehand_what_a_format_cannot_hold(tmp_path):
    tiny.saved("causal", tmp_path)
    with closing(sw.Explorer(tmp_path, recipe=sw.Recipe(0, precision="int8"))) as view:
        notes = shown(view, "_notes")
        assert (notes["refused"], notes["export"]["safetensors"]) == (["onnx"], None)
        assert "writes text" in notes["export"]["onnx"]
        assert "gains no speed" in notes["rounding"][0]
        assert view.results.empty
        assert sw.plots.trade_offs(view.results).axes[0].get_xlabel() == "File size"
    with closing(sw.Explorer(network(), recipe=sw.Recipe(0, precision="int8"))) as view:
        assert "The compact file, which only sw.load reads" in shown(view, "_notes")["export"]["safetensors"]
        click(view, "companion", name="training", pressed=False)
        assert "Set Precision" in error_of(view)


def test_find_best_ends_on_its_winner_with_the_weights_that_were_measured(tmp_path, without_onnx):
    with closing(sw.Explorer(network(), data=inputs())) as view:
        click(view, "best", **WISH)
        assert error_of(view) is None
        best = view.best
        assert (view.recipe, shown(view, "_format")) == (best.plan.recipe, best.format)
        assert view.plan.is_repaired
        assert set(best.table.index) <= set(view.results.index)
        assert shown(view, "_results")["bound"] == 0.9
        assert "pip install onnx" in " ".join(shown(view, "_best"))

        report = {"path": str(tmp_path / "report.html"), "overwrite": False, "format": best.format}
        click(view, "report", **report)
        assert error_of(view) is None
        assert best.summary[0] in (tmp_path / "report.html").read_text("utf-8")
        click(view, "report", **report)
        assert "already exists" in error_of(view)
        click(view, "best", **WISH | {"bound": 2})
        assert "Loosen the bound" in error_of(view)


def test_the_winner_is_measured_again_on_all_the_examples(without_onnx):
    module = network()
    with closing(sw.Explorer(module, data=labelled(module, 1000, test_limit=200))) as view:
        click(view, "best", **WISH)
        assert error_of(view) is None
        table, rows = view.results, shown(view, "_results")["rows"]
        assert (view.best.metric.examples, table.examples["dense"], table.examples[view.best.result.label]) == (
            100,
            200,
            200,
        )
        assert [row["partOfExamples"] for row in rows] == [100 if count == 100 else None for count in table.examples]
        assert 100 in list(table.examples)


def test_cancel_keeps_the_best_so_far(without_onnx):
    reached, go_on = threading.Event(), threading.Event()

    def evaluate(module):
        if module[0].weight.dtype == torch.bfloat16:
            reached.set()
            go_on.wait(30)
        return 1

    with closing(sw.Explorer(network(), data=inputs(), evaluate=evaluate)) as view:
        click(view, "best", **WISH)
        assert reached.wait(30)
        send(view, "cancel", lane="find")
        go_on.set()
        assert error_of(view) is None
        assert view.recipe == sw.Recipe(0, precision="bf16")
        assert "was stopped" in shown(view, "_best")[-1]
