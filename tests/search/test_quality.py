"""Measuring, savings, sensitivity and search."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.data import DataLoader, TensorDataset

import sparsewidgets as sw
from sparsewidgets.analysis.calibration import Calibration
from sparsewidgets.running.batches import default_loss, each_batch
from sparsewidgets.running.stand_in import stand_in
from sparsewidgets.tasks.task import Task
from tests.pruning.reference import linears

pytestmark = pytest.mark.filterwarnings("ignore:No weight is left")


@pytest.fixture(scope="module")
def digits():
    return sw.demo.model(), tuple(part[:128] for part in sw.demo.data())


def touchy():
    """A model that a careless forward pass would change."""
    module = nn.Sequential(
        nn.Embedding(9, 6, max_norm=0.5),
        parametrizations.spectral_norm(nn.Linear(6, 6)),
        nn.BatchNorm1d(6),
        nn.Dropout(),
        prune.l1_unstructured(nn.Linear(6, 6), "weight", 3),
        nn.BatchNorm1d(6).eval(),
    )
    return module, DataLoader(TensorDataset(torch.arange(8), torch.arange(8) % 6), 4, shuffle=True)


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_running_data_changes_nothing_even_when_it_fails(failure):
    module, loader = touchy()
    state, random_state = copy.deepcopy(module.state_dict()), torch.get_rng_state()

    def evaluate(twin):
        twin.train()[:3](torch.arange(8))
        twin.half()
        raise failure("no good")

    for score in ("gradient", "wanda"):
        plan = sw.plan(module, sw.Recipe(score=score, allocation="measured"), data=loader)
        assert 0 < plan.measure() < 1
    with pytest.raises(sw.Error if failure is ValueError else failure, match="no good"):
        plan.measure(evaluate)
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert [part.training for part in module] == [True] * 5 + [False]
    assert all(parameter.grad is None for parameter in module.parameters())
    assert torch.equal(torch.get_rng_state(), random_state)


def test_the_stand_in_computes_the_same_and_shares_no_weights():
    module, _ = touchy()
    with stand_in(sw.load(module)) as twin:
        assert torch.equal(twin(torch.arange(8)), module.eval()(torch.arange(8)))
    assert twin[2].weight.data_ptr() != module[2].weight.data_ptr()


def test_data_is_passed_over_once_for_many_sparsities(digits):
    calls = []

    def loss(module, batch):
        calls.append(len(batch[0]))
        return module(batch[0]).square().mean()

    plan = sw.plan(digits[0], sw.Recipe(score="gradient", allocation="global"), data=iter([digits[1]] * 2), loss=loss)
    assert plan.at(0.1234).mask("fc1.weight").sum() > plan.mask("fc1.weight").sum()
    assert calls == [128, 128]


def test_measures_equal_those_of_a_really_pruned_copy(digits, device):
    module, (images, labels) = digits
    plan = sw.plan(sw.load(module, device=device), sw.Recipe(0.4, pattern="out-channels"), data=(images, labels))
    pruned = plan.apply(copy.deepcopy(module))
    assert plan.measure(sw.demo.accuracy) == pytest.approx(sw.demo.accuracy(pruned), abs=0.003)
    overlap = torch.minimum(module(images).softmax(1), pruned(images).softmax(1)).sum(1).mean()
    assert plan.measure() == pytest.approx(overlap.item(), abs=1e-3)
    assert plan.at(0).measure() == pytest.approx(1)


def test_energy_and_dead_channels_follow_the_masks(digits):
    plan = sw.plan(digits[0], sw.Recipe(0.97, allocation="global"))
    for name, row in plan.remains().iterrows():
        squares, mask = digits[0].get_parameter(name).detach().square(), plan.mask(name)
        assert row["energy_kept"] == pytest.approx(float(squares[mask].sum() / squares.sum()), abs=1e-6)
        assert row["dead_channels"] == (~mask.flatten(1).any(1)).sum()
    assert plan.remains()["dead_channels"].sum() > 0


def test_bytes_equal_torchs_own_sparse_tensors_and_macs_their_closed_form(digits):
    module = linears(torch.randn(8, 16), torch.randn(4, 8))
    plan = sw.plan(module, sw.Recipe(pattern="2:4"))
    with pytest.warns(UserWarning, match="Sparse CSR"):
        rows = [(layer.weight * plan.mask(f"{n}.weight")).to_sparse_csr() for n, layer in enumerate(module)]
    assert plan.bytes["CSR"] == sum(4 * (len(r.values()) + len(r.col_indices()) + len(r.crow_indices())) for r in rows)
    assert (plan.bytes["dense"], plan.bytes["2:4"], plan.at(0.25).bytes["2:4"]) == (640, 320 + 20, 640)
    plan = sw.plan(digits[0], sw.Recipe(0.75, pins={"conv1.weight": 0}), data=digits[1])
    assert (plan.dense_macs, plan.macs) == (64 * 144 + 64 * 4608 + 33_408, 64 * 144 + (64 * 4608 + 33_408) // 4)


def test_sensitivity_prunes_each_layer_alone(digits):
    module, data = digits
    table = sw.sensitivity(module, data, levels=[0, 0.8])
    alone = copy.deepcopy(module)
    prune.l1_unstructured(alone.conv2, "weight", 0.8)
    dense, found = (each(data[0]).log_softmax(1) for each in (module, alone))
    divergence = nn.functional.kl_div(found, dense, reduction="batchmean", log_target=True).item()
    assert table.loc["conv2.weight"].tolist() == pytest.approx([0, divergence], abs=1e-5)
    assert sw.sensitivity(module, levels=[0.8], evaluate=sw.demo.accuracy).loc["conv2.weight", 0.8] == sw.demo.accuracy(
        alone
    )
    assert sw.plots.sensitivity(table).axes[0].images[0].get_array().shape == (4, 2)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_highest_sparsity_within_a_bound_is_measured_and_tight(digits, sign):
    def evaluate(module):
        return sign * sw.demo.accuracy(module)

    recipe = sw.Recipe(allocation="lamp")
    found = sw.find_sparsity(digits[0], recipe, bound=sign * 0.9, evaluate=evaluate, higher_is_better=sign > 0)
    assert sign * found.metric == sw.demo.accuracy(sw.plan(digits[0], found.recipe).apply(sw.demo.model())) >= 0.9
    assert found.plan.at(round(found.sparsity + 0.001, 3)).measure(sw.demo.accuracy) < 0.9


def test_the_lowest_sparsity_that_fits_really_fits(digits, tmp_path):
    found = sw.find_sparsity(digits[0], sw.Recipe(), max_bytes=50_000)
    for name, plan in {"fits": found.plan, "denser": found.plan.at(round(found.sparsity - 0.001, 3))}.items():
        plan.save(tmp_path / name, compact=True)
    fits, denser = ((tmp_path / name / "model.bitmask.safetensors").stat().st_size for name in ("fits", "denser"))
    assert found.bytes == fits <= 50_000 < denser


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, d: sw.find_sparsity(m, sw.Recipe(), data=d), "either bound"),
        (lambda m, d: sw.find_sparsity(m, sw.Recipe(), bound=0.5), "needs a metric"),
        (lambda m, d: sw.find_sparsity(m, sw.Recipe(), bound=2, data=d), "at 0% it is 1"),
        (lambda m, d: sw.find_sparsity(m, sw.Recipe(), bound=0, evaluate=lambda _: math.nan), "it is nan"),
        (lambda m, d: sw.find_sparsity(m, sw.Recipe(), max_bytes=10), "smallest file has"),
        (lambda m, d: sw.sensitivity(m), "Pass data="),
        (lambda m, d: sw.sensitivity(m, d, levels=[50]), "write 0.5"),
        (lambda m, d: sw.sensitivity(m.state_dict(), d), "no architecture"),
        (lambda m, d: sw.sensitivity(m, torch.ones(3)), "forward pass raised RuntimeError"),
        (lambda m, d: sw.plan(m, sw.Recipe(score="gradient"), data=d[0]), "no loss"),
        (lambda m, d: sw.plan(m, sw.Recipe(score="gradient"), data=d, loss=lambda m, b: 1.0), "must return a tensor"),
        (lambda m, d: sw.plan(m, sw.Recipe(), data=[]), "no batches"),
        (lambda m, d: sw.plan(m, sw.Recipe(), data=b"text"), "must be a batch"),
        (lambda m, d: sw.plan(m, sw.Recipe()).measure(lambda _: "good"), "one number"),
    ],
)
def test_bad_input_names_the_cause(digits, call, message):
    with pytest.raises(sw.Error, match=message):
        call(*digits)


def test_batches_that_were_read_are_handed_on_whole_and_uncopied():
    model = sw.load(nn.Linear(8, 4))
    first = Calibration(model, Task(DataLoader(torch.randn(6, 8), batch_size=2))).task
    assert Calibration(model, Task(first.data)).task.data is first.data
    assert [batch.shape for batch in each_batch(first.data)] == [(2, 8)] * 3


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(8, 4, bias=False), nn.Linear(8, 4, bias=False)

    def forward(self, x):
        return self.a(x), self.b(x)


@pytest.mark.filterwarnings("ignore:No weight is left")
def test_every_output_counts():
    plan = sw.plan(TwoHeads(), sw.Recipe(0, pins={"b.weight": 1}), data=torch.randn(5, 8))
    assert plan.measure() == pytest.approx(0.5)


class Segmenter(nn.Conv2d):
    def forward(self, pixels):
        return {"logits": super().forward(pixels)}


@pytest.mark.parametrize("with_targets", [False, True])
def test_the_classes_of_an_image_come_second(with_targets):
    module, pixels, targets = Segmenter(3, 8, 1), torch.randn(2, 3, 8, 8), torch.randint(8, (2, 8, 8))
    plan = sw.plan(module, sw.Recipe(0.7), data=(pixels, targets) if with_targets else {"pixels": pixels})
    dense, pruned = (each(pixels)["logits"] for each in (module, plan.apply(copy.deepcopy(module))))
    assert plan.measure() == pytest.approx(torch.minimum(dense.softmax(1), pruned.softmax(1)).sum(1).mean().item())
    assert default_loss(module, (pixels, targets)) == nn.functional.cross_entropy(dense, targets)
