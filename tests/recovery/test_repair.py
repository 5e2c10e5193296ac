"""Repair, against plain least squares and against the dense model's own outputs."""

import copy
import threading

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.overrides import TorchFunctionMode

import sparsewidgets as sw
from sparsewidgets import progress
from sparsewidgets.numerics import multiplying, spill
from sparsewidgets.plans import steps
from sparsewidgets.recovery import fitting, moments, solving
from tests.pruning.reference import Conv1D
from tests.tasks import tiny

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
REPAIR = sw.Recipe(0.5, repair=True)


def correlated(*shape, rank=3):
    """Inputs whose second axis can stand in for itself, as real activations can."""
    values = torch.randn(shape[0], *shape[2:], rank) @ torch.randn(rank, shape[1]) + 0.5
    return (values + 0.1 * torch.randn_like(values)).movedim(-1, 1).contiguous()


def batches(inputs):
    """Six batches, of which the fourth is set aside."""
    return [(part,) for part in inputs.chunk(6)]


def mlp():
    return nn.Sequential(nn.Linear(8, 12), nn.ReLU(inplace=True), nn.Linear(12, 4))


def normed():
    module = nn.Sequential(nn.Conv2d(4, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1))
    return module.eval()


@torch.no_grad()
def error(module, dense, inputs):
    return float((module(inputs) - dense(inputs)).norm() / dense(inputs).norm())


def least_squares(layer, mask, inputs, dense_inputs):
    """Each output solved on its own, in float64, as docs/repair.md describes it."""
    weights, own = layer.weight.detach().double(), inputs.double()
    scale = (inputs.norm(dim=1).median() / inputs.norm(dim=1)).clamp(max=1).double()[:, None]
    scale /= scale.norm()
    wanted = dense_inputs.double() @ weights.T
    means = [(scale.square() * each).sum(0) for each in (own, wanted)]
    own, wanted = (own - means[0]) * scale, (wanted - means[1]) * scale
    aim = solving.AIM * wanted + (1 - solving.AIM) * own @ weights.T
    variances, solved = own.square().sum(0), torch.zeros_like(weights)
    damping = solving.DAMPING + solving.DAMPING_PER_SHORTAGE * mask.sum() / len(mask) / len(inputs)
    ridge = (damping * variances + 1e-4 * variances[variances > 0].median()).sqrt()
    for row, kept in enumerate(mask):
        left, right = (
            torch.cat([own[:, kept], ridge[kept].diag()]),
            torch.cat([aim[:, row], (ridge * weights[row])[kept]]),
        )
        solved[row, kept] = torch.linalg.lstsq(left, right[:, None]).solution[:, 0]
    solved *= (wanted.norm(dim=0) / (own @ solved.T).norm(dim=0)).nan_to_num(1, 1).clamp(0.5, 2)[:, None]
    return solved.float(), (layer.bias + means[1] - solved @ means[0]).float()


@torch.no_grad()
def test_each_layer_is_the_least_squares_fit_on_the_repaired_inputs(device):
    module, inputs = mlp(), correlated(600, 8)
    plan = sw.plan(copy.deepcopy(module).to(device), REPAIR, data=batches(inputs))
    repaired, fitted, aside = plan.to_module().cpu(), torch.cat([inputs[:300], inputs[400:]]), inputs[300:400]
    for index in (0, 2):
        mask = plan.mask(f"{index}.weight").cpu()
        weight, bias = least_squares(module[index], mask, repaired[:index](fitted), module[:index](fitted))
        torch.testing.assert_close((repaired[index].weight, repaired[index].bias), (weight, bias), atol=2e-4, rtol=0)
    scale = (aside.norm(dim=1).median() / aside.norm(dim=1)).clamp(max=1)[:, None]
    size, first = (aside @ module[0].weight.T * scale).norm(), plan.repairs().iloc[0]
    lost = aside @ (module[0].weight * ~plan.mask("0.weight").cpu()).T
    assert first.error_before == pytest.approx(float((lost * scale).norm() / size), rel=1e-4)
    left = repaired[0](aside) - module[0](aside)
    assert first.error_after == pytest.approx(float((left * scale).norm() / size), rel=1e-3)


@settings(max_examples=15)
@given(st.booleans(), *[st.integers(1, 2)] * 4, st.integers(0, 2), st.integers(1, 3))
def test_any_convolution_is_repaired_as_a_linear_layer_over_its_patches(
    transposed, axes, groups, stride, dilation, padding, kernel
):
    torch.manual_seed(0)
    kind = getattr(nn, f"Conv{'Transpose' * transposed}{axes}d")
    layer, inputs = (
        kind(6, 4, kernel, stride, padding, groups=groups, dilation=dilation),
        correlated(24, 6, *[7] * axes),
    )
    plan = sw.plan(layer, sw.Recipe(0.4, pattern="per-output", repair=True), data=batches(inputs))
    masked, repaired = sw.plan(layer, sw.Recipe(0.4, pattern="per-output")).to_module(), plan.to_module()
    assert repaired.weight.ne(0).equal(plan.mask("weight"))
    assert error(repaired, layer, inputs) < error(masked, layer, inputs)


def test_gpt2s_conv1d_is_repaired_as_the_linear_layer_that_it_is():
    linear, data = nn.Linear(8, 6, bias=False), correlated(200, 8)
    stored_sideways = sw.plan(Conv1D(linear.weight.detach().clone()), REPAIR, data=data).to_module()
    torch.testing.assert_close(stored_sideways(data), sw.plan(linear, REPAIR, data=data).to_module()(data))


class CrossAttention(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x[:, :2], x[:, 2:], x[:, 2:], need_weights=False)[0]


def test_attention_is_repaired_where_its_packed_weights_are_used_in_pieces():
    module, inputs = CrossAttention(8, 2, batch_first=True).eval(), correlated(120, 8, 5).mT
    plan = sw.plan(module, REPAIR, data=inputs)
    assert plan.repairs().repaired.to_dict() == {"in_proj_weight": True, "out_proj.weight": True}
    assert 1 - plan.measure() < 0.7 * (1 - sw.plan(module, sw.Recipe(), data=inputs).measure())


@pytest.mark.parametrize("pattern", ["unstructured", "per-output", "2:4", "block:2x2", "out-channels", "in-channels"])
def test_the_masks_and_counts_are_those_previewed(pattern):
    module, data = mlp(), correlated(300, 8)
    module[0].weight.data[:, :5] = 0  # more than is asked for
    for score, allocation in (("obs", "measured"), ("wanda", "erk")):
        options = {"score": score, "allocation": allocation, "pattern": pattern}
        plan, preview = (sw.plan(module, sw.Recipe(0.3, repair=each, **options), data=data) for each in (True, False))
        for own, previewed in zip(plan.to_module().parameters(), preview.to_module().parameters(), strict=True):
            assert own.ne(0).equal(previewed.ne(0))
        assert plan.measure() >= preview.measure()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_dtypes_come_back_as_they_were(dtype):
    module, inputs = mlp(), correlated(300, 8) * 100  # their squares overflow float16
    expected = sw.plan(module, REPAIR, data=inputs).measure()
    plan = sw.plan(module.to(dtype), REPAIR, data=inputs.to(dtype))
    assert {parameter.dtype for parameter in plan.to_module().parameters()} == {dtype}
    assert plan.measure() == pytest.approx(expected, abs=0.01)


class Autocasting(nn.Sequential):
    def forward(self, x):
        with torch.autocast("cpu"):
            return super().forward(x)


def test_autocast_around_the_call_or_inside_the_model_does_not_stop_a_repair():
    module, inputs = mlp(), correlated(300, 8)
    expected = sw.plan(module, REPAIR, data=inputs).to_module().state_dict()
    with torch.autocast("cpu"), torch.inference_mode():
        torch.testing.assert_close(sw.plan(module, REPAIR, data=inputs).to_module().state_dict(), expected)
    found = sw.plan(Autocasting(*module), REPAIR, data=inputs).to_module().state_dict()
    torch.testing.assert_close(found, expected, rtol=0, atol=0.01)


@torch.no_grad()
def test_a_batch_norm_gets_its_dense_mean_back_by_every_way_out(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "MAX_BYTES_IN_MEMORY", 100)
    module, inputs = normed(), correlated(96, 4, 6, 6) + 2
    before, plan = copy.deepcopy(module), sw.plan(module, REPAIR, data=batches(inputs))
    repaired = plan.to_module()
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert repaired[1].running_mean.abs().max() > 0.2
    torch.testing.assert_close(*(each[:2](inputs).mean((0, 2, 3)) for each in (repaired, module)), rtol=0, atol=0.02)
    ways = [sw.load(plan).load_into(normed()), plan.apply(copy.deepcopy(module))]
    ways += [sw.load(plan.save(tmp_path / str(each), compact=each)).load_into(normed()) for each in (False, True)]
    similarity = plan.measure()
    for other in (*ways, plan.apply(module), plan.to_module()):
        torch.testing.assert_close(other.state_dict(), repaired.state_dict(), rtol=0, atol=0)
    assert plan.measure() == similarity
    module[3].bias += 1  # as fine-tuning might
    assert plan.apply(module)[3].bias.equal(repaired[3].bias + 1)
    assert plan.to_module()[3].bias.equal(module[3].bias)


def test_apply_changes_nothing_unless_it_can_change_everything():
    module = normed()
    plan = sw.plan(module, REPAIR, data=correlated(48, 4, 6, 6))
    without_statistics, trained = copy.deepcopy(module), copy.deepcopy(module)
    without_statistics[1].running_mean = None
    trained[0].weight.data += 0.1
    for other, message in (
        (without_statistics, "no buffer '1.running_mean'"),
        (trained, "'0.weight' has other values"),
    ):
        before = copy.deepcopy(other.state_dict())
        with pytest.raises(sw.Error, match=message):
            plan.apply(other)
        torch.testing.assert_close(other.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x[:1],
        lambda x: x[:3],
        lambda x: x * 0,
        lambda x: x * (torch.arange(8) % 2),
        lambda x: x[:, :1].expand(-1, 8),
        lambda x: x[:1].expand(50, -1),
        lambda x: x * 1e30,
        lambda x: x * 1e-30,
        lambda x: x.index_fill(0, torch.tensor([3]), torch.nan),
        lambda x: x + torch.inf,
    ],
)
def test_poor_calibration_gives_finite_weights_that_are_never_worse(spoil):
    plan = sw.plan(mlp(), sw.Recipe(0.5, score="obs", repair=True), data=spoil(correlated(100, 8)))
    assert all(parameter.isfinite().all() for parameter in plan.to_module().parameters())
    table = plan.repairs()
    assert (table.error_after < table.error_before).equals(table.repaired)
    assert (table.reason == "").equals(table.repaired)


def test_a_layer_that_repair_would_make_worse_stays_as_masked():
    layer, column = nn.Linear(2, 1, bias=False), torch.randn(600, 1)
    layer.weight.data = torch.tensor([[2.0, 1.0]])
    signs = torch.ones(600, 1).index_fill(0, torch.arange(300, 400), -1)  # the batch set aside disagrees
    plan = sw.plan(layer, REPAIR, data=batches(torch.cat([column, column * signs], 1)))
    assert plan.repairs().reason.tolist() == [fitting.NO_BETTER]
    assert plan.to_module().weight.tolist() == [[2, 0]]


def test_too_little_calibration_is_warned_of_with_an_amount_that_is_enough():
    layer, inputs = nn.Linear(64, 4), correlated(400, 64)
    plan = sw.plan(layer, REPAIR, data=inputs[:12])
    with pytest.warns(UserWarning, match="Bring about 70 examples of this size, in place of 12"):
        plan.to_module()
    assert plan.repairs().attrs["warnings"] == plan.warnings != []
    assert sw.plan(layer, REPAIR, data=inputs[:70]).repairs().attrs["warnings"] == []


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.tied, self.spare, self.pinned = nn.GRU(4, 4), *(nn.Linear(4, 4) for _ in range(3))

    def forward(self, x):
        return self.pinned(self.tied(self.cell(x)[0]) @ self.tied.weight)


def test_what_cannot_be_repaired_stays_as_masked_and_says_why():
    module, options = Odd(), {"pins": {"pinned.weight": 0}}
    plan = sw.plan(module, sw.Recipe(repair=True, **options), data=torch.randn(30, 4))
    assert plan.repairs().reason.tolist() == [
        *["not a linear, convolution or attention layer"] * 2,
        "the model does not only multiply by it as it is stored",
        "no example reached it",
        "nothing is pruned",
    ]
    assert "100% of the weights stay as masked" in plan.warnings[0]
    masked = sw.plan(module, sw.Recipe(**options))
    torch.testing.assert_close(plan.to_module().state_dict(), masked.to_module().state_dict(), rtol=0, atol=0)


class Shuffling(nn.Linear):
    def forward(self, x):
        return super().forward(x[torch.randperm(len(x))])


def test_a_model_that_draws_its_rows_at_random_is_fitted_to_its_own_inputs():
    module, inputs = Shuffling(8, 4), correlated(3000, 8)
    repaired = sw.plan(module, REPAIR, data=inputs).to_module()
    found, dense = (nn.functional.linear(inputs, each.weight, each.bias) for each in (repaired, module))
    assert (found - dense).norm() < 0.3 * dense.norm()


@pytest.mark.parametrize("name", ["Mixtral", "GptOss"])
def test_fused_experts_are_repaired_and_one_that_no_token_reached_stays(name):
    sizes = tiny.TEXT_SIZES | {
        "num_key_value_heads": 2,
        "head_dim": 8,
        "num_local_experts": 8,
        "num_experts_per_tok": 1,
    }
    module = getattr(transformers, f"{name}ForCausalLM")(getattr(transformers, f"{name}Config")(**sizes)).eval()
    tokens, options = torch.randint(3, (24, 6)), {"exclude": "*attn*"}
    plan = sw.plan(module, sw.Recipe(repair=True, **options), data={"input_ids": tokens})
    masked = sw.plan(module, sw.Recipe(**options), data={"input_ids": tokens})
    assert plan.repairs().repaired.tolist() == [True, True]
    assert 1 - plan.measure() < (1 - masked.measure()) / 2
    own, old = (each.to_module().model.layers[0].mlp.experts.down_proj for each in (plan, masked))
    reached = module(tokens, output_router_logits=True).router_logits[0].argmax(1).unique()
    assert 0 < len(reached) < 8
    assert set((own != old).flatten(1).any(1).nonzero().flatten().tolist()) <= set(reached.tolist())


def test_a_checkpoint_with_examples_is_repaired_and_loads_in_transformers(tmp_path):
    tiny.saved("causal", tmp_path / "dense")
    examples = sw.Examples(tiny.sentences(700, lengths=(20, 30)), length=64, test_limit=4)
    plan, masked = (
        sw.plan(tmp_path / "dense", sw.Recipe(score="wanda", repair=each), data=examples) for each in (True, False)
    )
    loaded = transformers.AutoModelForCausalLM.from_pretrained(plan.save(tmp_path / "pruned"))
    torch.testing.assert_close(loaded.state_dict(), plan.to_module().state_dict(), rtol=0, atol=0)
    assert plan.repairs().repaired.any()
    assert all(loaded.get_parameter(name).ne(0).equal(masked.mask(name)) for name in masked.layers.index)
    assert sw.Recipe.load(tmp_path / "pruned").repair
    task = plan.ranking.calibration.task
    more, usual, held_out = (
        {tuple(row.tolist()) for batch in part for row in batch[0]["input_ids"]}
        for part in (task.more_data(plan.ranking.model), task.data, task.examples.held_out)
    )
    assert len(more) == 4 * len(usual)
    assert more.isdisjoint(held_out)


def test_it_is_worked_out_once_when_first_needed_and_survives_a_cancellation(monkeypatch):
    done, repair_model, shares = [], steps.repair_model, []
    monkeypatch.setattr(steps, "repair_model", lambda *args: done.append(made := repair_model(*args)) or made)
    plan = sw.plan(mlp(), REPAIR, data=batches(correlated(120, 8)))
    assert plan.at(0.2).mask("0.weight").any()
    assert plan.bytes

    def cancel_midway(label, share):
        if label == "Repairing" and share > 0.5:
            raise progress.Cancelled

    with progress.listening(cancel_midway), pytest.raises(progress.Cancelled):
        plan.measure()
    assert not plan.is_repaired

    def work():
        with progress.listening(lambda label, share: label == "Repairing" and shares.append(share)):
            plan.to_module()

    threads = [threading.Thread(target=work) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert plan.at(0.5).is_repaired
    assert plan.measure() > 0.8
    assert len(done) == 1
    assert shares == sorted(shares)
    assert shares[-1] == 1
    assert np.diff(shares).max() < 0.2


def test_the_search_goes_further_with_repair():
    module, data = nn.Linear(16, 4), correlated(100, 16)
    found, masked = (sw.find_sparsity(module, sw.Recipe(repair=each), bound=0.9, data=data) for each in (True, False))
    assert found.sparsity > masked.sparsity + 0.1
    assert found.plan.is_repaired
    assert found.plan.measure() == found.metric


def test_refusals():
    module, data = mlp(), correlated(60, 8)
    stale = sw.plan(module, REPAIR, data=data)
    stale.repairs()
    module[2].bias.data += 1
    for call, message in [
        (lambda: sw.Recipe(repair="yes"), "True or False"),
        (lambda: sw.plan(module, REPAIR), "Repair runs the model. Pass data="),
        (lambda: sw.plan(module, sw.Recipe()).repairs(), "repair=True"),
        (lambda: sw.plan(module, REPAIR, data=torch.ones(3, 3)).repairs(), "forward pass raised RuntimeError"),
        (lambda: sw.Pruner(module, REPAIR, torch.optim.SGD(module.parameters()), data=data), "does not repair"),
        (stale.to_module, "'2.bias' have changed"),
    ]:
        with pytest.raises(sw.Error, match=message):
            call()


def test_a_pruner_takes_the_obs_score_and_leaves_the_refitting_to_training():
    module, data = mlp(), correlated(60, 8)
    expected = sw.plan(module, sw.Recipe(score="obs", repair=False), data=data).to_module()
    sw.Pruner(module, sw.Recipe(score="obs"), torch.optim.SGD(module.parameters()), data=data)
    torch.testing.assert_close(module.state_dict(), expected.state_dict())


def test_obs_is_the_cost_of_removing_a_weight_and_refitting_the_rest():
    layer, inputs = nn.Linear(8, 3, bias=False), nn.functional.normalize(correlated(400, 8))
    gram = inputs.T.double() @ inputs.double()
    gram += (0.1 * gram.diag() + 1e-4 * gram.diag().median()).diag()
    costs = layer.weight.detach().square() / gram.inverse().diag()
    with pytest.warns(UserWarning, match="counts on repair"):
        plan = sw.plan(layer, sw.Recipe(score="obs", repair=False), data=inputs)
    for pruned in (6, 12, 18):
        assert plan.at(pruned / 24).mask("weight").equal(costs > costs.flatten().kthvalue(pruned).values)


def test_large_products_equal_torchs(monkeypatch):
    for name, value in {"_MIN_MACS": 0, "_BAND": 4, "_MAX_VALUES_AT_ONCE": 30, "_COLUMNS": 3}.items():
        monkeypatch.setattr(multiplying, name, value)
    rows, total = torch.randn(1, 10, 30), torch.zeros(1, 10, 10)
    for view in (rows, rows.mT.contiguous().mT, rows[:, :, ::2]):
        multiplying.add_gram(total.zero_(), view)
        torch.testing.assert_close(multiplying.mirrored(total), view @ view.mT)
    module, data = mlp(), correlated(60, 8)
    quick = sw.plan(module, REPAIR, data=data).to_module()
    monkeypatch.undo()
    torch.testing.assert_close(quick.state_dict(), sw.plan(module, REPAIR, data=data).to_module().state_dict())


class NoHugeTensors(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        assert not isinstance(result, torch.Tensor) or result.nbytes < 2**28
        return result


@pytest.mark.parametrize(
    "options", [{"score": "obs"}, {"score": "obs", "pattern": "width"}, {"sparsity": 0.3, "precision": "int4"}]
)
def test_a_linear_layer_on_a_large_feature_map_is_repaired_without_its_covariance_of_4_gb(options):
    module = nn.Sequential(nn.Conv2d(1, 8, 1), nn.ReLU(), nn.Flatten(), nn.Linear(32768, 4))
    inputs, unseen = correlated(120, 4096).view(-1, 1, 64, 64).split(96)
    recipe = {"sparsity": 0.5, "exclude": () if "pattern" in options else "0.weight"} | options
    with NoHugeTensors():
        plan = sw.plan(module, sw.Recipe(**recipe, repair=True), data=batches(inputs))
        assert plan.repairs()["repaired"].tolist() == [True]
        plain = sw.plan(module, sw.Recipe(**recipe, repair=False), data=batches(inputs))
        assert error(plan.to_module(), module, unseen) < 0.8 * error(plain.to_module(), module, unseen)


@pytest.mark.parametrize("bias", [True, False])
def test_the_fit_from_rows_is_the_fit_from_their_covariance(bias, monkeypatch):
    module, inputs = nn.Linear(80, 3, bias), batches(correlated(3000, 80))
    expected = sw.plan(module, REPAIR, data=inputs).to_module()
    monkeypatch.setattr(moments, "_MAX_GRAM_VALUES", 0)
    found = sw.plan(module, REPAIR, data=inputs).to_module()
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), atol=1e-3, rtol=0)
    monkeypatch.setattr(moments, "_MAX_ROW_VALUES", 80 * 20)
    with pytest.warns(UserWarning, match="too little calibration"):
        sw.plan(module, REPAIR, data=inputs).to_module()
