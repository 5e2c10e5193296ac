import copy

import pytest
import torch
from torch import nn

import sparsewidgets as sw
from tests.tasks import tiny


def test_models_side_by_side_on_the_same_examples(tmp_path):
    tiny.saved("causal", tmp_path / "dense")
    data = tiny.sentences(40)
    plan = sw.plan(tmp_path / "dense", sw.Recipe(0.5), data=data)
    table = sw.compare({"dense": tmp_path / "dense", "plan": plan, "file": plan.save(tmp_path / "out")}, data=data)
    measured = plan.measure()
    assert table["metric"].tolist() == [measured.dense, measured, measured]
    assert (table.attrs["metric"], table["error"]["plan"]) == ("Perplexity", measured.error)
    assert table["nonzero"]["dense"] - table["nonzero"]["file"] == plan.pruned
    assert table["bytes"]["plan"] == (tmp_path / "out/model.safetensors").stat().st_size
    assert table["similarity"]["dense"] == pytest.approx(1)
    assert table["similarity"]["plan"] == table["similarity"]["file"] < 0.9
    assert (table["seconds"] > 0).all()


def test_what_was_not_measured_says_so():
    module, data = nn.Linear(4, 4), torch.randn(5, 4)
    plan = sw.plan(module, sw.Recipe(0.5), data=data)
    models = {"dense": module, "pruned": plan}
    assert sw.compare({"weights": module.state_dict()})[["metric", "similarity", "seconds"]].isna().all(axis=None)
    assert sw.compare(models, data=data)["metric"]["pruned"] == plan.measure()
    assert sw.compare(models, evaluate=lambda made: made.weight.count_nonzero())["metric"].tolist() == [16, 8]


def test_the_difference_by_layer():
    dense = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2))
    tuned = copy.deepcopy(dense).append(nn.Linear(2, 2, bias=False))
    tuned[0].weight.data[0] = 0
    tuned[1].weight.data *= 1.5
    table = sw.compare({"dense": dense, "tuned": tuned.state_dict()}, layers=True)
    lost = float(dense[0].weight.data[0].norm() / dense[0].weight.data.norm())
    assert table.loc["0.weight"].tolist() == pytest.approx([0, 0.25, 0.25, lost])
    assert table["distance"][["0.bias", "1.weight"]].tolist() == pytest.approx([0, 0.5])
    assert table.loc["2.weight"].isna().tolist() == [True, False, True, True]


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ([nn.Linear(2, 2)], {}, "map names to models"),
        ({"one": nn.Linear(2, 2)}, {"layers": True}, "two models"),
        ({"a": nn.Linear(2, 2), "b": nn.Linear(2, 3)}, {"data": torch.ones(1, 2)}, "shapes of the outputs"),
    ],
)
def test_bad_input_names_the_cause(sources, options, message):
    with pytest.raises(sw.Error, match=message):
        sw.compare(sources, **options)
