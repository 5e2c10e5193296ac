"""Logs shaped like those that people post when they ask for help. The values are made up."""

import json
import math
from collections import Counter

import pandas as pd
import pytest
import torch

import sparsewidgets as sw
from sparsewidgets.loss_scaling.logs import wordings
from tests.loss_scaling import printed_runs
from tests.loss_scaling.test_logs import APEX, DEEPSPEED, FAIRSEQ, MEGATRON

TALLY = "[2024-03-01 10:00:00,000] [INFO] [logging.py:96:log_dist] [Rank 0] step={}, skipped={}, lr=[0.0001]"
TRAINER = "{{'loss': {}, 'grad_norm': {}, 'learning_rate': 3e-05, 'epoch': 0.4}}"
FALLING = [round(3 * 0.95**line, 4) for line in range(12)]


def cut(power, front=""):
    return front + DEEPSPEED.format(rank=0, before=2**power, after=2 ** (power - 1))


def verdict_of(lines):
    return sw.diagnose(sw.read_scaler_log("\n".join(lines)))


def lines_of(history):
    for row in history.itertuples():
        if row.overflow:
            yield DEEPSPEED.format(rank=0, before=row.scale_before, after=row.scale)
        if row.step % 10 == 9:
            yield TALLY.format(row.step + 1, history["overflow"][: row.step + 1].sum())


@pytest.mark.parametrize(
    ("lines", "kind", "words"),
    [
        (
            [MEGATRON.format(step=s, scale=1, skipped=0).replace("2.1", "nan") for s in (5426, 5427)],
            "collapse",
            "no step",
        ),
        ([cut(power) for power in range(6, 0, -1)], "collapse", "sunk"),
        ([DEEPSPEED.format(rank=0, before=1, after=1)] * 4, "collapse", "4 overflows"),
        ([APEX.format(after=2.0**-power) for power in (9, 10, 11, 10, 12, 11, 9)], "collapse", "sunk"),
        ([cut(32 - step, f"1%| | {step}/1184 [00:21<1:09:10]") for step in range(7, 12)], "warm-up", "7 to 11"),
        ([cut(17 - step, f"1%| | {8 * step}/1184 [00:21<1:09:10]") for step in range(1, 9)], "warm-up", "8 to 64"),
        ([cut(16 - hour, f"[2024-03-01 {(22 + hour) % 24:02d}:10:00] ") for hour in range(5)], "healthy", "4.0 hours"),
        (
            [FAIRSEQ.format(after=64.0), "epoch 002: loss=4.1, num_updates=8000, loss_scale=64"],
            "healthy",
            "about step 7,",
        ),
        ([FAIRSEQ.format(after=2.0), "loss=7.1, num_updates=1183, gnorm=2295, loss_scale=2"], "unclear", "1,000"),
        (
            [*(cut(33 - step, f"step {step}: ") for step in (1, 2, 3, 15, 16, 17)), TALLY.format(200, 17)],
            "healthy",
            "17 overflows",
        ),
        (
            [FAIRSEQ.format(after=64.0), "loss=5.3, num_updates=1990, loss_scale=64", FAIRSEQ.format(after=32.0)],
            "unclear",
            "has not grown",
        ),
        ([cut(16), "global_step 8000"], "healthy", "routine"),
        ([cut(power) for power in range(13, 9, -1)], "unclear", "paste"),
        ([cut(power, f"step {5020 - power}: ") for power in range(16, 12, -1)], "unclear", "paste"),
        ([TRAINER.format(0.0, "nan")], "collapse", "Hugging Face"),
        ([TRAINER.format(2.5, 1.0), TRAINER.format("'0'", "'nan'")], "collapse", "Hugging Face"),
        ([TRAINER.format(loss, "nan" if loss == FALLING[5] else 1.1) for loss in FALLING], "healthy", "1 of 12"),
        ([TRAINER.format(loss, 1.1) for loss in FALLING[:3]], "unclear", "paste"),
        ([TRAINER.format(0.0, 0.3 + line % 3 / 100) for line in range(60)], "healthy", "finite"),
        ([TRAINER.format(loss, 1.0) for loss in [*FALLING, 5.5, 6.1, 7.3, 7.2, 7.4]], "diverging", "3 to 7.4"),
        ([f"loss: {loss}  grad_norm: nan" for loss in FALLING], "unclear", "routine skip"),
        (["iter 30: loss 2.5, time 3ms", "iter 40: loss nan, time 3ms", "iter 50: loss nan"], "collapse", "2 of 3"),
        (["Epoch 3: 50%|█| 40/80 [00:01<00:01, loss=nan, v_num=1]"], "collapse", "not finite"),
        ([TRAINER.format(loss, 1.73) for loss in [*FALLING, 0.0]], "unclear", "exactly 0"),
        ([TRAINER.format(loss, 1.73) for loss in [*FALLING, 0.0, 0.0, 0.0]], "collapse", "dropped to exactly 0"),
        ([TRAINER.format(2.5, 1.0), *[TRAINER.format(0.0, "nan")] * 9], "collapse", "9 of 10"),
        ([f"step {step} loss {-(2.0**step)}" for step in range(60)], "unclear", "negative"),
        (["epoch 001 | loss 9.1 | loss_scale 0.000"], "collapse", "sunk"),
        (["Loss 41.2   Epoch: 0   Global Step: 20   Fp16 Grad Scale:  0   Required: 194 hours"], "collapse", "sunk"),
    ],
)
def test_a_pasted_piece(lines, kind, words):
    verdict = verdict_of(lines)
    assert (verdict.kind, words in str(verdict)) == (kind, True), verdict


@pytest.mark.parametrize(
    "stop",
    [
        "Loss is nan, stopping training",
        "FloatingPointError: Loss became infinite or NaN at iteration=503!\nloss_dict = {'loss_cls': nan}",
        "FloatingPointError: gradients are Nan/Inf",
        "[rank3]: AssertionError: Rank 3: found NaN in local forward loss calculation. Device: 3",
        "RuntimeError: The total norm of order 2.0 for gradients from `parameters` is non-finite, so it cannot be",
    ],
)
def test_a_run_that_stops_at_a_nan_is_over_until_it_is_restarted(stop):
    lines = [f"iter {10 * place}: loss {loss}" for place, loss in enumerate(FALLING)]
    kinds = [verdict_of(each).kind for each in ([*lines, stop, "Exit 1"], [stop], [*lines[:3], stop, *lines[3:]])]
    assert kinds == ["collapse", "collapse", "healthy"]
    assert verdict_of([*lines, "OSError: No space left for nan.pt"]).kind == "healthy"


@pytest.mark.parametrize("colon", ["", ":"])
def test_a_spoilt_running_mean_is_not_read(colon):
    line = "Train: [3/300][{}/1251]\teta 0:08:57\tloss: 6.1 (nan)\tgrad_norm: 2.2 (inf)\tloss_scale: 4096.0 (6100.0)"
    lines = [line.format(step).replace("s:", f"s{colon}").replace("m:", f"m{colon}") for step in range(0, 200, 10)]
    found = sw.read_scaler_log("\n".join([*lines, "Test: [0/49]\tTime 3.1 (3.1)\tLoss 90.1 (90.1)"]))
    assert found[["step", "loss", "grad_norm", "scale"]].values[-1].tolist() == [3 * 1251 + 190, 6.1, 2.2, 4096]
    assert sw.diagnose(found).kind == "healthy"


def test_lines_that_count_skips_bound_the_steps():
    skips = [step for step in range(600) if step % 24 < 7]
    truth = sw.simulate(sw.Scenario(skips, steps=600), sw.LossScaler(growth_interval=2, backoff_factor=0.5))
    truth = truth.assign(scale_before=65536.0, scale=32768.0)
    for lines in (list(lines_of(truth)), [line for line in lines_of(truth) if "skipped=" in line]):
        verdict = verdict_of(lines)
        assert (verdict.kind, verdict.statistics.applied_steps, "(29%)" in verdict.text) == ("thrashing", 425, True)
    assert verdict_of([TALLY.format(3000, 9)]).statistics.applied_steps == 2991
    for shown in (1, 9):
        lines = [*map(cut, range(16, 16 - shown, -1)), TALLY.format(3000, 9)]
        assert verdict_of(lines).statistics.applied_steps == 2991


def test_a_script_that_counts_micro_batches_does_not_stretch_the_steps():
    lines = [line for step in range(10, 210, 10) for line in (f"step {4 * step} loss 2.5", TALLY.format(step, 0))]
    assert verdict_of(lines).statistics.applied_steps == 200


def test_lines_that_a_terminal_broke_are_read_or_counted():
    lines = [cut(16), cut(15).replace("scale", "sc" + " " * 40 + "ale"), cut(14).replace("8192", "81      92")]
    assert sw.read_scaler_log("\n".join(lines))["scale"].tolist() == [2**15, 2**14, 2**13]
    with pytest.warns(UserWarning, match="1 of the lines"):
        assert len(sw.read_scaler_log("\n".join([*lines, cut(13).replace("reducing", "redu\ncing")]))) == 3


def test_each_of_apexs_scalers_is_a_series(tmp_path):
    lines = [
        line
        for step in range(8)
        for line in (APEX.format(after=2.0 ** (24 - step)), APEX.format(after=2.0 ** (3 - step)).replace("r 0", "r 1"))
    ]
    found = sw.read_scaler_log("\n".join(lines))
    assert found.groupby("series")["scale"].last().to_dict() == {"loss scaler 0": 2**17, "loss scaler 1": 2**-4}
    assert found.attrs["verdict"].startswith("Collapse. Of several series, loss scaler 1 does worst.")
    assert {"loss scaler 0", "loss scaler 1"} < {
        each.get_label() for each in sw.plots.scale_history(found).axes[0].lines
    }
    with sw.RunWriter(tmp_path, "apex") as run:
        run.log(found)
    assert sw.read_scaler_log(tmp_path).groupby("series")["scale"].last().tolist() == [2**17, 2**-4]


def test_further_wordings():
    fused = "\nGrad overflow on iteration {}\nUsing dynamic loss scale of {}"
    found = sw.read_scaler_log(fused.format(3, 65536) + fused.format(90, 32768.0))
    assert found[["step", "scale_before", "scale"]].values.tolist() == [[3, 65536, 32768], [90, 32768, 16384]]
    assert sw.read_scaler_log("INFO | AMP: overflow detected, setting scale to to 64.0")["scale"].tolist() == [64]
    assert sw.read_scaler_log('{"loss": 2.5, "step": 12.0}')["step"].tolist() == [12]
    assert sw.read_scaler_log("loss_scale=256\nloss_scale=128")["skipped"].tolist() == [0, 1]


def test_the_trainers_table_in_a_notebook():
    table = "[40/40 00:12]\r\nStep\tTraining Loss\tValidation Loss\r\n5\tNo log\t2.2\r\n10\t2.100000\t2.0\r\n"
    found = sw.read_scaler_log(table + "".join(f"{step}\t0.000000\tnan\r\n" for step in (20, 30, 40)))
    assert found[["step", "loss"]].values.tolist() == [[10, 2.1], [20, 0], [30, 0], [40, 0]]
    assert sw.diagnose(found).kind == "collapse"


def test_settings_are_no_figures():
    settings = ['"loss_scale": 0,', '"min_loss_scale": 1', "loss_scale: 0", "max_grad_norm=1.0", "'eval_loss': 9.0"]
    settings += ["z_loss: 0.0001", "best_loss=inf", "use_focal_loss=1"]
    found = sw.read_scaler_log("\n".join(settings + [TRAINER.format(loss, 1.0) for loss in FALLING]))
    assert (found["loss"].tolist(), found["scale"].isna().all(), sw.diagnose(found).kind) == (FALLING, True, "healthy")


def test_every_event_has_a_word_that_the_search_finds():
    assert all("scale" in wording or "overflow" in wording for wording in wordings.EVENTS.values())


@pytest.mark.parametrize("indent", [2, None])
def test_trainer_state_and_its_table(tmp_path, indent):
    entries = [{"epoch": 0.1, "grad_norm": 1.5, "loss": loss, "step": 10 * n} for n, loss in enumerate(FALLING, 1)]
    entries += [{"epoch": 0.1, "eval_loss": 9.0, "step": 120}]
    dead = [{"epoch": 0.2, "grad_norm": math.nan, "loss": 0.0, "step": 130}]
    summary = [{"step": 130, "train_loss": 2.0, "train_runtime": 5.0}]
    for log, kind in [(entries, "healthy"), (entries + dead + summary, "collapse")]:
        state = {"best_metric": None, "global_step": 130, "log_history": log, "logging_steps": 10, "max_steps": 900}
        (tmp_path / "trainer_state.json").write_text(json.dumps(state, indent=indent))
        found, losses = sw.read_scaler_log(tmp_path), [each for each in log if "loss" in each]
        assert found[["step", "loss"]].values.tolist() == [[each["step"], each["loss"]] for each in losses]
        assert (sw.diagnose(found).kind, sw.diagnose(pd.DataFrame(log)).kind) == (kind, kind)


@pytest.mark.parametrize("tag", ["train/loss", "Loss/train", "train/grad_norm", "grad_2.0_norm_total"])
def test_a_tensorboard_run_with_one_curve(tmp_path, tag):
    for name, values in {"fine": [2.0] * 60, "ill": [2.0] * 20 + [math.nan] * 40}.items():
        with sw.RunWriter(tmp_path, name) as run:
            for step, value in enumerate(values):
                run.add_scalar(tag, value, step)
                run.add_scalar("eval/loss", 2.0**step, step)
    assert sw.diagnose(sw.read_scaler_log(tmp_path / "fine")).kind == "healthy"
    assert sw.read_scaler_log(tmp_path).attrs["verdict"].startswith("Collapse. Of several series, ill")
    assert sw.RunViewer(tmp_path).scaler_lab("ill").verdict.kind == "collapse"


def test_a_nan_loss_in_a_table_and_in_a_loop():
    table = pd.DataFrame({"step": range(60), "scale": 1024, "overflow": False, "loss": 2.0})
    assert sw.diagnose(table.assign(loss=table["loss"].mask(table["step"] > 50))).kind == "collapse"
    assert sw.diagnose(table.assign(loss=table["loss"].where(table["step"] % 10 == 3))).kind == "healthy"
    layer = torch.nn.Linear(2, 1)
    mixed = sw.MixedPrecision(torch.optim.SGD(layer.parameters()), sw.LossScaler(growth_interval=1000))

    def steps(count, factor):
        for _ in range(count):
            mixed.backward(layer(torch.ones(2)).exp() * factor)
            mixed.step()
        return sw.diagnose(mixed.history)

    assert steps(12, math.nan).kind == "collapse"
    verdict = steps(600, 1e-9)
    assert (verdict.kind, "Nothing to change" in verdict.advice) == ("healthy", False)


def test_a_verdict_says_only_what_happened():
    in_bf16 = sw.diagnose(sw.simulate("diverging", format="bf16"))
    static = sw.diagnose(sw.simulate(sw.Scenario([50], steps=200), sw.LossScaler(dynamic=False)))
    assert (in_bf16.kind, "gradient norm went from" in in_bf16.text) == ("diverging", True)
    assert (static.kind, "probing" in static.text) == ("healthy", False)


def test_the_middle_of_a_long_log_is_sampled_and_its_ends_are_whole(monkeypatch):
    monkeypatch.setattr("sparsewidgets.loss_scaling.logs.scanner._READ_IN_FULL", 100)
    monkeypatch.setattr("sparsewidgets.loss_scaling.logs.scanner._SAMPLES", 20)
    lines = [MEGATRON.format(step=step, scale=8, skipped=int(step % 700 == 0)) for step in range(1, 3001)]
    with pytest.warns(UserWarning, match="only a sample"):
        found = sw.read_scaler_log("\n".join(lines))
    assert (len(found) < 1500, found["span"].sum(), found["step"][found["overflow"]].tolist()) == (
        True,
        3000,
        [700, 1400, 2100, 2800],
    )
    assert found["step"].tolist()[-500:] == list(range(2501, 3001))


@pytest.mark.filterwarnings("ignore:.*cut or broken")
def test_a_dying_run_is_never_called_well_and_a_healthy_one_never_dying():
    kinds = Counter()
    for fate, rules, wording, kind, text in printed_runs.outcomes(seed=0, rounds=1):
        allowed = ("healthy", "warm-up") if fate == "healthy" else ("collapse", "diverging", "thrashing")
        assert kind in (*allowed, "unclear"), (fate, rules, wording, text[-1500:])
        kinds[fate == "healthy", kind == "unclear"] += 1
    # Saying "unclear" of everything would pass the above.
    assert kinds[False, False] > 2 * kinds[False, True]
    assert kinds[True, False] > kinds[True, True] / 2


def test_a_fall_across_a_long_hole_is_no_evidence_of_health():
    def verdict(resumed_at):
        losses = {20: 7.9, 30: 7.5, 40: 7.3, 50: 6.7} | {resumed_at + 10 * at: 5.5 + 0.2 * (at % 2) for at in range(10)}
        lines = [f"iter {step}: loss {loss}, time 35.2ms, mfu 12.1%" for step, loss in losses.items()]
        return sw.diagnose(sw.read_scaler_log("\n".join(lines).encode())).kind

    assert (verdict(60), verdict(810)) == ("healthy", "unclear")
