"""Passes of a stand-in as in training, and passes without randomness that leave the user's random state alone."""

from typing import Any

import torch
from torch import nn

from .batches import blaming
from .products import Operation


def as_in_training(module: nn.Module) -> nn.Module:
    """BatchNorm keeps its statistics, since a batch of one sample has none."""
    with blaming("The model's train"):
        module.train()
    for part in module.modules():
        if isinstance(part, nn.modules.batchnorm._NormBase):
            part.eval()
    return module


def _is_random(operation: Operation) -> bool:
    """Attention and recurrent kernels are tagged so too, for a dropout that they draw only on a GPU."""
    return torch.Tag.nondeterministic_seeded in operation.func.tags and "_for_cpu" not in operation.name


def without_randomness(operation: Operation) -> Any:
    """A handler under which each draw is a one, so that dropout and stochastic depth keep everything."""
    name, args = operation.name, operation.args
    if not _is_random(operation):
        return operation.run()
    if name == "native_dropout":
        return args[0].clone(), torch.ones_like(args[0], dtype=torch.bool)
    if name in ("bernoulli_", "uniform_", "normal_"):
        return args[0].fill_(1)
    if name in ("bernoulli", "rand_like", "randn_like"):
        return torch.ones_like(args[0], dtype=operation.kwargs.get("dtype"))
    if name in ("rand", "randn"):
        return torch.ones(args[0], dtype=operation.kwargs.get("dtype"), device=operation.kwargs.get("device"))
    with torch.random.fork_rng({each.device for each in args if isinstance(each, torch.Tensor) and each.is_cuda}):
        return operation.run()
