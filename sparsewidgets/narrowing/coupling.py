"""Following channels through a forward pass.

Every position along an axis of a parameter has a number. An operation hands those numbers on to its result, and where
it lines two axes up, as a sum or a matrix product does, their numbers are coupled. An operation without a rule here
fixes the channels that it is given.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..numerics.arrays import Ints
from ..running.batches import tensors_in
from ..running.products import CONVOLUTIONS, Operation
from ..running.training_mode import without_randomness

OUTPUTS = "it makes the model's outputs"
RESIDUAL = "it writes to the residual stream"
RESHAPED = "its channels are split into heads, or reshaped"
NORMALISED = "its channels are normalised or summed together"
FIXED = "its channels meet an input or a constant"
UNNUMBERED = -1  # in a concatenation, the channels of an input

Axis = Ints | None  # the numbers along it
Axes = tuple[Axis, ...]
Rule = Callable[[Operation, list[Tensor], list[Tensor]], Sequence[Axes]]  # from its arguments and results

_ELEMENTWISE = {
    *("_to_copy", "alias", "clone", "copy", "detach", "expand", "lift_fresh", "native_dropout", "_prelu_kernel"),
    *("celu", "elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "log_sigmoid_forward", "mish"),
    *("masked_fill", "relu", "silu", "softplus", "threshold", "where", "empty_like", "ones_like", "zeros_like"),
    *("bernoulli", "uniform", "normal", "rand_like", "randn_like"),
}
_VIEWS = ("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze")
_REDUCTIONS = ("mean", "sum", "amax", "amin", "max", "min", "var", "std", "linalg_vector_norm", "select", "unbind")
_SPATIAL = re.compile(r"(?:pool|upsample_[a-z]+|_pad)(\d)d")


class ChannelFollower:
    """It handles one module's passes. `stored` has its parameters and buffers, `makers` their output axes."""

    def __init__(self, stored: Mapping[str, Tensor], makers: Mapping[str, int]) -> None:
        #: The numbers of each stored axis, in the order of first use.
        self.numbered: dict[tuple[str, int], Ints] = {}
        self.couples: list[tuple[Ints, Ints]] = []
        self.fixed: list[tuple[Ints, str]] = []
        self.count = 0
        self._names = WeakIdKeyDictionary({tensor: name for name, tensor in reversed(list(stored.items()))})
        self._makers, self._made = makers, list[tuple[int, int]]()
        self._axes, self._weights = WeakIdKeyDictionary(), WeakIdKeyDictionary()

    def __call__(self, operation: Operation) -> Any:
        given = list(tensors_in([*operation.args, *operation.kwargs.values()]))
        before = [self.axes(tensor) for tensor in given]
        result = without_randomness(operation)
        made = list(tensors_in(result))
        if any(axis is not None for axes in before for axis in axes) and not operation.name.startswith("new_"):
            found = self._rule(operation)(operation, given, made)
            for tensor, axes in zip(made, found, strict=False):
                self._axes[tensor] = axes
            if all(tensor in self._weights for tensor in given):
                self._weights.update(dict.fromkeys(made, True))
        return result

    def axes(self, tensor: Tensor) -> Axes:
        if tensor not in self._axes and (name := self._names.get(tensor)):
            self._axes[tensor] = tuple(self._number(name, axis, size) for axis, size in enumerate(tensor.shape))
            self._weights[tensor] = True
        found: Axes = self._axes.get(tensor, (None,) * tensor.ndim)
        return found

    def fix(self, axes: Iterable[Axis], reason: str) -> None:
        self.fixed += [(axis, reason) for axis in axes if axis is not None]

    def _number(self, name: str, axis: int, size: int) -> Axis:
        if size < 2:
            return None
        numbers = self.numbered[name, axis] = np.arange(self.count, self.count + size)
        if self._makers.get(name) == axis:
            self._made.append((self.count, self.count + size))
        self.count += size
        return numbers

    def _is_made(self, axis: Ints) -> bool:
        highest = axis.max()
        return any(start <= highest < end for start, end in reversed(self._made))

    def _couple(self, *lined_up: Axis, are_added: bool = False) -> Axis:
        """Returns the numbers that go on. Those of a layer's outputs are preferred to those of a bias or a scale."""
        known = [axis for axis in lined_up if axis is not None]
        if len(known) < len(lined_up):
            self.fix(known, FIXED)
        others = [axis for axis in known[1:] if axis is not known[0] and not np.array_equal(axis, known[0])]
        if not others:
            return next(iter(known), None)
        self.couples += [(known[0], axis) for axis in others]
        made = [axis for axis in (known[0], *others) if self._is_made(axis)]
        if are_added and len(made) > 1:
            self.fix(made, RESIDUAL)
        return (made or known)[0]

    @cached_property
    def _named_rules(self) -> dict[str, Rule]:
        return {
            **dict.fromkeys(("mm", "bmm", "addmm", "baddbmm"), self._product),
            **dict.fromkeys(CONVOLUTIONS, self._convolution),
            **dict.fromkeys(_VIEWS, self._view),
            **dict.fromkeys(("t", "transpose", "permute"), self._permutation),
            **dict.fromkeys(("split", "split_with_sizes", "unsafe_split", "slice", "glu"), self._pieces),
            **dict.fromkeys(("_softmax", "_log_softmax", "native_layer_norm"), self._normalisation),
            **dict.fromkeys(_REDUCTIONS, self._reduction),
            "cat": self._concatenation,
            "embedding": self._embedding,
        }

    def _rule(self, operation: Operation) -> Rule:
        name = operation.name.removesuffix("_")
        if torch.Tag.inplace_view in operation.func.tags:  # its old shape is gone
            return self._other
        if name in self._named_rules:
            return self._named_rules[name]
        if "batch_norm" in name:
            return self._batch_norm
        if name == "constant_pad_nd" or _SPATIAL.search(name):
            return self._spatial
        return self._elementwise if name in _ELEMENTWISE or torch.Tag.pointwise in operation.func.tags else self._other

    def _other(self, operation: Operation, given: list[Tensor], made: list[Tensor]) -> Sequence[Axes]:
        reason = NORMALISED if "norm" in operation.name else f"its channels go through {operation.name.strip('_')}"
        self.fix((axis for tensor in given for axis in self.axes(tensor)), reason)
        return [(None,) * tensor.ndim for tensor in made]

    def _elementwise(self, operation: Operation, given: list[Tensor], made: list[Tensor]) -> Sequence[Axes]:
        shape, are_added = made[0].shape, operation.name.strip("_") in ("add", "sub")
        lined_up = (
            [self.axes(each)[axis] for each in given if each.ndim >= -axis and each.shape[axis] > 1]
            for axis in range(-len(shape), 0)
        )
        axes = tuple(self._couple(*each, are_added=are_added) for each in lined_up)
        return [axes if each.shape == shape else (None,) * each.ndim for each in made]

    def _product(self, operation: Operation, given: list[Tensor], made: list[Tensor]) -> Sequence[Axes]:
        *added, left, right = given
        first, second = self.axes(left), self.axes(right)
        if left not in self._weights and right not in self._weights:
            self.fix((*first, *second), RESHAPED)  # attention, whose scale follows from its width
        self._couple(first[-1], second[-2])
        stacks = [self._couple(*each) for each in zip(first[:-2], second[:-2], strict=True)]
        axes = [*stacks, first[-2], second[-1]]
        for bias in added:
            for axis in (each for each in range(-bias.ndim, 0) if bias.shape[each] > 1):
                axes[axis] = self._couple(axes[axis], self.axes(bias)[axis], are_added=True)
        return [tuple(axes)]

    def _convolution(self, operation: Operation, given: list[Tensor], made: list[Tensor]) -> Sequence[Axes]:
        (source, weight, *bias), transposed, groups = given, operation.args[6], operation.args[8]
        (batch, channels, *places), own = self.axes(source), self.axes(weight)
        self.fix((*places, *own[2:]), RESHAPED)
        outputs = own[1 if transposed else 0]
        if groups == 1:
            self._couple(channels, own[0 if transposed else 1])
        elif groups == source.shape[1] and not transposed:
            outputs = self._couple(None if channels is None else channels.repeat(len(weight) // groups), outputs)
        else:
            self.fix((channels, *own, *(self.axes(each)[0] for each in bias)), "it meets a grouped convolution")
            outputs = None if transposed else outputs
        for each in bias:
            self._couple(outputs, self.axes(each)[0])
        return [(batch, outputs, *[None] * len(places))]

    def _batch_norm(self, operation: Operation, given: list[Tensor], made: list[Tensor]) -> Sequence[Axes]:
        axes = self.axes(given[0])
        self._couple(axes[1], *(self.axes(each)[0] for each in given[1:]))
        return [axes]

    def _normalisation(self, operation: Operation, given: list[Tensor], made: list[Tensor]) -> Sequence[Axes]:
        axes, over = self.axes(given[0]), operation.args[1]
        self.fix([axes[over]] if isinstance(over, int) else axes[-len(over) :], NORMALISED)
        self.fix((axis for each in given[1:] for axis in self.axes(each)), NORMALISED)
        return [axes]

    def _embedding(self, operation: Operation, given: list[Tensor], made: list[Tensor]) -> Sequence[Axes]:
        table = self.axes(given[0])
        self.fix(table, RESIDUAL)
        return [(*[None] * (made[0].ndim - 1), table[1])]

    def _reduction(self, operation: Operation, given: list[Tensor], made: list[Tensor]) -> Sequence[Axes]:
        axes, over = self.axes(given[0]), _argument(operation, "dim")
        if over is None or over == [] or not axes:
            return self._other(operation, given, made)
        gone = {each % len(axes) for each in ([over] if isinstance(over, int) else over)}
        self.fix((axes[each] for each in gone), NORMALISED)
        keeps_rank = made[0].ndim == len(axes)
        left = tuple(None if at in gone else axis for at, axis in enumerate(axes) if keeps_rank or at not in gone)
        return [left] * len(made)

    def _spatial(self, operation: Operation, given: list[Tensor], made: list[Tensor]) -> Sequence[Axes]:
        axes, match = self.axes(given[0]), _SPATIAL.search(operation.name)
        start = len(axes) - (int(match[1]) if match else len(operation.args[1]) // 2)
        self.fix(axes[start:], RESHAPED)
        return [(*axes[:start], *[None] * (len(axes) - start))] * len(made)

    def _permutation(self, operation: Operation, given: list[Tensor], made: list[Tensor]) -> Sequence[Axes]:
        axes, (_, *rest) = list(self.axes(given[0])), operation.args
        if operation.name == "permute":
            return [tuple(axes[each] for each in rest[0])]
        first, second = rest or (0, -1)
        axes[first], axes[second] = axes[second], axes[first]
        return [tuple(axes)]

    def _pieces(self, operation: Operation, given: list[Tensor], made: list[Tensor]) -> Sequence[Axes]:
        axes = self.axes(given[0])
        along = _argument(operation, "dim") % len(axes)
        whole, sizes = axes[along], [each.shape[along] for each in made]
        if whole is None:
            return [axes] * len(made)
        if operation.name == "glu":
            pieces = [self._couple(*np.split(whole, 2))]
        elif sum(sizes) == len(whole):
            pieces = [each if len(each) > 1 else None for each in np.split(whole, np.cumsum(sizes)[:-1])]
            if min(sizes) < 2:
                self.fix([whole], RESHAPED)
        else:
            self.fix([whole], "its channels are sliced at fixed places")
            pieces = [None]
        return [(*axes[:along], piece, *axes[along + 1 :]) for piece in pieces]

    def _concatenation(self, operation: Operation, given: list[Tensor], made: list[Tensor]) -> Sequence[Axes]:
        parts = [each for each in given if each.numel()]  # a cache may begin as an empty tensor of any rank
        along, lined_up = _argument(operation, "dim") % made[0].ndim, list(zip(*map(self.axes, parts), strict=True))
        if not parts:
            return []
        joined = [
            np.full(part.shape[along], UNNUMBERED) if axis is None else axis
            for part, axis in zip(parts, lined_up[along], strict=True)
        ]
        whole = np.concatenate(joined) if any(axis is not None for axis in lined_up[along]) else None
        return [tuple(whole if at == along else self._couple(*each) for at, each in enumerate(lined_up))]

    def _view(self, operation: Operation, given: list[Tensor], made: list[Tensor]) -> Sequence[Axes]:
        """Numbers go on where they vary along one of the new axes alone, as when a feature map is flattened."""
        axes, old, new = self.axes(given[0]), given[0].shape, made[0].shape
        if given[0].dtype != made[0].dtype or not made[0].numel():
            return self._other(operation, given, made)
        result: list[Axis] = [None] * len(new)
        for before, after in _matching_runs(old, new):
            numbered = [(at, numbers) for at in before if (numbers := axes[at]) is not None]
            found = None
            if len(numbered) == 1:
                at, numbers = numbered[0]
                upright = numbers.reshape([-1 if each == at else 1 for each in before])
                grid = np.broadcast_to(upright, [old[each] for each in before]).reshape([new[each] for each in after])
                varying = [each for each in range(grid.ndim) if (grid != grid.take([0], each)).any()]
                if len(varying) == 1:
                    found = result[after[varying[0]]] = np.moveaxis(grid, varying[0], -1)[(0,) * (grid.ndim - 1)]
            if found is None:
                self.fix((numbers for _, numbers in numbered), RESHAPED)
        return [tuple(result)]


def _argument(operation: Operation, name: str) -> Any:
    for place, each in enumerate(operation.func._schema.arguments):
        if each.name == name:
            return (
                operation.args[place] if place < len(operation.args) else operation.kwargs.get(name, each.default_value)
            )
    return None


def _matching_runs(old: Sequence[int], new: Sequence[int]) -> Iterable[tuple[list[int], list[int]]]:
    """The shortest runs of old and of new axes that hold the same values. Axes of length 1 are left out."""
    waiting = [[at for at, size in enumerate(shape) if size > 1] for shape in (old, new)]
    while waiting[0]:
        runs, sizes = ([waiting[0].pop(0)], list[int]()), [0, 1]
        sizes[0] = old[runs[0][0]]
        while sizes[0] != sizes[1]:
            side = int(sizes[1] < sizes[0])
            runs[side].append(waiting[side].pop(0))
            sizes[side] *= (old, new)[side][runs[side][-1]]
        yield runs
