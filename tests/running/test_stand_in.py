"""Models whose own code could reach the user's tensors from a stand-in."""

import argparse
import copy
import functools
import gc
import inspect
import threading
import types
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import sparsewidgets as sw
from sparsewidgets.running import stand_in

INPUT = torch.linspace(-1, 3, 64).view(8, 8)


def plain():
    return nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4))


def autocast(module):
    module.forward = torch.autocast("cpu", enabled=False)(module.forward)


def compiled(module):
    module.forward = torch.compile(module.forward, backend="eager")


def closure(module):
    module.forward = lambda x: module[1](module[0](x))


def by_global_name(module):
    module.forward = types.FunctionType((lambda x: INPUT[1](INPUT[0](x))).__code__, {"INPUT": module})


def namespace(module):
    module.parts = types.SimpleNamespace(first=module[0], second=module[1])
    module.forward = types.MethodType(lambda self, x: self.parts.second(self.parts.first(x)), module)


class Holder:
    pass


def any_object(module):
    module.holder = Holder()
    module.holder.norm = module[1]
    module.forward = types.MethodType(lambda self, x: self.holder.norm(self[0](x)), module)


def default_argument(module):
    module.forward = lambda x, own=module: own[1](own[0](x))


@pytest.mark.parametrize(
    "rewire", [autocast, compiled, closure, by_global_name, namespace, any_object, default_argument]
)
def test_a_replaced_forward_runs_the_stand_in(rewire):
    module = plain()
    original = copy.deepcopy(module)
    rewire(module)
    found, expected = (sw.plan(each, sw.Recipe(0.7), data=INPUT).measure() for each in (module, original))
    assert found == expected < 1
    torch.testing.assert_close(module.state_dict(), original.state_dict(), rtol=0, atol=0)


def test_a_model_that_reaches_its_layers_by_a_hidden_way_is_refused():
    module, holder = plain(), Holder()
    holder.norm = module[1]
    module.forward = types.MethodType(lambda self, x: holder.norm(self[0](x)), module)
    with pytest.raises(sw.Error, match=r"reaches '1\..*no submodule"):
        sw.summary(module, data=INPUT)
    assert module[1].num_batches_tracked == 0


class Masking(nn.Linear):
    def forward(self, x):
        self.weight.data *= torch.ones_like(self.weight).tril()
        return super().forward(x)


class Initialising(nn.Linear):
    def forward(self, x):
        with torch.no_grad():
            self.bias[1:].copy_(x[0, :3])
        return super().forward(x)


class Merging(nn.Linear):
    def train(self, mode=True):
        self.weight.data.add_(-1 if mode else 1)
        return super().train(mode)


@pytest.mark.parametrize("kind", [Masking, Initialising, Merging])
def test_a_module_that_writes_to_its_weights_gets_copies(kind, device):
    module, data = kind(8, 4).to(device), INPUT.to(device)
    before, expected = copy.deepcopy(module.state_dict()), copy.deepcopy(module).eval()(data)
    model = sw.load(module)
    for _ in range(2):
        torch.testing.assert_close(sw.activations(model, data)["(model)"].values.to(device), expected)
    assert sw.plan(module, sw.Recipe(0), data=data).measure() == 1
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_evaluate_may_read_the_model_and_write_to_the_stand_in():
    module = nn.Linear(8, 4)
    before = module.bias.clone()

    def evaluate(twin):
        twin.bias.add_(2)
        return torch.compile(lambda bias: bias - module.bias, backend="eager")(twin.bias).mean()

    plan = sw.plan(module, sw.Recipe())
    assert [plan.measure(evaluate), plan.measure(evaluate)] == pytest.approx([2, 2])
    assert module.bias.equal(before)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_fused_attention_is_unchanged_at_no_sparsity():
    module = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
    data = {"src": INPUT.view(2, 4, 8), "src_key_padding_mask": torch.arange(8).view(2, 4) > 5}
    assert sw.plan(module, sw.Recipe(0), data=data).measure() == pytest.approx(1, abs=1e-6)


def test_an_exported_program_runs():
    module = torch.export.export(nn.Linear(8, 4), (INPUT,)).module()
    assert sw.summary(module, data=INPUT).macs == 256


def test_changed_buffers_are_noticed_and_changed_data_is_not_used():
    module, data = plain(), INPUT.clone()
    plan = sw.plan(module, sw.Recipe(0), data=data)
    assert plan.measure() == 1
    data.zero_()
    assert plan.measure() == 1
    module(INPUT)
    with pytest.raises(sw.Error, match=r"'1\.running_mean' have changed"):
        plan.measure()


def test_weights_tied_through_their_data_are_one_layer():
    module = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 4), nn.Linear(4, 10, bias=False))
    module[2].weight.data = module[0].weight.data
    assert sw.summary(module).total_parameters == 60
    assert list(sw.plan(module, sw.Recipe()).layers.index) == ["1.weight"]


def rounding(module):
    for parameter in module.parameters():
        parameter.data.round_()
    return 0


def through_numpy(module):
    module[1].bias.detach().numpy()[:] = 7
    return 0


def rebuilding(module):
    module[0] = nn.Identity()
    module.settings.rate, module.table[0] = 9, 9
    module.spare[0].weight.data.zero_()
    return 0


@torch.no_grad()
def harmless(module):
    return module(INPUT).sum() + module.settings.rate + module.table.sum() + module.spare[0].weight.sum()


@torch.no_grad()
def zeroing(module):
    return module[0].bias.zero_().sum()


@pytest.mark.parametrize("harm", [rounding, through_numpy, rebuilding, zeroing])
def test_no_function_reaches_the_users_model_or_a_later_run(harm):
    module = plain().eval()
    module.settings, module.table, module.spare = argparse.Namespace(rate=1), np.ones(2), [nn.Linear(2, 2)]
    before, plan = copy.deepcopy(module), sw.plan(module, sw.Recipe(0))
    expected = float(harmless(before))
    assert plan.measure(harmless) == expected
    plan.measure(harm)
    assert plan.measure(harmless) == float(harmless(module)) == expected
    sw.sensitivity(module, evaluate=harm, levels=[0.5])
    view = sw.Explorer(module, evaluate=harm)
    view.wait()
    view.close()
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)


class WritingLater(nn.Linear):
    def forward(self, x):
        if x[0, 0] > 0:
            self.bias.data.zero_()
        return super().forward(x)


def test_a_forward_pass_that_writes_only_on_its_second_batch():
    module = WritingLater(8, 4)
    before = module.bias.clone()
    sw.plan(module, sw.Recipe(score="wanda"), data=[(INPUT,), (-INPUT,)]).measure()
    assert module.bias.equal(before)


def test_a_stand_in_that_is_kept_stays_as_it_was():
    kept, plan = [], sw.plan(nn.Linear(10, 10), sw.Recipe(0.2))
    for each in (plan, plan.at(0.9)):
        each.measure(lambda module: kept.append(module) or 0)
    assert [int(module.weight.count_nonzero()) for module in kept] == [80, 10]


def test_large_stand_ins_that_refer_to_themselves_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(stand_in, "_WORTH_COLLECTING_BYTES", 0)
    module, made = plain(), []
    closure(module)
    gc.disable()
    try:
        sw.sensitivity(module, evaluate=lambda twin: made.append(weakref.ref(twin)) or 0)
        assert [reference() is not None for reference in made] == [False] * 4 + [True]
    finally:
        gc.enable()


class WithTrainer(nn.Linear):
    def __getstate__(self):
        return vars(self) | {"trainer": None}


def test_tools_that_are_no_part_of_the_model_are_shared():
    module = WithTrainer(8, 4)
    module.trainer, module.logger = Holder(), argparse.Namespace(lock=threading.Lock())
    made = sw.load(module).to_module()
    assert (made.trainer, made.logger.lock) == (module.trainer, module.logger.lock)


def test_a_wrapped_forward_keeps_its_signature():
    """accelerate wraps it so, and transformers' `generate` goes by the signature."""
    module = plain()
    module.forward = functools.update_wrapper(
        functools.partial(lambda own, *args: own[0](*args), module), module.forward
    )
    made = sw.plan(module, sw.Recipe(0.5)).to_module()
    assert list(inspect.signature(made.forward).parameters) == ["input"]
    assert made(INPUT).equal(made[0](INPUT))
