"""The ScalerLab on the user's own things: logs without a scale, a running loop, and a model's layers."""

import math
import time

import ipywidgets
import numpy as np
import pandas as pd
import pytest
import torch

import sparsewidgets as sw
from sparsewidgets.widgets.common import lanes
from tests.analysis.test_headroom import BATCH, network
from tests.loss_scaling import test_watch
from tests.loss_scaling.test_logs import APEX
from tests.widgets.front_end import error_of, send, shown, upload, write


def values(column):
    return np.frombuffer(column["data"], column["kind"])


def sentence(lab, step):
    lab.step = step
    return repr(lab).splitlines()[1]


def test_a_log_without_a_scale_has_curves_and_sentences():
    lab = sw.ScalerLab(
        "step 10 loss 2.5 grad_norm 1.5\nstep 20 loss 2\nstep 30 loss nan\nLoss is nan, stopping training"
    )
    run = shown(lab, "_run")
    assert (run["scaled"], run["skips"], values(run["curves"]["grad_norm"]["x"]).tolist()) == (False, False, [10])
    np.testing.assert_equal(values(run["curves"]["loss"]["y"]), [2.5, 2, math.nan])
    assert [sentence(lab, step) for step in (10, 20, 30, 31)] == [
        "Step 10 logged. The loss was 2.5 and the gradient norm 1.5.",
        "Step 20 logged. The loss was 2.",
        "Step 30 logged. The loss was nan.",
        "About step 31 ends the run. The log ends with an error about a value that is not finite.",
    ]
    assert [line.get_label() for line in lab.figure().axes[0].lines if line.get_linestyle() == "-"] == [
        "loss",
        "gradient norm",
    ]


def test_the_worst_series_opens_first_and_broken_lines_are_named():
    lines = [APEX.format(after=2.0 ** (20 - step)) for step in range(4)]
    lines += [APEX.format(after=2.0**-step).replace("r 0", "r 1") for step in range(4)]
    lab = sw.ScalerLab("\n".join([*lines, "Gradient overflow.  Skipp"]))
    controls = shown(lab, "_controls")
    assert (controls["series"], lab.verdict.kind, controls["about"][:14]) == (
        "loss scaler 1",
        "collapse",
        "1 of the lines",
    )
    send(lab, "change", name="series", value="loss scaler 0")
    assert (error_of(lab), lab.history["scale"].iloc[-1]) == (None, 2**17)


def test_tensorboard_runs_by_path_and_by_upload(tmp_path):
    with sw.RunWriter(tmp_path, "run") as run:
        for step in range(9):
            run.add_scalar("train/loss", 9 - step, step)
    (file,), lab = (tmp_path / "run").iterdir(), sw.ScalerLab()
    send(lab, "open", path=str(tmp_path))
    assert (error_of(lab), len(lab.history)) == (None, 9)
    lab.scenario = "nan"
    assert (upload(lab, {file.name: file.read_bytes()}), len(lab.history)) == (None, 9)


def test_a_watch_is_followed_from_before_its_first_step(monkeypatch):
    monkeypatch.setattr(lanes, "FOLLOW_SECONDS", 0.01)
    loop = test_watch.Loop(test_watch.network())
    lab = sw.ScalerLab(loop.watch)
    assert (shown(lab, "_run"), len(lab.history), "Waiting" in repr(lab)) == (None, 0, True)
    assert "image/png" in lab._repr_mimebundle_()[0]
    with pytest.raises(sw.Error, match="no steps yet"):
        lab.verdict  # noqa: B018
    loop.run(3)
    deadline = time.monotonic() + 30
    while lab.step != 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    lab.step, loop.module[3].forward_factor = 1, math.inf
    loop.run(3)
    assert (lab.verdict.kind, lab.step) == ("collapse", 1)
    write(lab, step=2, _held_step=None)  # Follow, clicked while the loop was still running
    assert lab.step == 5
    assert sentence(lab, 5).endswith("arose in '3', in the forward pass.")
    lab.close()


def test_each_stop_of_the_map_is_what_headroom_gives_at_that_scale():
    lab = sw.ScalerLab(sw.headroom(network(), BATCH, format="e5m2", scale=3))
    assert (lab.format, lab.scale, sw.ScalerLab(lab.headroom, format="fp16").format) == ("e5m2", 3, "fp16")
    for format, octaves in [("e5m2", 20), ("fp16", -20), ("e4m3", 0)]:
        lab.format = format
        write(lab, scale=3 * 2.0**octaves)
        layers, table = shown(lab, "_layers"), sw.headroom(network(), BATCH, format=format, scale=lab.scale)
        pd.testing.assert_frame_equal(lab.headroom, table)
        stop = layers["scales"].index(3 * 2.0**octaves)
        for name in ("overflowed", "lost"):
            assert values(layers["columns"][name]).reshape(len(table), -1)[:, stop] == pytest.approx(table[name])
        assert f"{layers['events'][stop]}. {layers['outlook']}" in table.attrs["verdict"] in repr(lab)
    assert len(lab.figure().axes[0].patches) > len(table)
    assert "image/png" in lab._repr_mimebundle_()[0]


def test_what_a_map_refuses():
    table = sw.headroom(network(), BATCH)
    lab = sw.ScalerLab(table)
    with pytest.raises(sw.Error, match="times a power of two"):
        lab.scale = 1000
    with pytest.raises(sw.Error, match="no history"):
        lab.to_tensorboard()
    lab.scenario = "spike"
    assert (lab.scale, lab.headroom, shown(lab, "_layers")) == (None, None, None)
    with pytest.raises(sw.Error, match="for the map of layers"):
        lab.scale = 2
    with pytest.raises(sw.Error, match="Pass the table itself"):
        sw.ScalerLab(pd.DataFrame(table.to_dict()))


def test_a_trained_scenario_maps_its_layers_and_a_row_opens_the_inspector():
    lab = sw.ScalerLab(sw.Scenario(network(), data=BATCH, steps=2))
    send(lab, "layers")
    assert error_of(lab) is None
    table = lab.headroom
    pd.testing.assert_frame_equal(table, sw.headroom(network(), BATCH))

    def inspect(tensor):
        row = table.query("module == '2' and tensor == @tensor").index[0]
        send(lab, "inspect", name=lab.scenario.name, row=int(row))
        assert error_of(lab) is None
        return ipywidgets.widget_serialization["from_json"](f"IPY_MODEL_{shown(lab, '_inspector')}", None)

    assert (inspector := inspect("output")).activation == "2"
    assert (inspect("bias") is inspector, inspector.layer, inspector.activation) == (True, "2.bias", None)
    lab.scenario = "spike"
    assert (shown(lab, "_inspector"), inspector.comm) == (None, None)


def test_a_batch_that_only_the_loss_can_run_still_opens_the_weights():
    table = sw.headroom(network(), {"x": BATCH[0]}, loss=lambda module, batch: torch.sum(module(batch["x"])))
    send(lab := sw.ScalerLab(table), "inspect", name=lab.scenario.name, row=0)
    assert (error_of(lab), bool(shown(lab, "_inspector"))) == (None, True)


def test_a_refused_log_takes_the_last_verdict_off_the_screen(tmp_path):
    lab, log = sw.ScalerLab(), "".join(f"step {step} loss {9 - step}\n" for step in range(8)).encode()
    for refuse in (lambda: upload(lab, {"a.log": b"no figures"}), lambda: send(lab, "open", path=f"{tmp_path}/b.log")):
        assert (upload(lab, {"a.log": log}), lab.verdict.kind) == (None, "healthy")
        refuse()
        assert (".log" in error_of(lab), shown(lab, "_run"), "could not be read" in repr(lab)) == (True, None, True)
        with pytest.raises(sw.Error, match="no verdict"):
            lab.verdict  # noqa: B018
    assert "image/png" in lab._repr_mimebundle_()[0]
    send(lab, "change", name="scenario", value="a.log")
    assert (error_of(lab), lab.verdict.kind, shown(lab, "_controls")["scenarios"][-1]) == (None, "healthy", "a.log")


def test_a_step_that_the_log_does_not_state_is_given_as_about():
    lab = sw.ScalerLab("step 3 loss 2.6\n 5%| | 5/100 [00:01<00:09]\nloss: 2.5\nstep 10 val_loss nan\n")
    assert [sentence(lab, step) for step in (3, 5, 10)] == [
        "Step 3 logged. The loss was 2.6.",
        "About step 5 logged. The loss was 2.5.",
        "Step 10 logged. The validation loss was not finite.",
    ]
