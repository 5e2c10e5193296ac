"""Following weights from their parameters, through views, casts, scaling and joins, to where they are used."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .batches import tensors_in

Replay = Callable[[Mapping[str, Tensor]], Tensor]

# Each value of the result stands for the value in the same place of one argument.
_IN_THE_SAME_PLACES = ("_to_copy", "clone", "mul", "div")


@dataclass(frozen=True)
class DerivedWeights:
    """A tensor whose values are weights. Two are equal if they were made in the same way."""

    steps: Hashable
    #: How much of it comes from each layer, in proportion.
    sizes: Counter[str] = field(compare=False)
    #: Moves the values of other tensors, given by layer name, as the weights were moved.
    replay: Replay = field(compare=False)


class WeightFollower:
    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._known = WeakIdKeyDictionary()
        for name, weight in weights.items():
            self._known[weight] = DerivedWeights(name, Counter({name: weight.numel()}), partial(_given, name))

    def get(self, tensor: Any) -> DerivedWeights | None:
        found: DerivedWeights | None = self._known.get(tensor) if isinstance(tensor, Tensor) else None
        return found

    def follow(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        """Note the result of an operator, if it holds weights too."""
        operator = func.overloadpacket.__name__
        if operator == "cat":
            parts = [found for part in args[0] if (found := self.get(part))]
            if len(parts) == len(args[0]):
                sizes = sum((part.sizes for part in parts), Counter[str]())
                self._known[result] = DerivedWeights((*parts, *args[1:]), sizes, partial(_joined, parts, args[1:]))
        elif operator in _IN_THE_SAME_PLACES or operator.lstrip("_").startswith("fake_quantize"):
            made = next(tensors_in(result))
            alike = (self.get(part) for part in args if isinstance(part, Tensor) and part.shape == made.shape)
            if (source := next(filter(None, alike), None)) and made.layout == torch.strided and not made.is_nested:
                replay = partial(_copied, source, made.stride())
                self._known[made] = DerivedWeights((source, made.stride()), source.sizes, replay)
        elif (func.is_view or operator in ("_unsafe_view", "flip")) and (source := self.get(args[0])):
            for place, view in enumerate(tensors_in(result)):
                if operator == "detach" or view.dtype != args[0].dtype:
                    self._known.update({view: source} if view.shape == args[0].shape else {})
                else:
                    replay = partial(_moved, source, func, args[1:], kwargs, place)
                    steps = source, func, repr((args[1:], kwargs)), place
                    self._known[view] = DerivedWeights(steps, source.sizes, replay)


def _given(name: str, values: Mapping[str, Tensor]) -> Tensor:
    return values[name]


def _joined(parts: list[DerivedWeights], options: Sequence[Any], values: Mapping[str, Tensor]) -> Tensor:
    return torch.cat([part.replay(values) for part in parts], *options)


def _copied(source: DerivedWeights, strides: tuple[int, ...], values: Mapping[str, Tensor]) -> Tensor:
    """With the real copy's strides, which later views depend on."""
    before = source.replay(values)
    return before.new_empty_strided(before.shape, strides).copy_(before)


def _moved(
    source: DerivedWeights,
    func: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    place: int,
    values: Mapping[str, Tensor],
) -> Tensor:
    return list(tensors_in(func(source.replay(values), *args, **kwargs)))[place]
