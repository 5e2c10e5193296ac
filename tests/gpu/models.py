"""Tiny models as files, which is what gets a GPU by default, and what it takes to compare two devices."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import sparsewidgets as sw
from sparsewidgets.model import placing
from sparsewidgets.numerics import devices
from tests.sweep.families import FAMILIES
from tests.targets import language_models

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)


def saved(family, folder):
    """The folder, and a few batches for it."""
    if family == "writer":  # it has a tokenizer
        language_models.saved(folder / family, "llama")
        return folder / family, [{"input_ids": torch.randint(3, 200, (6, 12))} for _ in range(2)]
    own = FAMILIES[family]
    if family in ("llama", "bert"):  # they are used most, and the imitation is slow
        own = replace(own, settings=own.settings | {"num_hidden_layers": 2, "intermediate_size": 32})
    own.build().save_pretrained(folder / family)
    return folder / family, [own.inputs() for _ in range(2)]


def convolutional():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Flatten()]
    data = [(torch.randn(32, 3, 6, 6), torch.arange(32) % 4) for _ in range(3)]
    return nn.Sequential(*layers, nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 4)).eval(), data


def leave_room_for_blocks_only(source, monkeypatch):
    by_blocks, _ = placing.bytes_needed(sw.load(source).layers.values())
    monkeypatch.setattr(devices, "free_bytes", lambda gpu: by_blocks)


def assert_alike(found, expected):
    """Two plans. A GPU adds in another order, so a near tie may fall the other way, and a repair with it."""
    assert found.parameters_kept == pytest.approx(expected.parameters_kept, rel=0.02)
    same = torch.cat([(found.mask(name).cpu() == expected.mask(name)).flatten() for name in expected.masked_layers])
    assert same.float().mean() > 0.95
    assert found.measure() == pytest.approx(expected.measure(), abs=0.02)
