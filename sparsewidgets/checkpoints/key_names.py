"""A state dict's keys as the live module's names: without wrappers, and with reparametrised weights made whole."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import torch

from ..model.reparametrised import masked
from ..model.weight_norm import lengths
from .stored import Stored

_PARAMETRISED = re.compile(r"(.*\.|)parametrizations\.(\w+)\.original0?")


def plain_names(tensors: Mapping[str, Stored], notes: list[str]) -> dict[str, Stored]:
    names = _unwrapped(tensors)
    if len(set(names)) < len(names):
        names = list(tensors)
    if names != list(tensors):
        notes.append("The prefixes that DataParallel or torch.compile add to names were removed.")
    return _resolved(dict(zip(names, tensors.values(), strict=True)), notes)


def _unwrapped(keys: Iterable[str]) -> list[str]:
    """A part named `module` is a wrapper's only where it has no siblings."""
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


def _resolved(tensors: dict[str, Stored], notes: list[str]) -> dict[str, Stored]:
    made: dict[str, tuple[str, Stored]] = {}
    used: set[str] = set()
    for key in tensors:
        for name, keys, combine in _readings(key):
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
    found: dict[str, Stored] = {}
    for key, value in tensors.items():
        found.update(pair for pair in (before_bias.get(key), made.get(key)) if pair)
        if key not in used:
            found[key] = value
    return found


def _readings(key: str) -> list[tuple[str, tuple[str, ...], Callable[..., Stored | None]]]:
    """What a key may be the first part of: the plain name, the keys of all parts, and how they combine."""
    if key.endswith("_orig"):
        name = key.removesuffix("_orig")
        return [(name, (key, f"{name}_mask"), _pruned), (name, (key, f"{name}_u", f"{name}_v"), _spectral_norm)]
    if key.endswith("_g"):
        return [(key[:-2], (key, key[:-1] + "v"), _weight_norm)]
    if "parametrizations" not in key or not (match := _PARAMETRISED.fullmatch(key)):
        return []
    name, chain = match[1] + match[2], key.rpartition(".")[0]
    if key.endswith("0"):
        return [(name, (key, f"{chain}.original1"), _weight_norm)]
    return [
        (name, (key, f"{chain}.0._u", f"{chain}.0._v"), _spectral_norm),
        (name, (key, f"{chain}.0.mask"), _pruned),
        (name, (key,), _as_stored),
    ]


def _as_stored(original: Stored) -> Stored:
    return original


def _pruned(original: Stored, mask: Stored) -> Stored | None:
    if mask.shape != original.shape:
        return None
    return replace(original, fetch=lambda: masked(original.fetch(), mask.fetch()), computed=True)


def _weight_norm(length: Stored, direction: Stored) -> Stored | None:
    sides = [(own, other) for own, other in zip(length.shape, direction.shape, strict=False) if own != 1]
    if len(length.shape) not in (0, len(direction.shape)) or len(sides) > 1 or any(a != b for a, b in sides):
        return None
    if len(direction.shape) < 2 or not direction.dtype.is_floating_point:
        return None

    def fetch() -> torch.Tensor:
        values = direction.fetch()
        norms = lengths(values, length.shape)
        return (values * (length.fetch() / norms).masked_fill(norms == 0, 0)).to(direction.dtype)

    return replace(direction, fetch=fetch, computed=True, weight_norm=(length, direction))


def _spectral_norm(original: Stored, left: Stored, right: Stored) -> Stored | None:
    # Transposed convolutions are normalised along their second axis.
    axis = next((axis for axis, side in enumerate(original.shape[:2]) if (side,) == left.shape), None)
    if axis is None or (torch.Size(original.shape).numel(),) != tuple(left.shape[0] * side for side in right.shape):
        return None

    def fetch() -> torch.Tensor:
        values = original.fetch()
        return values / torch.dot(left.fetch(), values.movedim(axis, 0).reshape(left.shape[0], -1) @ right.fetch())

    return replace(original, fetch=fetch, computed=True)
