"""A large model opens before it is read, and becomes exact in the background."""

import threading
import zlib

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file

import sparsewidgets as sw
from sparsewidgets import progress
from sparsewidgets.model import limits
from sparsewidgets.numerics import arrays
from sparsewidgets.pruning import ranking
from sparsewidgets.pruning.layer_view import LayerView
from sparsewidgets.widgets.inspector import scene as inspector_scene

from .front_end import click, error_of, send, shown, write

GLOBAL = sw.Recipe(0.5, allocation="global")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_READ_AT_ONCE", 1000)
    monkeypatch.setattr("sparsewidgets.pruning.estimate._SIZE", 2000)
    monkeypatch.setattr(arrays, "CHUNK", 2000)
    weights = {f"{number}.weight": torch.randn(120, 200) * (1 + number) for number in range(3)}
    save_file(weights, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.fixture
def reading(monkeypatch):
    """The background reads no layer but the first until this is set. It can be cancelled meanwhile."""
    allowed = threading.Event()

    def held(function):
        def call(layer):
            while layer.name != "0.weight" and not allowed.wait(0.01):
                progress.check()
            return function(layer)

        return call

    monkeypatch.setattr(ranking, "census", held(ranking.census))
    monkeypatch.setattr(inspector_scene, "layer_profile", held(inspector_scene.layer_profile))
    yield allowed
    allowed.set()


def counts_of(view):
    planes = np.frombuffer(zlib.decompress(shown(view, "_table")["counts"]), np.uint8).reshape(4, -1)
    return planes.T.copy().view("<u4").reshape(-1, 1001).cumsum(1)


def test_the_explorer_is_live_on_an_estimate_and_then_exact(path, reading):
    view = sw.Explorer(path, recipe=GLOBAL)
    write(view, sparsity=0.7)
    estimate = counts_of(view)
    assert shown(view, "_table")["isEstimate"]
    assert shown(view, "_overview")["ranks"]
    assert "70.0% sparsity" in repr(view)
    assert "(estimated)" in repr(view)
    reading.set()
    assert error_of(view) is None
    exact = sw.plan(path, GLOBAL).ranking.table
    assert not shown(view, "_table")["isEstimate"]
    assert np.array_equal(counts_of(view), exact)
    assert 0 < abs(estimate - exact).max() < 0.05 * 120 * 200
    assert (view.sparsity, "estimated" in repr(view)) == (0.7, False)
    view.close()


@pytest.mark.parametrize("resume", [lambda view: send(view, "refine"), lambda view: view.plan, sw.Explorer.wait])
def test_cancel_leaves_the_estimate_until_the_exact_plan_is_asked_for(path, reading, resume):
    view = sw.Explorer(path, recipe=GLOBAL)
    send(view, "cancel", lane="exact")
    view._jobs.wait()
    reading.set()
    write(view, sparsity=0.6)
    view._jobs.wait()
    assert shown(view, "_table")["isEstimate"]
    resume(view)
    view._jobs.wait()
    assert not shown(view, "_table")["isEstimate"]
    view.close()


def test_an_export_that_is_clicked_on_an_estimate_is_exact(path, reading, tmp_path):
    view = sw.Explorer(path, recipe=GLOBAL)
    click(view, "export", folder=str(tmp_path / "out"), overwrite=False, format="safetensors")
    assert shown(view, "_table")["isEstimate"]
    reading.set()
    assert error_of(view) is None
    sizes = torch.cat([each.flatten() for each in load_file(path).values()]).abs()
    saved = torch.cat([each.flatten() for each in load_file(tmp_path / "out" / "model.safetensors").values()])
    assert torch.equal(saved == 0, sizes <= sizes.median())
    view.close()


def test_a_small_model_is_exact_from_the_start():
    view = sw.Explorer(torch.nn.Linear(10, 10), recipe=GLOBAL)
    assert not shown(view, "_table")["isEstimate"]
    view.close()


@pytest.mark.parametrize("pattern", ["unstructured", "2:4", "per-output", "block:4x4", "in-channels"])
def test_a_layer_that_is_drawn_in_bands_shows_the_plans_mask_and_bins(path, pattern):
    view = sw.Explorer(path, recipe=sw.Recipe(0.4, pattern=pattern, allocation="uniform"))
    view.wait()
    tile, layer, whole = shown(view, "_overview"), shown(view, "_layer"), LayerView(view.plan.ranking.orders[0])
    assert view.plan.ranking.orders[0].is_large
    ranks = np.frombuffer(tile["ranks"], "<u4").reshape(tile["rows"], tile["columns"])
    for sparsity in (0.001, 0.25, 0.4):
        plan = view.plan.at(sparsity)
        assert np.array_equal(ranks >= plan.counts[0], plan.mask("0.weight"))
    counts = view.plan.ranking.table[0]
    assert layer["bins"] == whole.histogram.counts.tolist()
    assert np.array_equal(np.frombuffer(layer["prunedPerBin"], "<u4").reshape(1001, -1), whole.pruned_per_bin(counts))
    assert np.array_equal(np.frombuffer(layer["cuts"], "<f4"), whole.cuts(counts))
    view.close()


def test_the_inspector_lists_the_layers_before_it_has_read_them(path, reading):
    view = sw.Inspector(path)
    assert not shown(view, "_model")["isRead"]
    assert "72,000" in repr(view)
    reading.set()
    assert error_of(view) is None
    assert shown(view, "_model")["isRead"]
    assert shown(view, "_closeup")["name"] == "0.weight"
    pd.testing.assert_frame_equal(view.summary.layers, sw.summary(path).layers)
    view.close()
