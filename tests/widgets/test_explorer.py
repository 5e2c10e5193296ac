import base64
import gc
import io
import re
import threading
import weakref

import ipywidgets
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

import sparsewidgets as sw
from sparsewidgets import progress
from sparsewidgets.pruning.ranking import Ranking
from tests.widgets.front_end import click, error_of, measured_places, request, screen_of, send, shown, write


@pytest.fixture
def module():
    return nn.Sequential(nn.Linear(20, 30), nn.Linear(30, 10))


@pytest.fixture
def view(module):
    opened = sw.Explorer(module, recipe=sw.Recipe(0.5, allocation="global", schedule=sw.Schedule("linear", 0, 100)))
    yield opened
    opened.close()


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
    write(view, sparsity=0.2, _options=view._options | {"pins": [["1.weight", 0.9]]})
    assert view.plan.layers["pruned"].tolist() == [120, 270]


def test_a_bad_write_from_the_browser_shows_in_the_widget(view):
    recipe = view.recipe
    write(view, sparsity=0.2, _options=view._options | {"pins": [["nope", 0.9]]})
    assert "matches no layer" in error_of(view)
    assert (view.recipe, view.sparsity) == (recipe, 0.5)


@pytest.mark.filterwarnings("ignore:No weight is left")
def test_changed_weights_are_noticed_and_refreshed(view, module):
    module[0].weight.data.mul_(100)
    view.wait()
    assert view.stale
    assert "out of date" in repr(view)
    write(view, _options=view._options | {"pins": [["1.weight", 0.9]]})
    view.wait()
    assert view.recipe.pins == {}
    view.refresh()
    assert not view.stale
    assert view.plan.layers.equals(sw.plan(module, view.recipe).layers)


def test_a_failed_load_keeps_the_model_and_a_good_one_keeps_the_method(view, tmp_path):
    view.recipe = sw.Recipe(0.3, allocation="global", pins={"0.weight": 0.1})
    request(view, "load", source=str(tmp_path / "m.safetensors"))
    assert "no file" in error_of(view)
    assert view.plan.total == 900
    save_file({"fc.weight": torch.randn(5, 8)}, tmp_path / "m.safetensors")
    request(view, "load", source=str(tmp_path / "m.safetensors"))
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
    send(view, "return", id=kept["id"])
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
    send(view, "cancel", lane="measure")
    release.set()
    view.wait()
    assert len(view.curve) == 1
    view.sparsity = 0.3
    view.wait()
    assert (len(view.curve), shown(view, "_curve")["paused"]) == (1, True)
    view.sparsity = 0.5
    send(view, "resume")
    view.wait()
    assert len(view.curve) == 20


def test_a_saved_recipe_reopens(view, module, tmp_path):
    recipe = sw.Recipe(0.25, score="random", pattern="block:2x2", seed=7)
    recipe.save(tmp_path / "r.json")
    send(view, "load", source=str(tmp_path / "r.json"))
    assert view.recipe == sw.Explorer(module, recipe=tmp_path / "r.json").recipe == recipe


def test_each_click_acts_on_the_state_that_it_was_made_on(view, tmp_path):
    states = [screen_of(view) | {"sparsity": sparsity} for sparsity in (0.1, 0.2, 0.3)]
    view.sparsity = 0.9  # as a running cell might, after the clicks were made
    for place, state in enumerate(states):
        state["options"] = state["options"] | {"score": "random", "seed": place + 1}
        send(view, "export", state=state, folder=str(tmp_path / str(place)), overwrite=False, format="safetensors")
        send(view, "keep", state=state)
    send(view, "export_run", state=states[2] | {"step": 50}, log_dir=str(tmp_path / "runs"), run_name="")
    assert error_of(view) is None
    for place, zeros in enumerate((90, 180, 270)):
        assert (
            sum(int((each == 0).sum()) for each in load_file(tmp_path / f"{place}/model.safetensors").values()) == zeros
        )
    assert [(kept["label"], len(kept["points"])) for kept in shown(view, "_kept")] == [
        (f"random {seed}, global", 101) for seed in (1, 2, 3)
    ]
    logged = sw.read_runs(tmp_path / "runs").scalars.set_index("tag")["value"]
    assert logged["plan/sparsity"] == pytest.approx(0.15)
    assert view.sparsity == 0.9


def test_scan_and_fine_tune_take_the_recipe_of_the_click(module):
    view = sw.Explorer(module, data=(torch.randn(8, 20), torch.randint(10, (8,))))
    state = screen_of(view) | {"sparsity": 0.25}
    state["options"] = state["options"] | {"pattern": "1:2"}
    send(view, "scan", state=state)
    for _ in range(2):  # a double click
        send(view, "companion", state=state, name="training", pressed=False)
    assert error_of(view) is None
    assert shown(view, "_sensitivity")["method"] == ("magnitude", "1:2", 0)
    assert list(shown(view, "_companions")) == ["training"]
    lab = view._others._lab
    assert lab.recipe == sw.Recipe(0.25, pattern="1:2")
    view.close()
    assert repr(lab) == "<TrainingLab, closed>"


def test_a_click_that_was_made_on_another_model_is_refused(view, tmp_path):
    state = screen_of(view)
    view.refresh()
    send(view, "export", state=state, folder=str(tmp_path / "out"), overwrite=False, format="safetensors")
    assert "after that click" in error_of(view)
    assert not (tmp_path / "out").exists()
    click(view, "export", folder=str(tmp_path / "out"), overwrite=False, format="safetensors")
    assert (error_of(view), shown(view, "_written")[0]["kind"]) == (None, "export")


@pytest.fixture
def slow_ranking(view, monkeypatch):
    """Each ranking from now on sets the first event, and waits for the second."""
    started, release, rank = threading.Event(), threading.Event(), Ranking.__init__

    def slow(*arguments, **options):
        started.set()
        assert release.wait(30)
        progress.check()
        return rank(*arguments, **options)

    monkeypatch.setattr(Ranking, "__init__", slow)
    return started, release


def test_cancel_after_two_changes_puts_the_controls_back(view, slow_ranking):
    (started, release), recipe = slow_ranking, view.recipe
    write(view, _options=view._options | {"score": "random"})
    assert started.wait(30)
    write(view, _options=view._options | {"allocation": "lamp"})
    send(view, "cancel", lane="update")
    release.set()
    assert error_of(view) is None
    assert view.recipe == recipe
    assert shown(view, "_options") == shown(view, "_table")["options"]
    assert len(view.curve) == 101


def test_a_drag_during_a_refresh_stands(view, slow_ranking):
    started, release = slow_ranking
    send(view, "refresh")
    assert started.wait(30)
    write(view, sparsity=0.7)
    release.set()
    assert error_of(view) is None
    assert (view.sparsity, view.plan.pruned) == (0.7, 630)


def test_both_widgets_give_a_metric_the_same_name(module):
    def top_1_error(module):
        return 0

    options = {"data": torch.ones(2, 20), "evaluate": top_1_error}
    view, lab = sw.Explorer(module, **options), sw.TrainingLab(module, **options)
    assert shown(view, "_model")["metric"]["label"] == shown(lab, "_task")["metric"] == "Top 1 error"
    view.close()
    lab.close()


def mixtral():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 64, "num_local_experts": 2}
    config = transformers.MixtralConfig(**sizes, num_attention_heads=1, num_key_value_heads=1)
    return transformers.MixtralForCausalLM(config)


def test_a_role_in_a_recipe_reaches_the_figures_the_export_and_the_lab(tmp_path):
    tokens = torch.arange(8).view(2, 4)
    view = sw.Explorer(mixtral(), data={"input_ids": tokens, "labels": tokens})
    assert "a vocabulary head" in shown(view, "_table")["leftOut"]
    click(view, "companion", name="training", pressed=False)
    view.wait()
    lab = view._others._lab
    view.recipe = sw.Recipe(include="role:vocabulary-head")
    assert "lm_head.weight" in [layer["name"] for layer in shown(view, "_table")["layers"]]
    write(view, sparsity=0.3)
    write(view, sparsity=0.5)
    click(view, "export", folder=str(tmp_path / "out"), overwrite=False, format="safetensors")
    click(view, "companion", name="training", pressed=True)
    assert error_of(view) is None
    assert sw.Recipe.load(tmp_path / "out").include == lab.recipe.include == ("role:vocabulary-head",)
    assert "lm_head.weight" in shown(lab, "_settings")["layers"]
    view.close()


def test_experts_are_drawn_in_the_order_of_the_present_allocation():
    view, name = sw.Explorer(mixtral()), "model.layers.0.mlp.experts.down_proj"
    view.layer = name
    for allocation in ("uniform", "global"):
        write(view, _options=view._options | {"allocation": allocation})
        view.wait()
        ranks = torch.frombuffer(bytearray(shown(view, "_overview")["ranks"]), dtype=torch.int32)
        assert torch.equal(ranks >= view.plan.layers["pruned"][name], view.plan.mask(name).flatten())
    assert shown(view, "_layer")["stacked"]
    view.close()


def test_a_step_at_which_pins_are_short_of_their_targets_is_measured_itself(module):
    recipe = sw.Recipe(0.9, pins={"0.weight": 0.5}, schedule=sw.Schedule("linear", 0, 100))
    view = sw.Explorer(module, recipe=recipe, evaluate=lambda twin: (twin[0].weight == 0).sum())
    for step in (0, 50):
        write(view, step=step)
        view.wait()
    measured = measured_places(view)
    assert (measured[0, 0], measured[0.45, 0.25]) == (0, 150)
    assert set(view.curve["metric"]) == {300}
    view.close()


def test_kept_curves_read_apart_and_keep_their_colours(view):
    def kept():
        view.wait()
        return {each["label"]: each["colour"] for each in shown(view, "_kept")}

    for pins in ({}, {"0.weight": 0.1}, {"0.weight": 0.2}, {"0.weight": 0.1}):
        view.recipe = sw.Recipe(pins=pins)
        click(view, "keep")
    pinned = {f"magnitude, uniform, 0.weight pinned (0.weight at {10 * colour}%)": colour for colour in (1, 2)}
    assert kept() == {"magnitude, uniform": 0} | pinned
    send(view, "forget", id=shown(view, "_kept")[0]["id"])
    assert kept() == pinned


def test_find_answers_in_the_units_of_its_form():
    view = sw.Explorer(
        nn.Sequential(nn.Flatten(), nn.Linear(sw.demo.data()[0][0].numel(), 10)), evaluate=sw.demo.accuracy
    )
    click(view, "find", goal="size", isRelative=False, value=100, format="compact")
    assert re.match(r"No sparsity fits 0.0001 MB: the smallest compact file has 0.00\d+ MB", error_of(view))
    click(view, "find", goal="least", isRelative=False, value=0.9995, format="compact")
    assert re.match(r"Test accuracy must be at least 99.95%, and at 0% it is \d+\.?\d*%", error_of(view))
    view.close()


def test_what_an_export_lacks_is_shown_with_it(tmp_path):
    view = sw.Explorer(mixtral())
    click(view, "export", folder=str(tmp_path / "out"), overwrite=False, format="safetensors")
    assert error_of(view) is None
    assert "tokenizer" in " ".join(shown(view, "_written")[0]["warnings"])
    view.close()
