"""Exports above the shard size."""

import json

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import sparsewidgets as sw
from tests.tasks import tiny


@pytest.mark.parametrize("recipe", [sw.Recipe(), sw.Recipe(pattern="width"), sw.Recipe(precision="int4")], ids=repr)
def test_transformers_reads_shards_that_were_saved_over_their_source(tmp_path, recipe):
    if recipe.precision:
        pytest.importorskip("compressed_tensors")
    module, _ = tiny.saved("causal", tmp_path)
    plan, tokens = sw.plan(tmp_path, recipe), torch.arange(12)[None]
    expected = plan.to_module()(tokens).logits
    plan.save(tmp_path, overwrite=True, shard_bytes=4000)
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    shards = {file.name: load_file(file) for file in tmp_path.glob("model*.safetensors")}
    sizes = [sum(tensor.nbytes for tensor in each.values()) for each in shards.values()]
    assert index["weight_map"] == {key: name for name, each in shards.items() for key in each}
    assert (sum(sizes), max(sizes) <= 4000, len(sizes) > 1) == (index["metadata"]["total_size"], True, True)
    for loaded in (type(module).from_pretrained(tmp_path), sw.load(tmp_path).to_module()):
        torch.testing.assert_close(loaded(tokens).logits, expected)

    sw.plan(tmp_path, sw.Recipe(0)).save(tmp_path, overwrite=True)
    assert [file.name for file in tmp_path.glob("model*")] == ["model.safetensors"]


def test_ties_buffers_and_weight_norm_come_through_a_shard_for_each_layer(tmp_path):
    def make():
        module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 4))
        module[2].weight = module[0].weight
        nn.utils.parametrizations.weight_norm(module[3])
        return module.eval()

    module, inputs = make(), torch.randn(5, 4)
    module[1].running_mean.normal_()
    plan = sw.plan(module, sw.Recipe())
    one, many = (plan.save(tmp_path / str(size), shard_bytes=size) for size in (10**6, 1))
    assert list(sw.load(many).layers) == list(sw.load(one).layers)
    torch.testing.assert_close(sw.load(many).load_into(make())(inputs), plan.to_module()(inputs))
    with pytest.raises(sw.Error, match="shard_bytes must be above 0"):
        plan.save(tmp_path / "none", shard_bytes=0)
