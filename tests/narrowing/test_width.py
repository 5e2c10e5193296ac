"""The width pattern, against the masked model and against plain torch and transformers."""

import copy
import itertools

import numpy as np
import peft
import pytest
import torch
import transformers
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import sparsewidgets as sw
from tests.narrowing.narrowable import TRANSFORMERS, Net, inputs_for, transformer

pytestmark = pytest.mark.filterwarnings(
    "ignore:The export has no", "ignore:The obs score", "ignore:Without repair", "ignore:Repair had"
)
Conv, Linear, relu = nn.Conv2d, nn.Linear, nn.functional.relu


def normed(inputs, outputs, **options):
    norm = nn.BatchNorm2d(outputs)
    for values in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
        values.uniform_(0.5, 1.5)
    return nn.Sequential(Conv(inputs, outputs, 3, padding=1, **options), norm, nn.Hardswish())


# Each with the groups that a person would name.
OWN = {
    "bottleneck": lambda: (
        Net(
            lambda n, x: n.d((x := n.stem(x)) + n.c(n.b(n.a(x)))),
            stem=Conv(4, 6, 1),
            a=normed(6, 8),
            b=normed(8, 10),
            c=Conv(10, 6, 1),
            d=Conv(6, 2, 1),
        ),
        ["a.0.weight", "b.0.weight"],
    ),
    "depthwise with a gate": lambda: (
        Net(
            lambda n, x: n.c((y := n.b(n.a(x))) * n.up(relu(n.down(y.mean((2, 3), keepdim=True)))).sigmoid()),
            a=normed(4, 8),
            b=normed(8, 8, groups=8),
            down=Conv(8, 4, 1),
            up=Conv(4, 8, 1),
            c=Conv(8, 2, 1),
        ),
        ["a.0.weight", "down.weight"],
    ),
    "concatenated with the input": lambda: (
        Net(
            lambda n, x: n.c(n.norm(torch.cat([x, y := n.a(x), n.b(y)], 1))),
            a=normed(4, 6),
            b=normed(6, 8),
            norm=nn.BatchNorm2d(18),
            c=Conv(18, 2, 3),
        ),
        ["a.0.weight", "b.0.weight"],
    ),
    "flattened channels last": lambda: (
        Net(
            lambda n, x: n.c(n.act(n.b(nn.functional.max_pool2d(n.a(x), 2).permute(0, 2, 3, 1).flatten(1)))),
            a=normed(4, 6),
            b=Linear(24, 8),
            act=nn.PReLU(8),
            c=Linear(8, 2),
        ),
        ["a.0.weight", "b.weight"],
    ),
    "gated by halves, and transposed": lambda: (
        Net(
            lambda n, x: n.c(n.b(nn.functional.glu(n.a(x), 1)).tanh()),
            a=Conv(4, 12, 1),
            b=nn.ConvTranspose2d(6, 8, 2),
            c=Conv(8, 2, 1),
        ),
        ["a.weight", "b.weight"],
    ),
    "torch's transformer": lambda: (
        Net(lambda n, x: n.layer(x.flatten(2)), layer=nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)),
        ["layer.linear1.weight"],
    ),
}


@pytest.fixture
def pictures():
    return torch.randn(48, 4, 4, 4)


def counted_macs(module, inputs):
    with FlopCounterMode(display=False) as counter:
        module(inputs)
    return counter.get_total_flops() // 2 // len(inputs)


@pytest.mark.parametrize("name", OWN)
def test_a_narrowed_module_equals_the_masked_one_and_has_the_previewed_size(name, pictures, device, tmp_path):
    module, groups = OWN[name]()
    module, pictures = module.to(device), pictures.to(device)
    plan = sw.plan(module, sw.Recipe(0.5, pattern="width"), data=pictures)
    small, masked = plan.to_module(), plan.apply(copy.deepcopy(module))
    assert (list(plan.layers.index), plan.sparsity) == (groups, 0.5)
    torch.testing.assert_close(small(pictures), masked(pictures))
    assert plan.parameters_kept == sum(each.numel() for each in small.parameters())
    assert plan.bytes == {"dense": sum(each.nbytes for each in small.state_dict().values())}
    assert plan.dense_macs - plan.macs == counted_macs(module, pictures) - counted_macs(small, pictures) > 0
    small.train()(pictures).square().mean().backward()
    assert all(each.grad is not None for each in small.parameters())

    restored = sw.load(plan.save(tmp_path / "out")).load_into(OWN[name]()[0].to(device))
    torch.testing.assert_close(restored(pictures), masked(pictures))
    assert repr(restored) == repr(small)


@pytest.mark.parametrize("score", ["magnitude", "random", "gradient", "wanda", "obs"])
@pytest.mark.parametrize("allocation", ["uniform", "global", "erk", "lamp", "measured"])
def test_every_method_nests_keeps_multiples_and_counts_exactly(score, allocation, pictures):
    module, _ = OWN["bottleneck"]()
    recipe = sw.Recipe(0, score=score, allocation=allocation, pattern="width:2")
    start = sw.plan(module, recipe, data=pictures, loss=lambda net, batch: net(batch).square().mean())
    plans = [start.at(sparsity) for sparsity in (0, 0.3333, 0.6, 1)]
    assert [plans[0].pruned, plans[-1].layers["kept"].tolist()] == [0, [2, 2]]
    assert abs(plans[1].sparsity - 1 / 3) <= 2 / 18
    for wider, plan in itertools.pairwise(plans):
        assert not (plan.layers["kept"] % 2).any()
        assert not (plan.mask("b.0.weight") & ~wider.mask("b.0.weight")).any()
        assert plan.parameters_kept == sw.summary(plan).total_parameters


def test_magnitude_removes_the_channels_with_the_smallest_norms():
    module = nn.Sequential(Linear(5, 12), nn.ReLU(), Linear(12, 3))
    norms = torch.cat([module[0].weight, module[2].weight.T], 1).norm(dim=1)
    kept = norms.argsort()[3:].sort().values
    small = sw.plan(module, sw.Recipe(0.25, pattern="width"), data=torch.randn(4, 5)).to_module()
    assert torch.equal(small[2].weight, module[2].weight[:, kept])


def test_obs_removes_what_others_can_stand_in_for_and_repair_makes_up_for_it():
    module, inputs = nn.Sequential(Linear(6, 8), nn.ReLU(), Linear(8, 5)), torch.randn(3000, 6)
    with torch.no_grad():  # the large channels 4 to 7 repeat each other in pairs
        module[0].weight[6:], module[0].bias[6:] = module[0].weight[4:6], module[0].bias[4:6]
        module[0].weight[4:] *= 2
        module[0].bias[4:] *= 2
    plan = sw.plan(module, sw.Recipe(0.25, score="obs", pattern="width", repair=True), data=inputs)
    kept, unseen = plan.mask("0.bias").int().tolist(), torch.randn(500, 6)
    assert (kept[:4], kept[4] + kept[6], kept[5] + kept[7]) == ([1] * 4, 1, 1)
    small, dense = plan.to_module(), module(unseen)
    assert (small(unseen) - dense).norm() < 0.05 * (dense - dense.mean(0)).norm()
    torch.testing.assert_close(plan.apply(module)(unseen), small(unseen))
    assert plan.repairs()["repaired"].tolist() == [True]


def test_pins_and_exclude_take_a_group_by_any_members_name(pictures):
    module, _ = OWN["bottleneck"]()

    def kept(**options):
        return sw.plan(module, sw.Recipe(0.5, pattern="width", **options), data=pictures).layers["kept"].to_dict()

    assert kept(pins={"c.weight": 0.2}) == kept(pins={"b.0.weight": 0.2}) == {"a.0.weight": 4, "b.0.weight": 8}
    assert kept(exclude="a.1.bias") == {"b.0.weight": 5}
    with pytest.raises(sw.Error, match=r"cannot take 'stem.weight': it writes to the residual stream"):
        kept(include="stem.weight")


@pytest.mark.parametrize(
    ("between", "reason"),
    [
        (lambda n, x: x.view(-1, 8), "relies on that size"),
        (lambda n, x: x * x.shape[1], "would change the others"),
        (lambda n, x: x.view(len(x), 2, 4).softmax(2).flatten(1), "reshaped"),
        (lambda n, x: nn.functional.layer_norm(x, [8]), "normalised"),
        (lambda n, x: x.cumsum(1), "go through cumsum"),
        (lambda n, x: x * torch.arange(8), "an input or a constant"),
    ],
)
def test_a_group_that_cannot_be_narrowed_is_declined_by_name(between, reason):
    module = Net(lambda n, x: n.c(n.b(between(n, n.a(x))).relu()), a=Linear(4, 8), b=Linear(8, 6), c=Linear(6, 2))
    plan = sw.plan(module, sw.Recipe(pattern="width"), data=torch.randn(16, 4))
    assert list(plan.layers.index) == ["b.weight"]
    assert plan.groups == {"b.weight": ["b.weight", "b.bias", "c.weight"]}
    with pytest.raises(sw.Error, match=f"'a.weight': .*{reason}"):
        sw.plan(module, sw.Recipe(pattern="width", exclude="c.weight"), data=torch.randn(16, 4))


def test_what_cannot_be_traced_or_trained_this_way_is_refused():
    module, recipe = nn.Sequential(Linear(4, 8), Linear(8, 2)), sw.Recipe(pattern="width")
    with pytest.raises(sw.Error, match="Pass data="):
        sw.plan(module, recipe)
    with pytest.raises(sw.Error, match="Sequential cannot be traced"):
        sw.plan(module, recipe, data=torch.randn(2, 5))
    with pytest.raises(sw.Error, match="no architecture"):
        sw.plan(module.state_dict(), recipe)
    adapted = peft.get_peft_model(transformer("llama"), peft.LoraConfig(target_modules=["up_proj"]))
    with pytest.raises(sw.Error, match="Merge them first"):
        sw.plan(adapted, recipe, data=[inputs_for("llama")])
    with pytest.raises(sw.Error, match="to_module"):
        sw.Pruner(module, recipe, optimizer=torch.optim.SGD(module.parameters()))


def test_a_size_that_only_some_widths_allow_is_caught_before_the_model_is_returned():
    def even(net, x):
        hidden = net.a(x)
        assert hidden.shape[1] % 2 == 0
        return net.b(hidden)

    net, data = Net(even, a=Linear(4, 6), b=Linear(6, 2)), torch.randn(2, 4)
    with pytest.raises(sw.Error, match="does not run at these sizes"):
        sw.plan(net, sw.Recipe(0.5, pattern="width"), data=data)
    plan = sw.plan(net, sw.Recipe(0.33, pattern="width"), data=data).at(0.5)
    with pytest.raises(sw.Error, match="does not run at these sizes"):
        plan.to_module()


def test_a_failed_load_leaves_the_module_as_it_was():
    dense = nn.Sequential(Linear(4, 8), Linear(8, 2))
    small = sw.load(sw.plan(dense, sw.Recipe(pattern="width"), data=torch.randn(2, 4)))
    other = nn.Sequential(Linear(4, 8), Linear(8, 2, bias=False))
    before = repr(other), list(map(id, other.parameters()))
    with pytest.raises(sw.Error, match=r"1\.bias"):
        small.load_into(other)
    assert (repr(other), list(map(id, other.parameters()))) == before


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_from_pretrained_loads_a_narrowed_transformer(name, tmp_path):
    dense, inputs = transformer(name), inputs_for(name)
    dense.save_pretrained(tmp_path / "dense")
    plan = sw.plan(tmp_path / "dense", sw.Recipe(0.75, pattern="width"))
    assert (plan.layers["total"] == 4 * plan.layers["kept"]).all()
    assert plan.warnings == []
    loaded, report = type(dense).from_pretrained(plan.save(tmp_path / "out"), output_loading_info=True)
    assert not any(report.values())
    assert loaded.num_parameters() == plan.parameters_kept < dense.num_parameters()
    torch.testing.assert_close(loaded(**inputs).logits, plan.apply(dense)(**inputs).logits)


@pytest.mark.parametrize("name", ["llama", "resnet"])
def test_sizes_that_a_config_cannot_say_come_back(name, tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    dense = transformer(name) if name == "llama" else transformers.ResNetForImageClassification(config).eval()
    inputs, before = inputs_for("vit" if name == "resnet" else name), dense.config.to_dict()
    pins = {"*.0.mlp.down_proj.weight": 0.25} if name == "llama" else {}
    plan = sw.plan(dense, sw.Recipe(pattern="width", pins=pins), data=[inputs])
    plan.save(tmp_path / "out")
    restored = sw.load(tmp_path / "out").to_module()
    torch.testing.assert_close(restored(**inputs).logits, plan.to_module()(**inputs).logits)
    assert dense.config.to_dict() == before
    # It can be pruned and exported again.
    sw.plan(restored, sw.Recipe(0.1)).save(tmp_path / "again", compact=True)
    assert sw.load(tmp_path / "again").to_module().num_parameters() == plan.parameters_kept


@pytest.mark.parametrize("seed", range(8))
def test_random_concatenating_nets_are_narrowed_exactly(seed):
    draw = np.random.default_rng(seed)
    widths, layers, sources = [3], {}, []
    for at in range(5):
        sources.append(draw.choice(len(widths), draw.integers(1, 4)).tolist())
        widths.append(int(draw.integers(2, 9)))
        layers[f"l{at}"] = Linear(sum(widths[each] for each in sources[-1]), widths[-1])

    def run(net, x):
        made = [x]
        for at, own in enumerate(sources):
            made.append(net.get_submodule(f"l{at}")(torch.cat([made[each] for each in own], -1)).tanh())
        return net.head(torch.cat(made[1:], 2))

    module, inputs = Net(run, **layers, head=Linear(sum(widths[1:]), 2)), torch.randn(4, 5, 3)
    plan = sw.plan(module, sw.Recipe(draw.uniform(0.1, 0.7), allocation="global", pattern="width"), data=inputs)
    small = plan.to_module()
    assert (len(plan.layers), plan.macs) == (5, counted_macs(small, inputs))
    torch.testing.assert_close(small(inputs), plan.apply(module)(inputs))


def with_second_head(run):
    return Net(run, a=Linear(4, 8), b=Linear(8, 6), c=Linear(6, 2), extra=Linear(8, 5), head=Linear(5, 3))


@pytest.mark.parametrize("options", [{}, {"score": "wanda"}, {"score": "obs", "repair": True}])
def test_a_head_that_runs_only_in_training_is_narrowed_too(options):
    def run(net, x):
        hidden = nn.functional.dropout(net.a(x).relu(), 0.1, net.training)
        output = net.c(net.b(hidden).relu())
        return (output, net.head(net.extra(hidden).relu())) if net.training else output

    module, inputs = with_second_head(run), torch.randn(200, 4)
    state = torch.get_rng_state()
    plan = sw.plan(module, sw.Recipe(0.5, pattern="width", **options), data=inputs)
    small = plan.to_module()
    assert torch.equal(torch.get_rng_state(), state)
    assert list(plan.layers.index) == ["a.weight", "b.weight"]
    assert torch.equal(small.extra.weight, module.extra.weight[:, plan.mask("a.bias")])
    sum(each.sum() for each in small.train()(inputs)).backward()
    assert all(each.grad is not None for each in small.parameters())


def test_channels_that_a_layer_which_never_ran_may_read_are_declined():
    def run(net, x, targets=None):
        hidden = net.a(x).relu()
        if net.training:
            return nn.functional.mse_loss(targets, targets) + net.head(net.extra(hidden))
        return net.c(net.b(hidden).relu())

    plan = sw.plan(with_second_head(run), sw.Recipe(0.5, pattern="width"), data=torch.randn(20, 4))
    assert list(plan.layers.index) == ["b.weight"]
    assert "may be read by 'extra.weight'" in plan.skipped["a.weight"]


def test_weight_norm_stays_on_a_narrowed_layer(tmp_path):
    def build():
        normed = nn.utils.parametrizations.weight_norm
        return nn.Sequential(normed(Linear(4, 8)), nn.ReLU(), normed(Linear(8, 2)))

    module, inputs = build(), torch.randn(20, 4)
    plan = sw.plan(module, sw.Recipe(0.5, pattern="width"), data=inputs)
    expected = module[2](module[0](inputs).relu() * plan.mask("0.bias"))
    for small in (plan.to_module(), sw.load(plan.save(tmp_path)).load_into(build())):
        assert small.state_dict().keys() == module.state_dict().keys()
        torch.testing.assert_close(small(inputs), expected)
