"""The order and the repair of heads and channels, against plain least squares and a plain greedy search."""

import copy

import numpy as np
import pytest
import torch
from scipy.optimize import isotonic_regression
from torch import nn

import sparsewidgets as sw
from sparsewidgets import progress
from sparsewidgets.plans import steps
from sparsewidgets.recovery import factors, gradient_pass, one_pass, readers
from sparsewidgets.recovery.imitation import Output
from tests.recovery.test_repair import batches, correlated, error, mlp, normed

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
OBS = sw.Recipe(0.5, pattern="width", score="obs")


class Joined(nn.Module):
    """One layer reads two groups, and the model's own input."""

    def __init__(self):
        super().__init__()
        self.left, self.right, self.reader = nn.Linear(8, 10), nn.Linear(8, 6), nn.Linear(24, 4)

    def hidden(self, inputs):
        return torch.cat([self.left(inputs).relu(), inputs, self.right(inputs).tanh()], 1)

    def forward(self, inputs):
        return self.reader(self.hidden(inputs))


class Detached(nn.Sequential):
    def forward(self, inputs):
        return super().forward(inputs).detach()


def centred(hidden):
    """The rows as they count in a fit, their mean, and the ridge of each input."""
    hidden = hidden.double()
    scale = (hidden.norm(dim=1).median() / hidden.norm(dim=1)).clamp(max=1)[:, None]
    scale /= scale.norm()
    mean = (scale.square() * hidden).sum(0)
    rows = (hidden - mean) * scale
    variances = rows.square().sum(0)
    damping = readers.DAMPING + readers.DAMPING_PER_SHORTAGE * hidden.shape[1] / len(hidden)
    return rows, mean, (damping * variances + 1e-4 * variances[variances > 0].median()).sqrt()


def refit(rows, ridge, weights, kept):
    """The weights for the kept inputs, and the damped error that is left."""
    tall = torch.cat([rows, ridge.diag()])
    solved = torch.linalg.lstsq(tall[:, kept], tall @ weights.T).solution
    return solved.T, float((tall[:, kept] @ solved - tall @ weights.T).square().sum())


@torch.no_grad()
@pytest.mark.parametrize("has_gradients", [True, False])
def test_the_weights_at_every_size_are_the_least_squares_fit(device, monkeypatch, has_gradients):
    """At the last layer all rows have a gradient of the same size, so they count alike in both kinds of pass."""
    monkeypatch.setattr(gradient_pass, "_SHARE_FOR_WEIGHTS", float(has_gradients))
    plain, joined, inputs = mlp(), Joined(), correlated(600, 8)
    fitted = torch.cat([inputs[:300], inputs[400:]])
    for module, name, hidden in ((plain, "2", plain[:2](fitted)), (joined, "reader", joined.hidden(fitted))):
        plan = sw.plan(copy.deepcopy(module).to(device), OBS, data=batches(inputs))
        reader, (rows, mean, ridge) = module.get_submodule(name), centred(hidden)
        weights = reader.weight.double()
        for sparsity in (0.5, 0.7):
            kept = plan.at(sparsity).mask(f"{name}.weight")[0].cpu()
            solved, _ = refit(rows, ridge, weights, kept)
            gains = (rows @ weights.T).norm(dim=0) / (rows[:, kept] @ solved.T).norm(dim=0)
            solved *= gains.clamp(0.5, 2)[:, None] ** factors.GAIN
            found = plan.at(sparsity).to_module().get_submodule(name).cpu()
            bias = reader.bias + weights @ mean - solved @ mean[kept]
            torch.testing.assert_close((found.weight, found.bias), (solved.float(), bias.float()), atol=5e-4, rtol=0)


@torch.no_grad()
def test_without_gradients_the_order_is_that_of_a_greedy_search():
    module, inputs = Detached(*mlp()), correlated(600, 8, rank=6)
    rows, _, ridge = centred(module[1](module[0](torch.cat([inputs[:300], inputs[400:]]))))
    weights, left, errors = module[2].weight.double(), list(range(12)), [0.0]
    plan = sw.plan(module, OBS, data=batches(inputs))
    while len(left) > 1:
        tried = {gone: refit(rows, ridge, weights, [each for each in left if each != gone])[1] for gone in left}
        left.remove(min(tried, key=tried.get))
        errors.append(min(tried.values()))
        assert plan.at(1 - len(left) / 12).mask("0.bias").nonzero()[:, 0].tolist() == left
    errors.append(float((torch.cat([rows, ridge.diag()]) @ weights.T).square().sum()))
    (costs,) = plan.ranking.structure.one_pass.costs.values()
    expected = isotonic_regression(np.diff(errors)).x / float((rows @ weights.T).square().sum())
    np.testing.assert_allclose(np.sort(costs), expected, rtol=2e-2, atol=1e-6)


@torch.no_grad()
def test_channels_that_the_output_does_not_depend_on_go_first_however_large_they_are():
    module = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2), nn.Tanh(), nn.Linear(2, 3))
    module[2].weight.copy_(torch.tensor([[0.3] * 4 + [1e-3] * 4, [1e-3] * 4 + [0.6] * 4]))
    module[0].weight.copy_(torch.eye(8))
    module[4].weight[:, 1] = 1e-4
    recipe, data = sw.Recipe(0.5, pattern="width", score="obs", exclude="2.weight"), batches(torch.randn(600, 8))
    assert sw.plan(module, recipe, data=data).mask("0.bias").tolist() == [True] * 4 + [False] * 4
    assert sw.plan(Detached(*module), recipe, data=data).mask("0.bias").tolist() == [False] * 4 + [True] * 4


@pytest.mark.parametrize("holds", ["classes", "tokens", "values"])
def test_the_square_along_random_directions_is_in_proportion_to_the_divergence(holds):
    rows, generator = torch.randn(1, 6).expand(20_000, 6), torch.Generator().manual_seed(0)
    dense, ratios = Output(rows, holds), []
    for change in 0.05 * torch.randn(4, 6):
        along = (dense.direction(generator) @ change).square().sum()
        ratios.append(float(along / dense.divergence(Output(rows + change, holds)).sum()))
    assert max(ratios) < 1.15 * min(ratios)


def test_one_pass_serves_every_size_pattern_and_allocation(monkeypatch):
    passes, gather = [], one_pass.gather_with_gradients
    monkeypatch.setattr(one_pass, "gather_with_gradients", lambda *given: passes.append(gather(*given)))
    monkeypatch.setattr(steps, "repair_model", None)
    plan = sw.plan(sw.demo.model(), sw.Recipe(0.5, pattern="structured"), data=sw.demo.data())
    for other in (plan.at(0.3), plan.at(0.8), sw.Plan(plan.workspace, OBS, None)):
        assert other.repairs()["repaired"].any()
    assert len(passes) == 1


@pytest.mark.parametrize("limit", [None, "_SHARE_FOR_WEIGHTS", "_SHARE_FOR_ACTIVATIONS"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_batch_norm_takes_up_the_shift_with_or_without_room_for_gradients(monkeypatch, limit, dtype):
    by_blocks, visit = [], one_pass.visit_by_blocks
    monkeypatch.setattr(one_pass, "visit_by_blocks", lambda *given: by_blocks.append(visit(*given)))
    if limit:
        monkeypatch.setattr(gradient_pass, limit, 0)
    module = nn.Sequential(
        nn.Conv2d(2, 12, 1), nn.ReLU(), nn.Conv2d(12, 4, 1, bias=False), nn.BatchNorm2d(4), nn.Tanh()
    )
    module, (inputs, unseen) = module.eval().to(dtype), correlated(96, 2, 6, 6).to(dtype).split(72)
    plan = sw.plan(module, OBS, data=batches(inputs))
    masked = sw.plan(module, sw.Recipe(0.5, pattern="width", score="obs", repair=False), data=batches(inputs))
    assert bool(by_blocks) == bool(limit)
    assert plan.to_module()[3].running_mean.ne(0).all()
    assert error(plan.to_module(), module, unseen) < 0.5 * error(masked.to_module(), module, unseen)


def test_the_pass_is_seeded_and_leaves_the_module_and_the_random_state_alone():
    module, data = normed(), batches(correlated(24, 4, 6, 6))
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    first = sw.plan(module, OBS, data=data).to_module()
    assert torch.get_rng_state().equal(state)
    with torch.inference_mode(), torch.autocast("cpu"):
        second = sw.plan(module, OBS, data=data).to_module()
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)
    assert all(each.grad is None for each in module.parameters())


def test_zeros_in_a_reader_stay_zero():
    sparse, data = sw.plan(mlp(), sw.Recipe(0.5)).to_module(), batches(correlated(600, 8))
    plan = sw.plan(sparse, OBS, data=data)
    kept = plan.mask("2.weight")[0]
    assert plan.repairs()["repaired"].all()
    assert plan.to_module()[2].weight.eq(0).equal(sparse[2].weight[:, kept].eq(0))


def test_applied_in_place_it_gives_what_the_smaller_model_gives():
    module, (inputs, _) = sw.demo.model(), sw.demo.data("test")
    plan = sw.plan(module, sw.Recipe(0.7, pattern="structured"), data=sw.demo.data())
    smaller = plan.to_module()
    torch.testing.assert_close(plan.apply(module)(inputs), smaller(inputs), atol=1e-4, rtol=1e-4)


def test_work_that_is_cancelled_anywhere_can_be_done_again():
    module, data = Joined(), batches(correlated(120, 8))
    recipe = sw.Recipe(0.5, pattern="structured")
    expected, workspace = (
        sw.plan(module, recipe, data=data).to_module(),
        sw.plan(module, sw.Recipe(), data=data).workspace,
    )
    for allowed in range(0, 2000, 7):
        reports = iter(range(allowed))

        def listen(label, done, reports=reports):
            if next(reports, None) is None:
                raise progress.Cancelled

        try:
            with progress.listening(listen):
                found = sw.Plan(workspace, recipe, None).to_module()
            break
        except progress.Cancelled:
            continue
    assert allowed > 20
    torch.testing.assert_close(found.state_dict(), expected.state_dict())
