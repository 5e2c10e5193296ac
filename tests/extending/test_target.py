"""A target that is entered in the table is taken by every call, with no other change."""

from contextlib import closing

import numpy as np
import pytest
import torch
from torch import nn

import sparsewidgets as sw
from sparsewidgets.targets.table import TARGETS
from tests.targets.cards import loaded_by_its_card
from tests.widgets.front_end import click, error_of, shown, write

from . import toy_target

pytestmark = pytest.mark.filterwarnings("ignore:There is too little")
RECIPE = sw.Recipe(0.5, score="obs", pattern="width", repair=True, precision="fp16")


@pytest.fixture(autouse=True)
def entered(monkeypatch):
    monkeypatch.setitem(TARGETS, "npz", toy_target.Npz())


@pytest.fixture
def module():
    return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 8))


@pytest.fixture
def data():
    return torch.randn(400, 3) @ torch.randn(3, 32)


def test_it_is_saved_measured_and_compared(tmp_path, module, data):
    plan = sw.plan(module, RECIPE, data=data)
    folder = plan.save(tmp_path / "out", format="npz")
    arrays = loaded_by_its_card(folder)
    assert (arrays["0.weight"].shape, arrays["0.weight"].dtype) == ((32, 32), np.float16)
    ours, dense = toy_target.run(arrays, data.numpy()), module(data).detach().numpy()
    similarity = 1 - np.linalg.norm(ours - dense) / (np.linalg.norm(ours) + np.linalg.norm(dense))
    assert plan.measure(format="npz") == pytest.approx(similarity, abs=1e-5)
    assert "times as fast in numpy" in (folder / "README.md").read_text("utf-8")
    row = sw.compare({"dense": module, "npz": folder}, data=data).loc["npz"]
    assert (row["bytes"], row["metric"]) == ((folder / "model.npz").stat().st_size, plan.measure(format="npz"))
    with pytest.raises(sw.Error, match="numpy has no int8"):
        sw.plan(module, sw.Recipe(0, precision="int8")).save(tmp_path / "refused", format="npz")


def test_a_search_tries_it(tmp_path, module, data):
    best = sw.compress(module, data=data, bound=0.95, formats="npz", quiet=True)
    assert (best.format, best.plan.recipe.precision, best.result.label.endswith(", NPZ")) == ("npz", "fp16", True)
    assert best.plan.pruned > 0
    assert (best.save(tmp_path) / "model.npz").stat().st_size == best.bytes


def test_the_explorer_offers_measures_and_exports_it(tmp_path, module, data):
    with closing(sw.Explorer(module, recipe=sw.Recipe(0.5, precision="fp16"), data=data)) as view:
        offered = shown(view, "_model")["targets"][-1]
        assert (offered["name"], offered["label"], offered["runtime"]) == ("npz", "NPZ", "numpy")
        write(view, _format="npz")
        click(view, "export", folder=str(tmp_path / "out"), overwrite=False, format="npz")
        assert error_of(view) is None
        [row] = view.results.query("format == 'npz'").itertuples()
        assert (row.bytes, row.metric) == ((tmp_path / "out/model.npz").stat().st_size, view.plan.measure(format="npz"))
        assert row.speed > 0
        view.recipe = sw.Recipe(precision="int8")
        assert shown(view, "_notes")["export"]["npz"] == "numpy has no int8."
