import copy
import gc
import math
import sys
import threading
import weakref
import zlib

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import sparsewidgets as sw
from sparsewidgets.plots.histories import training_history
from sparsewidgets.training.methods import METHODS
from sparsewidgets.widgets.training_lab import payloads, trainer
from tests.training.loops import batch, network, same
from tests.widgets.front_end import click, error_of, screen_of, send, shown

DATA = [batch(step) for step in range(5)]


def error_rate(module):
    return (module(DATA[0][0].to(module[0].weight)).argmax(1) != DATA[0][1]).float().mean()


def cross_entropy(module, pair):
    return nn.functional.cross_entropy(module(pair[0]), pair[1])


@pytest.fixture
def make():
    made = []

    def lab(source=None, **options):
        usual = {"data": DATA, "evaluate": error_rate, "steps": 20, "learning_rate": 0.02}
        made.append(sw.TrainingLab(source or network(), **usual | options))
        return made[-1]

    yield lab
    for each in made:
        each.close()


def finished(lab, *methods):
    lab.start(*methods)
    lab.wait()
    return lab


def test_all_methods_side_by_side_leave_the_model_alone(make):
    net = network()
    net.insert(1, nn.BatchNorm2d(8)).eval()
    weights, state = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    loader = DataLoader(TensorDataset(*batch(0, 64)), 16, shuffle=True)
    lab = finished(make(net, recipe=sw.Recipe(0.75), data=loader), *METHODS)
    runs = lab.runs
    assert list(runs.index) == ["Dense", "One-shot 75%", "Gradual 75%", "Static 75%", "SET 75%", "RigL 75%"]
    assert set(runs["state"]) == {"done"}
    assert runs["sparsity"].tolist() == pytest.approx([0, *[0.75] * 5], abs=0.002)
    assert (runs["ever_active"] > 0.3).tolist() == [True, False, True, False, True, True]
    for name, row in runs.iterrows():
        trained = lab.model(name)
        assert float(error_rate(trained)) == row["metric"]
        assert all(not trained.get_parameter(key)[~mask].any() for key, mask in lab.masks(row["method"]).items())
    assert lab.history.groupby("run")["step"].apply(list).tolist() == [list(range(21))] * 6
    assert lab.method == "rigl"
    assert same(net.state_dict(), weights)
    assert not net.training
    assert all(parameter.grad is None for parameter in net.parameters())
    assert torch.equal(state, torch.get_rng_state())


def test_a_run_equals_the_loop_that_its_code_line_describes(make):
    lab = make(recipe=sw.Recipe(0.8), method="rigl", optimizer=torch.optim.SGD)
    lab.step(3)
    assert lab.runs[["state", "step"]].to_numpy().tolist() == [["paused", 3]]
    finished(lab)
    model, losses = network(), []
    names = {"sw": sw, "model": model, "optimizer": (optimizer := torch.optim.SGD(model.parameters()))}
    exec(lab._settings.value["code"], names)
    for step in range(20):
        optimizer.param_groups[0]["lr"] = 0.02 * min(1, 4 * (1 - step / 20))
        optimizer.zero_grad()
        (loss := cross_entropy(model, DATA[step % 5])).backward()
        optimizer.step()
        names["pruner"].step()
        losses.append(loss.item())
    assert same(lab.model().state_dict(), model.state_dict())
    assert lab.history["loss"].tolist()[1:] == losses


def test_the_explorers_recipe_opens_ready_to_fine_tune(make):
    model, recipe = sw.load(network()), sw.Recipe(score="wanda", pattern="2:4", pins={"0.*": 0.25})
    lab = finished(make(model, recipe=recipe))
    plan = sw.plan(model, recipe, data=DATA)
    assert (lab.method, lab.recipe) == ("one-shot", recipe)
    assert same(lab.masks(), {name: plan.mask(name) for name in plan.layers.index})

    recipe = sw.Recipe(0.9, schedule=sw.Schedule("linear", 4, 2000))
    lab = make(model, recipe=recipe, steps=None)
    assert (lab.method, lab.steps) == ("gradual", 2500)
    lab.steps = 30
    assert "stops short of its target" in lab._settings.value["about"]
    sparsity = finished(lab).history["sparsity"]
    assert [sparsity[step] for step in (0, 17, 30)] == [sw.plan(model, recipe, step=s).sparsity for s in (0, 17, 30)]


def test_on_the_demo_gradual_pruning_beats_one_cut():
    lab = sw.TrainingLab(steps=120, evaluate_every=60)
    assert repr(lab) == "TrainingLab on DigitsCNN: Gradual 98%, 120 steps, not started"
    one_shot, gradual = finished(lab, "one-shot", "gradual").runs["metric"]
    assert gradual > one_shot + 0.15
    assert gradual == sw.demo.accuracy(lab.model())
    assert lab.history.dropna(subset="metric")["step"].tolist() == [0, 60, 120] * 2
    bundle = lab._repr_mimebundle_()[0]
    assert f"{gradual:.3g}" in bundle["text/plain"]
    assert bundle["image/png"].startswith("iVBOR")
    lab.close()


def test_pause_resume_and_reset_while_it_trains(make):
    entered, go_on = threading.Event(), threading.Event()

    def held(module, pair):
        entered.set()
        assert go_on.wait(30)
        return cross_entropy(module, pair)

    lab = make(loss=held)
    lab.start("gradual", "set")
    assert entered.wait(30)
    assert lab.runs["state"].tolist() == ["running", "waiting"]
    send(lab, "pause")
    go_on.set()
    lab.wait()
    assert lab.runs[["state", "step"]].to_numpy().tolist() == [["paused", 1]]
    go_on.clear()
    for _ in range(3):
        click(lab, "step")
    go_on.set()
    lab.wait()
    assert lab.runs["step"].tolist() == [4]
    assert finished(lab).history.equals(finished(make(loss=cross_entropy)).history)

    lab.learning_rate = 0.01
    assert list(finished(lab).runs.index) == ["Gradual 80%", "Gradual 80% (2)"]
    send(lab, "choose", run="Gradual 80%")
    assert lab.learning_rate == 0.02
    lab.reset()
    assert list(lab.runs.index) == ["Gradual 80% (2)"]
    lab.start("dense", "rigl")
    lab.reset(everything=True)
    lab.wait()
    assert lab.history.empty


def failing_at(call, good, bad):
    calls = iter(range(1, 10**6))
    return lambda *arguments: bad(*arguments) if next(calls) == call else good(*arguments)


@pytest.mark.parametrize(
    ("option", "bad", "message"),
    [
        ("loss", lambda *given: cross_entropy(*given) * math.nan, "loss is NaN"),
        ("loss", lambda module, pair: (module[0].weight * 0).sum().sqrt(), "gradient is NaN"),
        ("loss", lambda *given: 1 / 0, "ZeroDivisionError"),
        ("loss", lambda *given: 0.5, "tensor of one value"),
        ("evaluate", lambda module: {}["top1"], "evaluate raised KeyError"),
        ("evaluate", lambda module: sys.exit(), "exit"),
    ],
)
def test_a_failure_stops_the_run_and_keeps_what_was_done(make, option, bad, message):
    lab = make(**{option: failing_at(5, {"loss": cross_entropy, "evaluate": error_rate}[option], bad)})
    runs = finished(lab, "one-shot", "dense").runs
    assert runs[["state", "step"]].to_numpy().tolist() == [["stopped", 4], ["done", 20]]
    assert message in runs["error"].iloc[0]
    assert lab._error.value["text"] == runs["error"].iloc[0]
    healthy = make(method="one-shot")
    healthy.step(4)
    assert same(lab.model("one-shot").state_dict(), healthy.model().state_dict())
    assert lab.history["loss"][:5].equals(healthy.history["loss"])
    lab.method = "one-shot"
    with pytest.raises(sw.Error, match=message):
        lab.step()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_frozen_layers_and_a_generator(make, dtype):
    net = network().to(dtype)
    net[0].requires_grad_(False)
    data = ((inputs.to(dtype), targets) for inputs, targets in DATA)
    lab = finished(make(net, data=data, recipe=sw.Recipe(0.5, exclude="0.*"), method="rigl", steps=40))
    loss = lab.history["loss"]
    assert loss[36:].mean() < loss[1:6].mean() * 0.8
    assert lab.model()[3].weight.dtype == dtype
    assert torch.equal(lab.model()[0].weight, net[0].weight)


def test_the_frames_span_the_run_and_match_the_masks(make, monkeypatch):
    net = nn.Sequential(nn.Flatten(), nn.Linear(64, 200), nn.Linear(200, 4))
    monkeypatch.setattr(payloads, "MAX_POINTS", 100)
    lab = make(net, evaluate=None, steps=250, recipe=sw.Recipe(0.9, schedule=sw.Schedule("linear", 0, 250)))
    lab.layer = "1.weight"
    sent = finished(lab)._frames.value
    assert (sent["whole"], sent["shown"], sent["steps"][0], sent["steps"][-1]) == ([200, 64], [80, 64], 0, 250)
    assert 50 < len(sent["steps"]) <= 100
    changes = np.frombuffer(zlib.decompress(sent["changes"]), np.uint8).reshape(len(sent["steps"]), -1)
    last = np.unpackbits(np.bitwise_xor.reduce(changes), bitorder="little").reshape(80, 64)
    assert np.array_equal(last, lab.masks()["1.weight"][:80])
    assert np.sum(sent["counts"], 0)[1:].tolist() == [0.9 * 200 * 64, 0]
    assert np.frombuffer(lab._runs.value[0]["x"], "<f4").tolist() == [*range(0, 250, 3), 250]
    assert lab._picture().startswith(b"\x89PNG")


def test_export_and_figure(make, tmp_path):
    lab = make()
    with pytest.raises(sw.Error, match="Nothing is trained"):
        lab.to_tensorboard(tmp_path)
    finished(lab, "dense", "gradual").to_tensorboard(tmp_path, "lab")
    losses = sw.read_runs(tmp_path).scalars.query("tag == 'loss'")
    assert losses["run"].nunique() == 2
    assert losses["value"].tolist() == pytest.approx(lab.history["loss"].dropna().tolist())
    lines = training_history(lab.history, column="sparsity").axes[0].lines
    assert [line.get_ydata()[-1] for line in lines] == lab.runs["sparsity"].tolist()


def test_closing_stops_training_and_frees_the_copies(make):
    seen = []
    lab = make(steps=10**6, evaluate=lambda module: seen.append(weakref.ref(module)) or 0)
    lab.step()
    lab.start()
    lab.close()
    lab.wait()
    gc.collect()
    assert seen[0]() is None
    with pytest.raises(sw.Error, match="closed"):
        lab.start()


def test_traits_follow_each_other_and_refuse_bad_values(make, monkeypatch):
    lab = make(recipe=sw.Recipe(pattern="2:4"))
    lab.sparsity, lab.seed = 0.25, 3
    assert lab.recipe == sw.Recipe(0.25, pattern="2:4", seed=3)
    lab.recipe = sw.Recipe(0.4, pattern="2:4")
    assert (lab.sparsity, lab.seed) == (0.4, 0)
    bad = {"sparsity": 0.6, "seed": None, "method": "lottery", "steps": 0, "learning_rate": -1, "layer": "x"}
    for name, value in (bad | {"recipe": sw.Recipe(exclude="*")}).items():
        before = getattr(lab, name)
        with pytest.raises(sw.Error):
            setattr(lab, name, value)
        assert getattr(lab, name) == before
    with pytest.raises(sw.Error, match="no run with the present settings"):
        lab.model()
    monkeypatch.setattr(trainer, "MAX_RUNS", 2)
    with pytest.raises(sw.Error, match="at most 2 runs"):
        lab.start(*METHODS)
    assert lab.runs.empty


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": None}, "needs data"),
        ({"data": []}, "no batches"),
        ({"data": b"text"}, "must be a batch"),
        ({"source": {"weight": torch.ones(2, 2)}}, "no architecture"),
        ({"loss": "mse"}, "must be a function"),
        ({"optimizer": torch.optim.SGD(nn.Linear(1, 1).parameters())}, "Pass its class"),
        ({"recipe": 0.5, "method": "set"}, "sw.Recipe"),
        ({"steps": 10**7}, "at most 1,000,000"),
        ({"step": 5}, "closest is 'steps'"),
    ],
)
def test_bad_options(make, options, message):
    with pytest.raises(sw.Error, match=message):
        make(**options)


def test_start_and_reset_act_on_the_settings_of_the_click(make):
    lab = finished(make())
    state = screen_of(lab) | {"method": "set", "sparsity": 0.5, "steps": 5}
    send(lab, "start", state=state)
    assert error_of(lab) is None
    assert lab.runs["step"].to_dict() == {"Gradual 80%": 20, "SET 50%": 5}
    send(lab, "choose", run="Gradual 80%")
    send(lab, "reset", state=state)
    assert list(lab.runs.index) == ["Gradual 80%"]
    send(lab, "start", state=state | {"steps": 0})
    assert "steps" in error_of(lab)


def test_cancel_pauses_the_run_and_drops_the_queue(make):
    entered, go_on = threading.Event(), threading.Event()
    lab = make(loss=lambda *given: entered.set() or (go_on.wait(30) and cross_entropy(*given)))
    click(lab, "compare")
    assert entered.wait(30)
    send(lab, "cancel", lane="train")
    go_on.set()
    lab.wait()
    assert lab.runs["state"].to_dict() == {"Dense": "paused"}


@pytest.mark.parametrize("stop", [{"type": "pause"}, {"type": "cancel", "lane": "train"}])
def test_a_run_that_rests_between_evaluations_shows_the_metric_of_its_own_model(make, stop):
    def weight_sum(module):
        return module[0].weight.sum()

    def shown_metric():
        (run,) = shown(lab, "_runs")
        return [np.frombuffer(run[name], "<f4")[-1] for name in ("metricX", "metric")]

    stopping = failing_at(3, cross_entropy, lambda *given: send(lab, **stop) or cross_entropy(*given))
    lab = make(loss=stopping, evaluate=weight_sum, evaluate_every=10)
    for button, step in (("start", 3), ("step", 4)):
        click(lab, button)
        assert error_of(lab) is None
        own = weight_sum(lab.model()).item()
        assert (lab.runs["metric"].item(), shown_metric()) == (own, [step, own])


def test_a_stopped_run_never_shows_an_older_models_metric(make):
    lab = finished(make(loss=failing_at(5, cross_entropy, lambda *given: 1 / 0), evaluate_every=10))
    assert lab.history["metric"].iloc[4] == lab.runs["metric"].item() == float(error_rate(lab.model()))
    lab = make(evaluate=failing_at(2, error_rate, lambda module: 1 / 0), evaluate_every=10)
    click(lab, "step")
    assert "ZeroDivisionError" in error_of(lab)
    assert math.isnan(lab.runs["metric"].item())


def test_recipes_that_differ_only_in_a_role_are_two_runs(make):
    lab = finished(make(recipe=sw.Recipe(0.5), steps=1))
    lab.recipe = sw.Recipe(0.5, include="role:router")
    click(lab, "start")
    assert (error_of(lab), len(lab.runs)) == (None, 2)
    send(lab, "choose", run=lab.runs.index[0])
    assert (error_of(lab), lab.recipe.include) == (None, ())


@pytest.mark.parametrize("button", ["step", "reset"])
def test_the_line_about_a_written_run_goes_when_the_runs_change(make, tmp_path, button):
    lab = make()
    lab.step()
    click(lab, "export_run", log_dir=str(tmp_path), run_name="")
    assert (error_of(lab), bool(shown(lab, "_exported"))) == (None, True)
    click(lab, button)
    assert (error_of(lab), shown(lab, "_exported")) == (None, None)


def test_the_model_that_an_explorer_fine_tunes_can_be_taken_out():
    explorer = sw.Explorer(network(), data=DATA)
    assert explorer.training_lab is None
    click(explorer, "companion", name="training", pressed=False)
    assert error_of(explorer) is None
    click(explorer.training_lab, "step")
    assert error_of(explorer.training_lab) is None
    assert sw.summary(explorer.training_lab.model()).nonzero_parameters < sw.summary(network()).nonzero_parameters
    explorer.close()


def shapes(module):
    return {name: each.shape for name, each in module.named_parameters()}


def assert_trained_as_it_is(lab, start):
    trained = finished(lab).model()
    assert lab.runs[["state", "step"]].values.tolist() == [["done", lab.steps]]
    assert shapes(trained) == shapes(start)
    for (name, before), after in zip(start.named_parameters(), trained.parameters(), strict=True):
        assert torch.equal(before == 0, after == 0), name
        assert not torch.equal(before, after), name


WIDTH = sw.Recipe(0.5, pattern="width", score="obs", repair=True)


def test_a_width_recipe_trains_the_narrowed_model(make):
    narrow = sw.plan(network(), WIDTH, data=DATA).to_module()
    lab = make(recipe=WIDTH)
    assert_trained_as_it_is(lab, narrow)
    assert lab.history["metric"].iloc[0] == error_rate(narrow)
    assert shapes(narrow) != shapes(network())


def test_a_width_recipe_narrows_the_trained_demo():
    recipe, data = sw.Recipe(0.25, pattern="width", score="obs", repair=True), sw.demo.data()
    narrow = sw.plan(sw.demo.model(), recipe, data=data).to_module()
    lab = sw.TrainingLab(recipe=recipe, steps=2)
    assert shapes(finished(lab).model()) == shapes(narrow)
    assert lab.history["metric"].iloc[0] == pytest.approx(sw.demo.accuracy(narrow))
    lab.close()


@pytest.mark.filterwarnings("ignore:.*no tokenizer")
@pytest.mark.parametrize(
    "recipe",
    [
        WIDTH,
        sw.Recipe(0.93),
        sw.Recipe(pattern="2:4", exclude="*.c_proj.weight"),
    ],
    ids=["width", "masks", "2:4"],
)
def test_an_export_is_trained_as_it_is(make, tmp_path, recipe):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    dense, tokens = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)), torch.randint(32, (32, 8))
    for name, parameter in dense.named_parameters():
        if "bias" in name:
            nn.init.normal_(parameter, std=0.02)
    data = [{"input_ids": tokens, "labels": tokens}]
    folder = sw.plan(dense, recipe, data=data).save(tmp_path / "small")
    assert_trained_as_it_is(make(folder, data=data, evaluate=None, steps=3), sw.load(folder).to_module())


def test_a_layer_that_starts_as_zeros_is_not_taken_for_a_pruned_one(make):
    net = network()
    nn.init.zeros_(net[5].weight)
    lab = make(net)
    assert (lab.method, lab.sparsity) == ("gradual", 0.8)
    sw.plan(net, sw.Recipe(0.5, exclude="5.weight")).apply(net)
    trained = finished(make(net)).model()
    assert (torch.equal(trained[3].weight == 0, net[3].weight == 0), bool(trained[5].weight.all())) == (True, True)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (sw.Recipe(0.5, repair=True), "does not repair"),
        (sw.Recipe(0.5, precision="int8"), "not in int8"),
        (sw.Recipe(0.5, pattern="width", precision="int8"), "not in int8"),
    ],
)
def test_a_recipe_that_no_run_could_follow_is_refused_at_once(make, recipe, message):
    with pytest.raises(sw.Error, match=message):
        make(recipe=recipe)


def test_an_open_lab_keeps_its_model(make):
    lab = make()
    with pytest.raises(sw.Error, match="Open a new lab"):
        lab.recipe = WIDTH
    assert lab.recipe.pattern == "unstructured"
