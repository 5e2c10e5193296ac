import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn, optim

import sparsewidgets as sw
from sparsewidgets.training import mask_history as history

from .loops import loss_of, network, same, setup, train


def test_rigl_drops_the_smallest_and_grows_by_the_summed_dense_gradient(device):
    net, optimizer, pruner = setup(sw.Recipe(0.75), device=device, rewire=sw.Rewire(fraction=0.25, every=3))
    train(net, optimizer, pruner, range(2))
    before, dense = pruner.masks, copy.deepcopy(net)
    for step in (2, 3):
        loss_of(net, step).backward()
        loss_of(dense, step).backward()
    optimizer.step()
    optimizer.zero_grad()
    trained = copy.deepcopy(net)
    assert pruner.step().updated
    for name, old in before.items():
        weight, count, expected = net.get_parameter(name), int(old.sum()) // 4, old.flatten().clone()
        expected[trained.get_parameter(name).abs().where(old, math.inf).flatten().argsort()[:count]] = False
        expected[dense.get_parameter(name).grad.abs().where(~old, -1).flatten().argsort()[-count:]] = True
        assert torch.equal(pruner.masks[name].flatten(), expected)
        settled = old & pruner.masks[name]
        for values in (weight, optimizer.state[weight]["exp_avg"], optimizer.state[weight]["exp_avg_sq"]):
            assert not values[~settled].any()
        assert torch.equal(weight[settled], trained.get_parameter(name)[settled])
    train(net, optimizer, pruner, [4])
    assert torch.equal(net[5].weight != 0, pruner.masks["5.weight"])


@pytest.mark.filterwarnings("ignore:No weight is left")
@given(st.sampled_from(["gradient", "random"]), st.floats(0, 1), st.floats(0, 1), st.integers(0, 9))
def test_counts_are_conserved_and_nothing_dropped_returns(growth, sparsity, fraction, seed):
    net = nn.Linear(9, 7)
    optimizer = optim.SGD(net.parameters(), 0.1)
    pruner = sw.Pruner(
        net, sw.Recipe(sparsity, seed=seed), optimizer, rewire=sw.Rewire(growth, fraction=fraction, every=1)
    )
    for _ in range(3):
        old = pruner.masks["weight"]
        net(torch.ones(9)).sum().backward()  # every gradient ties
        optimizer.step()
        pruner.step()
        new, active = pruner.masks["weight"], int(old.sum())
        assert (old & ~new).sum() == (new & ~old).sum() == min(round(fraction * active), 63 - active)


def test_what_the_schedule_just_cut_does_not_regrow():
    recipe = sw.Recipe(0.5, schedule=sw.Schedule("linear", 1, 1, initial=0.125))
    net, optimizer, pruner = setup(recipe, rewire=sw.Rewire("random", fraction=1, every=1))
    before = pruner.masks
    assert train(net, optimizer, pruner, [0]).sparsity == 0.5
    assert all(pruner.masks[name][~old].all() for name, old in before.items())
    assert pruner.history[["dropped", "grown"]].iloc[-1].tolist() == [864 // 2, 864 // 8]


def test_set_follows_the_seed():
    def masks(seed):
        parts = setup(sw.Recipe(0.8, seed=seed), rewire=sw.Rewire("random", every=1))
        train(*parts, [0])
        return parts[2].masks

    assert same(masks(1), masks(1))
    assert not same(masks(1), masks(2))


@pytest.mark.parametrize(
    ("kind", "options", "key"),
    [(optim.Rprop, {"lr": 0.25}, "step_size"), (optim.Adagrad, {"initial_accumulator_value": 0.25}, "sum")],
)
def test_state_that_does_not_start_at_zero(kind, options, key):
    net = network()
    optimizer = kind(net.parameters(), **options)
    pruner = sw.Pruner(net, sw.Recipe(0.5), optimizer, rewire=sw.Rewire(every=2))
    train(net, optimizer, pruner, range(2))
    moved = pruner.masks["3.weight"] ^ pruner.masks_at(0)["3.weight"]
    assert optimizer.state[net[3].weight][key][moved].unique().tolist() == [0.25]


def test_the_share_over_time():
    cosine = sw.Rewire(decay="cosine", every=25, start=100, end=200)
    shares = [cosine.share(step) for step in (75, 100, 125, 126, 150, 175, 200, 225)]
    assert shares == pytest.approx([0, 0, 0.256066, 0, 0.15, 0.043934, 0, 0], abs=1e-6)
    assert [sw.Rewire().share(step) for step in (0, 100, 150, 10**6)] == [0, 0.3, 0, 0.3]
    assert eval(f"sw.{cosine!r}") == cosine


def test_the_history_is_bounded_and_its_figures_cover_every_update(monkeypatch):
    net, optimizer, pruner = setup(sw.Recipe(0.9), rewire=sw.Rewire("random", every=2))
    seen = [pruner.masks]
    for step in range(210):
        train(net, optimizer, pruner, [step])
        seen.append(pruner.masks)
    flat = torch.stack([torch.cat([mask.flatten() for mask in masks.values()]) for masks in seen[::2]])
    table = pruner.history
    assert table["step"].tolist() == list(range(0, 211, 2))
    assert table["turnover"].tolist()[1:] == pytest.approx(((flat[1:] & ~flat[:-1]).sum(1) / flat[0].sum()).tolist())
    assert table["ever_active"].tolist() == pytest.approx((flat.cumsum(0) > 0).float().mean(1).tolist())
    assert all(same(pruner.masks_at(step), seen[step]) for step in (12, 13, 99, 210))
    stored = pruner.state_dict()["snapshots"].values()
    assert sum(packed.nbytes for masks in stored for packed in masks.values()) == 100 * 864 // 8
    with pytest.raises(sw.Error, match="oldest are of step 12"):
        pruner.masks_at(11)
    with pytest.raises(sw.Error, match="at most 210"):
        pruner.masks_at(211)
    monkeypatch.setattr(history, "MAX_BYTES", 3 * 864 // 8)
    train(net, optimizer, pruner, range(2))
    assert list(pruner.state_dict()["snapshots"]) == [208, 210, 212]


def test_growing_by_gradient_without_one_is_refused():
    with pytest.raises(sw.Error, match="backward pass"):
        setup(sw.Recipe(), rewire=sw.Rewire(every=1))[2].step()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"growth": "rigl"}, "gradient, random"),
        ({"fraction": 30}, "write 0.3"),
        ({"every": 0}, "1 or more"),
        ({"decay": "cosine"}, "needs end="),
        ({"end": 50}, "first update is at 100"),
        ({"evry": 5}, "closest is 'every'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(sw.Error, match=message):
        sw.Rewire(**options)
