"""Logs that give only losses and norms: in tables, in boxes, beside progress bars, and as TensorBoard runs."""

import io
import math
import random

import numpy as np
import pandas as pd
import pytest
from tqdm import tqdm

import sparsewidgets as sw
from tests.loss_scaling import printed_runs
from tests.loss_scaling.test_logs import DEEPSPEED
from tests.loss_scaling.test_real_trouble import FALLING, TRAINER, verdict_of

GRAVITY = {"collapse": 2, "diverging": 1, "thrashing": 1}
HEALTHY = [TRAINER.format(loss, 1.1) for loss in FALLING]


def table(unit, validation, gap="\t"):
    rows = [(f"{10 * (at + 1)}", f"{loss:.6f}", f"{validation[at]}") for at, loss in enumerate(FALLING)]
    return [gap.join(row) for row in [(unit, "Training Loss", "Validation Loss"), *rows]]


def box(**figures):
    return ["-" * 29, *(f"| {name:14}| {value:<9.3g} |" for name, value in sorted(figures.items())), "-" * 29]


@pytest.mark.parametrize("gap", ["\t", "  ", " ", " \t"])
@pytest.mark.parametrize("unit", ["Step", "Epoch"])
def test_the_trainers_table_by_step_or_by_epoch(unit, gap):
    found = sw.read_scaler_log("\n".join(table(unit, FALLING, gap)))
    assert (found["loss"].tolist(), sw.diagnose(found).kind) == (FALLING, "healthy")
    assert set(found["step_source"]) == {"logged" if unit == "Step" else "counted"}
    assert verdict_of(table(unit, [*FALLING[:-1], "nan"], gap)).kind == "collapse"


@pytest.mark.parametrize(
    "change",
    [
        lambda line: line.replace("\t", "\t\t", 1),
        lambda line: "\t".join(line.split("\t")[::-1]),
        lambda line: line.replace(".", ","),
        lambda line: line.replace("Step", " [120/300 00:12 < 00:30, Epoch 1/3] Step"),
        lambda line: f"{line}\r\n",
    ],
    ids=["empty column", "other order", "decimal commas", "bar in front", "empty lines"],
)
def test_a_table_as_a_browser_or_a_spreadsheet_gives_it(change):
    found = sw.read_scaler_log("\n".join(map(change, table("Step", [*FALLING[:-1], "nan"]))))
    assert (found["step"].tolist(), found["loss"].tolist()) == (list(range(10, 130, 10)), FALLING)
    assert sw.diagnose(found).kind == "collapse"


def test_status_lines_that_say_training_loss_are_no_table():
    lines = [f"step {step} training loss: {loss}\n{step} batches done" for step, loss in enumerate(FALLING)]
    assert sw.read_scaler_log("\n".join(lines))["loss"].tolist() == FALLING


def test_the_table_of_a_model_card():
    head = ["| Training Loss | Epoch | Step | Validation Loss | Rouge L |", "|:---:|:---:|:---:|:---:|:---:|"]
    rows = ["| No log | 1.0 | 250 | 2.1 | 0.3 |", "| 2.5 | 2.0 | 500 | 1.9 | 0.4 |", "| 2.2 | 3.0 | 750 | nan | 0.0 |"]
    found = sw.read_scaler_log("\n".join(head + rows))
    assert (found[["step", "loss"]].values.tolist(), sw.diagnose(found).kind) == ([[500, 2.5], [750, 2.2]], "collapse")


@pytest.mark.parametrize(
    "line",
    [
        "{'eval_loss': nan, 'eval_runtime': 3.1, 'epoch': 0.4}",
        "{'eval_loss': 'nan', 'eval_runtime': '3.1'}",
        "eval_loss: nan",
        "val loss nan",
        "Test: [48/49]\tTime 3.1 (3.1)\tLoss nan (nan)",
        "valid | epoch 003 | loss inf | nll_loss inf",
    ],
)
def test_a_nan_in_validation_is_a_collapse_unless_training_goes_on(line):
    assert [verdict_of(lines).kind for lines in ([line], [*HEALTHY, line], [*HEALTHY, line, HEALTHY[-2]])] == [
        "collapse"
    ] * 3
    outlived = verdict_of([*HEALTHY[:6], line, *HEALTHY[6:]])
    assert (outlived.kind, "validation batch" in outlived.advice) == ("unclear", True)
    assert verdict_of([*HEALTHY[:6], line, *HEALTHY[6:], "eval_loss: 1.5"]).kind == "healthy"


@pytest.mark.parametrize("name", ["avr_loss", "mlm_loss", "train/box_loss", "Loss_step", "runningLoss"])
def test_any_name_that_ends_in_loss(name):
    bar = "\rsteps:  4%|▍ | {}/300 [00:12<09:14, 1.2it/s, " + name + "={}]"
    lines = [bar.format(step, loss) for step, loss in enumerate(FALLING, 1)]
    found = sw.read_scaler_log("".join(lines))
    assert (found["loss"].tolist(), found["step"].tolist()) == (FALLING, list(range(1, 13)))
    assert [verdict_of(each).kind for each in ([bar.format(9, "nan")], [*lines, bar.format(13, "nan")])] == [
        "collapse"
    ] * 2


def test_a_single_figure_is_no_path():
    assert verdict_of(["avr_loss=nan"]).kind == "collapse"


def test_losses_of_different_names_are_not_mixed():
    parts = [f"step {step} aux_loss 0.01 loss {loss} val_loss 90" for step, loss in enumerate(FALLING)]
    apart = [line for step, loss in enumerate(FALLING) for line in (f"step {step} g_loss {loss}", "d_loss 90")]
    for lines in (parts, apart):
        assert sw.read_scaler_log("\n".join(lines))["loss"].tolist() == FALLING
    summary = ["***** train metrics *****", "  train_loss               =      1.289"]
    assert verdict_of([*HEALTHY, TRAINER.format(0.0, "nan"), *summary]).kind == "collapse"


def test_a_box_is_one_step():
    steps = range(920, 1040, 10)
    lines = [
        line
        for step, loss in zip(steps, FALLING, strict=True)
        for line in box(grad_norm=1.5, lg_loss_scale=20, loss=loss, loss_q0=9, param_norm=300, step=step)
    ]
    found = sw.read_scaler_log("\n".join(lines))
    assert (found["step"].tolist(), set(found["scale"]), set(found["grad_norm"])) == (list(steps), {2**20}, {1.5})
    assert found["step_source"].tolist() == ["logged"] * 8 + ["estimated"] * 4  # 1e+03 is rounded
    assert (found["loss"].tolist(), sw.diagnose(found).kind) == (pytest.approx(FALLING, abs=0.006), "healthy")
    dead = box(lg_loss_scale=10, loss=math.nan, step=1040)
    assert [verdict_of(each).kind for each in (dead, lines + dead, ["| loss | nan |"])] == ["collapse"] * 3
    cuts = [f"Found NaN, decreased lg_loss_scale to {19.0 - step}" for step in range(30)]
    assert (verdict_of(lines + cuts).kind, verdict_of(lines + cuts).statistics.scale) == ("collapse", 2**-10)


@pytest.mark.parametrize(
    "stop",
    [
        "RuntimeError: grad_scale is too small, exiting: 9.5367431640625e-07",
        "FloatingPointError: Loss became infinite or NaN at iteration=503!\nloss_dict = {'mask_loss': 0.3}",
    ],
)
def test_further_last_messages(stop):
    assert [verdict_of(lines).kind for lines in ([stop], [*HEALTHY, stop])] == ["collapse"] * 2


def test_a_line_above_a_progress_bar_has_the_step_at_which_it_was_printed():
    screen = io.StringIO()
    # The bar is drawn every seventh step, as if the steps were quick.
    with tqdm(total=120, file=screen, mininterval=0, miniters=7) as bar:
        for line in HEALTHY:
            for _ in range(10):
                bar.update()
            bar.write(line, file=screen)
    for text in (screen.getvalue(), screen.getvalue().replace("\r", "\n")):
        found = sw.read_scaler_log(text)
        assert (found["step"].tolist(), set(found["step_source"])) == (list(range(10, 130, 10)), {"logged"})


@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_line_that_only_follows_a_bar_has_an_estimated_step(gap):
    lines = [f" 4%| | {7 * (at + 1)}/120 [00:01<00:09, 9.1it/s]{gap}{line}" for at, line in enumerate(HEALTHY)]
    assert set(sw.read_scaler_log("\n".join(lines))["step_source"]) == {"estimated"}


@pytest.mark.parametrize("before", [[], HEALTHY])
def test_twenty_norms_in_a_row_that_are_not_finite(before):
    lines = [f"loss: {1.7 + at % 3 / 100}  grad_norm: nan" for at in range(20)]
    assert (verdict_of(before + lines).kind, verdict_of(before + lines[:2]).kind) == ("collapse", "unclear")


def test_a_loss_that_starts_at_zero_may_rise():
    rising = [TRAINER.format(round(0.002 * (at / 80) ** 0.6, 4), 0.3 + at % 3 / 100) for at in range(80)]
    assert {verdict_of(rising[:end]).kind for end in range(10, 81, 10)} <= {"healthy", "unclear"}
    assert verdict_of([*rising, *(TRAINER.format(0.01 * 2**at, 0.3) for at in range(12))]).kind == "diverging"


@pytest.mark.parametrize("healthy", [3, 14, 40, 400])
def test_a_climb_is_seen_after_any_number_of_healthy_lines(healthy):
    losses = [1.1 + 9 / (1 + at) for at in range(healthy)] + [7 * 2**at for at in range(10)]
    assert verdict_of([TRAINER.format(loss, 1.1) for loss in losses]).kind == "diverging"


@pytest.mark.parametrize("column", ["loss", "grad_norm"])
def test_noise_is_no_climb(column):
    values = np.random.default_rng(0).lognormal(0, 0.5, 60 * 30).reshape(60, 30)
    assert "diverging" not in {sw.diagnose(pd.DataFrame({"step": range(30), column: each})).kind for each in values}


def gravities(blocks, lengths):
    return [GRAVITY.get(printed_runs.verdict("".join(blocks[-length:])), 0) for length in lengths]


def test_more_of_a_log_never_weakens_its_verdict():
    dice, seen = random.Random(0), set()
    for _ in range(16):
        # A noisy fall, and then a climb or a jump of the loss or the norm, which may end in a NaN.
        noise, late, rate = dice.uniform(0, 0.3), dice.randint(1, 30), dice.uniform(0.05, 1)
        jump, climbing, ends_at_nan = dice.choice([0, 2]), dice.randrange(2), dice.random() < 0.2
        blocks = []
        for at in range(-70, late):
            figures = [(1 + 20 / (at + 71)) * dice.lognormvariate(0, noise), dice.lognormvariate(0, noise)]
            figures[climbing] *= 2 ** (jump + rate * at) if at >= 0 else 1
            figures[0] = math.nan if ends_at_nan and at == late - 1 else figures[0]
            blocks.append(TRAINER.format(*figures) + "\n")
        found = gravities(blocks, (1, 4, 7, 13, 24, 40, 100))
        assert found == sorted(found), blocks
        seen.add(found[-1])
    assert seen == {0, 1, 2}


@pytest.mark.parametrize("wording", ["Trainer 5", "Megatron", "Swin", "mmengine", "nanoGPT", "Lightning"])
def test_more_of_a_dying_runs_log_never_weakens_its_verdict(wording):
    dice = random.Random(wording)
    for fate in printed_runs.FATES[1:]:
        steps, first = printed_runs.simulate(dice, "torch", fate)
        found = gravities(printed_runs.printed(dice, steps, wording, 0), (1, 3, 8, 24, 100))
        assert found == sorted(found), (fate, first)


def test_quick_skips_at_the_lowest_scale_are_not_taken_for_copies():
    line = "[2024-03-01 22:28:{}] [INFO] " + DEEPSPEED.format(rank=0, before=1.0, after=1.0)
    assert verdict_of([line.format(10 + at // 6 * 3) for at in range(12)]).statistics.overflows == 12


@pytest.mark.parametrize("dead", [0, 79])
def test_every_loss_keeps_its_step_beside_a_scale_that_is_logged_less_often(tmp_path, dead):
    losses = [2 + 9 / (1 + step) if step < 380 - dead else math.nan for step in range(380)]
    scales = {0: 2.0**32, 100: 2.0**16, 200: 2.0**16, 300: 2.0**14}
    with sw.RunWriter(tmp_path, "run") as run:
        for step, loss in enumerate(losses):
            run.add_scalar("train/loss", loss, step)
            if step in scales:
                run.add_scalar("train/loss_scale", scales[step], step)
    lab = sw.RunViewer(tmp_path).scaler_lab()
    lab.to_tensorboard(tmp_path / "again")
    own = pd.DataFrame({"step": range(380), "loss": losses}).assign(scale=pd.Series(scales))
    for history in (lab.history, sw.read_scaler_log(tmp_path / "run"), sw.read_scaler_log(tmp_path / "again"), own):
        assert history["step"].tolist() == list(range(380))
        np.testing.assert_allclose(history["loss"], losses, 1e-6)
        verdict, alone = sw.diagnose(history), sw.diagnose(own.dropna(subset="scale")[["step", "scale"]])
        assert (verdict.statistics, verdict.statistics.overflows) == (alone.statistics, 18)
        assert verdict.kind == ("collapse" if dead else alone.kind)
    assert np.isfinite(lab.figure().axes[0].lines[0].get_ydata()).all()
    lab.step = 150
    assert repr(lab).splitlines()[1] == "Step 150 logged. The loss was 2.06."


@pytest.mark.parametrize("ending", ["step 200 loss nan\nstep 210 loss nan", "step 200 eval_loss nan"])
def test_a_log_keeps_its_nans_in_tensorboard(tmp_path, ending):
    lines = [f"step {10 * at} loss {loss}" for at, loss in enumerate(FALLING)]
    sw.ScalerLab("\n".join([*lines, ending])).to_tensorboard(tmp_path)
    assert sw.diagnose(sw.read_scaler_log(tmp_path)).kind == "collapse"


@pytest.mark.parametrize("tag", ["eval/loss", "val_loss", "Loss/valid"])
def test_a_nan_in_a_tensorboard_runs_validation(tmp_path, tag):
    with sw.RunWriter(tmp_path, "run") as run:
        for step, loss in enumerate(FALLING):
            run.add_scalar("train/loss", loss, step)
        run.add_scalar(tag, math.nan, 11)
    assert sw.RunViewer(tmp_path).scaler_lab().verdict.kind == "collapse"
