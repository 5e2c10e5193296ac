import copy
import errno
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils import prune

import sparsewidgets as sw
from sparsewidgets.model.masking import MaskCache
from sparsewidgets.numerics import arrays
from sparsewidgets.targets import export
from tests.pruning.reference import Conv1D

RECIPE = sw.Recipe(0.6, allocation="global", include=["0.weight"])


def mixed():
    module = nn.Sequential(
        nn.Embedding(10, 4),
        nn.Conv2d(3, 5, 3).bfloat16().to(memory_format=torch.channels_last),
        nn.BatchNorm1d(3),
        Conv1D(torch.randn(7, 3).to(torch.float8_e4m3fn)),
        nn.Linear(4, 10),
    )
    module[4].weight = module[0].weight
    return module


def bits(tensors):
    return {
        name: (value.dtype, value.shape, value.cpu().contiguous().view(-1).view(torch.uint8).tolist())
        for name, value in tensors.items()
    }


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_an_export_is_the_pruned_state_dict_to_the_bit(tmp_path, device, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK", 8)
    module = mixed().to(device)
    plan = sw.plan(module, RECIPE)
    before = plan.save(tmp_path / "before")
    plan.apply(module)
    assert bits(load_file(before / "model.safetensors")) == bits(module.state_dict())
    assert contents(plan.save(tmp_path / "after")) == contents(before)
    assert sw.Recipe.load(before) == RECIPE
    assert bits(sw.load_masks(before)) == bits({name: plan.mask(name) for name in plan.layers.index})


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("sparsity", [0, 0.6, 1])
def test_an_export_loads_again_with_its_ties_and_layouts(tmp_path, compact, sparsity):
    module = mixed()
    plan = sw.plan(module, RECIPE).at(sparsity)
    again = sw.load(plan.save(tmp_path, compact=compact))
    live = sw.load(plan.apply(module))
    assert [(a.name, a.kind, a.layout, a.aliases) for a in again.layers.values()] == [
        (a.name, a.kind, a.layout, a.aliases) for a in live.layers.values()
    ]
    assert bits({n: a.read() for n, a in again.layers.items()}) == bits({n: a.read() for n, a in live.layers.items()})
    assert bits(again.buffers) == bits(live.buffers)
    if compact:
        assert (tmp_path / "model.bitmask.safetensors").stat().st_size == plan.bytes["bitmask"]


def test_masks_attach_through_torchs_pruning_biases_too(tmp_path):
    module = sw.demo.model()
    plan = sw.plan(module, sw.Recipe(0.3, pattern="out-channels"))
    attached = sw.load_masks(plan.save(tmp_path)).attach(copy.deepcopy(module))
    images = sw.demo.data("test")[0]
    assert prune.is_pruned(attached)
    assert torch.equal(attached(images), plan.apply(module)(images))


def test_a_folder_is_overwritten_only_when_asked_and_keeps_other_files(tmp_path):
    plan = sw.plan(mixed(), RECIPE)
    plan.save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(sw.Error, match="already exists"):
        plan.at(0.1).save(tmp_path)
    assert contents(tmp_path) == before
    plan.at(0.1).save(tmp_path, overwrite=True, compact=True)
    assert set(contents(tmp_path)) == {
        "notes.txt",
        "model.bitmask.safetensors",
        "masks.sparsewidgets",
        "recipe.json",
        "README.md",
    }
    assert sw.Recipe.load(tmp_path).sparsity == 0.1


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("owner", "step", "after"), [(MaskCache, "packed", 1), (Path, "replace", 4), (Path, "rename", 4)]
)
def test_a_failed_export_leaves_things_as_they_were(tmp_path, monkeypatch, failure, owner, step, after):
    plan = sw.plan(mixed(), RECIPE)
    before, real, calls = contents(plan.save(tmp_path / "old")), getattr(owner, step), []

    def failing(*arguments):
        calls.append(step)
        if len(calls) == after + 1:
            raise failure
        return real(*arguments)

    if step == "rename":  # files are only moved one by one where there are no links
        monkeypatch.setattr(Path, "symlink_to", Mock(side_effect=OSError))
    monkeypatch.setattr(owner, step, failing)
    for name in ("old", "new") if step == "packed" else ("old",):
        calls.clear()
        with pytest.raises(sw.Error if isinstance(failure, OSError) else KeyboardInterrupt):
            plan.at(0.1).save(tmp_path / name, overwrite=True)
    assert list(tmp_path.iterdir()) == [tmp_path / "old"]
    assert contents(tmp_path / "old") == before


def test_missing_and_damaged_masks_say_so(tmp_path):
    with pytest.raises(sw.Error, match="There is no"):
        sw.load_masks(tmp_path)
    file = sw.plan(mixed(), RECIPE).save(tmp_path) / "masks.sparsewidgets"
    file.write_bytes(file.read_bytes()[:-3])
    with pytest.raises(sw.Error, match="damaged"):
        sw.load_masks(tmp_path)


def test_version_1_exports_still_open():
    folder = Path(__file__).parent / "export-v1"
    weights = {name: layer.read() for name, layer in sw.load(folder).layers.items()}
    assert weights["0.weight"].tolist() == [[0, 0, 0], [4, 5, 6]]
    assert sw.load_masks(folder)["0.weight"].tolist() == [[False] * 3, [True] * 3]
    assert replace(sw.Recipe.load(folder), include=(), exclude=()) == sw.Recipe(0.5)


@pytest.mark.filterwarnings("ignore:The export has no tokenizer")
@pytest.mark.parametrize("live", [True, False])
def test_from_pretrained_gives_the_previewed_outputs(tmp_path, live):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=2, n_embd=16, n_head=2, vocab_size=50, bos_token_id=0, eos_token_id=0)
    module, tokens, previewed = transformers.GPT2LMHeadModel(config), torch.randint(50, (2, 9)), []
    module.save_pretrained(tmp_path / "dense")
    plan = sw.plan(module if live else tmp_path / "dense", sw.Recipe(score="wanda", pattern="2:4"), data=tokens)
    plan.measure(lambda twin: previewed.append(twin(tokens).logits) or 0)
    reloaded = transformers.AutoModelForCausalLM.from_pretrained(plan.save(tmp_path / "pruned"))
    assert torch.equal(reloaded(tokens).logits, previewed[0])
    assert not torch.equal(module.eval()(tokens).logits, previewed[0])
    assert set(load_file(tmp_path / "pruned/model.safetensors")) == set(load_file(tmp_path / "dense/model.safetensors"))
    assert sw.load(plan.save(tmp_path / "compact", compact=True)).total_parameters == module.num_parameters()


@pytest.mark.filterwarnings("ignore:.*weight_norm", "ignore:No weight is left")
@pytest.mark.parametrize("normed", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("pattern", ["unstructured", "out-channels"])
def test_a_weight_normed_export_loads_into_its_architecture(tmp_path, normed, saved, pattern):
    module, fresh = (nn.Sequential(normed(nn.Conv1d(4, 6, 3))) for _ in range(2))
    plan = sw.plan(nn.DataParallel(module).state_dict() if saved else module, sw.Recipe(0.5, pattern=pattern))
    expected = module[0].weight.detach() * plan.mask("0.weight")
    fresh.load_state_dict(load_file(plan.save(tmp_path / "dense") / "model.safetensors"))
    assert fresh(torch.ones(1, 4, 3)).isfinite().all()
    torch.testing.assert_close(fresh[0].weight, expected)
    compact = plan.save(tmp_path / "compact", compact=True)
    assert (compact / export.COMPACT).stat().st_size == plan.bytes["bitmask"]
    for folder in (tmp_path / "dense", compact):
        again = sw.load(folder)
        assert (list(again.layers), dict(again.buffers)) == (["0.weight", "0.bias"], {})
        torch.testing.assert_close(again.layers["0.weight"].read(), expected)


def test_a_compact_export_is_not_hidden_behind_other_weights(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"the dense model")
    with pytest.raises(sw.Error, match=r"model\.safetensors', which would be read in place"):
        sw.plan(mixed(), RECIPE).save(tmp_path, overwrite=True, compact=True)
    assert contents(tmp_path) == {"model.safetensors": b"the dense model"}


def test_a_sparse_buffer_is_named_when_it_stops_an_export(tmp_path):
    module = nn.Linear(4, 4)
    module.register_buffer("adjacency", torch.eye(4).to_sparse())
    plan = sw.plan(module, sw.Recipe(), data=torch.ones(2, 4))
    assert plan.bytes["dense"] == 80
    assert 0 < plan.measure() < 1
    with pytest.raises(sw.Error, match="sparse buffer 'adjacency'"):
        plan.save(tmp_path)


def test_attention_trains_with_masks_attached(tmp_path):
    module = nn.TransformerEncoderLayer(8, 2, 16)
    masks = sw.load_masks(sw.plan(module, sw.Recipe()).save(tmp_path))
    optimizer, seen = torch.optim.SGD(masks.attach(module).parameters(), 0.1), []
    for _ in range(2):
        module(torch.randn(3, 2, 8))[..., 0].sum().backward()
        seen.append(module.self_attn.out_proj.weight.detach())
        optimizer.step()
    assert not seen[0].equal(seen[1])
    assert (seen[1] != 0).equal(masks["self_attn.out_proj.weight"])
