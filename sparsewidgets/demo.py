"""A small CNN and its data, for trying things out without a network or a GPU.

The images are the 8 × 8 handwritten digits that ship with scikit-learn (E. Alpaydin and C. Kaynak, UCI Machine Learning
Repository).
"""

import copy
import functools
from collections import OrderedDict
from typing import Literal

import torch
from torch import nn

from . import checks, progress

__all__ = ["accuracy", "data", "model"]

_TRAINING_IMAGES = 1300
_STEPS = 400
_BATCH = 64


class DigitsCNN(nn.Sequential):
    """Two convolutions and two linear layers."""


def model(*, trained: bool = True, seed: int = 0) -> nn.Module:
    """Make the demo CNN.

    Args:
        trained: Whether it has learnt the digits. That takes a few seconds, once per seed and process.
        seed: For its first weights and the order of its batches.

    Returns:
        A new module in eval mode.

    Example:
        >>> sw.demo.model(trained=False).fc2
        Linear(in_features=64, out_features=10, bias=True)
    """
    seed = checks.whole("seed", seed)
    with torch.inference_mode(False), torch.device("cpu"):
        return copy.deepcopy(_trained(seed)) if trained else _untrained(seed).eval()


def data(split: Literal["train", "test"] = "train") -> tuple[torch.Tensor, torch.Tensor]:
    """Give the demo's images and their digits.

    Args:
        split: "train" or "test". The test images are never trained on.

    Returns:
        Images with values from 0 to 1, and the digit that each shows.

    Example:
        >>> images, digits = sw.demo.data("test")
        >>> tuple(images.shape)
        (497, 1, 8, 8)
    """
    training = checks.choice("split", split, ("train", "test")) == "train"
    part = slice(_TRAINING_IMAGES) if training else slice(_TRAINING_IMAGES, None)
    images, digits = _shuffled_digits()
    return images[part].clone(), digits[part].clone()


def accuracy(module: nn.Module) -> float:
    """Test a module on the demo's unseen digits.

    Args:
        module: It is run in eval mode, and left in the modes that it had.

    Returns:
        The share of the test images that it gets right.

    Example:
        >>> sw.demo.accuracy(sw.demo.model()) > 0.95
        True
    """
    images, digits = data("test")
    modes = {part: part.training for part in module.modules()}
    try:
        with torch.no_grad():
            scores = module.eval()(images.to(next(module.parameters(), images)))
    finally:
        for part, training in modes.items():
            part.training = training
    return int((scores.argmax(1).cpu() == digits).sum()) / len(digits)


@functools.cache
def _shuffled_digits() -> tuple[torch.Tensor, torch.Tensor]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    order = torch.randperm(len(digits.target), generator=torch.Generator().manual_seed(0), device="cpu")
    return torch.from_numpy(digits.images / 16).float()[order, None], torch.from_numpy(digits.target).long()[order]


def _untrained(seed: int) -> nn.Module:
    # Built without values and filled from a private generator: the global random state is the user's.
    with torch.device("meta"):
        parts = OrderedDict[str, nn.Module](
            conv1=nn.Conv2d(1, 16, 3, padding=1),
            relu1=nn.ReLU(),
            conv2=nn.Conv2d(16, 32, 3, padding=1),
            relu2=nn.ReLU(),
            pool=nn.MaxPool2d(2),
            flatten=nn.Flatten(),
            fc1=nn.Linear(512, 64),
            relu3=nn.ReLU(),
            fc2=nn.Linear(64, 10),
        )
    network = DigitsCNN(parts).float().to_empty(device="cpu")
    generator = torch.Generator().manual_seed(seed)
    for part in network:
        if isinstance(part, nn.Conv2d | nn.Linear):
            bound = part.weight[0].numel() ** -0.5
            for parameter in part.parameters():
                nn.init.uniform_(parameter, -bound, bound, generator)
    return network


@functools.cache
def _trained(seed: int) -> nn.Module:
    network = _untrained(seed)
    images, digits = data()
    generator = torch.Generator().manual_seed(seed)
    optimizer = torch.optim.Adam(network.parameters())
    with torch.enable_grad():
        for step in range(_STEPS):
            progress.report("Training the demo model", step / _STEPS)
            optimizer.param_groups[0]["lr"] = 6e-3 * min(1, 2 * (1 - step / _STEPS))
            batch = torch.randint(len(digits), (_BATCH,), generator=generator)
            nn.functional.cross_entropy(network(images[batch]), digits[batch]).backward()
            optimizer.step()
            optimizer.zero_grad()
    return network.eval()
