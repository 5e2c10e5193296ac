import json
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sparsewidgets as sw

# What the four frameworks' own scaler classes did on these overflow sequences.
VECTORS = json.loads((Path(__file__).parent / "scaler-vectors.json").read_text())
RULES = st.sampled_from(["torch", "deepspeed", "megatron", "fairseq"])


def scales(scaler, overflows):
    return [(scaler.update(overflow), scaler.scale)[1] for overflow in overflows]


@pytest.mark.parametrize("case", VECTORS, ids=lambda case: f"{case['settings']['rules']}-{case['case']}")
def test_the_frameworks_own_results_to_the_bit(case):
    scaler = sw.LossScaler(**case["settings"])
    assert scales(scaler, case["overflow"][: case["raised_at"]]) == [float(scale) for scale in case["scale_after"]]
    if case["raised_at"] is not None:
        with pytest.raises(sw.ScaleCollapse, match="NaN"):
            scaler.update(case["overflow"][case["raised_at"]])


@given(
    st.lists(st.booleans(), max_size=60),
    st.floats(1e-30, 1e38),
    st.floats(1.01, 50),
    st.floats(0.01, 0.99),
    st.integers(1, 5),
)
def test_torch_rules_follow_the_real_grad_scaler(overflows, start, growth, backoff, interval):
    settings = {"init_scale": start, "growth_factor": growth, "backoff_factor": backoff, "growth_interval": interval}
    real, ours = torch.amp.GradScaler("cpu", **settings), sw.LossScaler(**settings)
    weight = torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0)
    for overflow in overflows:
        real.scale(weight)
        weight.grad = torch.tensor([torch.inf if overflow else 0.0])
        real.step(optimizer)
        real.update()
        assert ours.update(overflow) is not overflow
        assert ours.scale == real.get_scale()


def test_each_has_its_own_defaults():
    found = [sw.LossScaler(rules) for rules in ("torch", "DeepSpeed", "megatron", "fairseq")]
    expected = [(2**16, 2000), (2**16, 1001), (2**32, 1000), (2**15, 2000)]
    assert [(scaler.scale, scaler.steps_to_growth) for scaler in found] == expected
    assert scales(found[0], [True] * 166)[-2:] == [2**-149, 0]


def test_counts():
    scaler = sw.LossScaler(init_scale=8, growth_interval=3)
    assert scales(scaler, [step in (3, 7, 8) for step in range(1, 9)]) == [8, 8, 4, 4, 4, 8, 4, 2]
    assert (scaler.applied_steps, scaler.overflows, scaler.scale_changes) == (5, 3, 4)


def test_stable_means_under_a_tenth_of_the_last_hundred():
    scaler = sw.LossScaler()
    assert scaler.is_stable
    scales(scaler, [True] * 10 + [False] * 90)
    assert not scaler.is_stable
    scaler.update(False)
    assert scaler.is_stable


def test_static_skips_and_disabled_does_not():
    static, disabled = sw.LossScaler(init_scale=128, growth_interval=1, dynamic=False), sw.LossScaler(enabled=False)
    assert [static.update(True), static.update(False), static.scale] == [False, True, 128]
    assert [disabled.update(True), disabled.scale, disabled.steps_to_growth] == [True, 1, None]


@given(RULES, st.lists(st.booleans(), max_size=12), st.integers(1, 4))
def test_the_promised_growth_comes_on_time(rules, overflows, interval):
    scaler = sw.LossScaler(rules, growth_interval=interval)
    scales(scaler, overflows)
    start, wait = scaler.scale, scaler.steps_to_growth
    assert scales(scaler, [False] * wait) == [start] * (wait - 1) + [2 * start]


@given(RULES, st.lists(st.booleans(), max_size=7), st.lists(st.booleans(), max_size=7))
def test_a_restored_scaler_carries_on_and_a_reset_one_starts_over(rules, before, after):
    settings = {"growth_interval": 2} | ({"tolerance": 0.4} if rules == "fairseq" else {})
    scaler, restored = sw.LossScaler(rules, **settings), sw.LossScaler()
    scales(scaler, before)
    restored.load_state_dict(json.loads(json.dumps(scaler.state_dict())))
    assert scales(restored, after) == scales(scaler, after)
    assert restored.state_dict() == scaler.state_dict()
    scaler.reset()
    assert scaler.state_dict() == sw.LossScaler(rules, **settings).state_dict()


@pytest.mark.parametrize(
    ("damage", "message"),
    [({"version": 2}, "Upgrade"), ({"state": {"scale": 4}}, "damaged"), ({"settings": {"init_scale": 0}}, "above 0")],
)
def test_a_bad_state_changes_nothing(damage, message):
    scaler = sw.LossScaler("fairseq")
    with pytest.raises(sw.Error, match=message):
        scaler.load_state_dict(sw.LossScaler().state_dict() | damage)
    assert scaler.state_dict() == sw.LossScaler("fairseq").state_dict()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"init_scale": 0}, "above 0"),
        ({"init_scale": float("nan")}, "finite"),
        ({"init_scale": 1e60}, "float32"),
        ({"growth_factor": 0.9}, "1 or more"),
        ({"backoff_factor": 1.5}, "at most 1"),
        ({"growth_interval": 0}, "1 or more"),
        ({"hysteresis": 2}, "torch rules have no hysteresis.*'deepspeed' or 'megatron'"),
        ({"rules": "megatron", "tolerance": 0.1}, "fairseq"),
        ({"rules": "deepspeed", "backoff_factor": 0.25}, "growth_factor=4"),
        ({"rules": "deepspeed", "init_scale": 0.5}, "min_scale"),
        ({"rules": "apex"}, "Choose from"),
        ({"dynamic": "no"}, "True or False"),
        ({"growth_intervall": 5}, "growth_interval'"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(sw.Error, match=message):
        sw.LossScaler(**settings)


def test_update_takes_only_a_flag():
    assert not sw.LossScaler().update(torch.tensor(True))
    for wrong in (None, "no", 0.5, torch.ones(2)):
        with pytest.raises(sw.Error, match="True or False"):
            sw.LossScaler().update(wrong)
