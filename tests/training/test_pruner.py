import copy
import gc
import io
from functools import partial

import pytest
import torch
from torch import nn, optim
from torch.nn.utils import prune

import sparsewidgets as sw

from .loops import batch, loss_of, network, pruned_values, same, setup, train

pytestmark = pytest.mark.filterwarnings("ignore:No weight is left")

RAMP = sw.Schedule("cubic", 1, 6)
DATA = [batch(100), batch(101)]
METHODS = [
    *({"score": score} for score in ("magnitude", "random", "gradient", "wanda")),
    *({"allocation": allocation} for allocation in ("global", "erk", "lamp", "measured")),
    *({"pattern": pattern} for pattern in ("per-output", "2:4", "block:2x2", "out-channels", "in-channels")),
    {"pins": {"0.weight": 0.2}, "allocation": "measured"},
    {"pins": {"5.*": 0.25}, "score": "wanda", "pattern": "2:4", "allocation": "global"},
]


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_each_step_has_the_counts_that_were_previewed(method, device):
    recipe = sw.Recipe(0.4567, schedule=RAMP, include="role:output", **method)
    net, optimizer, pruner = setup(recipe, device=device, data=DATA)
    plan, before = sw.plan(copy.deepcopy(net), recipe, data=DATA), pruner.masks
    for step in range(1, 8):
        now, masks = train(net, optimizer, pruner, [step]), pruner.masks
        preview = plan.with_recipe(recipe, step)
        assert (now.step, now.total, now.pruned, now.sparsity) == (step, 864, preview.pruned, preview.sparsity)
        if recipe.allocation not in ("global", "lamp"):
            assert now.layers.equals(preview.layers[list(now.layers)])
        assert now.pruned == sum(int((net.get_parameter(name) == 0).sum()) for name in now.layers.index)
        assert not pruned_values(net, masks).any()
        assert all((before[name] >= masks[name]).all() for name in masks)
        assert now.updated == (not same(before, masks))
        before = masks


def test_the_masks_are_those_of_the_trained_weights():
    net, optimizer, pruner = setup(sw.Recipe(0.7, allocation="global", schedule=sw.Schedule("linear", 5, 5)))
    train(net, optimizer, pruner, range(4))
    loss_of(net, 4).backward()
    optimizer.step()
    peer = copy.deepcopy(net)
    prune.global_unstructured([(peer[i], "weight") for i in (0, 3, 5)], prune.L1Unstructured, amount=0.7)
    pruner.step()
    assert same(pruner.masks, {f"{i}.weight": peer[i].weight_mask.bool() for i in (0, 3, 5)})


def test_training_equals_that_under_torchs_hooks_with_clipping():
    net, optimizer, pruner = setup(sw.Recipe(0.6))
    peer = pruner.masks.attach(network())
    for module, own in ((net, optimizer), (peer, optim.AdamW(peer.parameters(), 0.01))):
        for step in range(8):
            own.zero_grad()
            loss_of(module, step).backward()
            nn.utils.clip_grad_norm_(module.parameters(), 0.05)
            own.step()
            pruner.step()
    torch.testing.assert_close(net(batch(0)[0]), peer(batch(0)[0]))


OPTIMIZERS = {
    "momentum": partial(optim.SGD, momentum=0.9, weight_decay=0.1, nesterov=True),
    "amsgrad": partial(optim.Adam, weight_decay=0.1, amsgrad=True),
    "fused": partial(optim.AdamW, fused=True),
    "rmsprop": partial(optim.RMSprop, momentum=0.5, centered=True),
    "adafactor": optim.Adafactor,
    "muon": lambda parameters, lr: optim.Muon([p for p in parameters if p.ndim == 2], lr),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_pruned_weights_gradients_and_state_stay_zero(name):
    if name == "muon" and not hasattr(optim, "Muon"):
        pytest.skip("this torch has no Muon")
    net = network()
    optimizer = OPTIMIZERS[name](net.parameters(), lr=0.01)
    pruner = sw.Pruner(net, sw.Recipe(0.5, schedule=RAMP), optimizer)
    train(net, optimizer, pruner, range(10))
    loss_of(net, 0).backward()
    assert not pruned_values(net, pruner.masks).any()
    weight, mask = net[3].weight, pruner.masks["3.weight"]
    for tensor in (weight.grad, *(value for value in optimizer.state[weight].values() if value.shape == mask.shape)):
        assert not tensor[~mask].any()
        assert tensor[mask].any()


def test_a_kept_weight_that_is_zero_stays_active_and_an_infinite_one_is_zeroed():
    net = nn.Linear(10, 1)
    net.weight.data = torch.arange(10.0, 0, -1)[None]
    pruner = sw.Pruner(net, sw.Recipe(0.5, schedule=sw.Schedule("linear", 0, 5)), optim.SGD(net.parameters()))
    pruner.step()
    net.weight.data[0, :3], net.weight.data[0, 9] = 0, torch.inf
    assert pruner.step().pruned == 2
    assert pruner.masks["weight"][0].tolist() == [False, *[True] * 8, False]
    assert net.weight[0].tolist() == [0, 0, 0, 7, 6, 5, 4, 3, 2, 0]


def test_the_zeros_of_a_sparse_model_are_held():
    net = network()
    sw.plan(net, sw.Recipe(0.8, allocation="global")).apply(net)
    masks = sw.masks_from_zeros(net)
    assert same(masks, {f"{i}.weight": net[i].weight != 0 for i in (0, 3, 5)})
    assert same(masks, sw.masks_from_zeros(net.state_dict()))
    assert list(sw.masks_from_zeros(net, include="0.bias", exclude="[35].*")) == ["0.weight", "0.bias"]
    optimizer = optim.Adam(net.parameters())
    recipe = sw.Recipe(0.9, allocation="global", schedule=sw.Schedule("linear", 0, 10))
    pruner = sw.Pruner(net, recipe, optimizer, masks=masks)
    train(net, optimizer, pruner, range(8))
    assert same(sw.masks_from_zeros(net), masks)
    assert train(net, optimizer, pruner, range(2)).pruned == round(0.9 * 864)


def test_the_model_stays_ordinary_and_attention_trains():
    net = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0)
    keys, inputs, optimizer = list(net.state_dict()), torch.randn(5, 3, 8), optim.Adam(net.parameters(), 0.02)
    state = torch.get_rng_state()
    pruner = sw.Pruner(net, sw.Recipe(0.5, score="random"), optimizer, rewire=sw.Rewire("random", every=9))
    losses = []
    for _ in range(30):
        optimizer.zero_grad()
        losses.append((net(inputs) + inputs).square().mean())
        losses[-1].backward()
        optimizer.step()
        pruner.step()
    assert losses[-1] < losses[0] / 2
    assert (net.self_attn.in_proj_weight == 0).sum() == 96
    assert list(net.state_dict()) == keys
    assert torch.equal(state, torch.get_rng_state())
    torch.save(net, io.BytesIO())
    twin = copy.deepcopy(net)
    (twin(inputs) * inputs).sum().backward()
    assert twin.linear2.weight.grad[~pruner.masks["linear2.weight"]].any()


def test_tied_sparse_and_unfrozen_layers():
    net = nn.Sequential(nn.Embedding(10, 4, sparse=True), nn.Linear(4, 4), nn.Linear(4, 4))
    net[2].weight = net[1].weight.requires_grad_(False)
    optimizer = optim.SGD(net.parameters(), 0.1)
    pruner = sw.Pruner(net, sw.Recipe(0.5, include="0.weight"), optimizer)
    net[1].weight.requires_grad_()
    for _ in range(2):
        optimizer.zero_grad()
        net(torch.arange(10)).square().sum().backward()
        optimizer.step()
        assert pruner.step().pruned == 20 + 8
    for name, mask in pruner.masks.items():
        assert not net.get_parameter(name).grad.to_dense()[~mask].any()


@pytest.mark.parametrize("ending", ["close", "collect", "replace"])
def test_an_old_pruner_lets_go(ending):
    net, optimizer, pruner = setup(sw.Recipe(0.5))
    if ending == "collect":
        del pruner
        gc.collect()
    else:
        _newer = pruner.close() if ending == "close" else sw.Pruner(net, sw.Recipe(0), optimizer)
        with pytest.raises(sw.Error, match="closed"):
            pruner.step()
    loss_of(net, 0).backward()
    assert net[3].weight.grad.all()
    assert len(optimizer._optimizer_step_post_hooks) == (ending == "replace")


@pytest.mark.parametrize(("fused", "told"), [(False, True), (True, True), (False, False), (True, False)])
def test_a_step_that_gradscaler_skips_does_not_count(fused, told):
    net, scaler = network(), torch.amp.GradScaler("cpu")
    optimizer = optim.Adam(net.parameters(), fused=fused)
    pruner = sw.Pruner(
        net, sw.Recipe(0.5, schedule=RAMP), optimizer, rewire=sw.Rewire(every=2), scaler=scaler if told else None
    )
    steps = []
    for step in range(6):
        optimizer.zero_grad()
        scaler.scale(loss_of(net, step) * (torch.inf if step in (1, 4) else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        steps.append(pruner.step().step)
    assert steps == [1, 1, 2, 3, 3, 4]


def test_mixed_precision_with_half_weights_and_micro_batches():
    net = network().half()
    optimizer = optim.Adam(net.parameters(), 0.01)
    mixed = sw.MixedPrecision(optimizer, sw.LossScaler(init_scale=256), accumulate=2)
    pruner = sw.Pruner(net, sw.Recipe(0.5, schedule=RAMP), optimizer, scaler=mixed, rewire=sw.Rewire(every=3))
    for step in range(20):
        mixed.backward(loss_of(net, step) * (torch.inf if step == 4 else 1))
        mixed.step()
        assert pruner.step().step == mixed.scaler.applied_steps
    assert pruner.statistics.step == 9
    for name, mask in pruner.masks.items():
        master = mixed.master(net.get_parameter(name))
        assert master.dtype == torch.float32
        assert not any(t[~mask].any() for t in (net.get_parameter(name), master, optimizer.state[master]["exp_avg"]))


@pytest.mark.parametrize("stop", [3, 4, 9])
@pytest.mark.parametrize(
    ("method", "rewire"),
    [
        ({"allocation": "lamp"}, sw.Rewire("gradient", every=2, decay="cosine", end=12)),
        ({"score": "random"}, sw.Rewire("random", every=2)),
        ({"allocation": "measured", "pattern": "out-channels"}, None),
    ],
    ids=["rigl", "set", "measured"],
)
def test_a_resumed_run_equals_an_unbroken_one(method, rewire, stop):
    make = partial(setup, sw.Recipe(0.6, schedule=RAMP, **method), rewire=rewire, data=DATA)
    whole, resumed, file = make(), make(seed=1), io.BytesIO()
    train(*whole, range(stop))
    torch.save([part.state_dict() for part in whole], file)
    file.seek(0)
    for part, state in zip(resumed, torch.load(file, weights_only=True), strict=True):
        part.load_state_dict(state)
    for parts in (whole, resumed):
        train(*parts, range(stop, 14))
    assert same(whole[0].state_dict(), resumed[0].state_dict())
    assert whole[2].history.equals(resumed[2].history)
    assert same(whole[2].masks_at(2), resumed[2].masks_at(2))


def test_a_state_that_does_not_fit_changes_nothing():
    net, _, pruner = setup(sw.Recipe(0.5))
    good, weights = setup(sw.Recipe(0.5), seed=1)[2].state_dict(), copy.deepcopy(net.state_dict())
    cut = {0: {name: packed[1:] for name, packed in good["snapshots"][0].items()}}
    for state, message in [
        (net.state_dict(), "version 1"),
        (setup(sw.Recipe(0.6))[2].state_dict(), "other recipe"),
        (setup(sw.Recipe(0.5, exclude="0.*"))[2].state_dict(), "other layer"),
        (good | {"snapshots": cut}, "damaged"),
        (good | {"updates": None}, "damaged"),
    ]:
        with pytest.raises(sw.Error, match=message):
            pruner.load_state_dict(state)
    assert same(net.state_dict(), weights)
    assert same(pruner.masks, sw.masks_from_zeros(net))


def test_the_log_gets_sparsity_at_every_step_and_layers_at_updates(tmp_path):
    with sw.RunWriter(tmp_path) as run:
        train(*setup(sw.Recipe(0.5, schedule=sw.Schedule("linear", 0, 4, every=2)), log=run), range(5))
    scalars = dict(list(sw.read_runs(tmp_path).scalars.groupby("tag")))
    assert scalars["pruning/sparsity"]["value"].tolist() == [0, 0, 0.25, 0.25, 0.5, 0.5]
    assert scalars["layer_sparsity/3.weight"]["step"].tolist() == [0, 2, 4]


def test_an_emptied_layer_is_warned_about():
    with pytest.warns(UserWarning, match="No weight is left in '5.weight'"):
        setup(sw.Recipe(0.5, pins={"5.weight": 1}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"module": {}}, "trains a torch.nn.Module"),
        ({"recipe": 0.5}, "sw.Recipe"),
        ({"optimizer": None}, "torch optimizer"),
        ({"optimizer": optim.SGD(nn.Linear(1, 1).parameters())}, "none of this module's"),
        ({"recipe": sw.Recipe(score="wanda")}, "Pass data="),
        ({"recipe": sw.Recipe(pattern="2:4"), "rewire": sw.Rewire()}, "breaks the 2:4"),
        ({"rewire": "rigl"}, "sw.Rewire"),
        ({"scaler": 2}, "GradScaler"),
        ({"log": "runs"}, "add_scalar"),
        ({"masks": {"3.weight": torch.ones(3)}}, r"shape \(16, 32\)"),
        ({"masks": {"3.wieght": None}}, "3.weight"),
        ({"history": 0}, "1 or more"),
        ({"rewiring": None}, "closest is 'rewire'"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(options, message):
    net = network()
    with pytest.raises(sw.Error, match=message):
        sw.Pruner(**{"module": net, "recipe": sw.Recipe(), "optimizer": optim.SGD(net.parameters())} | options)
    assert same(net.state_dict(), network().state_dict())


@pytest.mark.parametrize(
    "replace_them",
    [
        lambda net: net.load_state_dict(network(1).state_dict(), assign=True),
        lambda net: net.__setitem__(3, nn.Linear(32, 16)),
        lambda net: setattr(net[3].weight, "data", net[3].weight.data.flatten()[:256]),  # as FSDP shards it
    ],
)
def test_replaced_parameters_are_an_error_and_never_a_false_count(replace_them):
    net, _, pruner = setup(sw.Recipe(0.5))
    replace_them(net)
    for call in (pruner.step, lambda: pruner.statistics):
        with pytest.raises(sw.Error, match=r"'[03]\.weight' was replaced"):
            call()
