"""Notes on a real training step, from which the origin of a value that is not finite can be told afterwards.

A probe is a tensor's lowest and highest value. It stays on the device, and is only looked at if the step goes wrong.
"""

import math
import weakref
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook

from ..analysis.activations import WHOLE_MODEL
from ..model.modules import walk
from ..running.batches import tensors_in

LOSS = "(loss)"
# A loop that never calls `step` must not fill the memory.
_MAX_PROBES = 100_000
# These cannot turn a finite value into one that is not, nor a finite gradient.
_HARMLESS = (nn.Identity, nn.Flatten, nn.Unflatten, nn.ReLU, nn.Tanh, nn.Sigmoid)


class Probe(NamedTuple):
    module: str
    #: How many modules had finished before it in the forward pass.
    order: int
    lowest: torch.Tensor
    highest: torch.Tensor


class Probes:
    """Its hook is one of torch's global ones. On the module it would be copied and pickled with it, and would turn
    off the fused kernels of torch's own transformer layers, which changes their results.
    """

    def __init__(self, module: nn.Module) -> None:
        parts = {id(part): (prefix[:-1] or WHOLE_MODEL, part) for prefix, part in reversed(list(walk(module)))}
        # The modules are held, since an identity is only unique while its object lives.
        self._parts = {key: each for key, each in parts.items() if type(each[1]) not in _HARMLESS or each[1] is module}
        self._owners = {own: name for name, part in parts.values() for own in part.parameters(recurse=False)}
        self._forward: list[Probe] = []
        self._backward: list[Probe] = []
        self._norms: dict[nn.Parameter, torch.Tensor] = {}
        self._is_waiting = False
        # Outputs that were not finite while the loss was, such as an attention mask.
        self._excused: set[str] = set()
        self._has_learnt = False
        #: Called at the first module of each step.
        self.on_begin = lambda: None
        me = weakref.ref(self)

        def on_output(part: nn.Module, inputs: Any, output: Any) -> None:
            if not torch.compiler.is_compiling() and (probes := me()) and (known := probes._parts.get(id(part))):
                probes._on_output(known[0], part, inputs, output)

        self.close = weakref.finalize(self, register_module_forward_hook(on_output).remove)

    def gradient_norm(self) -> float:
        """Of the gradients as the last backward pass left them: still scaled, and not clipped."""
        if not self._norms:
            return math.nan
        return math.hypot(*_floats(list(self._norms.values())))

    def origin(self, *, is_loss_finite: bool) -> tuple[str, str] | None:
        """The module and the direction in which the first value that was not finite arose."""
        if not is_loss_finite:
            outputs = (each.module for each in _broken(self._forward) if each.module not in self._excused)
            return next(outputs, LOSS), "forward"
        orders = {each.module: each.order for each in reversed(self._forward)}
        norms = zip(self._norms, _floats(list(self._norms.values())), strict=True)
        weights = [self._owners[parameter] for parameter, norm in norms if not math.isfinite(norm)]
        # The backward pass begins at the last module, and takes a module's own gradients along with its input's.
        found = [(_order_of(name, orders), name) for name in weights]
        found += [(each.order, each.module) for each in _broken(self._backward)[:1]]
        return (max(found)[1], "backward") if found else None

    def clear(self, *, is_loss_finite: bool) -> None:
        if is_loss_finite and self._forward and not self._has_learnt:
            self._excused, self._has_learnt = {each.module for each in _broken(self._forward)}, True
        self._forward, self._backward, self._norms, self._is_waiting = [], [], {}, False

    def _on_output(self, name: str, part: nn.Module, inputs: Any, output: Any) -> None:
        order = len(self._forward)
        if order >= _MAX_PROBES or not (part.training or torch.is_grad_enabled()) or (tensor := _main(output)) is None:
            return
        if not order:
            self.on_begin()
        given = _main(inputs)
        if tensor is given and not tensor._version:  # it was only passed on
            return
        self._forward.append(Probe(name, order, *torch.aminmax(tensor.detach())))
        if name == WHOLE_MODEL and tensor.grad_fn is not None:
            tensor.register_hook(partial(self._on_gradient, LOSS, order + 1))
        if given is not None and given is not tensor and given.grad_fn is not None:
            given.register_hook(partial(self._on_gradient, name, order))

    def _on_gradient(self, name: str, order: int, gradient: torch.Tensor | None) -> None:
        if gradient is not None and gradient.layout == torch.strided and len(self._backward) < _MAX_PROBES:
            self._backward.append(Probe(name, order, *torch.aminmax(gradient.detach())))
        if not self._is_waiting:
            self._is_waiting = True
            # As DistributedDataParallel does, since torch has no public hook for the end of a backward pass.
            torch.autograd.Variable._execution_engine.queue_callback(self._after_backward)

    def _after_backward(self) -> None:
        """The loop may clip or clear the gradients before it calls `step`."""
        self._is_waiting = False
        gradients = {each: _plain(each.grad) for each in self._owners if each.grad is not None}
        if gradients:
            self._norms = dict(zip(gradients, torch._foreach_norm(list(gradients.values())), strict=True))


def _main(value: Any) -> torch.Tensor | None:
    """The first dense tensor of floats that is no single loss."""
    for tensor in (value,) if type(value) is torch.Tensor else tensors_in(value):
        if (
            tensor.dtype in _PROBED
            and tensor.layout == torch.strided
            and not tensor.is_nested
            and tensor.ndim
            and tensor.numel()
        ):
            return tensor
    return None


_PROBED = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


def _plain(gradient: torch.Tensor) -> torch.Tensor:
    """A norm in 16 bits would overflow before the values do."""
    values = gradient.detach().coalesce().values() if gradient.is_sparse else gradient.detach()
    return values.float() if values.element_size() < 4 else values


def _floats(values: list[torch.Tensor]) -> list[float]:
    """A GPU is waited for once."""
    return torch.stack([each.to(values[0].device, torch.float32) for each in values]).tolist() if values else []


def _broken(probes: list[Probe]) -> list[Probe]:
    ends = zip(
        probes, _floats([each.lowest for each in probes]), _floats([each.highest for each in probes]), strict=True
    )
    return [probe for probe, lowest, highest in ends if not math.isfinite(lowest + highest)]


def _order_of(name: str, orders: dict[str, int]) -> int:
    """Attention uses its output projection's weights without calling that module."""
    while name and name not in orders:
        name = name.rpartition(".")[0]
    return orders.get(name, -1)
