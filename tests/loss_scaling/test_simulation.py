import copy

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import sparsewidgets as sw
from sparsewidgets.loss_scaling import gradients
from sparsewidgets.loss_scaling.gradients import PRESETS

FORMATS = ["fp16", "bf16", "e4m3", "e5m2"]


def assert_rows_are_real_casts(history, scenario, format):
    for row in history.itertuples():
        exact = scenario.gradients(row.step)
        scaled = exact * torch.tensor(row.scale_before, dtype=torch.float32)
        cast = sw.cast(scaled, format)
        assert row.overflow == (not cast.values.float().isfinite().all())
        assert row.overflowed == pytest.approx(cast.overflowed + cast.nan)
        assert row.subnormal == cast.subnormal
        assert row.lost == pytest.approx(((cast.values.float() == 0) & (exact != 0)).double().mean().item())
        assert row.overflow or row.grad_norm == pytest.approx(exact.double().norm().item(), rel=1e-6)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", PRESETS)
def test_every_figure_is_that_of_really_casting_the_step(name, format):
    scenario = sw.Scenario(name, seed=3)
    assert_rows_are_real_casts(sw.simulate(scenario, format=format)[::7], scenario, format)


@given(
    st.lists(st.lists(st.floats(width=32), min_size=1, max_size=6), min_size=1, max_size=5), st.sampled_from(FORMATS)
)
def test_any_gradients_of_a_user(steps, format):
    scenario = sw.Scenario([torch.tensor(values) for values in steps])
    assert_rows_are_real_casts(sw.simulate(scenario, sw.LossScaler(init_scale=3.7), format=format), scenario, format)


def test_a_gradient_of_4_settles_at_8192_and_that_is_healthy():
    history = sw.simulate([{"w": torch.tensor([4.0]), "frozen": None}] * 10, sw.LossScaler())
    assert history["overflow"].tolist() == [True] * 3 + [False] * 7
    assert (history["scale"].iloc[-1], sw.diagnose(history).kind) == (8192, "healthy")


@pytest.mark.parametrize("source", [[2, 6, 7], np.array([7, 2, 6]), [step in (2, 6, 7) for step in range(8)]])
def test_listed_overflows(source):
    scaler = sw.LossScaler(init_scale=8, growth_interval=3)
    history = sw.simulate(sw.Scenario(source, steps=8), scaler)
    assert (history["scale"].tolist(), history["applied"].sum()) == ([8, 8, 4, 4, 4, 8, 4, 2], 5)
    assert scaler.steps == 0


def test_one_overflowing_micro_batch_costs_one_step_and_clipping_does_not_prevent_it():
    batches = [torch.tensor([size * 3.0, size * 4]) for size in (1, 1e6, 1, 1, 1, 1, -1, 3)]
    history = sw.simulate(batches, sw.LossScaler(init_scale=1024), accumulate=4, clip_norm=1)
    assert history[["overflow", "scale", "clipped"]].values.tolist() == [[True, 512, False], [False, 512, True]]
    assert history["grad_norm"][1] == 5


def test_a_seed_fixes_the_run_and_an_injection_changes_only_what_follows():
    plain, injected = sw.simulate("healthy"), sw.simulate("Healthy", inject=[10])
    pd.testing.assert_frame_equal(plain[:10], injected[:10])
    assert (injected["overflow"][10], injected["scale"][10]) == (True, plain["scale"][10] / 2)
    assert not sw.simulate(sw.Scenario(seed=1))["grad_norm"].equals(plain["grad_norm"])


@pytest.mark.parametrize(("rules", "steps", "last"), [("torch", 200, 0), ("deepspeed", 38, 1), ("megatron", 200, 1)])
def test_a_collapse_is_an_outcome(rules, steps, last):
    history = sw.simulate("nan", sw.LossScaler(rules))
    assert (len(history), history["scale"].iloc[-1], history["collapsed"].sum()) == (steps, last, rules == "deepspeed")
    assert sw.diagnose(history).kind == "collapse"


def test_the_digits_really_train_and_leave_the_random_state_alone():
    state = torch.get_rng_state()
    history = sw.simulate(sw.Scenario("digits", steps=60), inject=[30])
    assert history["overflow"][[0, 30]].all()
    assert history["loss"].iloc[-1] < history["loss"][0] / 3
    assert torch.equal(state, torch.get_rng_state())


def test_a_users_module_trains_as_under_a_grad_scaler_and_is_left_alone(device):
    module = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Linear(8, 3)).to(device)
    module[0].bias.requires_grad_(False)
    x, y, twin = torch.randn(16, 6, device=device), torch.randint(3, (16,), device=device), copy.deepcopy(module).eval()
    scenario, before = (
        sw.Scenario(module, data=(x, y), steps=14, learning_rate=0.05),
        copy.deepcopy(module.state_dict()),
    )
    history = sw.simulate(scenario, sw.LossScaler(init_scale=2**22, growth_interval=3))
    real = torch.amp.GradScaler(device, init_scale=2**22, growth_interval=3)
    optimizer = torch.optim.Adam(twin.parameters(), 0.05)
    for row in history.itertuples():
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16):
            loss = nn.functional.cross_entropy(twin(x), y)
        real.scale(loss).backward()
        real.step(optimizer)
        real.update()
        assert (row.scale, row.loss) == (real.get_scale(), pytest.approx(loss.item()))
    assert 0 < history["overflow"].sum() < 14
    assert history["values"][0] == (48 + 16 + 27) + 16 * (8 + 8 + 3)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training
    assert all(parameter.grad is None for parameter in module.parameters())


@pytest.mark.parametrize("format", ["fp16", "e5m2"])
def test_activation_gradients_underflow_where_weight_gradients_do_not(format):
    def loss(module, batch):
        return module(batch).float().sum() * 2**-26

    scenario = sw.Scenario(nn.Linear(2, 1, bias=False).half(), data=torch.ones(4096, 2).half(), loss=loss, steps=2)
    history = sw.simulate(scenario, sw.LossScaler(init_scale=1), format=format)
    assert history[["lost_weights", "lost_activations", "grad_norm"]].values.tolist() == [[0, 1, 0]] * 2
    assert sw.diagnose(history).kind == "silent underflow"


def test_training_shows_a_collapse_too():
    scenario = sw.Scenario(nn.Linear(1, 1), data=(torch.full((1, 1), torch.nan), torch.ones(1, 1)), steps=20)
    for scaler in (sw.LossScaler("deepspeed", init_scale=4), sw.LossScaler(init_scale=2**-125)):
        assert sw.simulate(scenario, scaler)["collapsed"].tolist() == [False] * 3 + [True]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sw.Scenario("spiky"), "Choose from: healthy"),
        (lambda: sw.Scenario(steps=10**7), "at most 1,000,000"),
        (lambda: sw.Scenario([-1]), "0 or more"),
        (lambda: sw.Scenario([9], steps=5), "at most 4"),
        (lambda: sw.Scenario([0, 1, 0]), "True and False"),
        (lambda: sw.Scenario([torch.ones(1), "x"]), "step 1 must be a tensor"),
        (lambda: sw.Scenario([[None]]), "after backward"),
        (lambda: sw.Scenario([torch.ones(1).expand(gradients.MAX_VALUES + 1)]), "at most 200,000,000"),
        (lambda: sw.Scenario(nn.Linear(1, 1)), "needs data"),
        (lambda: sw.Scenario(nn.Linear(1, 1).requires_grad_(False), data=torch.ones(1)), "Unfreeze"),
        (lambda: sw.Scenario(data=torch.ones(1)), "pass the module"),
        (lambda: sw.simulate(sw.Scenario(nn.Linear(1, 1), data=torch.ones(2, 5))), "The model or its loss raised"),
        (lambda: sw.simulate([torch.ones(1), torch.ones(2)], accumulate=2), "differ in size"),
        (lambda: sw.simulate("healthy", inject=[200]), "the last is 199"),
        (lambda: sw.simulate("healthy", "torch"), "must be a sw.LossScaler"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(sw.Error, match=message):
        make()
