"""Scales for 4-bit levels whose values are whole numbers of a unit, so that int8 kernels can run them unchanged.

Each output has a unit, and each group of its inputs a whole multiple of that as its scale. The idea is QServe's (Lin
and others, "QServe: W4A8KV4 Quantization and System Co-design for Efficient LLM Serving").
"""

import torch
from torch import Tensor

#: The largest weight of an output, in units. It is the level −8 times a multiple of ±8.
REACH = 64
_MULTIPLES = (*range(1, 9), *range(-1, -9, -1))


def levels_of(units: Tensor, multiples: Tensor) -> Tensor:
    return (units / multiples).round_().clamp_(-8, 7)


def best_multiples(units: Tensor, costs: Tensor | None = None) -> Tensor:
    """For whole `units`, a group along the last axis, the multiple with the least squared error times `costs`."""
    multiples = torch.tensor(_MULTIPLES, dtype=torch.float32, device=units.device)
    possible = torch.arange(-REACH, REACH + 1, device=units.device)[:, None]
    errors = (levels_of(possible, multiples) * multiples - possible).square()
    places = units.int().add(REACH).flatten(0, -2)
    weights = None if costs is None else costs.expand_as(units).reshape(places.shape)
    sums = torch.nn.functional.embedding_bag(places, errors, mode="sum", per_sample_weights=weights)
    return multiples[sums.argmin(1)].view(units.shape[:-1])


def fitted(matrix: Tensor, costs: Tensor | None, group: int) -> Tensor:
    """The scales of a matrix of outputs × inputs. `costs` are by input."""
    place = matrix.abs().argmax(-1, keepdim=True)
    largest = matrix.gather(-1, place)
    unit = (largest.abs() / REACH).clamp_(min=torch.finfo().tiny)
    by_group = None if costs is None else costs.unflatten(-1, (-1, group))
    multiples = best_multiples((matrix / unit).round_().unflatten(-1, (-1, group)), by_group)
    # The largest weight stays whole, since the unit is later read from it.
    return multiples.scatter_(-1, place // group, torch.where(largest > 0, -8.0, 8.0)).mul_(unit)
