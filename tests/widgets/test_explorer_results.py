"""Precision, the Results tab, Find best and Report in the Explorer."""

import threading
from contextlib import closing

import numpy as np
import pytest
import torch
from torch import nn

import sparsewidgets as sw
from sparsewidgets.targets.onnx import runtime as onnx_runtime
from tests.search.test_compress import inputs, labelled, network, weights_in
from tests.tasks import tiny
from tests.widgets.front_end import click, error_of, send, shown, write
from tests.widgets.saved_page import SavedPage

WISH = {"goal": "size", "bound": 0.9, "within": None, "higherIsBetter": True, "minutes": 5}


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
        view.recipe = sw.Recipe(0, precision="int4")
        view.wait()
        view.recipe = sw.Recipe(0.5, precision="int4", pattern="width")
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
        assert (notes["refused"], notes["export"]["safetensors"]) == (["onnx", "gguf"], None)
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
        assert "pip install onnx" in " ".join(shown(view, "_search")["notes"])

        report = {
            "path": str(tmp_path / "report.html"),
            "overwrite": False,
            "quoteExamples": False,
        }
        click(view, "share", **report)
        assert error_of(view) is None
        assert best.summary[0] in (tmp_path / "report.html").read_text("utf-8")
        click(view, "share", **report)
        assert "already exists" in error_of(view)
        click(view, "best", **WISH | {"bound": 2})
        assert "Loosen the limit" in error_of(view)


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
        assert (view.recipe, view.recipe.precision) == (view.best.plan.recipe, "bf16")
        assert "was stopped" in shown(view, "_search")["notes"][-1]


def test_the_winner_has_one_size_and_one_speed_wherever_it_is_shown(tmp_path, without_onnx):
    tiny.saved("classifier", tmp_path / "model")
    with closing(sw.Explorer(tmp_path / "model", data=sw.Examples(tiny.sentences(1000), test_limit=200))) as view:
        click(view, "best", **WISH | {"bound": 0})
        assert error_of(view) is None
        best, page = view.best, SavedPage(view.report(tmp_path / "report.html"))
        assert not page.layers  # they hold weights of the dense model
        label = best.result.label
        row = view.results.loc[label]
        assert (row["bytes"], row["speed"], row["examples"]) == (best.bytes, best.speed, 200)
        assert [
            each["timing"]["speed"] for each in shown(view, "_curve")["speeds"] if each["levels"] == [view.sparsity]
        ] == [best.speed]
        assert (page.result(label)["bytes"], page.result(label)["speed"]) == (best.bytes, best.speed)
        assert f"{label}: {best.bytes / 1000:.1f} kB (dense" in page.text
        assert f"{best.speed:.2f} ± " in page.text
        click(view, "export", folder=str(tmp_path / "out"), overwrite=False, format=best.format)
        assert (error_of(view), weights_in(tmp_path / "out")) == (None, best.bytes)


def test_a_report_is_on_the_model_that_export_would_write(tmp_path):
    module, data = network(), inputs()
    with closing(sw.Explorer(module, data=data, recipe=sw.Recipe(0.8))) as view:
        view.repair()
        view.sparsity = 0.92
        page = SavedPage(view.report(tmp_path / "report.html"))
    plan = sw.plan(module, sw.Recipe(0.92, repair=True), data=data)
    assert page.result("pruned 92%, repaired, compact")["metric"] == pytest.approx(plan.measure())
    assert f"pruned 92%, repaired: {weights_in(plan.save(tmp_path / 'out')) / 1000:.1f} kB" in page.text
    assert f"Output similarity {plan.measure():.4g} (dense: 1)" in page.text


@pytest.mark.parametrize(
    ("format", "pattern"),
    [("compact", "unstructured"), ("safetensors", "width"), pytest.param("onnx", "width", marks=pytest.mark.hub)],
)
def test_a_sparsity_that_fits_a_size_fits_in_the_format_of_the_export(tmp_path, format, pattern):
    """Each trial in ONNX takes an export, so that case runs with the slow tests."""
    if format == "onnx":
        pytest.importorskip("onnxruntime")
    with closing(sw.Explorer(network(), data=inputs(), recipe=sw.Recipe(pattern=pattern))) as view:
        click(view, "find", goal="size", isRelative=False, value=6000, format=format)
        assert (error_of(view), shown(view, "_format")) == (None, format)
        click(view, "export", folder=str(tmp_path), overwrite=True, format=format)
        assert error_of(view) is None
        written = (tmp_path / "model.onnx").stat().st_size if format == "onnx" else weights_in(tmp_path)
        # One channel more has 37 values.
        assert 6000 - 4 * 37 - 32 < written <= 6000
        assert shown(view, "_found")["bytes"] == pytest.approx(written, abs=32 * (format == "safetensors"))


def test_zeros_fit_no_size_in_an_ordinary_file():
    with closing(sw.Explorer(network())) as view:
        click(view, "find", goal="size", isRelative=False, value=6000, format="safetensors")
        assert "Choose the compact format" in error_of(view)


def test_new_examples_keep_the_earlier_results_apart(tmp_path, without_onnx):
    tiny.saved("classifier", tmp_path / "model")
    for seed, name in enumerate(["first.txt", "second.txt"]):
        (tmp_path / name).write_text("\n".join(tiny.sentences(40, seed)))
    with closing(sw.Explorer(tmp_path / "model", data=tmp_path / "first.txt")) as view:
        click(view, "best", **WISH | {"bound": 0})
        view.wait()
        best, view.recipe = view.best, sw.Recipe(0.1)
        view.wait()
        before = shown(view, "_results")
        send(view, "examples", path=str(tmp_path / "second.txt"), text="", labels="", classes="", encoding="")
        assert error_of(view) is None
        (earlier,) = shown(view, "_earlier")
        assert (earlier["name"], earlier["results"], view.best) == ("model on first.txt", before, best)
        assert best.result.label not in view.results.index
        send(view, "result", id=next(row["id"] for row in before["rows"] if row["label"] == best.result.label))
        assert (error_of(view), view.recipe) == (None, best.plan.recipe)
