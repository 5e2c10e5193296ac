"""Channels, which can only be removed together with their places in several tensors."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from torch import nn

from .. import progress
from ..checkpoints.transformers_adapter.saving import is_hugging_face
from ..checkpoints.transformers_adapter.sizes import (
    setting_candidates,
    tensors_changed_by,
)
from ..errors import Error
from ..model.layer import Layer
from ..model.model import Model
from ..numerics.arrays import Ints
from ..running.batches import Batch, tensors_in
from ..running.blocks.uses import KINDS
from ..running.products import intercepted
from ..running.stand_in import stand_in
from ..running.training_mode import as_in_training
from .coupling import FIXED, OUTPUTS, RESIDUAL, UNNUMBERED, ChannelFollower
from .dimension import Dimension, Setting, bisect_failures
from .groups import Coupling, Group, Member
from .removal import Copy, Removal
from .trial import for_trials, trial_of


class Channels(Dimension):
    pattern, unit = "width", "channel"

    def _candidates(self, batch: Batch) -> Coupling:
        progress.report("Following the channels")
        return _channel_groups(self.model, batch, trial_of(self.calibration).copy)

    def _failures(self, groups: Sequence[Group]) -> dict[Group, str]:
        def why_not(tried: Sequence[Group]) -> str | None:
            return self._why_not_as_masked(Removal({each: np.arange(0, each.units, 3) for each in tried}))

        return bisect_failures(groups, why_not)

    def _settings_of(self, groups: Sequence[Group]) -> list[Setting]:
        model, found = self.model, []
        for place, value in setting_candidates(model, {group.units for group in groups}):
            changed = tensors_changed_by(model, {place: value - 1})
            own = tuple(group for group in groups if group.lead.name in changed and group.units == value)
            if own and changed == {member.name for group in own for member in group.members} & model.layers.keys():
                found.append(Setting(place, own))
        return found

    def _size_without(self, setting: Setting, removed: Mapping[Group, int]) -> int | None:
        widths = {group.units - removed.get(group, 0) for group in setting.groups}
        return widths.pop() if len(widths) == 1 else None


def _output_axis(layer: Layer) -> int:
    return int(layer.layout.transposed)


def _channel_groups(model: Model, batch: Batch, copy: Copy) -> Coupling:
    matrices = {name: layer for name, layer in model.layers.items() if layer.kind in KINDS and layer.shape[1:]}
    makers = {name: _output_axis(layer) for name, layer in matrices.items() if layer.layout.groups == 1}
    with stand_in(for_trials(model), copy) as module:
        weights = {name: each for name, each in module.named_parameters(remove_duplicate=False) if name in model.layers}
        follower = ChannelFollower(weights | dict(module.named_buffers()), makers)
        _follow(module, batch, follower)
        in_use = {name for name, _ in follower.numbered}
        # Training may run more of a model, such as a second head. In transformers it also draws from numpy's generator.
        if not is_hugging_face(model) or matrices.keys() - in_use:
            with suppress(Error):  # it may need more than this batch holds
                _follow(as_in_training(module), batch, follower)
    seen = {name for name, _ in follower.numbered}
    unseen = [layer for name, layer in matrices.items() if name not in seen and ".experts." not in f".{name}"]
    channels = _components(follower.count, follower.couples)
    by_axis = {key: channels[numbers] for key, numbers in follower.numbered.items()}
    reasons, touching = _reasons(follower, channels), defaultdict[int, list[tuple[str, int]]](list)
    for key, own in by_axis.items():
        for channel in np.unique(own[reasons[own] == ""]).tolist():
            touching[channel].append(key)

    groups, grouped = [], set[tuple[str, int]]()
    declined = {name: _why_unused(layer) for name, layer in matrices.items()}
    for name, axis in (key for key in by_axis if makers.get(key[0]) == key[1] and key not in grouped):
        own = by_axis[name, axis]
        found = _main_reason(reasons[own]) or _group(matrices, name, own, by_axis, touching)
        if isinstance(found, Group):
            found = ("only training runs it" if name not in in_use else _why_in_doubt(found, matrices, unseen)) or found
        if isinstance(found, str):
            declined[name] = found
        else:
            groups.append(found)
            grouped |= {(each.name, each.axis or 0) for each in found.members}
    members = {name for name, axis in grouped if name in matrices and axis == _output_axis(matrices[name])}
    declined = {name: why for name, why in declined.items() if name not in members}
    stems = {group.lead.name: RESIDUAL for group in groups if _feeds_a_shortcut(group, matrices, declined)}
    return Coupling([group for group in groups if group.lead.name not in stems], declined | stems)


def _follow(module: nn.Module, batch: Batch, follower: ChannelFollower) -> None:
    for tensor in tensors_in(intercepted(module, batch, follower)):
        follower.fix(follower.axes(tensor), OUTPUTS)


def _why_in_doubt(group: Group, matrices: Mapping[str, Layer], unseen: Sequence[Layer]) -> str:
    """A layer that no pass ran may read the group's channels, if it takes as many as they are or as a reader does."""
    widths = {group.units, *(matrices[each.name].layout.inputs for each in group.readers)}
    other = next((layer for layer in unseen if layer.layout.inputs * layer.layout.groups in widths), None)
    return f"its channels may be read by {other.name!r}, which no example reached" if other else ""


def _feeds_a_shortcut(group: Group, matrices: Mapping[str, Layer], declined: Mapping[str, str]) -> bool:
    """Whether the residual stream begins with this group, as with a ResNet's stem, though nothing is added yet."""
    whole = [each.name for each in group.readers if each.places.size == matrices[each.name].layout.inputs]
    return len(whole) > 1 and any(declined.get(name) == RESIDUAL for name in whole)


def _why_unused(layer: Layer) -> str:
    if layer.layout.groups > 1:
        return "fused experts" if layer.layout.stacked else "a grouped convolution"
    return "it has one output" if layer.layout.outputs < 2 else "no example reached it"


def _components(count: int, couples: list[tuple[Ints, Ints]]) -> Ints:
    """For each number, the lowest that it is coupled to. The last entry stands for UNNUMBERED."""
    lowest = np.arange(count + 1)
    if not couples:
        return lowest
    left, right = (np.concatenate(side) % (count + 1) for side in zip(*couples, strict=True))
    while (lowest[left] != lowest[right]).any():
        roots = lowest[left], lowest[right]
        np.minimum.at(lowest, np.maximum(*roots), np.minimum(*roots))
        while (lowest != lowest[lowest]).any():
            lowest = lowest[lowest]
    return lowest


def _reasons(follower: ChannelFollower, channels: Ints) -> np.ndarray:
    """The reason why each channel is fixed, which is empty for a free one."""
    reasons = np.full(len(channels), "", object)
    reasons[channels[UNNUMBERED]] = FIXED
    # Of equal reasons the earliest stands, so it is written last.
    for numbers, reason in reversed(sorted(follower.fixed, key=lambda each: -_priority(each[1]))):  # noqa: C413
        reasons[channels[numbers]] = reason
    return reasons


def _priority(reason: str) -> int:
    return {RESIDUAL: 3, OUTPUTS: 2, "": 0}.get(reason, 1)


def _main_reason(reasons: np.ndarray) -> str:
    return max(dict.fromkeys(reasons.tolist()), key=_priority)  # type: ignore[no-any-return]


def _group(
    matrices: Mapping[str, Layer],
    lead: str,
    own: Ints,
    by_axis: Mapping[tuple[str, int], Ints],
    touching: Mapping[int, list[tuple[str, int]]],
) -> Group | str:
    """The group of a layer's output channels, or why they are none."""
    channels = own[np.sort(np.unique(own, return_index=True)[1])]
    keys, uneven = touching[channels[0]], "its channels are split, and go different ways"
    if any(touching[channel] != keys for channel in channels.tolist()):
        return uneven
    members = []
    for name, axis in keys:
        order = by_axis[name, axis].argsort(kind="stable")
        starts, ends = (by_axis[name, axis][order].searchsorted(channels, side) for side in ("left", "right"))
        if len(set(ends - starts)) > 1:
            return uneven
        members.append(Member(name, axis, order[starts[:, None] + np.arange(ends[0] - starts[0])]))
    plain = [each for each in members if each.name in matrices and matrices[each.name].layout.groups == 1]
    readers = tuple(each for each in plain if each.axis == 1 - _output_axis(matrices[each.name]))
    if any(each.places.size < matrices[each.name].layout.outputs for each in plain if each not in readers):
        return uneven
    if not readers or len(channels) < 2:
        return "no layer reads its channels"
    members.sort(key=lambda each: each.name != lead or each in readers)
    return Group(matrices[lead], tuple(members), readers)
