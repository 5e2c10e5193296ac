import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsewidgets as sw
from sparsewidgets.loss_scaling.diagnosis import Timeline
from sparsewidgets.loss_scaling.history import from_scales
from sparsewidgets.plots.histories import scale_history


@pytest.mark.parametrize("rules", ["torch", "deepspeed", "megatron", "fairseq"])
@pytest.mark.parametrize(
    ("name", "kind", "advice"),
    [
        ("healthy", "healthy", "Nothing"),
        ("start too high", "healthy", "Nothing"),
        ("spike", "healthy", "Nothing"),
        ("bursts", "thrashing", "interval"),
        ("diverging", "collapse", "learning rate"),
        ("nan", "collapse", "NaN"),
        ("vanishing", "silent underflow", "Raise the scale"),
    ],
)
def test_each_scenario_gets_its_verdict(name, kind, advice, rules):
    for seed in range(3):
        scenario = sw.Scenario(name, seed=seed)
        verdict = sw.diagnose(sw.simulate(scenario, scenario.scaler(rules)))
        assert (verdict.kind, advice in verdict.advice) == (kind, True)


def test_the_same_ten_skips_are_a_warm_up_at_the_start_and_trouble_later():
    assert sw.diagnose(sw.simulate(sw.Scenario(range(10), steps=10), sw.LossScaler())).kind == "warm-up"
    late = sw.diagnose(sw.simulate(sw.Scenario(range(500, 510), steps=510), sw.LossScaler()))
    assert (late.kind, "diverging" in late.text) == ("thrashing", True)


@pytest.mark.parametrize(
    ("scenario", "scaler", "format", "words"),
    [
        ("start too high", sw.LossScaler(init_scale=2**28, dynamic=False), "fp16", "does not come down"),
        ("healthy", sw.LossScaler("megatron", growth_interval=1), "bf16", "infinity"),
        ("nan", sw.LossScaler(enabled=False), "fp16", "run is over"),
        (sw.Scenario("diverging", steps=20_000), None, "fp16", "sunk"),
    ],
)
def test_other_ways_to_die(scenario, scaler, format, words):
    verdict = sw.diagnose(sw.simulate(scenario, scaler, format=format))
    assert (verdict.kind, words in verdict.text) == ("collapse", True)


@given(st.sets(st.integers(0, 249), max_size=40), st.integers(1, 250))
def test_the_figures_are_the_scalers_own_and_never_look_ahead(overflows, length):
    scaler = sw.LossScaler(growth_interval=7)
    history = sw.simulate(sw.Scenario(overflows, steps=250), scaler)
    for step in range(length):
        scaler.update(step in overflows)
    found = sw.diagnose(history[:length]).statistics
    for name in ("scale", "overflows", "applied_steps", "scale_changes", "is_stable"):
        assert getattr(found, name) == getattr(scaler, name)
    assert Timeline(history).finding[length - 1] == Timeline(history[:length]).finding[-1]


def test_norm_and_memory():
    history = sw.simulate("spike")
    found = sw.diagnose(history).statistics
    assert found.mean_grad_norm == pytest.approx(history["grad_norm"][~history["overflow"]].mean())
    assert (found.memory_saved, found.master_copy_cost) == (40_000, 80_000)


def test_a_logged_series_of_scales():
    full = sw.simulate("bursts")
    assert from_scales(full["step"], full["scale"])["overflow"].tolist() == full["overflow"].tolist()
    sparse = from_scales([0, 100, 200, 100, 300], [2**16, 7, 2**14, 2**13, 2**14])
    assert sparse[["step", "skipped", "span"]].values.tolist() == [
        [0, 0, 1],
        [100, 3, 100],
        [200, 0, 100],
        [300, 0, 100],
    ]
    assert sw.diagnose(sparse).statistics.applied_steps == 298
    assert from_scales([0, 1], [8, 8], overflow=[0.0, 1.0])["overflow"].tolist() == [False, True]


def test_a_history_survives_a_csv_file(tmp_path):
    history = sw.simulate("vanishing")
    history.to_csv(tmp_path / "history.csv")
    assert str(sw.diagnose(pd.read_csv(tmp_path / "history.csv", index_col="step"))) == str(sw.diagnose(history))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"step": [0]}, "no column 'scale'"),
        ({"step": [], "scale": []}, "no rows"),
        ({"step": [0.5], "scale": [1]}, "whole numbers"),
        ({"step": [0], "scale": ["big"]}, "must hold numbers"),
        ({"step": [0], "scale": [-1]}, "negative"),
        ({"step": [0], "scale": [1], "overflow": [2]}, "True and False"),
    ],
)
def test_bad_histories(columns, message):
    with pytest.raises(sw.Error, match=message):
        sw.diagnose(pd.DataFrame(columns))


def test_the_figure_marks_each_skip_at_its_scale_even_in_a_collapse():
    history = sw.simulate("nan")
    figure = scale_history(history)
    marks = figure.axes[0].lines[-1].get_xydata()
    skipped = history[history["overflow"] & (history["scale_before"] > 0)]
    assert (
        marks[: len(skipped)].tolist() == np.column_stack([skipped["step"], np.log2(skipped["scale_before"])]).tolist()
    )
    assert figure._repr_png_().startswith(b"\x89PNG")
