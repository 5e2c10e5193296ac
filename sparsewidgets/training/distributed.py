"""Agreement between the processes of a data-parallel run."""

from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from ..errors import Error


def check_unsharded(module: nn.Module) -> None:
    """FSDP2 and tensor parallelism give each rank a part of a weight, and a mask needs the whole."""
    for name, parameter in module.named_parameters():
        if hasattr(parameter, "device_mesh"):
            raise Error(f"The parameter {name!r} is sharded over processes, so it cannot be pruned. Use DDP.")


class Ranks:
    """In a single process, every method leaves its input as it is."""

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
