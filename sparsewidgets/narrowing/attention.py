"""Finding attention in a forward pass, and the place of each head in the layers around it.

Each value that a linear layer makes carries the number of its output. Reshaping moves those numbers with the values, so
at attention's products they show where each head came from, however the layer is fused or laid out.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from ..model.layer import Layer
from ..model.model import Model
from ..model.resizing import argument_names, by_name
from ..numerics.arrays import Ints
from ..running.batches import Batch, tensors_in
from ..running.products import Operation, WeightFollower, intercepted
from ..running.training_mode import without_randomness

_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
_RESHAPES = ("view", "_unsafe_view", "_reshape_alias")
_MOVES = (
    *("t", "transpose", "permute", "expand", "squeeze", "unsqueeze", "select", "slice", "repeat"),
    *("split", "split_with_sizes", "unsafe_split", "unbind", "cat", "stack"),
)


class Places(NamedTuple):
    """Outputs of one layer."""

    layer: str
    outputs: Ints  # a row for each head of each sample


@dataclass(eq=False)
class Attention:
    """One use of attention. What the pass did not show is None."""

    query: Places
    key: Places
    lengths: tuple[int, int]  # of the queries and of the keys
    value: Places | None = None
    gate: Places | None = None  # by which its result is multiplied, as in Qwen3.5
    #: For each layer that reads the result, the row of `query` that each of its inputs comes from.
    readers: dict[str, Ints] = field(default_factory=dict)


@dataclass(frozen=True)
class Found:
    attentions: list[Attention]
    #: By module, the shapes of its float arguments after the first.
    arguments: Mapping[str, Mapping[str, torch.Size]]


def find_attention(model: Model, module: nn.Module, batch: Batch) -> Found:
    """The module is a stand-in of the model."""
    arguments = defaultdict[str, dict[str, torch.Size]](dict)

    def note(name: str, part: nn.Module, args: Any, kwargs: Any) -> None:
        others = list(by_name(argument_names(part), args, kwargs).items())[1:]
        arguments[name] |= {own: each.shape for own, each in others if _is_float(each)}

    for name, part in module.named_modules():
        if part._modules:
            part.register_forward_pre_hook(partial(note, name), with_kwargs=True)
    linear = {name: layer for name, layer in model.layers.items() if layer.kind == "linear" and len(layer.shape) == 2}
    weights = {name: each for name, each in module.named_parameters(remove_duplicate=False) if name in linear}
    follower = _HeadFollower(linear, WeightFollower(weights))
    intercepted(module, batch, follower)
    return Found(follower.attentions, arguments)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and not value.is_nested


class _Origin(NamedTuple):
    source: str | Attention  # the layer or the attention that made a tensor
    numbers: Tensor  # of the tensor's shape: each value's output of that layer, or its row of that attention


class _HeadFollower:
    def __init__(self, linear: Mapping[str, Layer], weights: WeightFollower) -> None:
        self.attentions: list[Attention] = []
        self._linear, self._weights = linear, weights
        self._origins, self._scores = WeakIdKeyDictionary(), WeakIdKeyDictionary()

    def __call__(self, operation: Operation) -> Any:
        result = without_randomness(operation)
        given, made = list(tensors_in([*operation.args, *operation.kwargs.values()])), list(tensors_in(result))
        if not made or any(each.is_nested for each in (*given, *made)) or not made[0].numel():
            return result
        if torch.Tag.inplace_view in operation.func.tags:  # its old shape is gone
            self._origins.pop(made[0], None)
        elif operation.name in _PRODUCTS:
            self._product(operation.args[-2], operation.args[-1], made[0])
        elif operation.name.startswith("_scaled_dot_product"):
            query, key, value = given[:3]
            if attention := self._begin(self._places(query), self._places(key, query), query.shape[-2], key.shape[-2]):
                self._end(attention, self._places(value, query), made[0])
        elif scored := next((self._scores[each] for each in given if each in self._scores), None):
            self._scores.update(dict.fromkeys(made, scored))
        else:
            self._weights.follow(operation.func, operation.args, operation.kwargs, result)
            self._hand_on(operation, given, made)
        return result

    def _product(self, left: Tensor, right: Tensor, result: Tensor) -> None:
        if weights := self._weights.get(right):
            name, *others = weights.sizes
            layout = self._linear[name].layout
            if not others and right.shape[-2:] == (layout.inputs, layout.outputs):
                self._origins[result] = _Origin(name, torch.arange(layout.outputs, device="cpu").expand(result.shape))
                if left in self._origins and isinstance(attention := self._origins[left].source, Attention):
                    attention.readers[name] = self._origins[left].numbers[(0,) * (left.ndim - 1)].numpy().copy()
        elif left in self._scores:
            self._end(self._scores[left], self._places(right), result)
        elif attention := self._begin(self._places(left), self._places(right, axis=-1), *result.shape[-2:]):
            self._scores[result] = attention

    def _begin(self, query: Places | None, key: Places | None, queries: int, keys: int) -> Attention | None:
        if query is None or key is None or query.outputs.shape != key.outputs.shape:
            return None
        self.attentions.append(Attention(query, key, (queries, keys)))
        return self.attentions[-1]

    def _end(self, attention: Attention, value: Places | None, result: Tensor) -> None:
        if value is not None and len(value.outputs) == len(attention.query.outputs):
            attention.value = value
            rows = torch.arange(len(value.outputs), device="cpu").view(*result.shape[:-2], 1, 1)
            self._origins[result] = _Origin(attention, rows.expand(result.shape))

    def _places(self, tensor: Tensor, query: Tensor | None = None, axis: int = -2) -> Places | None:
        """Those of the last token, which lies along `axis`. A grouped key or value is repeated for its queries."""
        origin = self._origins.get(tensor)
        if origin is None or not isinstance(origin.source, str) or tensor.ndim < 3:
            return None
        numbers = origin.numbers.select(axis, -1)
        if query is not None:
            numbers = numbers.repeat_interleave(query.shape[-3] // tensor.shape[-3], -2)
        return Places(origin.source, np.sort(numbers.flatten(0, -2).numpy()))

    def _hand_on(self, operation: Operation, given: list[Tensor], made: list[Tensor]) -> None:
        """Any operation but a move is taken to leave values in their places. The trial shows where that is wrong."""
        known = [self._origins[each] for each in given if each in self._origins]
        if not known:
            return
        source = known[0].source
        if operation.name in _RESHAPES and given[0].numel() == made[0].numel():
            self._origins[made[0]] = _Origin(source, known[0].numbers.reshape(made[0].shape))
        elif operation.name not in _MOVES:
            alike = (each for each in known if each.numbers.shape == made[0].shape)
            if first := min(alike, key=lambda each: isinstance(each.source, str), default=None):
                self._origins[made[0]] = first
                _note_gate(operation, first, known)
        elif len(known) == sum(each.numel() > 0 for each in given) and all(each.source == source for each in known):
            args, kwargs = tree_map_only(Tensor, self._numbers, (operation.args, operation.kwargs))
            for tensor, numbers in zip(made, tensors_in(operation.func(*args, **kwargs)), strict=True):
                self._origins[tensor] = _Origin(source, numbers)

    def _numbers(self, tensor: Tensor) -> Tensor:
        """A cache begins as an empty tensor, which has none."""
        origin: _Origin | None = self._origins.get(tensor)
        return torch.empty(tensor.shape, dtype=torch.long, device="cpu") if origin is None else origin.numbers


def _note_gate(operation: Operation, result: _Origin, factors: list[_Origin]) -> None:
    attention = result.source
    for source, numbers in factors if operation.name.strip("_") == "mul" else ():
        if isinstance(attention, Attention) and isinstance(source, str):
            pairs = torch.stack(torch.broadcast_tensors(result.numbers, numbers), -1).flatten(0, -2)
            rows, outputs = np.unique(pairs.numpy(), axis=0).T
            if len(set(np.bincount(rows, minlength=len(attention.query.outputs)))) == 1:
                attention.gate = Places(source, outputs.reshape(len(attention.query.outputs), -1))
