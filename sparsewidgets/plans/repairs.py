"""A plan's repair, written into a module as a whole or not at all."""

from collections.abc import Callable

import torch
from torch import nn

from ..errors import Error
from ..model.layer import Layer
from ..model.masking import PrunableParameter, find_buffers, find_targets
from ..model.model import Model
from ..numerics import devices
from ..recovery.result import Repair


def prepare_writes(module: nn.Module, dense: Model | None, repaired: Model, repair: Repair) -> Callable[[], None]:
    """Check and read everything. Returns what then writes it. `dense` is the model that the module should equal."""
    layers = [repaired.layers[name] for name in repair.layers]
    targets = find_targets(module, {layer.name: ((layer.name, *layer.aliases), layer.shape) for layer in layers})
    values = {layer.name: layer.copy() for layer in layers}
    buffers = find_buffers(module, {name: repaired.buffers[name] for name in repair.buffers})
    for layer in layers if dense else ():
        _check_same(targets[layer.name], dense.layers[layer.name], layer)  # type: ignore[union-attr]

    def write() -> None:
        for name, found in targets.items():
            for target in found:
                target.write(values[name])
        for buffer, new in buffers:
            with torch.inference_mode(buffer.is_inference()), torch.no_grad(), devices.using(buffer.device):
                buffer.copy_(new)

    return write


def _check_same(targets: list[PrunableParameter], dense: Layer, repaired: Layer) -> None:
    """A repair fits the weights that it was made from. Among any others it would be noise."""
    for target in targets:
        own = devices.for_work(target.slot.value().detach()).cpu()
        new = repaired.read().cpu().to(own.dtype)
        # The module may be masked or repaired already.
        if not ((own == dense.read().cpu().to(own.dtype)) | (own == new) | (new == 0)).all():
            raise Error(
                f"The module's {dense.name!r} has other values than those that were repaired. Make a plan for this "
                "module, or overwrite all of its weights with sw.load(plan).load_into(module)."
            )
