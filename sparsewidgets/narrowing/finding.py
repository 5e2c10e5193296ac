"""A model's groups under width or depth: found once, and each tried before it is offered."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .. import progress
from ..analysis.calibration import Calibration
from ..errors import Error
from ..model.masking import MaskCache, masked_model
from ..running.stand_in import stand_in
from .arranging import first_right, in_place, influences, moving_up
from .blocks import block_groups
from .groups import Coupling, Group, channel_groups
from .removal import Removal, narrowed_module
from .settings import settings_of, stock_without
from .trial import trial_batch, trial_of

_BREAKS = "the model's own code relies on that size"
_CHANGES = "removing its channels would change the others"
_NEEDED = "the model's own code needs more of its block than the output"


def coupling(calibration: Calibration, structure: str) -> Coupling:
    def find() -> Coupling:
        calibration.verify_all()
        model, batch = calibration.model, trial_batch(calibration)
        progress.report("Following the channels" if structure == "width" else "Finding the blocks")
        try:
            found = channel_groups(model, batch) if structure == "width" else _blocks(calibration)
        except Error as error:
            raise Error(f"{model.name} cannot be traced, so the {structure} pattern declines it. {error}") from error
        if structure == "width":
            failed = _failures(found.groups, partial(_why_not_narrowed, calibration))
        else:
            failed = _needed_blocks(calibration, found.groups)
        declined = found.declined | {group.lead.name: why for group, why in failed.items()}
        return Coupling([group for group in found.groups if group not in failed], declined)

    return calibration.once(("coupling", structure), find)


def _blocks(calibration: Calibration) -> Coupling:
    found, changes = block_groups(calibration.model), influences(calibration).changes
    others = {
        each.lead.name: "its block changes the shape, or is not run"
        for each in found.groups
        if each.block not in changes
    }
    return Coupling([each for each in found.groups if each.block in changes], found.declined | others)


def _failures(groups: Sequence[Group], why_not: Callable[[Sequence[Group]], str | None]) -> dict[Group, str]:
    """All are tried at once, and only if that fails in halves."""
    if not groups or (reason := why_not(groups)) is None:
        return {}
    if len(groups) == 1:
        return {groups[0]: reason}
    half = len(groups) // 2
    return _failures(groups[:half], why_not) | _failures(groups[half:], why_not)


def _why_not_narrowed(calibration: Calibration, groups: Sequence[Group]) -> str | None:
    """Without some of its channels, the model must give what it gives with them masked."""
    model, trial = calibration.model, trial_of(calibration)
    removal = Removal({each: np.arange(0, each.units, 3) for each in groups})
    zeroed = [name for name in model.layers if name in removal]
    with stand_in(masked_model(model, zeroed, MaskCache(lambda name: removal.mask(model.layers[name])))) as module:
        expected = trial.run(module)
    del module
    try:
        with model.using_devices():
            found = trial.run(narrowed_module(model, removal))
    except Error:
        return _BREAKS
    if found.main.shape != expected.main.shape:
        return _BREAKS
    return None if trial.agree(found, expected, same_sums=False) else _CHANGES


def _needed_blocks(calibration: Calibration, groups: Sequence[Group]) -> dict[Group, str]:
    """The others can all go in one and the same way, so that every plan has a model.

    Every second block is tried at a time, so that a block is there to show what its neighbour's loss does to it.
    """
    model, halves = calibration.model, [each for each in (groups[::2], groups[1::2]) if each]

    def removal_of(tried: Sequence[Group]) -> Removal:
        return Removal({each: np.arange(1) for each in tried})

    def why_not_in_place(tried: Sequence[Group]) -> str | None:
        removal = removal_of(tried)
        return None if first_right(calibration, removal, in_place(calibration, removal)) else _NEEDED

    def can_move_up(tried: Sequence[Group]) -> bool:
        removal, stock = removal_of(tried), stock_without(model, settings_of(model, groups), dict.fromkeys(tried, 1))
        return first_right(calibration, removal, moving_up(calibration, removal, stock)) is not None

    failed = {group: why for half in halves for group, why in _failures(half, why_not_in_place).items()}
    return {} if failed and all(map(can_move_up, halves)) else failed
