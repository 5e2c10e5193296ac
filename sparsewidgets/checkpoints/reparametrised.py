"""A weight from the parts that torch's pruning, weight norm and spectral norm leave in a state dict.

Each function returns None if the shapes of its parts show that they are something else.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from ..model.layer import ALL_ROWS, Fetch
from ..model.reparametrised import masked
from ..model.weight_norm import lengths
from .checkpoint import CheckpointTensor, InMemory
from .once import Once

Factor = Callable[[], torch.Tensor]


def pruned(original: CheckpointTensor, mask: CheckpointTensor) -> CheckpointTensor | None:
    if mask.shape != original.shape:
        return None
    return replace(original, fetch=_Masked(original.fetch, mask.fetch), computed=original.computed or mask.computed)


def weight_norm(length: CheckpointTensor, direction: CheckpointTensor) -> CheckpointTensor | None:
    sides = [(own, other) for own, other in zip(length.shape, direction.shape, strict=False) if own != 1]
    if len(length.shape) not in (0, len(direction.shape)) or len(sides) > 1 or any(a != b for a, b in sides):
        return None
    if len(direction.shape) < 2 or not direction.dtype.is_floating_point:
        return None
    whole = _normalised(direction, _Multiplied, partial(_length_over_norm, length.fetch, direction.fetch))
    return replace(whole, weight_norm=(length, direction))


def spectral_norm(
    original: CheckpointTensor, left: CheckpointTensor, right: CheckpointTensor
) -> CheckpointTensor | None:
    # Transposed convolutions are normalised along their second axis.
    axis = next((axis for axis, side in enumerate(original.shape[:2]) if (side,) == left.shape), None)
    if axis is None or (math.prod(original.shape),) != tuple(left.shape[0] * side for side in right.shape):
        return None
    return _normalised(original, _Divided, partial(_singular_value, original.fetch, left.fetch, right.fetch, axis))


def _normalised(values: CheckpointTensor, apply: Callable[[Fetch, Factor], Fetch], factor: Factor) -> CheckpointTensor:
    """The factor takes all the values. A file's is found once, but a state dict can change between two reads."""
    if isinstance(values.fetch, InMemory):
        return replace(values, fetch=apply(values.fetch, factor), computed=True)
    return replace(values, fetch=apply(values.fetch, Once(factor)))


def _length_over_norm(length: Fetch, direction: Fetch) -> torch.Tensor:
    wanted = length()
    norms = lengths(direction(), tuple(wanted.shape))
    return (wanted / norms).masked_fill(norms == 0, 0)


def _singular_value(original: Fetch, left: Fetch, right: Fetch, axis: int) -> torch.Tensor:
    outputs = left()
    return torch.dot(outputs, original().movedim(axis, 0).reshape(len(outputs), -1) @ right())


class _Masked(NamedTuple):
    original: Fetch
    mask: Fetch

    def __call__(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        return masked(self.original(rows), self.mask(rows))


class _Multiplied(NamedTuple):
    direction: Fetch
    factor: Factor

    def __call__(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        factor, values = self.factor(), self.direction(rows)
        return (values * (factor[rows] if factor.ndim and len(factor) > 1 else factor)).to(values.dtype)


class _Divided(NamedTuple):
    original: Fetch
    divisor: Factor

    def __call__(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        return self.original(rows) / self.divisor()
