"""A model's groups under width or depth: found once, and each tried before it is offered."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import nn

from ... import progress
from ...analysis.coupling.groups import Coupling, Group, channel_groups
from ...analysis.coupling.stacks import Influences, block_groups, block_influences, stack_of
from ...checkpoints.transformers_adapter.sizes import made_up_batch
from ...compression.masking import MaskCache, masked_model
from ...compression.narrowing import Removal, narrowed_module
from ...errors import Error
from ...model.model import Model
from ...numerics import devices
from ...running.batches import Batch, blaming, device_of, forward, main_output, on_device
from ...running.stand_in import stand_in
from ..calibration import Calibration

_BREAKS = "the model's own code relies on that size"
_CHANGES = "removing its channels would change the others"


def trial_batch(calibration: Calibration) -> Batch:
    if calibration.task.data is not None:
        return calibration.task.data[0]
    if (made_up := made_up_batch(calibration.model)) is None:
        raise Error("The width pattern follows channels through the model. Pass data=, a batch of typical input.")
    return made_up


def output_of(module: nn.Module, batch: Batch) -> torch.Tensor:
    with torch.no_grad(), blaming("The model's forward pass"):
        return devices.for_work(main_output(forward(module, on_device(batch, device_of(module)))))


def coupling(calibration: Calibration, structure: str) -> Coupling:
    def find() -> Coupling:
        calibration.verify_all()
        model, batch = calibration.model, trial_batch(calibration)
        progress.report("Following the channels" if structure == "width" else "Finding the blocks")
        try:
            found = channel_groups(model, batch) if structure == "width" else _blocks(calibration)
        except Error as error:
            raise Error(f"{model.name} cannot be traced, so the {structure} pattern declines it. {error}") from error
        failed = _failures(model, batch, found.groups)
        declined = found.declined | {group.lead.name: why for group, why in failed.items()}
        return Coupling([group for group in found.groups if group not in failed], declined)

    return calibration.once(("coupling", structure), find)


def influences(calibration: Calibration) -> Influences:
    def measure() -> Influences:
        blocks = [group.block for group in block_groups(calibration.model).groups if group.block]
        return calibration.without_padding(partial(block_influences, calibration.model, blocks))

    return calibration.once("block influences", measure)


def _blocks(calibration: Calibration) -> Coupling:
    found, changes = block_groups(calibration.model), influences(calibration).changes
    others = {
        each.lead.name: "its block changes the shape, or is not run"
        for each in found.groups
        if each.block not in changes
    }
    return Coupling([each for each in found.groups if each.block in changes], found.declined | others)


def _failures(model: Model, batch: Batch, groups: Sequence[Group]) -> dict[Group, str]:
    """All are tried at once, and only if that fails in halves."""
    if not groups or (reason := _why_not_removable(model, batch, groups)) is None:
        return {}
    if len(groups) == 1:
        return {groups[0]: reason}
    half = len(groups) // 2
    return _failures(model, batch, groups[:half]) | _failures(model, batch, groups[half:])


def _why_not_removable(model: Model, batch: Batch, groups: Sequence[Group]) -> str | None:
    """Without some of its channels, the model must give what it gives with them masked."""
    # Of blocks, every second one of a list goes. There only the shape can be checked.
    stacks = [stack_of(each.block or "") for each in groups]
    tried = [each for at, each in enumerate(groups) if not each.block or stacks[:at].count(stacks[at]) % 2 == 0]
    removal = Removal({each: np.arange(0, each.units, 3) for each in tried})
    zeroed = [name for name in model.layers if name in removal and not removal.blocks]
    with stand_in(masked_model(model, zeroed, MaskCache(lambda name: removal.mask(model.layers[name])))) as module:
        expected = output_of(module, batch)
    del module
    try:
        with model.using_devices():
            found = output_of(narrowed_module(model, removal), batch)
    except Error:
        return _BREAKS
    if found.shape != expected.shape:
        return _BREAKS
    return None if removal.blocks or alike(model, found, expected) else _CHANGES


def alike(model: Model, found: torch.Tensor, expected: torch.Tensor) -> bool:
    """But for rounding."""
    coarsest = max(torch.finfo(each.dtype).eps for each in model.layers.values() if each.dtype.is_floating_point)
    found, expected = (each.float().nan_to_num(0, 0, 0) for each in (found, expected))
    return bool((found - expected).norm() <= max(2e-3, 16 * coarsest) * expected.norm())
