"""Runs that end early or lose their state, and copies of the weights that must keep the masks."""

import gc
import warnings

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import sparsewidgets as sw

INPUTS = torch.randn(16, 20, generator=torch.Generator().manual_seed(0))
RECIPE = sw.Recipe(0.8, schedule=sw.Schedule("linear", 2, 10))


def start(recipe=RECIPE, **options):
    module = nn.Linear(20, 20)
    optimizer = torch.optim.Adam(module.parameters(), 1e-2)
    return module, optimizer, sw.Pruner(module, recipe, optimizer, **options)


def train(module, optimizer, pruner, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.mse_loss(module(INPUTS), INPUTS).backward()
        optimizer.step()
        pruner.step()


@pytest.mark.parametrize("how", ["closed", "collected"])
def test_a_run_that_ends_before_its_schedule_warns(how):
    parts = list(start())
    train(*parts, 3)
    with pytest.warns(UserWarning, match="after 3 optimizer steps, at 10.0% sparsity.* 80.0% at step 10"):
        parts[2].close() if how == "closed" else (parts.clear(), gc.collect())


@pytest.mark.parametrize(("steps", "words"), [(6, "zeros that this Pruner does not hold"), (1, "starts again")])
def test_resuming_without_the_pruners_state_warns(steps, words):
    first = start()
    train(*first, steps)
    saved = [part.state_dict() for part in first]
    forgetful, careful = start(), start()
    for parts in (forgetful[:2], careful):
        for part, state in zip(parts, saved, strict=False):
            part.load_state_dict(state)
    with pytest.warns(UserWarning, match=words):
        train(*forgetful, 10)
    with warnings.catch_warnings(action="error"):
        train(*careful, 10 - steps)
        careful[2].close()
    train(*first, 10)


def test_a_run_whose_state_is_lost_can_jump_ahead():
    module, optimizer, pruner = start()
    assert (pruner.jump_to(6).sparsity, int((module.weight == 0).sum())) == (0.4, 160)
    with pytest.raises(sw.Error, match="step"):
        pruner.jump_to(5)
    train(module, optimizer, pruner, 4)
    assert pruner.statistics.sparsity == 0.8


@pytest.mark.parametrize("rewire", [None, sw.Rewire(every=2)])
def test_an_ema_copy_is_as_sparse_only_if_it_gets_the_masks(rewire):
    module, optimizer, pruner = start(rewire=rewire)
    plain, ema = (AveragedModel(module, multi_avg_fn=get_ema_multi_avg_fn(0.9)) for _ in range(2))
    for _ in range(13):
        optimizer.zero_grad()
        nn.functional.mse_loss(module(INPUTS), INPUTS).backward()
        optimizer.step()
        if pruner.step().updated:
            for name, mask in pruner.masks.items():
                ema.module.get_parameter(name).data.mul_(mask)
        ema.update_parameters(module)
        plain.update_parameters(module)
    assert torch.equal(ema.module.weight != 0, pruner.masks["weight"])
    assert (int((ema.module.weight == 0).sum()), int((plain.module.weight == 0).sum())) == (320, 0)
