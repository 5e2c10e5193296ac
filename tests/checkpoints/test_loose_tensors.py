"""What a training script saves beside its state dicts."""

import pytest
import torch
from torch import nn

import sparsewidgets as sw

RESULTS = {
    "f1_per_epoch": torch.rand(300),
    "iou_per_class": torch.rand(30, 10),
    "bleu": {"train": torch.rand(9), "test": torch.rand(9, 2)},
    "rewards": [torch.rand(4), torch.rand(4)],
}


@pytest.mark.parametrize("as_saved", [lambda state: state, dict], ids=["as torch gives them", "plain dicts"])
def test_what_lies_loose_beside_state_dicts_is_left_out_whatever_its_name(tmp_path, as_saved):
    modules = nn.ModuleDict({"actor": nn.Sequential(nn.Linear(4, 3)), "critic": nn.Linear(4, 1)})
    torch.save({name: as_saved(each.state_dict()) for name, each in modules.items()} | RESULTS, tmp_path / "last.pt")
    model = sw.load(tmp_path / "last.pt")
    assert set(model.layers) == set(modules.state_dict())
    assert all(repr(name) in model.notes[0] for name in RESULTS)


def test_a_state_dict_that_is_named_like_a_result_and_a_loose_parameter_stay(tmp_path):
    modules = nn.ModuleDict({"encoder": nn.Linear(4, 3), "loss": nn.Linear(3, 2)})
    modules.register_parameter("prompt", nn.Parameter(torch.rand(5)))
    states = {name: each.state_dict() for name, each in modules.items()}
    torch.save(states | {"prompt": modules.prompt}, tmp_path / "last.pt")
    assert set(sw.load(tmp_path / "last.pt").layers) == set(modules.state_dict())


def test_a_tree_of_weights_keeps_its_vectors_but_not_the_curve_beside_it():
    tree = {"dense": {"kernel": torch.eye(3), "bias": torch.ones(3)}, "class_token": torch.ones(3)}
    model = sw.load({"encoder": tree, "decoder": tree | {"class_token": torch.ones(4)}, "f1": torch.rand(300)})
    assert {"encoder.class_token", "decoder.class_token", "encoder.dense.bias"} < set(model.layers)
    assert "f1" not in model.layers
