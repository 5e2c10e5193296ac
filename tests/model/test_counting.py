"""A live module and its bare state dict must come out the same."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import sparsewidgets as sw

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore::UserWarning")


@pytest.fixture(params=["live", "saved"])
def source(request, tmp_path):
    def saved(module):
        torch.save(module.state_dict(), tmp_path / "m.pt")
        return tmp_path / "m.pt"

    return saved if request.param == "saved" else lambda module: module


def test_attention_and_batch_norm(source):
    assert sw.summary(source(nn.MultiheadAttention(8, 2))).total_parameters == 288
    norm = sw.summary(source(nn.BatchNorm1d(4)))
    assert (norm.total_parameters, norm.buffer_values) == (8, 9)


def test_a_module_pruned_by_torch(source):
    info = sw.summary(source(prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5)))
    assert (info.total_parameters, info.nonzero_parameters, info.buffer_values) == (20, 12, 0)
    assert list(info.layers.index) == ["weight", "bias"]


@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        lambda module: nn.utils.weight_norm(module, dim=None),
        lambda module: parametrizations.weight_norm(module, dim=2),
    ],
)
@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
def test_reparametrised_weights(source, wrap, kind):
    module = wrap(kind(4, 6, 3))
    for parameter in module.parameters():
        parameter.data.mul_(1 + torch.rand(parameter.shape))
    before = copy.deepcopy(module.state_dict())
    model = sw.load(source(module))
    weight = model.layers["weight"].read()
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    module.eval()(torch.ones(1, 4, 5))
    torch.testing.assert_close(weight, module.weight)
    assert (list(model.layers), model.total_parameters, dict(model.buffers)) == (["weight", "bias"], 78, {})
    assert list(model.extras) == [key for key in before if key.endswith(("weight_g", "original0"))]
    assert model.layers["weight"].layout.outputs == 6


def test_an_unknown_parametrisation_is_noted():
    module = parametrize.register_parametrization(nn.Linear(3, 3), "weight", nn.Tanh())
    model = sw.load(module.state_dict())
    assert list(model.layers) == ["weight", "bias"]
    assert "parametrisation that is not in the file" in model.notes[0]


def test_wrappers(source):
    inner = nn.ModuleDict({"submodule": nn.DataParallel(nn.Linear(2, 2)), "module": nn.Linear(2, 2, bias=False)})
    assert list(sw.load(source(nn.DataParallel(inner))).layers) == [
        "submodule.weight",
        "submodule.bias",
        "module.weight",
    ]
    assert list(sw.load({"module._orig_mod.submodule.weight": torch.ones(2, 2)}).layers) == ["submodule.weight"]


def test_modules_without_values(source):
    meta = sw.summary(source(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).to("meta")))
    assert (meta.total_parameters, meta.nonzero_parameters) == (40, None)
    assert meta.layers["note"].str.contains("no values").all()
    lazy = nn.LazyLinear(3)
    for given in (lazy, lazy.state_dict()):
        assert sw.summary(given).layers["note"].str.contains("not initialised").all()


def test_quantised_modules(source):
    module = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 4)))
    info = sw.summary(source(module))
    assert (info.total_parameters, info.bytes) == (36, 32 + 16)
    assert "packed" in info.layers["note"]["0.weight"]


def test_other_quantised_weights():
    recurrent = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.LSTM(3, 2)))
    assert sw.summary(recurrent).total_parameters == 8 * (3 + 2 + 2)
    assert sw.summary(torch.ao.nn.quantized.Conv2d(2, 3, 1)).total_parameters == 9
    assert "packed" in sw.summary({"fc.qweight": torch.ones(2, 4, dtype=torch.int32)}).layers["note"].item()


def test_sparse_tensors_in_a_state_dict():
    assert sw.summary({"weight": torch.eye(3).to_sparse()}).nonzero_parameters == 3


def test_inferred_kinds_and_layouts_are_the_live_ones():
    parts = {
        "token_embedding": nn.Embedding(9, 4),
        "embeddings": nn.ModuleList([nn.Embedding(5, 4)]),
        "embed_proj": nn.Linear(4, 5),
        "member": nn.Linear(4, 5, bias=False),
        "stem": nn.Conv2d(3, 4, 3),
        "grow": nn.ConvTranspose2d(4, 6, 2, groups=2),
        "deconv": nn.ConvTranspose2d(4, 4, 2, bias=False),
        "norm": nn.LayerNorm((2, 3)),
        "stats": nn.BatchNorm2d(4),
        "rnn": nn.LSTM(4, 3),
        "attention": nn.MultiheadAttention(4, 2, kdim=3),
    }
    module = nn.ModuleDict(parts)
    live, bare = sw.load(module), sw.load(module.state_dict())
    assert [(each.name, each.kind, each.layout) for each in bare.layers.values()] == [
        (each.name, each.kind, each.layout) for each in live.layers.values()
    ]
    assert (list(bare.buffers), bare.structure) == (list(live.buffers), "names and shapes")
