"""The block-by-block runner, against whole passes."""

import copy

import pytest
import torch
import transformers
from torch import nn

import sparsewidgets as sw
from sparsewidgets.running import similarity
from sparsewidgets.running.blocks import outline as outlining
from sparsewidgets.running.blocks.runner import block_runner
from tests.tasks import tiny

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(6, 8), nn.Linear(8, 6)

    def forward(self, x, notes=None):
        if notes is not None:
            x = x + sum(notes)
            notes.append(x.tanh())
        return x.add_(self.down(self.up(x.clone()).relu_()))


class Tower(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.wiring, self.blocks, self.calls = wiring, nn.ModuleList(Block() for _ in range(3)), 0

    def forward(self, x):
        notes, first = [] if self.wiring == "side channel" else None, None
        for block in self.blocks[: 2 if self.wiring == "branching" and x[0, 0] > 0 else 3]:
            x = (self.blocks[0] if self.wiring == "shared" else block)(x, notes)
            first = x.clone() if first is None and self.wiring == "skip" else first
        self.calls += 1
        if self.wiring == "borrowed":
            return x * self.blocks[0].down.bias
        return x * self.calls if self.wiring == "stateful" else x if first is None else x + first


def inputs():
    batches = (torch.randn(2, 40, 2) @ torch.randn(2, 6)).unbind()
    batches[0][0, 0], batches[1][0, 0] = 1, -1
    return [(batch,) for batch in batches]


def model_and_data(kind):
    tokens = {"input_ids": torch.randint(51, (3, 7))}
    if kind == "gpt2":
        config = transformers.GPT2Config(vocab_size=51, n_embd=8, n_layer=2, n_head=2, initializer_range=0.3)
        return transformers.GPT2LMHeadModel(config).eval(), tokens
    if kind == "t5":
        return tiny.make("seq2seq")[0].eval(), tokens | {"labels": torch.randint(51, (3, 4))}
    if kind == "resnet":
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[2])
        return transformers.ResNetForImageClassification(config).eval(), torch.randn(6, 3, 16, 16)
    return Tower(kind), inputs()


KINDS = ["plain", "skip", "borrowed", "shared", "side channel", "branching", "gpt2", "t5", "resnet"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_repair_by_blocks_equals_one_in_whole_passes(kind, monkeypatch):
    (module, data), outline, steps = model_and_data(kind), outlining.outline, []

    def watched(*args, **options):
        steps.append(len((found := outline(*args, **options)).steps))
        return found

    monkeypatch.setattr(outlining, "outline", watched)
    by_blocks = sw.plan(module, sw.Recipe(repair=True), data=data)
    assert by_blocks.repairs().repaired.any()
    assert (steps[-1] == 1) == (kind in ("shared", "side channel", "branching"))
    monkeypatch.setattr(outlining, "outline", lambda *args, **options: outline(*args, by_blocks=False))
    whole = sw.plan(module, sw.Recipe(repair=True), data=data)
    torch.testing.assert_close(by_blocks.to_module().state_dict(), whole.to_module().state_dict())


@pytest.mark.parametrize("kind", [*KINDS, "stateful"])
def test_a_scan_from_the_changed_block_equals_whole_passes(kind, monkeypatch):
    monkeypatch.setattr(similarity, "MAX_VALUES", 400)  # so that a head makes only some of its rows
    module, data = model_and_data(kind)
    found = sw.sensitivity(module, data, levels=[0.6])[0.6]
    dense = sw.plan(module, sw.Recipe(), data=data).ranking.calibration.dense_outputs()
    for name in found.index[::2]:
        pruned = copy.deepcopy(module)
        pruned.get_parameter(name).data *= sw.plan(module, sw.Recipe(0.6)).mask(name)
        assert found[name] == pytest.approx(dense.compare(pruned).divergence, rel=1e-4, abs=1e-9)


def test_a_scan_does_not_run_the_blocks_before_the_changed_one(monkeypatch):
    runs, forward = [], Block.forward
    monkeypatch.setattr(Block, "forward", lambda *args: runs.append(1) or forward(*args))
    sw.sensitivity(Tower("plain"), inputs()[0], recipe=sw.Recipe(exclude="blocks.[01].*"), levels=[0.2, 0.4, 0.6])
    # The dense outputs and the outline, the way to the last block, six trials, and their check.
    assert len(runs) == 3 + 3 + 2 + 6 + 1


def test_the_blocks_of_a_resnet_are_found_inside_its_stages():
    module, images = model_and_data("resnet")
    blocks = [step.block for step in outlining.outline(sw.load(module), images).steps]
    assert [name for name in blocks if "stages" in str(name)] == [f"resnet.encoder.stages.0.layers.{n}" for n in (0, 1)]


def test_it_holds_one_block_of_weights_and_of_outputs():
    config = transformers.LlamaConfig(**tiny.TEXT_SIZES | {"num_hidden_layers": 4})
    model, batch = sw.load(transformers.LlamaModel(config)), {"input_ids": torch.randint(51, (2, 5))}
    found, held = outlining.outline(model, batch), []
    with block_runner(model, found, [batch]) as runner:
        for step in found.steps[:-1]:
            runner.complete(0, check=True)
            weights = sum(each.untyped_storage().nbytes() > 4 for each in runner.weights.parameters.values())
            outputs = sum(len(output.tensors) for output in runner._outputs[0])
            held += [(weights, outputs)] * step.block.startswith("layers.")
            runner.advance()
    assert held == [held[0]] * 4
    assert held[0][0] == 9
