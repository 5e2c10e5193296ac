"""Float32 copies of 16-bit parameters. An update that is small beside its weight would be lost in 16 bits."""

from typing import Any

import torch

_HALVES = (torch.float16, torch.bfloat16)


class Masters:
    """Puts the copies in the optimizer in place of the parameters, and writes them back after each of its steps."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.pairs: dict[torch.Tensor, torch.Tensor] = {}
        self._optimizer = optimizer
        self._groups_seen = 0
        self.adopt()

    @staticmethod
    def of(optimizer: torch.optim.Optimizer) -> "Masters":
        """One per optimizer, so that running a cell again finds the copies that it made before."""
        if "_sparsewidgets_masters" not in vars(optimizer):
            vars(optimizer)["_sparsewidgets_masters"] = Masters(optimizer)
        masters: Masters = vars(optimizer)["_sparsewidgets_masters"]
        return masters

    def adopt(self) -> None:
        """Make copies for the parameter groups that were added to the optimizer since the last call."""
        optimizer = self._optimizer
        for group in optimizer.param_groups[self._groups_seen :]:
            for place, parameter in enumerate(group["params"]):
                if parameter.dtype not in _HALVES:
                    continue
                if not self.pairs:
                    optimizer.register_step_post_hook(self._write_back)
                master = torch.nn.Parameter(parameter.detach().float(), parameter.requires_grad)
                group["params"][place] = self.pairs[parameter] = master
                if parameter in optimizer.state:
                    optimizer.state[master] = {key: _wide(v) for key, v in optimizer.state.pop(parameter).items()}
        self._groups_seen = len(optimizer.param_groups)

    def drop_gradients(self) -> None:
        for parameter in self.pairs:
            parameter.grad = None

    def collect_gradients(self) -> None:
        """Add each parameter's gradient to its copy's, so that micro-batches are summed in float32."""
        for parameter, master in self.pairs.items():
            if parameter.grad is not None:
                master.grad = parameter.grad.float() if master.grad is None else master.grad.add_(parameter.grad)
                parameter.grad = None

    def follow_edits(self) -> None:
        """A weight that was loaded, pruned or otherwise set since the last step wins over its copy."""
        for parameter, master in self.pairs.items():
            now, kept = parameter.detach(), master.detach()
            torch.where(kept.to(now.dtype) == now, kept, now, out=kept)

    def _write_back(self, *hook_arguments: Any) -> None:
        for parameter, master in self.pairs.items():
            parameter.detach().copy_(master.detach())


def _wide(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) and value.dtype in _HALVES else value
