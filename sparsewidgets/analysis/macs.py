"""Multiply-accumulates of one forward pass: those of matrix products, convolutions, attention and recurrent layers.

torch's `FlopCounterMode` misses attention and recurrent layers on a CPU, and knows modules but not parameters.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from ..model.model import Model
from ..running.batches import Batch, blaming, device_of, forward, on_device, tensors_in
from ..running.stand_in import stand_in
from ..running.watcher import OperatorWatcher

Product = tuple[int, Sequence[Tensor]]  # its MACs, and the operands that may be weights


@dataclass(frozen=True)
class Macs:
    """`by_layer` has the MACs that multiply each parameter's weights. Attention's own products are in `total` only."""

    total: int
    by_layer: dict[str, int]


def count_macs(model: Model, batch: Batch) -> Macs:
    """For the whole batch. Attention counts in full, causal or not."""
    twin = stand_in(model)
    with counting(model, twin) as counted, torch.no_grad(), blaming("The model's forward pass"):
        forward(twin, on_device(batch, device_of(twin)))
    return counted()


@contextmanager
def counting(model: Model, twin: nn.Module) -> Iterator[Callable[[], Macs]]:
    """Count what this thread runs through `twin`, a stand-in for the model."""
    counter = _Operators(model, twin)
    with _Recurrent(counter), counter:
        yield lambda: Macs(counter.total, dict(counter.by_layer))


def _matrices(left: Tensor, right: Tensor) -> Product:
    return left.numel() * (right.shape[-1] if right.ndim > 1 else 1), (right, left)


def _convolution(arguments: Sequence[Any], result: Tensor) -> Product:
    source, weight, transposed = arguments[0], arguments[1], arguments[6]
    return (source if transposed else result).numel() * math.prod(weight.shape[1:]), (weight,)


def _attention(query: Tensor, key: Tensor, value: Tensor) -> Product:
    return math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1]), ()


def _product(operator: str, arguments: Sequence[Any], result: Any) -> Product | None:
    if operator in ("mm", "bmm", "mv", "dot", "vdot", "_int_mm", "_scaled_mm", "_grouped_mm"):
        return _matrices(*arguments[:2])
    if operator.rstrip("_") in ("addmm", "baddbmm", "addbmm", "addmv", "_addmm_activation"):
        return _matrices(*arguments[1:3])
    if operator in ("convolution", "_convolution"):
        return _convolution(arguments, result)
    if operator == "_trilinear":  # nn.Bilinear
        return result.numel() * math.prod(arguments[1].shape[1:]), (arguments[1],)
    return _attention(*arguments[:3]) if operator.startswith("_scaled_dot_product") else None


class _Operators(OperatorWatcher):
    """Sees each operator, and follows weights through views, casts, scaling and joins to the products that use them."""

    def __init__(self, model: Model, twin: nn.Module) -> None:
        super().__init__()
        self.total = 0
        self.by_layer = Counter[str]()
        self.paused = False
        self._sources = WeakIdKeyDictionary()  # tensor: how many of its values come from each layer
        for name, parameter in twin.named_parameters(remove_duplicate=False):
            layer = model.layers.get(name)
            if layer and layer.size and layer.kind not in ("norm", "bias"):
                self._sources[parameter] = Counter({name: layer.size})

    def add(self, macs: int, operands: Sequence[Tensor]) -> None:
        self.total += macs
        sources: Counter[str] = next((self._sources[each] for each in operands if each in self._sources), Counter())
        self.by_layer.update({name: macs * size // sources.total() for name, size in sources.items()})

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.paused:
            return func(*args, **kwargs)
        with self:  # in inference mode, operators such as `linear` arrive whole
            result = func.decompose(*args, **kwargs)
        if result is not NotImplemented:
            return result
        result, operator = func(*args, **kwargs), func.overloadpacket.__name__
        if product := _product(operator, args, result):
            self.add(*product)
        elif sources := self._inherited(operator, func.is_view, args, result):
            for tensor in tensors_in(result):
                self._sources[tensor] = sources
        return result

    def _inherited(self, operator: str, is_view: bool, arguments: Sequence[Any], result: Any) -> Counter[str] | None:
        if is_view or operator in ("_to_copy", "clone", "_unsafe_view", "flip"):
            parts = arguments[:1]
        elif operator == "cat":
            parts = arguments[0]
        elif operator in ("mul", "div") and result.ndim > 1:
            parts = [part for part in tensors_in(arguments) if part in self._sources and part.shape == result.shape][:1]
        else:
            return None
        known = all(part in self._sources for part in parts)
        return sum((self._sources[part] for part in parts), Counter[str]()) if known else None


class _Recurrent(TorchFunctionMode):
    """Counts recurrent layers whole, since each backend has its own kernel for them.

    While any such mode is on, torch's transformer layers also leave their fused fast paths.
    """

    def __init__(self, counter: _Operators) -> None:
        super().__init__()
        self._counter = counter

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu):
            return func(*args, **(kwargs or {}))
        weights = args[2] if isinstance(args[3], bool) else args[3]  # a packed sequence brings its batch sizes
        for weight in weights:
            if weight.ndim == 2:
                self._counter.add(math.prod(args[0].shape[:-1]) * weight.numel(), (weight,))
        self._counter.paused = True
        try:
            return func(*args, **(kwargs or {}))
        finally:
            self._counter.paused = False
