"""A plan as a real model: as a module, as a state dict, in the user's own module, and as a source."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils import parametrizations, prune

import sparsewidgets as sw
from sparsewidgets.numerics import arrays

INPUT = torch.linspace(-1, 3, 96).view(4, 2, 12)
TOKENS = torch.arange(6)[None]
pytestmark = pytest.mark.filterwarnings("ignore:No weight is left", "ignore:`torch.nn.utils.weight_norm`")


def network():
    module = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Flatten(), nn.Linear(40, 8), nn.Linear(8, 3))
    module(INPUT)  # so that the running statistics are not those of a new module
    return module.eval()


def pruned_by_torch(module, amount):
    module = copy.deepcopy(module)
    for part in (module[0], module[3], module[4]):
        part.weight.data = prune.L1Unstructured(amount).prune(part.weight.data)
    return module


def language_model():
    config = transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=19)
    return transformers.GPT2LMHeadModel(config).eval()


def assert_same(found, expected):
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=0)


def test_the_module_is_torchs_pruned_one_and_shares_nothing(device, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK", 4)
    module = network().to(device)
    module[0].requires_grad_(False)
    before, plan = copy.deepcopy(module.state_dict()), sw.plan(module, sw.Recipe(0.5))
    with torch.inference_mode():
        pruned = plan.to_module()
    assert type(pruned) is nn.Sequential
    assert_same(pruned.state_dict(), pruned_by_torch(module, 0.5).state_dict())
    assert_same(sw.load(plan).state_dict(), pruned.state_dict())

    pruned.train()(INPUT.to(device)).square().sum().backward()
    torch.optim.SGD(pruned.parameters(), 1).step()
    assert [part.weight.grad is not None for part in (pruned[0], pruned[3])] == [False, True]
    assert_same(module.state_dict(), before)
    assert not module.training


@pytest.mark.parametrize("live", [True, False])
def test_a_language_model_generates_and_saves_as_transformers_would(tmp_path, live):
    module = language_model()
    module.generation_config.max_new_tokens = 3
    module.save_pretrained(tmp_path / "dense")
    plan = sw.plan(module if live else tmp_path / "dense", sw.Recipe(0.5))
    pruned, expected = plan.to_module(), plan.apply(copy.deepcopy(module))
    assert pruned.lm_head.weight is pruned.transformer.wte.weight
    assert pruned.generate(TOKENS).tolist() == expected.generate(TOKENS).tolist()
    assert pruned.generate(TOKENS).shape == (1, 9)

    pruned.config.use_cache = pruned.generation_config.use_cache = False
    assert module.config.use_cache
    assert plan.to_module().config.use_cache
    pruned.save_pretrained(tmp_path / "pruned")
    reloaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "pruned")
    assert_same(reloaded.state_dict(), expected.state_dict())


@pytest.mark.parametrize("norm", [parametrizations.weight_norm, nn.utils.weight_norm])
@pytest.mark.parametrize("axis", [0, 2, None])
@pytest.mark.parametrize("saved", [False, True])
def test_weight_norm_keeps_its_form(tmp_path, norm, axis, saved):
    def build():
        return nn.Sequential(norm(nn.Conv1d(2, 4, 3), dim=axis))

    module = build()
    plan = sw.plan(module, sw.Recipe(0.5, pattern="out-channels"))
    weight, bias = module[0].weight * plan.mask("0.weight"), module[0].bias * plan.mask("0.bias")
    model = sw.load(plan.save(tmp_path, compact=True) if saved else plan)
    by_torch = build()
    by_torch.load_state_dict(model.state_dict())
    for found in (by_torch, model.load_into(build()), plan.to_module()):
        torch.testing.assert_close(found(INPUT), nn.functional.conv1d(INPUT, weight, bias))
        assert found.state_dict().keys() == module.state_dict().keys()


@pytest.mark.parametrize("source", ["plan", "export", "compact", "state dict"])
def test_the_pruned_weights_go_into_a_module_of_the_users(tmp_path, source, device):
    module = network()
    plan, expected = sw.plan(module, sw.Recipe(0.75)), pruned_by_torch(module, 0.75).state_dict()
    sources = {"plan": plan, "state dict": expected}
    model = sw.load(sources.get(source) or plan.save(tmp_path, compact=source == "compact"))
    assert_same(model.state_dict(), expected)
    own = network().to(device, torch.float64)
    own[1].reset_running_stats()
    assert model.load_into(nn.DataParallel(own)).module is own
    assert own[0].weight.dtype == torch.float64
    assert_same(own.float().cpu().state_dict(), expected)


def test_a_plan_loads_into_the_module_that_it_reads():
    module = network()
    expected = pruned_by_torch(module, 0.5).state_dict()
    assert_same(sw.load(sw.plan(module, sw.Recipe(0.5))).load_into(module).state_dict(), expected)


def test_a_checkpoint_of_the_bare_model_fills_a_tied_head(tmp_path):
    module = language_model()
    module.transformer.save_pretrained(tmp_path)
    assert_same(sw.load(tmp_path).load_into(language_model()).state_dict(), module.state_dict())


def tied_pair():
    module = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    module[1].weight = module[0].weight
    return module


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 5)), r"'1.weight' has shape \(5, 4\)"),
        (lambda: nn.Sequential(nn.Linear(4, 4)), "no parameter '1.weight'"),
        (lambda: nn.Sequential(*(nn.Linear(4, 4) for _ in range(3))), "'2.weight' is not in the model"),
        (lambda: nn.Sequential(nn.Linear(4, 4), parametrizations.orthogonal(nn.Linear(4, 4))), "reparametrisation"),
        (lambda: nn.Sequential(nn.Linear(4, 4), prune.l1_unstructured(nn.Linear(4, 4), "weight", 3)), "a mask"),
        (tied_pair, "ties '1.weight' to '0.weight'"),
    ],
)
def test_a_module_that_does_not_fit_is_left_as_it_was(make, message):
    model, own = sw.load(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))), make()
    before = {name: value.clone() for name, value in own.state_dict().items()}
    with pytest.raises(sw.Error, match=message):
        model.load_into(own)
    assert_same(own.state_dict(), before)


def test_what_cannot_become_a_module_says_the_way_out():
    with pytest.raises(sw.Error, match="load_into"):
        sw.plan(network().state_dict(), sw.Recipe()).to_module()
    with pytest.raises(sw.Error, match="meta device"):
        sw.load(nn.Linear(4, 4)).load_into(nn.Linear(4, 4, device="meta"))


def test_a_plan_is_a_source_everywhere(tmp_path):
    module = network()
    plan, expected = sw.plan(module, sw.Recipe(0.5)), pruned_by_torch(module, 0.5)
    assert sw.summary(plan).layers.equals(sw.summary(expected).layers)
    assert sw.importance(plan).equals(sw.importance(expected))
    assert torch.equal(sw.weights(plan, "3.weight")[0].values, expected[3].weight)
    assert torch.equal(sw.activations(plan, INPUT)["(model)"].values, expected(INPUT))
    assert_same(sw.masks_from_zeros(plan), {name: plan.mask(name) for name in plan.layers.index})
    assert_same(sw.plan(plan, sw.Recipe(0.75)).to_module().state_dict(), pruned_by_torch(module, 0.75).state_dict())
    assert sw.sensitivity(plan, INPUT, levels=[0.5])[0.5].tolist() == [0, 0, 0]
    data = INPUT, torch.arange(4) % 3
    assert sw.simulate(sw.Scenario(plan, data=data, steps=2)).equals(
        sw.simulate(sw.Scenario(expected, data=data, steps=2))
    )
    inspector, explorer, lab = sw.Inspector(plan), sw.Explorer(plan), sw.TrainingLab(plan, data=data)
    assert inspector.summary.nonzero_parameters == sw.summary(expected).nonzero_parameters
    assert explorer.plan.remains()["energy_kept"].tolist() == [1, 1, 1]
    for widget in (inspector, explorer, lab):
        widget.close()


def test_a_pruned_model_refuses_changed_weights_until_it_is_reopened():
    module = nn.Linear(8, 8)
    model = sw.load(sw.plan(module, sw.Recipe(0.5)))
    model.state_dict()
    module.weight.data = torch.arange(64.0).view(8, 8)
    with pytest.raises(sw.Error, match="have changed"):
        model.state_dict()
    assert model.reopen().state_dict()["weight"].flatten().tolist() == [0] * 32 + list(range(32, 64))


@pytest.mark.parametrize("as_source", [lambda module: module, lambda module: module.state_dict()])
def test_the_figures_outlive_apply(as_source):
    module, recipe = network(), sw.Recipe(0.6, pattern="out-channels")
    runs = as_source(module) is module
    plan, peer = (sw.plan(as_source(each), recipe, data=INPUT) for each in (module, copy.deepcopy(module)))
    plan.apply(module)
    assert plan.remains().equals(peer.remains())
    assert plan.remains()["energy_kept"].max() < 1
    if runs:
        assert plan.measure() == peer.measure() < 1
        assert (plan.macs, plan.dense_macs) == (peer.macs, peer.dense_macs)
        assert_same(plan.to_module().state_dict(), module.state_dict())


def test_after_apply_the_plan_follows_fine_tuning():
    module = nn.Linear(4, 4)
    plan = sw.plan(module, sw.Recipe(0.25))
    plan.apply(module).weight.data.fill_(2)
    assert plan.measure(lambda pruned: pruned.weight.sum()) == 24
