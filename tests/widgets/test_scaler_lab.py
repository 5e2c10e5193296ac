import base64
import gc
import gzip
import tempfile
import threading
import weakref

import ipywidgets
import pandas as pd
import pytest
import torch
from torch import nn

import sparsewidgets as sw
from tests.widgets.front_end import click, error_of, screen_of, send, shown, upload

LOG = "Grad overflow on iteration 12\nReducing dynamic loss scale from 64 to 32\nGrad overflow on iteration 40\n"


@pytest.fixture
def lab():
    opened = sw.ScalerLab("spike")
    yield opened
    opened.close()


def change(lab, name, value):
    send(lab, "change", name=name, value=value)


def test_traits_link_and_replay(lab):
    menu = ipywidgets.Dropdown(options=["fp16", "e4m3"])
    ipywidgets.link((lab, "format"), (menu, "value"))
    menu.value, lab.step = "e4m3", 150
    with lab.hold_trait_notifications():
        lab.scaler, lab.accumulate, lab.clip_norm, lab.inject = sw.LossScaler("deepspeed"), 2, 0.5, [3]
    options = {"format": "e4m3", "accumulate": 2, "clip_norm": 0.5}
    pd.testing.assert_frame_equal(lab.history, sw.simulate("spike", sw.LossScaler("deepspeed"), inject=[3], **options))
    assert lab.step == 150
    lab.scenario = "nan"
    assert (lab.step, lab.inject, lab.verdict.kind, lab.scaler.steps) == (0, (), "collapse", 0)


def test_edits_outlast_a_change_of_scenario_or_rules(lab):
    for name, value in [("settings", {"growth_factor": 4}), ("scenario", "start too high"), ("rules", "fairseq")]:
        change(lab, name, value)
    lab.wait()
    expected = sw.LossScaler("fairseq", init_scale=2**28, growth_factor=4, growth_interval=25)
    pd.testing.assert_frame_equal(lab.history, sw.simulate("start too high", expected))
    change(lab, "defaults", "rules")
    assert repr(lab.scaler) == "LossScaler('fairseq')"
    change(lab, "defaults", "scenario")
    assert lab.scaler.settings == sw.Scenario("start too high").scaler("fairseq").settings


def test_the_line_of_code_gives_the_same_history(lab):
    for name, value in [("seed", 4), ("steps", 90), ("inject", 5), ("format", "e5m2"), ("clip_norm", 0.1)]:
        change(lab, name, value)
    lab.wait()
    assert len(lab.history) == 90
    pd.testing.assert_frame_equal(eval(lab.get_state()["_controls"]["replayable"]["code"]), lab.history)


@pytest.mark.parametrize(
    ("trait", "value", "message"),
    [
        ("step", 200, "at most 199"),
        ("format", "fp4", "Choose from"),
        ("inject", [500], "no such step"),
        ("compare", ["apex"], "torch, deepspeed"),
        ("scenario", "spiky", "Choose from"),
        ("scenario", "missing.log", "Cannot read"),
        ("scenario", sw.Scenario(nn.Linear(1, 1), data=torch.ones(2, 5)), "raised"),
    ],
)
def test_a_refused_value_changes_nothing(lab, trait, value, message):
    before, state = getattr(lab, trait), lab.get_state()
    with pytest.raises(sw.Error, match=message):
        setattr(lab, trait, value)
    assert (getattr(lab, trait), lab.get_state()) == (before, state)


def test_a_cancelled_training_goes_back_to_what_is_shown():
    started, release = threading.Event(), threading.Event()

    def loss(module, batch):
        started.set()
        release.wait()
        return module(batch).sum()

    release.set()
    lab = sw.ScalerLab(sw.Scenario(nn.Linear(1, 1), data=torch.ones(1), loss=loss, steps=3))
    started.clear(), release.clear()
    change(lab, "format", "bf16")
    started.wait()
    assert lab.format == "bf16"
    change(lab, "rules", "fairseq")
    send(lab, "cancel", lane="update")
    release.set()
    lab.wait()
    assert (lab.format, lab.get_state()["_controls"]["replayable"]["format"]) == ("fp16", "fp16")
    assert lab.scaler.rules == "torch"


def test_a_history_a_log_and_its_path_all_open(tmp_path):
    (tmp_path / "train.log").write_text(LOG)
    plain = pd.DataFrame({"step": [12, 40], "overflow": [True, True], "scale": [32, 32]})
    for source in (plain, LOG, tmp_path / "train.log", str(tmp_path / "train.log")):
        lab = sw.ScalerLab(source)
        assert (lab.step, lab.history["scale"].tolist()) == (40, [32, 32])
        lab.step = 20
        assert "Step 12 skipped" in repr(lab)
        assert base64.b64decode(lab._repr_mimebundle_()[0]["image/png"]).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("scenario", "scaler", "step", "words"),
    [
        ([0], sw.LossScaler("deepspeed"), 0, "hysteresis lets this one pass"),
        ([0], sw.LossScaler("megatron", init_scale=1, hysteresis=1), 0, "already at its minimum of 1"),
        ([5], sw.LossScaler("fairseq", tolerance=0.5), 5, "within the tolerance"),
        ([0], sw.LossScaler(enabled=False), 0, "weights are ruined"),
        ([0], sw.LossScaler(init_scale=2**-127), 1, "infinite in float32"),
        ([], sw.LossScaler(init_scale=2**127, growth_interval=1), 0, "float32 cannot hold it"),
        ("healthy", None, 24, "grows from 65,536 to 131,072"),
        ("vanishing", None, 199, "round to zero in fp16"),
        ("nan", sw.LossScaler("deepspeed"), 37, "Step 37 ends the run. The gradients were not finite even before"),
    ],
)
def test_the_sentence_says_why(scenario, scaler, step, words):
    lab = sw.ScalerLab(scenario, scaler)
    lab.step = step
    assert words in repr(lab).splitlines()[1]
    assert lab._picture().startswith(b"\x89PNG")


def test_the_figure_has_the_comparisons(lab):
    lab.compare = ["megatron", "bfloat16", "torch", sw.LossScaler(init_scale=8)]
    labels = [line.get_label() for line in lab.figure().axes[0].lines]
    assert labels == ["megatron", "bf16", "LossScaler('torch', init_scale=8.0)", "loss scale", "overflow"]


def test_options_are_checked_and_closing_frees_it():
    with pytest.raises(sw.Error, match="'clip_norm'"):
        sw.ScalerLab(clip=1)
    lab = sw.ScalerLab()
    scenario = weakref.ref(lab.scenario)
    lab.close()
    assert scenario() is None
    with pytest.raises(sw.Error, match="closed"):
        lab.figure()
    alive = weakref.ref(lab)
    del lab
    gc.collect()
    assert alive() is None


def test_the_seed_outlasts_a_change_of_scenario():
    lab = sw.ScalerLab()
    change(lab, "seed", 3)
    change(lab, "scenario", "bursts")
    assert (lab.scenario.name, lab.scenario.seed) == ("bursts", 3)


def test_a_scale_of_zero_is_not_said_to_fall():
    lab = sw.ScalerLab("nan")
    lab.step = int(lab.history["step"].iloc[-1])
    assert "the scale is now 0." in repr(lab)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("12:30 run.log", LOG.encode()),
        ("packed", gzip.compress(LOG.encode(), mtime=0)),
        ("wide.txt", LOG.encode("utf-16")),
    ],
)
def test_an_uploaded_log_opens_under_its_own_name_and_leaves_no_file(lab, tmp_path, monkeypatch, name, content):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert upload(lab, {"notes.txt": b"nothing here"}).startswith("notes.txt has no loss scaler lines")
    assert lab.scenario.name == "notes.txt (unread)"
    upload(lab, {name: content})
    assert (lab.scenario.name, lab.history["step"].tolist(), error_of(lab)) == (name, [12, 40], None)
    assert list(tmp_path.glob("sparsewidgets-*")) == []


def test_write_run_follows_the_changes_that_came_before_it(lab, tmp_path):
    state = screen_of(lab)
    change(lab, "steps", 30)
    send(lab, "export_run", state=state, log_dir=str(tmp_path), run_name="short")
    assert error_of(lab) is None
    assert sw.read_runs(tmp_path).scalars["step"].max() == 29
    lab.scenario = "nan"  # as a running cell might, after the click was made
    send(lab, "export_run", state=state, log_dir=str(tmp_path), run_name="other")
    assert "after that click" in error_of(lab)
    assert not (tmp_path / "other").exists()


def test_injections_outlast_a_change_of_steps_or_seed(lab):
    for name, value in [("inject", 5), ("inject", 150), ("steps", 300), ("seed", 2)]:
        change(lab, name, value)
    assert (error_of(lab), lab.inject) == (None, (5, 150))
    pd.testing.assert_frame_equal(lab.history, sw.simulate(sw.Scenario("spike", steps=300, seed=2), inject=[5, 150]))
    change(lab, "steps", 150)
    assert (error_of(lab), lab.inject) == (None, (5,))


def test_the_line_about_a_written_run_goes_when_the_run_changes(lab, tmp_path):
    click(lab, "export_run", log_dir=str(tmp_path), run_name="")
    assert (error_of(lab), bool(shown(lab, "_exported"))) == (None, True)
    change(lab, "seed", 1)
    assert (error_of(lab), shown(lab, "_exported")) == (None, None)
