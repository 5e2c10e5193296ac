import copy
import math

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import sparsewidgets as sw
from tests.pruning.reference import linears, masks_of, same


def language_model():
    module = nn.ModuleDict(
        {
            "embed": nn.Embedding(10, 8),
            "attention": nn.MultiheadAttention(8, 2),
            "norm": nn.LayerNorm(8),
            "rnn": nn.LSTM(8, 8),
            "head": nn.Linear(8, 10, bias=False),
        }
    )
    module["head"].weight = module["embed"].weight
    return module


def test_default_layers_and_the_reasons_for_the_others():
    plan = sw.plan(language_model(), sw.Recipe())
    assert plan.layers["total"].to_dict() == {
        "attention.in_proj_weight": 192,
        "attention.out_proj.weight": 64,
        "rnn.weight_ih_l0": 256,
        "rnn.weight_hh_l0": 256,
    }
    assert plan.skipped["embed.weight"] == "an embedding, tied to head.weight"
    assert (plan.skipped["norm.weight"], plan.skipped["rnn.bias_hh_l0"]) == ("a norm", "a bias")
    assert plan.mask("norm.weight").all()


def test_include_takes_a_tied_name_and_exclude_wins():
    plan = sw.plan(language_model(), sw.Recipe(include=["head.weight", "rnn.*"], exclude="rnn.*"))
    assert list(plan.layers.index) == ["embed.weight", "attention.in_proj_weight", "attention.out_proj.weight"]
    assert torch.equal(plan.mask("head.weight"), plan.mask("embed.weight"))
    assert plan.skipped["rnn.weight_ih_l0"] == "excluded"


def test_an_exact_pin_beats_a_glob_and_the_last_glob_beats_the_first():
    module = linears(*torch.randn(4, 10, 10))
    pins = {"1.weight": 0.1, "[0-2].*": 0.2, "[12].*": 0.3}
    plan = sw.plan(module, sw.Recipe(0.9, allocation="global", pins=pins))
    assert plan.layers["pruned"].tolist() == [20, 10, 30, 90]
    assert (plan.total, plan.pruned, plan.sparsity) == (400, 150, 0.375)
    assert sw.plan(module, sw.Recipe(0.9, allocation="global", pins={"*": 0.25})).pruned == 100


def test_a_step_ramps_pins_too_rounds_on_the_way_and_keeps_the_target_exact():
    module = linears(*torch.randn(2, 100, 100))
    recipe = sw.Recipe(0.8006, pins={"0.weight": 0.2}, schedule=sw.Schedule("linear", 0, 30_000))
    counts = {step: sw.plan(module, recipe, step=step).layers["pruned"].tolist() for step in (0, 10_000, 29_999, None)}
    assert counts == {0: [0, 0], 10_000: [670, 2670], 29_999: [2000, 8006], None: [2000, 8006]}


def test_masks_nest_and_come_back():
    plan = sw.plan(linears(*torch.randint(4, (3, 9, 9)).float()), sw.Recipe(0.5, allocation="global"))
    assert same(masks_of(plan.at(0.9).at(0.5)), masks_of(plan))
    assert all(
        (sparser <= denser).all() for sparser, denser in zip(masks_of(plan.at(0.6)), masks_of(plan), strict=True)
    )


def test_an_emptied_layer_is_named_in_a_warning():
    module = linears(torch.full((4, 4), 0.005), torch.full((4, 4), 1.5))
    with pytest.warns(UserWarning, match="No weight is left in '0.weight'"):
        plan = sw.plan(module, sw.Recipe(0.5, allocation="global"))
    assert plan.layers["pruned"].tolist() == [16, 0]
    assert "Under 2%" in sw.plan(linears(torch.randn(10, 10)), sw.Recipe(0.99)).warnings[0]


def test_nonfinite_weights_go_last_are_reported_and_become_zero():
    module = linears([[math.nan, math.inf, 1.0, 0.0]])
    with pytest.warns(UserWarning, match="NaN or infinite"):
        plan = sw.plan(module, sw.Recipe(0.75))
    assert plan.layers["nonfinite"].tolist() == [2]
    assert plan.apply(module)[0].weight[0, 1:].tolist() == [0, 0, 0]


def test_looking_changes_nothing():
    module = nn.Sequential(parametrizations.spectral_norm(nn.Linear(6, 6)), nn.BatchNorm1d(6).eval(), nn.Linear(6, 2))
    state, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    masks_of(sw.plan(module, sw.Recipe(0.333, allocation="global")))
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert [part.training for part in module] == [True, False, True]
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    "edit",
    [
        lambda layer: layer.weight.data[3, 5].add_(1e-6),
        lambda layer: layer.weight.data[-1, -1].neg_(),
        lambda layer: layer.weight.data[0, 1:4:2].neg_(),
        lambda layer: layer.weight.data.copy_(layer.weight.data.flip(0)),
        lambda layer: setattr(layer, "weight", nn.Parameter(torch.randn(70, 70))),
        lambda layer: layer.half(),
        lambda layer: prune.l1_unstructured(layer, "weight", 3),
    ],
)
def test_an_old_plan_refuses_changed_weights(device, edit):
    module = linears(torch.randn(70, 70)).to(device)
    plan = sw.plan(module, sw.Recipe(allocation="global"))
    edit(module[0])
    for read in (lambda: plan.mask("0.weight"), lambda: plan.at(0.12345), lambda: plan.apply(module)):
        with pytest.raises(sw.Error, match=r"'0\.weight'.* since"):
            read()
    assert plan.at(0.1).pruned == 490


def test_apply_zeroes_the_masked_weights_and_the_plan_still_answers(device):
    module = language_model().to(device)
    before = copy.deepcopy(module.state_dict())
    plan = sw.plan(module, sw.Recipe(0.6, allocation="global"))
    masks = {name: plan.mask(name) for name in before}
    assert plan.apply(module) is module
    assert list(module.state_dict()) == list(before)
    for name, value in module.state_dict().items():
        assert torch.equal(value, before[name] * masks[name])
        assert torch.equal(plan.mask(name), masks[name])
    x = torch.randn(3, 8, device=device)
    module["attention"](x, x, x)[0].sum().backward()
    assert module["attention"].in_proj_weight.grad.any()


def test_apply_reaches_through_wrappers_and_torchs_pruning():
    layer = prune.l1_unstructured(nn.Linear(4, 4), "weight", 4)
    sw.plan(layer, sw.Recipe(0.5)).apply(nn.DataParallel(layer))
    assert (layer.weight == 0).sum() == 8
    layer(torch.ones(4, device=layer.bias.device))
    assert (layer.weight == 0).sum() == 8


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (nn.Linear(4, 5), r"shape \(5, 4\)"),
        (nn.ReLU(), "no parameter '1.weight'"),
        (parametrizations.weight_norm(nn.Linear(4, 4)), "reparametrisation"),
    ],
)
def test_a_failed_apply_changes_nothing(second, message):
    other = nn.Sequential(nn.Linear(4, 4), second)
    with pytest.raises(sw.Error, match=message):
        sw.plan(linears(*torch.randn(2, 4, 4)), sw.Recipe()).apply(other)
    assert other[0].weight.all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: sw.plan(m, sw.Recipe(pins={"rnn.wieght_hh_l0": 0.1})), "closest is 'rnn.weight_hh_l0'"),
        (lambda m: sw.plan(m, sw.Recipe(pins={"norm.weight": 0.1})), "stay dense.*a norm"),
        (lambda m: sw.plan(m, sw.Recipe(include=["embed"])), "closest is 'embed.weight'"),
        (lambda m: sw.plan(m, sw.Recipe(exclude=["*"])), "nothing to prune"),
        (lambda m: sw.plan(nn.LayerNorm(3), sw.Recipe()), "nothing to prune.*a norm"),
        (lambda m: sw.plan(nn.ReLU(), sw.Recipe()), "no parameters"),
        (lambda m: sw.plan(nn.Linear(2, 2, device="meta"), sw.Recipe()), "no values"),
        (lambda m: sw.plan(m, 0.5), "must be an sw.Recipe"),
        (lambda m: sw.plan(m, sw.Recipe(), step=-1), "step must be"),
        (lambda m: sw.plan(m, sw.Recipe(), steps=1), "closest is 'step'"),
        (lambda m: sw.plan(m, sw.Recipe()).at(50), "write 0.5"),
        (lambda m: sw.plan(m, sw.Recipe()).mask("norm.wieght"), "closest is 'norm.weight'"),
        (lambda m: sw.plan("no/such/file.pt", sw.Recipe()), "no file"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(sw.Error, match=message):
        call(language_model())
