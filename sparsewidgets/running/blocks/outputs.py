"""What a block returned, in a form that can be returned again without running it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from ...numerics import devices
from .operations import blank, is_plain

_SAMPLED_VALUES = 256


@dataclass(frozen=True)
class _PassedOn:
    """An argument that came back unchanged, as T5's position bias does from every block."""

    place: int


@dataclass(frozen=True)
class _Dropped:
    blank: torch.Tensor


class Output:
    def __init__(self, forward: Callable[..., Any], args: Any, kwargs: Any) -> None:
        """Runs the block. `value` is the result itself, until it is taken."""
        given = tree_leaves((args, kwargs))
        before = {id(each): (place, _version(each)) for place, each in enumerate(given) if is_plain(each)}
        self.value = forward(*args, **kwargs)
        self._leaves, self._structure = tree_flatten(self.value)
        for index, leaf in enumerate(self._leaves):
            place, version = before.get(id(leaf), (0, None))
            if version is not None and version == _version(leaf):
                self._leaves[index] = _PassedOn(place)

    def take(self) -> Any:
        value, self.value = self.value, None
        return value

    @property
    def tensors(self) -> dict[int, torch.Tensor]:
        """The tensors that the block made and that are still held, by their place in the output."""
        return {index: leaf for index, leaf in enumerate(self._leaves) if is_plain(leaf)}

    def drop(self, index: int) -> None:
        leaf = self._leaves[index]
        self._leaves[index] = _Dropped(blank(leaf.shape, leaf.dtype, leaf.device))

    def replay(self, args: Any, kwargs: Any) -> Any:
        def again(leaf: Any) -> Any:
            if isinstance(leaf, _PassedOn):
                return tree_leaves((args, kwargs))[leaf.place]
            # The next block may work in place.
            return leaf.blank if isinstance(leaf, _Dropped) else leaf.clone() if is_plain(leaf) else leaf

        return tree_unflatten(list(map(again, self._leaves)), self._structure)


def _version(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def sample(value: Any) -> torch.Tensor:
    """A few values of each float tensor in it: enough to tell whether two runs gave the same."""
    flat = [leaf.reshape(-1) for leaf in tree_leaves(value) if is_plain(leaf) and leaf.is_floating_point()]
    # An odd step does not keep to one channel.
    picked = [devices.for_work(each[:: len(each) // _SAMPLED_VALUES | 1].float()).cpu() for each in flat]
    return torch.cat([torch.zeros(0, dtype=torch.float32, device="cpu"), *picked]).nan_to_num(0, 0, 0)
