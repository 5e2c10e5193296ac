"""Holding masks on a module that trains: its weights, their gradients and the optimizer's state."""

import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from ..errors import Error
from ..model.layer import Layer
from ..model.masking import find_targets
from ..numerics import arrays

_keepers: "weakref.WeakSet[MaskKeeper]" = weakref.WeakSet()
_keepers_lock = threading.Lock()


class MaskKeeper:
    """A keeper hooks the tensors and the optimizer, never the module, until it is closed or collected."""

    def __init__(self, module: nn.Module, layers: Iterable[Layer], optimizer: Optimizer) -> None:
        targets = find_targets(module, {layer.name: ((layer.name,), layer.shape) for layer in layers})
        self.tensors = {name: found[0].tensor for name, found in targets.items()}
        self.optimizer = optimizer
        self._module, self._shapes = module, {name: tensor.shape for name, tensor in self.tensors.items()}
        own = {id(self._trained(parameter)) for parameter in module.parameters()}
        if not any(id(parameter) in own for group in optimizer.param_groups for parameter in group["params"]):
            raise Error("The optimizer holds none of this module's parameters. Make it from module.parameters().")
        #: Since `forget`: whether there was a backward pass, and whether the optimizer applied a step.
        self.saw_gradients = self.stepped = False
        #: While this is a dict, the gradients are summed in it before they are masked.
        self.dense_gradients: dict[str, torch.Tensor] | None = None
        #: Called once before any training, with whether the optimizer's state has been loaded meanwhile.
        self.before_first_step: Callable[[bool], None] | None = None
        self._was_loaded = False
        self._masks: dict[str, torch.Tensor] = {}
        self._hooks: dict[str | int, RemovableHandle] = {}
        self.close = weakref.finalize(self, _remove, self._hooks)

    def attach(self) -> None:
        """An earlier keeper of the same weights lets go: running a notebook cell again leaves no old masks behind."""
        mine, me = set(map(id, self.tensors.values())), weakref.ref(self)
        with _keepers_lock:
            for other in list(_keepers):
                if not mine.isdisjoint(map(id, other.tensors.values())):
                    other.close()
            _keepers.add(self)

        def before_step(*arguments: Any) -> None:
            if (keeper := me()) and (call := keeper.before_first_step):
                keeper.before_first_step = None
                call(keeper._was_loaded)

        def after_loading(optimizer: Optimizer) -> None:
            if keeper := me():
                keeper._was_loaded = bool(optimizer.state)

        def after_step(optimizer: Optimizer, *arguments: Any) -> None:
            # A GradScaler calls a fused optimizer even for a step that is skipped, and leaves the verdict on it.
            if (keeper := me()) and not getattr(optimizer, "found_inf", False):
                keeper.stepped = True

        self._hooks[0] = self.optimizer.register_step_pre_hook(before_step)
        self._hooks[1] = self.optimizer.register_step_post_hook(after_step)
        self._hooks[2] = self.optimizer.register_load_state_dict_post_hook(after_loading)
        self._watch_gradients()

    def check_parameters(self) -> None:
        """Masks on tensors that the module no longer uses would prune nothing, and the counts would be untrue."""
        present = set(map(id, self._module.parameters()))
        for name, tensor in self.tensors.items() if self.close.alive else ():
            if id(tensor) not in present or tensor.shape != self._shapes[name]:
                raise Error(
                    f"The parameter {name!r} was replaced after this Pruner was made, as load_state_dict(assign=True) "
                    "and FSDP do, so it is not pruned. Make the optimizer and the Pruner again, with "
                    "masks=pruner.masks. Sharded parameters cannot be pruned."
                )

    def hold(self, name: str, mask: torch.Tensor, settled: torch.Tensor) -> None:
        """Take a layer's new mask. Outside `settled`, its weights are zeroed and their optimizer state starts anew."""
        if mask.all():
            self._masks.pop(name, None)
        else:
            self._masks[name] = mask
        tensor = self.tensors[name]
        trained, settled = self._trained(tensor), settled.to(tensor.device)
        for weights in {tensor, trained}:
            _keep(weights, settled)
            _mask_gradient(weights, settled)
        for key, value in self.optimizer.state.get(trained, {}).items():
            if isinstance(value, torch.Tensor) and value.shape == tensor.shape and key != "step":
                value.masked_fill_(~settled.to(value.device), self._fresh_state(trained, key))

    def zero_pruned(self) -> None:
        """A zero gradient is not enough: Muon and others mix the entries of an update."""
        for name in self._masks:
            tensor = self.tensors[name]
            for weights in {tensor, self._trained(tensor)}:
                _keep(weights, self._mask_on(name, tensor.device))
        self._watch_gradients()

    def forget(self, *, gather: bool) -> None:
        self.saw_gradients = self.stepped = False
        self.dense_gradients = {} if gather else None

    def _watch_gradients(self) -> None:
        """Hook the gradient of each trained layer, also of one that was frozen until now."""
        me = weakref.ref(self)
        for name, tensor in self.tensors.items():
            if tensor.requires_grad and name not in self._hooks:
                self._hooks[name] = tensor.register_post_accumulate_grad_hook(
                    lambda _, name=name: keeper._on_gradient(name) if (keeper := me()) else None
                )

    def _on_gradient(self, name: str) -> None:
        self.saw_gradients, tensor = True, self.tensors[name]
        if name not in self._masks or tensor.grad is None:
            return
        if (sums := self.dense_gradients) is not None:
            # Earlier micro-batches were masked out of `.grad`, so at the pruned places this adds each one once.
            dense = tensor.grad.detach().to_dense().to(torch.promote_types(tensor.dtype, torch.float32), copy=True)
            sums[name] = dense.add_(sums[name]) if name in sums else dense
        _mask_gradient(tensor, self._mask_on(name, tensor.device))

    def _mask_on(self, name: str, device: torch.device) -> torch.Tensor:
        mask = self._masks[name] = self._masks[name].to(device)
        return mask

    def _trained(self, tensor: torch.Tensor) -> torch.Tensor:
        """What the optimizer updates: under `sw.MixedPrecision`, a 16-bit parameter's float32 copy."""
        masters = vars(self.optimizer).get("_sparsewidgets_masters")
        return tensor if masters is None else masters.pairs.get(tensor, tensor)

    def _fresh_state(self, trained: torch.Tensor, key: str) -> float:
        """Two of torch's optimizers do not start from zero."""
        option = {"sum": "initial_accumulator_value", "step_size": "lr"}.get(key, "")
        groups = self.optimizer.param_groups if option else []
        return next((float(g.get(option, 0)) for g in groups if any(p is trained for p in g["params"])), 0)


def _keep(tensor: torch.Tensor, mask: torch.Tensor) -> None:
    """Mask the tensor in place. Multiplying the bits is quicker than a masked fill, and zeroes inf and NaN too."""
    tensor.detach().view(arrays.INTEGER_OF_SIZE[tensor.element_size()]).mul_(mask)


def _mask_gradient(tensor: torch.Tensor, mask: torch.Tensor) -> None:
    if tensor.grad is not None and tensor.grad.is_sparse:
        tensor.grad = tensor.grad.coalesce() * mask
    elif tensor.grad is not None:
        _keep(tensor.grad, mask)


def _remove(hooks: Mapping[str | int, RemovableHandle]) -> None:
    for hook in hooks.values():
        hook.remove()


class Ranks:
    """Keeps the processes of a data-parallel run in agreement. In a single process, its methods change nothing."""

    def __init__(self, module: nn.Module, sync: bool) -> None:
        self._group: Any = None
        if sync and dist.is_available() and dist.is_initialized():
            wrappers = (part for part in module.modules() if isinstance(part, nn.parallel.DistributedDataParallel))
            self._group = next((wrapper.process_group for wrapper in wrappers), dist.group.WORLD)

    def first(self, mask: torch.Tensor) -> torch.Tensor:
        """The first rank's. Scores that come from data differ between ranks."""
        if self._group is not None:
            mask = mask.clone(memory_format=torch.contiguous_format)
            dist.broadcast(mask.view(torch.uint8), dist.get_global_rank(self._group, 0), self._group)
        return mask

    def summed(self, gradient: torch.Tensor) -> torch.Tensor:
        if self._group is not None:
            gradient = gradient.contiguous()
            dist.all_reduce(gradient, group=self._group)
        return gradient
