"""A state dict's keys as the live module's names: without wrappers, and with reparametrised weights made whole."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from ..model.layer import ALL_ROWS, Fetch
from ..model.reparametrised import lengths, masked
from ..turns import lazily
from .checkpoint import CheckpointTensor, InMemory

_PARAMETRISED = re.compile(r"(.*\.|)parametrizations\.(\w+)\.original0?")


def plain_names(tensors: Mapping[str, CheckpointTensor], notes: list[str]) -> dict[str, CheckpointTensor]:
    names = _unwrapped(tensors)
    if len(set(names)) < len(names):
        names = list(tensors)
    if names != list(tensors):
        notes.append("The prefixes that DataParallel or torch.compile add to names were removed.")
    return _resolved(dict(zip(names, tensors.values(), strict=True)), notes)


def _unwrapped(keys: Iterable[str]) -> list[str]:
    """A part named `module` comes from a wrapper only if it has no siblings."""
    paths = [tuple(part for part in key.split(".") if part != "_orig_mod") for key in keys]
    if not any("module" in path for path in paths):
        return [".".join(path) for path in paths]
    below: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for path in paths:
        for depth, part in enumerate(path):
            below[path[:depth]].add(part)
    return [
        ".".join([*(part for depth, part in enumerate(path[:-1]) if below[path[:depth]] != {"module"}), *path[-1:]])
        for path in paths
    ]


def _resolved(tensors: dict[str, CheckpointTensor], notes: list[str]) -> dict[str, CheckpointTensor]:
    made: dict[str, tuple[str, CheckpointTensor]] = {}
    used: set[str] = set()
    for key in tensors:
        for name, keys, combine in _reparametrisations(key):
            parts = [tensors[each] for each in keys if each in tensors]
            if name in tensors or len(parts) < len(keys) or any(part.unreadable for part in parts):
                continue
            if whole := combine(*parts):
                made[key] = name, replace(whole, key=name)
                used.update(keys)
                if combine is _as_stored:
                    notes.append(
                        f"{name!r} has a parametrisation that is not in the file. Its stored values are shown."
                    )
                break
    # Reparametrising moves a weight behind its bias. Ties follow layer order, so it goes back in front.
    before_bias = {name.removesuffix("weight") + "bias": (name, whole) for name, whole in made.values()}
    found: dict[str, CheckpointTensor] = {}
    for key, value in tensors.items():
        found.update(pair for pair in (before_bias.get(key), made.get(key)) if pair)
        if key not in used:
            found[key] = value
    return found


def _reparametrisations(key: str) -> list[tuple[str, tuple[str, ...], Callable[..., CheckpointTensor | None]]]:
    """The weights that a key may be the first part of: each one's name, the keys of its parts, and how they combine.

    Each way to combine them returns None if the shapes of the parts show that they are something else.
    """
    if key.endswith("_orig"):
        name = key.removesuffix("_orig")
        return [(name, (key, f"{name}_mask"), pruned), (name, (key, f"{name}_u", f"{name}_v"), spectral_norm)]
    if key.endswith("_g"):
        return [(key[:-2], (key, key[:-1] + "v"), weight_norm)]
    if "parametrizations" not in key or not (match := _PARAMETRISED.fullmatch(key)):
        return []
    name, chain = match[1] + match[2], key.rpartition(".")[0]
    if key.endswith("0"):
        return [(name, (key, f"{chain}.original1"), weight_norm)]
    return [
        (name, (key, f"{chain}.0._u", f"{chain}.0._v"), spectral_norm),
        (name, (key, f"{chain}.0.mask"), pruned),
        (name, (key,), _as_stored),
    ]


def _as_stored(original: CheckpointTensor) -> CheckpointTensor:
    return original


def natural(name: str) -> list[Any]:
    """Puts layer 2 before layer 10, and a weight before its bias: safetensors does not keep the model's order."""
    parts = re.split(r"(\d+)", re.sub(r"(?<![^.])weight$", "\0", name))
    return [(len(part), part) if index % 2 else part for index, part in enumerate(parts)]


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
    return replace(values, fetch=apply(values.fetch, lazily(factor)))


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
