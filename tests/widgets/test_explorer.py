import base64
import gc
import io
import sys
import threading
import weakref

import ipywidgets
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import sparsewidgets as sw
from sparsewidgets import progress
from sparsewidgets.widgets.common.lanes import Lane


@pytest.fixture
def module():
    return nn.Sequential(nn.Linear(20, 30), nn.Linear(30, 10))


@pytest.fixture
def view(module):
    opened = sw.Explorer(module, recipe=sw.Recipe(0.5, allocation="global", schedule=sw.Schedule("linear", 0, 100)))
    yield opened
    opened.close()


def error_of(view):
    view.wait()
    return view.get_state()["_error"]["text"]


def test_traits_link_and_drive_the_plan(view):
    slider, seen = ipywidgets.FloatSlider(0.8, min=0, max=1), []
    view.observe(lambda change: seen.append(change.new.sparsity), "recipe")
    ipywidgets.link((slider, "value"), (view, "sparsity"))
    view.step = 50
    assert (view.plan.pruned, seen) == (360, [0.8])
    view.recipe = sw.Recipe(0.1, pins={"1.weight": 0.5})
    assert (slider.value, view.plan.pruned, seen) == (0.1, 210, [0.8, 0.1])


@pytest.mark.parametrize(
    ("trait", "value", "message"),
    [
        ("sparsity", 50, "write 0.5"),
        ("sparsity", "half", "must be a number"),
        ("sparsity", None, "must be a number"),
        ("layer", None, "named by a string"),
        ("step", -1, "0 or more"),
        ("layer", "1.wieght", "closest is '1.weight'"),
        ("recipe", sw.Recipe(0.9, pins={"2.weight": 0.1}), "matches no layer"),
        ("recipe", 0.5, "sw.Recipe"),
    ],
)
def test_a_bad_write_raises_and_keeps_the_state(view, trait, value, message):
    before = view.get_state(), view.recipe
    with pytest.raises(sw.Error, match=message):
        setattr(view, trait, value)
    assert (view.get_state(), view.recipe) == before


def test_bad_arguments_are_refused(module):
    with pytest.raises(sw.Error, match="closest is 'recipe'"):
        sw.Explorer(module, recipie=sw.Recipe())
    with pytest.raises(sw.Error, match="nothing to prune"):
        sw.Explorer(nn.ReLU())
    with pytest.raises(sw.Error, match="cuda"):
        sw.Explorer(module, device="cuda:99")


def test_the_browser_can_change_sparsity_and_options_at_once(view):
    view.set_state({"sparsity": 0.2, "_options": view._options | {"pins": [["1.weight", 0.9]]}})
    assert view.plan.layers["pruned"].tolist() == [120, 270]


def test_a_bad_write_from_the_browser_shows_in_the_widget(view):
    recipe = view.recipe
    view.set_state({"sparsity": 0.2, "_options": view._options | {"pins": [["nope", 0.9]]}})
    assert "matches no layer" in error_of(view)
    assert (view.recipe, view.sparsity) == (recipe, 0.5)


@pytest.mark.filterwarnings("ignore:No weight is left")
def test_changed_weights_are_noticed_and_refreshed(view, module):
    module[0].weight.data.mul_(100)
    view.wait()
    assert view.stale
    assert "out of date" in repr(view)
    view.set_state({"_options": view._options | {"pins": [["1.weight", 0.9]]}})
    view.wait()
    assert view.recipe.pins == {}
    view.refresh()
    assert not view.stale
    assert view.plan.layers.equals(sw.plan(module, view.recipe).layers)


def test_a_failed_load_keeps_the_model_and_a_good_one_keeps_the_method(view, tmp_path):
    view.recipe = sw.Recipe(0.3, allocation="global", pins={"0.weight": 0.1})
    view._receive({"type": "load", "source": str(tmp_path / "m.safetensors")}, [])
    assert "no file" in error_of(view)
    assert view.plan.total == 900
    save_file({"fc.weight": torch.randn(5, 8)}, tmp_path / "m.safetensors")
    view._receive({"type": "load", "source": str(tmp_path / "m.safetensors")}, [])
    view.wait()
    assert (view.layer, view.plan.pruned, view.recipe) == ("fc.weight", 12, sw.Recipe(0.3, allocation="global"))
    assert view.get_state()["_error"] is None


def test_the_fallbacks_carry_the_real_state(view):
    before = view._repr_mimebundle_()[0]
    view.sparsity = 0.9
    after = view._repr_mimebundle_()[0]
    assert after["text/plain"].startswith("Sequential: 90.0% sparsity, 130 of 940 parameters kept")
    assert Image.open(io.BytesIO(base64.b64decode(after["image/png"]))).width > 600
    assert before["image/png"] != after["image/png"]


def test_close_frees_the_model():
    module = nn.Linear(8, 8)
    view, weight = sw.Explorer(module), weakref.ref(module.weight)
    view.wait()
    view.close()
    del module
    gc.collect()
    assert weight() is None
    with pytest.raises(sw.Error, match="closed"):
        view.refresh()


def test_a_lane_cancels_the_running_job_and_runs_only_the_newest():
    started, release, done = threading.Event(), threading.Event(), []

    def slow():
        started.set()
        release.wait()
        progress.report("working")
        done.append("slow")

    lane = Lane(lambda: None, done.append)
    lane.submit(slow)
    started.wait()
    lane.submit(lambda: done.append("older"))
    lane.submit(lambda: done.append("newest"), restart=True)
    release.set()
    lane.wait()
    assert done == ["newest"]


def test_the_curve_is_measured_coarse_first_and_kept_curves_are_finished(module):
    seen = []

    def zeros(twin):
        seen.append(int((twin[0].weight == 0).sum()))
        return seen[-1]

    view = sw.Explorer(module, evaluate=zeros)
    view.keep()
    view.recipe = sw.Recipe(pattern="1:2")
    view.wait()
    assert view.curve["metric"].tolist() == [round(600 * sparsity) for sparsity in view.curve["sparsity"]]
    assert view.curve["sparsity"].max() == 0.5
    assert set(seen[:3]) <= {0, 150, 270, 300, 540}
    (kept,) = view.get_state()["_kept"]
    assert (kept["label"], len(kept["points"]), kept["points"][-1]) == ("magnitude, uniform", 20, [1, 600])
    view._receive({"type": "return", "id": kept["id"]}, [])
    assert view.recipe == sw.Recipe()


def test_without_data_the_curve_is_the_energy_kept(view, module):
    view.wait()
    squares = torch.cat([layer.weight.detach().flatten() for layer in module]).square().sort().values
    assert view.curve.set_index("sparsity")["metric"][0.7] == pytest.approx(float(squares[630:].sum() / squares.sum()))


def test_a_failing_evaluate_shows_once_and_the_slider_goes_on(module):
    calls = []
    view = sw.Explorer(module, evaluate=lambda twin: calls.append(1) or 1 / 0)
    assert "evaluate raised ZeroDivisionError" in error_of(view)
    view.sparsity = 0.3
    view.wait()
    assert (len(calls), view.plan.pruned) == (1, 270)


def test_cancelling_stops_the_curve_until_it_is_resumed(module):
    started, release = threading.Event(), threading.Event()
    view = sw.Explorer(module, evaluate=lambda twin: started.set() or release.wait())
    started.wait()
    view._receive({"type": "cancel", "lane": "measure"}, [])
    release.set()
    view.wait()
    assert len(view.curve) == 1
    view._receive({"type": "resume"}, [])
    view.wait()
    assert len(view.curve) == 20


def test_a_saved_recipe_reopens(view, module, tmp_path):
    recipe = sw.Recipe(0.25, score="random", pattern="block:2x2", seed=7)
    recipe.save(tmp_path / "r.json")
    view._receive({"type": "load", "source": str(tmp_path / "r.json")}, [])
    assert view.recipe == sw.Explorer(module, recipe=tmp_path / "r.json").recipe == recipe


def test_a_lane_outlives_a_job_and_a_report_that_both_fail():
    done = []
    lane = Lane(lambda: None, lambda error: done.append(str(error)) or 1 / 0)
    lane.submit(lambda: sys.exit(3))
    lane.wait()
    lane.submit(lambda: done.append("next"))
    lane.wait()
    assert done == ["stopped by SystemExit(3)", "next"]
