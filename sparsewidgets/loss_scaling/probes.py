"""Notes on a real training step, from which the origin of a value that is not finite can be told afterwards.

A probe reduces a tensor to one or two values. They stay on the device, and are only looked at if the step goes wrong.
"""

import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook

from ..analysis.activations import WHOLE_MODEL
from ..analysis.survey import LOSS
from ..model.modules import walk
from ..running.batches import tensors_in

# A loop that never calls `step` must not fill the memory.
_MAX_PROBES = 100_000
# These cannot turn a finite value into one that is not, nor a finite gradient.
_HARMLESS = (nn.Identity, nn.Flatten, nn.Unflatten, nn.ReLU, nn.Tanh, nn.Sigmoid)
_PROBED = frozenset({torch.float32, torch.float16, torch.bfloat16, torch.float64})

# A module's name, how many modules had finished before it in the forward pass, and what `_reduced` gave.
Probe = tuple[str, int, Sequence[torch.Tensor]]


class Probes:
    """Watches the outputs and gradients of a module's parts through one of torch's global hooks.

    A hook on the module would be copied and pickled with it, and would turn off the fused kernels of torch's own
    transformer layers, which changes their results.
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
        # The last output that was probed, and its version. A container often hands it on as it is.
        self._last: tuple[weakref.ref[torch.Tensor], int] | None = None
        # Outputs that were not finite while the loss was, such as an attention mask.
        self._excused: set[str] = set()
        self._knows_excused = False
        #: Called at the first module of each step.
        self.on_begin = lambda: None
        me = weakref.ref(self)

        def on_output(part: nn.Module, inputs: Any, output: Any) -> None:
            if not torch.compiler.is_compiling() and (probes := me()) and (known := probes._parts.get(id(part))):
                probes._on_output(known[0], part, inputs, output)

        def on_parameter(parameter: torch.Tensor) -> None:
            if probes := me():
                probes._await_end_of_backward()

        # Compiled code shows no module at work, but its gradients still arrive.
        trained = [each for each in module.parameters() if each.requires_grad]
        hooks = ExitStack()
        for each in {*trained[:1], *trained[-1:]}:
            hooks.push(each.register_post_accumulate_grad_hook(on_parameter))
        hooks.push(register_module_forward_hook(on_output))
        self.close = weakref.finalize(self, hooks.close)

    @property
    def saw_modules(self) -> bool:
        return bool(self._forward)

    def gradient_norm(self) -> float | None:
        """The norm of the gradients as the last backward pass left them: still scaled, and not clipped."""
        return math.hypot(*_floats(list(self._norms.values()))) if self._norms else None

    def origin(self, *, is_loss_finite: bool) -> tuple[str, str] | None:
        """The module and the direction in which the first value that was not finite arose."""
        if not is_loss_finite:
            return next((name for _, name in _broken(self._forward) if name not in self._excused), LOSS), "forward"
        orders = {name: order for name, order, _ in reversed(self._forward)}
        norms = zip(self._norms, _floats(list(self._norms.values())), strict=True)
        weights = [self._owners[parameter] for parameter, norm in norms if not math.isfinite(norm)]
        # The backward pass begins at the last module, and takes a module's own gradients along with its input's.
        found = [(_order_of(name, orders), name) for name in weights] + list(_broken(self._backward))[:1]
        return (max(found)[1], "backward") if found else None

    def clear(self, *, is_loss_finite: bool) -> None:
        if is_loss_finite and self._forward and not self._knows_excused:
            self._excused, self._knows_excused = {name for _, name in _broken(self._forward)}, True
        self._forward, self._backward, self._norms, self._is_waiting, self._last = [], [], {}, False, None

    def _on_output(self, name: str, part: nn.Module, inputs: Any, output: Any) -> None:
        order = len(self._forward)
        is_training = torch.is_grad_enabled() or (part.training and not torch.is_inference_mode_enabled())
        if order >= _MAX_PROBES or not is_training or (tensor := _main(output)) is None:
            return
        if not order:
            self.on_begin()
        given, version = _main(inputs), 0 if tensor.is_inference() else tensor._version
        if tensor is given and not version:  # it was only passed on
            return
        is_known = self._last is not None and self._last[0]() is tensor and self._last[1] == version
        self._forward.append((name, order, () if is_known else _reduced(tensor)))
        self._last = weakref.ref(tensor), version
        if name == WHOLE_MODEL and tensor.grad_fn is not None:
            tensor.register_hook(partial(self._on_gradient, LOSS, order + 1))
        if given is not None and given is not tensor and given.grad_fn is not None:
            given.register_hook(partial(self._on_gradient, name, order))

    def _on_gradient(self, name: str, order: int, gradient: torch.Tensor | None) -> None:
        if gradient is not None and gradient.layout == torch.strided and len(self._backward) < _MAX_PROBES:
            self._backward.append((name, order, _reduced(gradient)))
        self._await_end_of_backward()

    def _await_end_of_backward(self) -> None:
        if not self._is_waiting:
            self._is_waiting = True
            # As DistributedDataParallel does, since torch has no public hook for the end of a backward pass.
            torch.autograd.Variable._execution_engine.queue_callback(self._after_backward)

    def _after_backward(self) -> None:
        """The loop may clip or clear the gradients before it calls `step`."""
        self._is_waiting = False
        gradients = {each: _dense(each.grad) for each in self._owners if each.grad is not None}
        if gradients:
            # A norm in 16 bits would overflow before the values do.
            dtype = torch.float64 if any(each.dtype == torch.float64 for each in gradients.values()) else torch.float32
            with torch.no_grad():
                self._norms = dict(zip(gradients, torch._foreach_norm(list(gradients.values()), 2, dtype), strict=True))


def _main(value: Any) -> torch.Tensor | None:
    """The first dense tensor of floats that is no single loss."""
    if type(value) is tuple and value and type(value[0]) is torch.Tensor and _is_probed(value[0]):
        return value[0]  # the usual case, without the cost of a search
    return next(filter(_is_probed, (value,) if type(value) is torch.Tensor else tensors_in(value)), None)


def _is_probed(tensor: torch.Tensor) -> bool:
    is_dense = tensor.dtype in _PROBED and tensor.layout == torch.strided and not tensor.is_nested
    return is_dense and tensor.ndim > 0 and tensor.numel() > 0


def _reduced(tensor: torch.Tensor) -> Sequence[torch.Tensor]:
    """Values that are all finite if the tensor is. A sum is quickest, but in fp16 it would itself overflow."""
    return torch.aminmax(tensor.detach()) if tensor.dtype == torch.float16 else (tensor.detach().sum(),)


def _dense(gradient: torch.Tensor) -> torch.Tensor:
    return gradient.coalesce().values() if gradient.is_sparse else gradient


def _floats(values: list[torch.Tensor]) -> list[float]:
    """A GPU is waited for once."""
    return torch.stack([each.to(values[0].device) for each in values]).tolist() if values else []


def _broken(probes: list[Probe]) -> Iterator[tuple[int, str]]:
    owners = [(order, name) for name, order, values in probes for _ in values]
    found = _floats([each for _, _, values in probes for each in values])
    return (owner for owner, value in zip(owners, found, strict=True) if not math.isfinite(value))


def _order_of(name: str, orders: dict[str, int]) -> int:
    """Attention uses its output projection's weights without calling that module."""
    while name and name not in orders:
        name = name.rpartition(".")[0]
    return orders.get(name, -1)
