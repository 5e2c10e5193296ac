"""The tracer from weights to products: every matrix product, convolution and attention of a forward pass.

Module hooks would miss attention's output projection and the inside of recurrent layers, so torch's operators are
watched instead. torch's own `FlopCounterMode` misses those two on a CPU, and knows modules but not parameters.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode
from torch.utils.weak import WeakIdKeyDictionary

from ..model.experts import group_experts
from ..model.model import Model
from .batches import Batch, blaming, device_of, forward, on_device, tensors_in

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
    """Follows weights from their parameters, through views, casts, scaling and joins, to where they are used."""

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
    """The replayed copy gets the real copy's strides, which later views depend on."""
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


_MATRIX_PRODUCTS = ("mm", "bmm", "mv", "dot", "vdot", "_int_mm", "_scaled_mm")
_ADDED_MATRIX_PRODUCTS = ("addmm", "baddbmm", "addbmm", "addmv", "_addmm_activation")
GROUPED_PRODUCTS = ("_grouped_mm", "grouped_mm_fallback")  # the experts of a mixture, each with a run of the rows
CONVOLUTIONS = ("convolution", "_convolution")


@dataclass(slots=True)
class Operation:
    """One call of one of torch's operators, which has not been run yet."""

    func: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @property
    def name(self) -> str:
        name: str = self.func.overloadpacket.__name__
        return name

    def run(self) -> Any:
        return self.func(*self.args, **self.kwargs)


Handler = Callable[[Operation], Any]  # gives the operation's result


@dataclass(frozen=True)
class Product:
    macs: int
    weights: DerivedWeights | None = None
    #: For each of those weights, the sum of the squared inputs that it multiplies. It broadcasts to their shape.
    input_squares: Callable[[], Tensor] | None = None


def matrices_of(model: Model, module: nn.Module) -> dict[str, Tensor]:
    """A stand-in's parameters that can be the weights of a product, by layer name."""
    layers = {name for name, layer in model.layers.items() if layer.size and layer.kind not in ("norm", "bias")}
    return {name: weight for name, weight in module.named_parameters(remove_duplicate=False) if name in layers}


def trace(module: nn.Module, weights: Mapping[str, Tensor], batch: Batch, visit: Callable[[Product], None]) -> None:
    """Run a batch through a stand-in, and call `visit` for each product."""
    group_experts(module)
    tracer = _Interceptor(_Tracer(WeightFollower(weights), visit))
    batch = on_device(batch, device_of(module))
    with torch.no_grad(), blaming("The model's forward pass"), _UnfusedRecurrence(tracer), tracer:
        forward(module, batch)


def intercepted(module: nn.Module, batch: Batch, handle: Handler) -> Any:
    """The output of a stand-in for a batch, with every operation left to `handle`."""
    batch = on_device(batch, device_of(module))
    with torch.no_grad(), blaming("The model's forward pass"), _Interceptor(handle):
        return forward(module, batch)


def intercepting(handle: Handler) -> AbstractContextManager[object]:
    """Every operation inside is left to `handle`. Autograd sees its results as the operations' own."""
    return _Interceptor(handle)


class _Interceptor(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, handle: Handler) -> None:
        super().__init__()
        self.paused = False
        self._handle = handle

    def __enter__(self) -> Self:
        # torch's own method also sets flags for the whole process, which two threads can leave set for good.
        _push_mode(self)
        return self

    def __exit__(self, *error: Any) -> None:
        _pop_mode()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.paused or not hasattr(func, "overloadpacket"):
            return func(*args, **kwargs)
        with self:  # in inference mode, operators such as `linear` arrive whole
            result = func.decompose(*args, **kwargs)
        return self._handle(Operation(func, args, kwargs)) if result is NotImplemented else result


class _Tracer:
    def __init__(self, follower: WeightFollower, visit: Callable[[Product], None]) -> None:
        self._follower, self._visit = follower, visit

    def __call__(self, operation: Operation) -> Any:
        result = operation.run()
        if product := self._product(operation.name, operation.args, result):
            self._visit(product)
        else:
            self._follower.follow(operation.func, operation.args, operation.kwargs, result)
        return result

    def _product(self, operator: str, args: Sequence[Any], result: Any) -> Product | None:
        weights_in = self._follower.get
        if operator in _MATRIX_PRODUCTS or operator.rstrip("_") in _ADDED_MATRIX_PRODUCTS:
            left, right = args[:2] if operator in _MATRIX_PRODUCTS else args[1:3]
            macs = left.numel() * (right.shape[-1] if right.ndim > 1 else 1)
            if weights := weights_in(right):
                return Product(macs, weights, partial(_squares_from_left, left, right.ndim))
            return Product(macs, weights_in(left), partial(_squares_from_right, right))
        if operator in GROUPED_PRODUCTS:
            left, right = args[:2]
            squares = partial(_squares_by_group, left, args[2]) if left.ndim == 2 and right.ndim == 3 else None
            return Product(left.numel() * right.shape[-1], weights_in(right), squares)
        if operator in CONVOLUTIONS:
            source, weight, transposed = args[0], args[1], args[6]
            macs = (source if transposed else result).numel() * math.prod(weight.shape[1:])
            return Product(macs, weights_in(weight), partial(_squares_under_kernel, args, result))
        if operator == "_trilinear":  # nn.Bilinear
            return Product(result.numel() * math.prod(args[1].shape[1:]), weights_in(args[1]))
        if operator.startswith("_scaled_dot_product"):
            query, key, value = args[:3]
            return Product(math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1]))
        return None


def _squares_from_left(left: Tensor, weight_dimensions: int) -> Tensor:
    sums: Tensor = torch.atleast_2d(left).float().square().sum(-2)
    return sums.unsqueeze(-1) if weight_dimensions > 1 else sums


def _squares_from_right(right: Tensor) -> Tensor:
    squares = right.float().square()
    return squares.sum(-1).unsqueeze(-2) if right.ndim > 1 else squares


def _squares_by_group(rows: Tensor, ends: Tensor) -> Tensor:
    groups = rows.float().square().tensor_split(ends.tolist())[:-1]
    return torch.stack([group.sum(0) for group in groups]).unsqueeze(-1)


def _squares_under_kernel(args: Sequence[Any], result: Tensor) -> Tensor:
    """Each weight's gradient, under a gradient of ones, is the sum of the inputs that it meets."""
    ones, squares, wanted = torch.ones_like(result, dtype=torch.float32), args[0].float().square(), [False, True, False]
    sums: Tensor = torch.ops.aten.convolution_backward(ones, squares, args[1].float(), None, *args[3:9], wanted)[1]
    return sums


class _UnfusedRecurrence(TorchFunctionMode):
    """Traces a recurrent layer in a second run, in float64 on the CPU, where no fused kernel hides its products.

    While any such mode is on, torch's transformer layers also leave their fused fast paths.
    """

    def __init__(self, tracer: _Interceptor) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu):
            return func(*args, **(kwargs or {}))
        func(*map(_in_float64, args), **(kwargs or {}))
        self._tracer.paused = True
        try:
            return func(*args, **(kwargs or {}))
        finally:
            self._tracer.paused = False


def _in_float64(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_in_float64(item) for item in value]
    # In two steps, because Apple's GPUs have no float64.
    return value.cpu().double() if isinstance(value, Tensor) and value.is_floating_point() else value
