"""For each weight, the L2 norm of the inputs that it multiplies: what the Wanda score needs.

Module hooks would miss attention's output projection and the inside of recurrent layers, so the products themselves are
watched. A weight shows up there as a view of its parameter, and the view's strides say which weights meet which inputs.
"""

import bisect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from .. import progress
from ..model.model import Model
from ..running.batches import Batch, blaming, device_of, forward, on_device
from ..running.stand_in import stand_in
from ..running.watcher import OperatorWatcher

Geometry = tuple[tuple[int, ...], tuple[int, ...], int]  # a view's shape, strides and offset


def input_norms(model: Model, data: Sequence[Batch]) -> dict[str, Tensor]:
    """By layer, a small tensor that broadcasts to its shape. Layers that multiply no input are left out."""
    twin = stand_in(model)
    weights = {name: value for name, value in twin.named_parameters(remove_duplicate=False) if name in model.layers}
    products = _Products()
    for name, weight in weights.items():
        if weight.ndim >= 2 and weight.numel():
            products.watch(name, weight)
    for done, batch in enumerate(data):
        progress.report("Measuring activations", done / len(data))
        with torch.no_grad(), blaming("The model's forward pass"), _Recurrent(products), products:
            forward(twin, on_device(batch, device_of(twin)))
    return {name: _gathered(weights[name], views) for name, views in products.squares.items()}


def _gathered(weight: nn.Parameter, views: dict[Geometry, Tensor]) -> Tensor:
    total = torch.zeros_like(weight, dtype=torch.float32)
    for geometry, squares in views.items():
        total.as_strided(*geometry).add_(squares.to(total))
    for axis in range(total.ndim):
        if (total == total.narrow(axis, 0, 1)).all():
            total = total.narrow(axis, 0, 1)
    return total.sqrt().contiguous()


class _Products(OperatorWatcher):
    def __init__(self) -> None:
        super().__init__()
        self.squares: dict[str, dict[Geometry, Tensor]] = {}
        self.paused = False
        self._memory: list[tuple[int, int, str]] = []

    def watch(self, name: str, weight: Tensor) -> None:
        bisect.insort(self._memory, (weight.data_ptr(), weight.data_ptr() + weight.nbytes, name))

    def forget(self, weight: Tensor) -> None:
        self._memory = [entry for entry in self._memory if entry[0] != weight.data_ptr()]

    def owner(self, view: Tensor) -> tuple[str, int] | None:
        """The layer that a tensor is a view of, and its offset there."""
        place = bisect.bisect_right(self._memory, view.data_ptr(), key=lambda entry: entry[0]) - 1
        if place < 0 or view.data_ptr() >= self._memory[place][1]:
            return None
        start, _, name = self._memory[place]
        return name, (view.data_ptr() - start) // view.element_size()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, operator = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        if self.paused:
            return result
        if operator in ("mm", "bmm", "addmm", "baddbmm"):
            left, right = args[:2] if operator in ("mm", "bmm") else args[1:3]
            if self.owner(right):
                self._add(right, left.float().square().sum(-2).unsqueeze(-1))
            elif self.owner(left):
                self._add(left, right.float().square().sum(-1).unsqueeze(-2))
        elif operator == "convolution" and self.owner(args[1]):
            # Each weight's gradient, under a gradient of ones, is the sum of the inputs that it meets.
            ones, squares = torch.ones_like(result, dtype=torch.float32), args[0].float().square()
            wanted = [False, True, False]
            sums = torch.ops.aten.convolution_backward(ones, squares, args[1].float(), None, *args[3:9], wanted)[1]
            self._add(args[1], sums)
        return result

    def _add(self, view: Tensor, squares: Tensor) -> None:
        if not (found := self.owner(view)):
            return
        if view.ndim == 3 and view.stride(0) == 0:  # one matrix, repeated over a batch
            view, squares = view[0], squares.sum(0)
        views, geometry = self.squares.setdefault(found[0], {}), (tuple(view.shape), view.stride(), found[1])
        views[geometry] = views[geometry] + squares if geometry in views else squares


class _Recurrent(TorchFunctionMode):
    """Runs a recurrent layer once more in float64 on the CPU, where no fused kernel hides its products.

    While any such mode is on, torch's attention also leaves its fused fast path.
    """

    def __init__(self, products: _Products) -> None:
        super().__init__()
        self._products = products

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu):
            return func(*args, **(kwargs or {}))
        watched = []

        def doubled(tensor: Tensor) -> Tensor:
            twin = tensor.to("cpu", torch.float64, copy=True) if tensor.is_floating_point() else tensor
            if found := self._products.owner(tensor):
                self._products.watch(found[0], twin)
                watched.append(twin)
            return twin

        func(*tree_map_only(Tensor, doubled, args), **(kwargs or {}))
        for twin in watched:
            self._products.forget(twin)
        self._products.paused = True
        try:
            return func(*args, **(kwargs or {}))
        finally:
            self._products.paused = False
