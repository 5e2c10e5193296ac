"""The ranking from a sample, against the exact one."""

import numpy as np
import pytest
import torch
from torch import nn

import sparsewidgets as sw
from sparsewidgets.analysis.calibration import Calibration
from sparsewidgets.model import limits
from sparsewidgets.pruning import estimate
from sparsewidgets.pruning.estimate import EstimatedRanking, can_estimate
from sparsewidgets.tasks.task import Task

from .reference import Conv1D, linears


@pytest.fixture(scope="module")
def module():
    """As in trained models, rows and columns differ in scale."""
    torch.manual_seed(0)
    scaled = [
        torch.randn(700, 800) * (torch.randn(700, 1) * 0.2).exp() * (torch.randn(800) * 0.2).exp() * scale
        for scale in (1, 1.5, 0.7)
    ]
    return nn.Sequential(*linears(*scaled[:2], torch.randn(8, 8)), Conv1D(scaled[2]))


def estimated(module, recipe):
    return EstimatedRanking(Calibration(sw.load(module), Task()), recipe)


@pytest.mark.parametrize(
    "method",
    [
        {"allocation": "global"},
        {"allocation": "lamp"},
        {"allocation": "global", "pattern": "2:4"},
        {"allocation": "global", "score": "random"},
    ],
    ids=str,
)
def test_each_layers_sparsity_is_within_a_point_at_every_stop(module, method, monkeypatch):
    monkeypatch.setattr("sparsewidgets.pruning.estimate.SECONDS", np.inf)
    recipe = sw.Recipe(0.5, exclude="2.*", **method)
    exact, estimate = sw.plan(module, recipe).ranking, estimated(module, recipe)
    errors = abs(estimate.table - exact.table) / exact.sizes[:, None]
    assert 0 < errors.max() < 0.01
    assert (np.diff(estimate.table) >= 0).all()
    assert np.array_equal(estimated(module, recipe).table, estimate.table)


@pytest.mark.parametrize("method", [{}, {"allocation": "erk"}, {"pattern": "block:4x4"}], ids=str)
def test_counts_that_follow_from_the_shapes_are_exact_at_once(module, method):
    recipe = sw.Recipe(0.5, **method)
    assert np.array_equal(estimated(module, recipe).table, sw.plan(module, recipe).ranking.table)


def test_a_slow_disk_gets_a_smaller_sample_of_rows(module, monkeypatch):
    orders = sw.plan(module, sw.Recipe()).ranking.orders
    monkeypatch.setattr("sparsewidgets.pruning.estimate.SECONDS", 0)
    rows = [layer.shape[0] for layer in estimate.samples([orders[0]] * 30 + [orders[2]])]
    assert (rows[0], rows[-2], rows[-1]) == (700, 16, 8)


def test_only_a_large_model_under_a_method_without_data_is_estimated(module, monkeypatch):
    model = sw.load(module)
    assert not can_estimate(model, sw.Recipe())
    monkeypatch.setattr(limits, "MAX_READ_AT_ONCE", 1000)
    assert can_estimate(model, sw.Recipe())
    for method in ({"score": "wanda"}, {"pattern": "width"}):
        assert not can_estimate(model, sw.Recipe(**method))
