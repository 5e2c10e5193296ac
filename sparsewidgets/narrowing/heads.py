"""Attention heads, each with its rows of the query, key and value layers and its inputs of the output projection."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from torch import nn

from .. import progress
from ..checkpoints.transformers_adapter.sizes import Place, head_settings, tensors_changed_by
from ..model.biases import bias_of
from ..model.model import Model
from ..model.resizing import argument_names
from ..numerics.arrays import Ints
from ..running.batches import Batch
from ..running.stand_in import stand_in
from .attention import Attention, Found, find_attention
from .dimension import Dimension, Setting, bisect_failures
from .groups import Coupling, Group, HeadLayout, Member
from .removal import Removal
from .trial import for_trials, trial_of

_TORCH_ATTENTION = "nn.MultiheadAttention needs its heads to be as wide as its input, taken together"
_POSITIONS = "its heads have position biases or ALiBi slopes that the model's own code makes or hands on"
_UNFOLLOWED = "its attention does more than weigh values by queries and keys for one output projection"
_UNSEEN = "no example showed heads of the usual kind in its attention"
_NORMALISED = "one norm spans all its heads, so removing one would change the others"
_MORE_OUTPUTS = "its attention's projections make more than heads"
_SHARED = "its attention shares layers or a module with another"
_ONE_HEAD = "its attention has one head"
_BIAS_ARGUMENT = re.compile(r"alibi|bias")
_QUERY_NORM = re.compile(r"(q|query)_\w*norm")


class Heads(Dimension):
    """Each group is one attention module."""

    pattern, unit = "heads", "head"

    @property
    def in_config(self) -> set[Group]:
        return set(self.coupling.groups)

    def weightless_macs(self, groups: Sequence[Group]) -> dict[str, float]:
        """They count with the output projection, which shrinks as they do. A fused query layer may not."""
        readers = [group.readers[0].name for group in groups]
        return {name: self.calibration.macs().before_layer.get(name, 0) for name in readers}

    def _candidates(self, batch: Batch) -> Coupling:
        progress.report("Finding the attention heads")
        trial = trial_of(self.calibration)
        with stand_in(for_trials(self.model), trial.copy) as module:
            return _head_groups(self.model, find_attention(self.model, module, trial.batch))

    def _failures(self, groups: Sequence[Group]) -> dict[Group, str]:
        """Modules of one class and size pass or fail together, since what one of them hands on may break the next."""
        assert self.model.module is not None
        alike, root = defaultdict[object, list[Group]](list), self.model.module
        for group in groups:
            layout = _layout(group)
            alike[type(root.get_submodule(layout.module)), layout.head_dim].append(group)
        kinds = {own[0]: own for own in alike.values()}

        def why_not(firsts: Sequence[Group]) -> str | None:
            tried = [group for first in firsts for group in kinds[first]]
            reason = self._why_not_as_masked(Removal({each: _tried_units(each, at) for at, each in enumerate(tried)}))
            return reason and (_known_obstacle(root, firsts[0]) or reason)

        return {group: why for first, why in bisect_failures(list(kinds), why_not).items() for group in kinds[first]}

    def _settings_of(self, groups: Sequence[Group]) -> list[Setting]:
        """Each is tried with one unit left, since a config may only take numbers that divide its hidden size."""
        found = []
        for first in {(each.heads, _layout(each).head_dim): each for each in groups}.values():
            for places in head_settings(self.model, first.heads):
                changed = tensors_changed_by(self.model, {place: _size(place, first, 1) for place in places})
                own = tuple(group for group in groups if group.lead.name in changed and group.heads == first.heads)
                if own and changed == {member.name for group in own for member in group.members}:
                    found += [Setting(place, own) for place in places]
        return found

    def _size_without(self, setting: Setting, removed: Mapping[Group, int]) -> int | None:
        sizes = {_size(setting.place, group, group.units - removed.get(group, 0)) for group in setting.groups}
        return sizes.pop() if len(sizes) == 1 else None


def _layout(group: Group) -> HeadLayout:
    assert group.layout is not None
    return group.layout


def _size(place: Place, group: Group, units: int) -> int:
    """What one of `head_settings` must say for a group with so many units."""
    layout = _layout(group)
    if place[-1] == "head_dim":
        return layout.head_dim
    return layout.key_value_heads_with(units) if place[-1] == "num_key_value_heads" else units * group.heads_per_unit


def _tried_units(group: Group, place: int) -> Ints:
    """Neighbours lose other heads, and other numbers of them: one, or all but one."""
    return (np.arange(group.units - 1 if place % 2 else 1) + place) % group.units


def _known_obstacle(root: nn.Module, group: Group) -> str | None:
    """What tells more than the trial that the group failed."""
    attention = root.get_submodule(_layout(group).module)
    if any(map(_BIAS_ARGUMENT.search, argument_names(attention))):
        return _POSITIONS
    norms = [each.shape for name, each in attention.named_parameters() if _QUERY_NORM.search(name)]
    return _NORMALISED if (group.heads * _layout(group).head_dim,) in norms else None


def _head_groups(model: Model, found: Found) -> Coupling:
    declined = _unseen_attention(model)
    # A module that is run several times, as ALBERT's is, counts once.
    distinct = {tuple(_layers_of(each)): each for each in found.attentions}
    uses = Counter(name for layers in distinct for name in (*layers, _common_module(layers)))
    unfinished = {name for layers, each in distinct.items() if len(each.readers) != 1 for name in layers}
    groups = []
    for layers, attention in distinct.items():
        owner = _common_module(layers)
        if unfinished.intersection(layers):
            group: Group | str = _UNFOLLOWED
        elif any(uses[name] > 1 for name in (*layers, owner)) or any(model.layers[name].aliases for name in layers):
            group = _SHARED
        else:
            group = _group(model, attention, owner, found.arguments.get(owner, {}))
        if isinstance(group, str):
            declined |= dict.fromkeys(layers, group)
        else:
            groups.append(group)
    members = {member.name for group in groups for member in group.members}
    return Coupling(groups, {name: why for name, why in declined.items() if name not in members})


def _unseen_attention(model: Model) -> dict[str, str]:
    """For the weights of each module that calls itself attention, the reason in case the pass shows no heads in it."""
    assert model.module is not None
    return {
        name: _TORCH_ATTENTION if isinstance(part, nn.MultiheadAttention) else _UNSEEN
        for prefix, part in model.module.named_modules()
        if type(part).__name__.endswith("Attention")
        for name, weight in part.named_parameters(prefix)
        if weight.ndim > 1
    }


def _layers_of(attention: Attention) -> list[str]:
    makers = [each.layer for each in (attention.query, attention.key, attention.value, attention.gate) if each]
    return list(dict.fromkeys([*makers, *attention.readers]))


def _owner(name: str) -> str:
    return name.rpartition(".")[0]


def _common_module(layers: Sequence[str]) -> str:
    return ".".join(os.path.commonprefix([_owner(name).split(".") for name in layers]))  # noqa: RUF071


def _distinct(rows: Ints) -> tuple[Ints, Ints]:
    """Where each distinct row first comes, in order, and for each row which of those it is."""
    _, firsts, which = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return np.sort(firsts), firsts.argsort().argsort()[which.ravel()]


def _group(model: Model, attention: Attention, owner: str, arguments: Mapping[str, Sequence[int]]) -> Group | str:
    """The group of an attention's heads, or why they are none."""
    query, key, value = attention.query, attention.key, attention.value
    assert value is not None  # or nothing would have read the result
    ((reader, rows),) = attention.readers.items()
    heads, head_of_row = _distinct(query.outputs)
    pairs, pair_of_head = _distinct(np.hstack([key.outputs[heads], value.outputs[heads]]))
    if len(heads) < 2:
        return _ONE_HEAD
    if len(set(np.bincount(pair_of_head))) > 1 or len(set(np.bincount(head_of_row[rows], minlength=len(heads)))) > 1:
        return _UNFOLLOWED
    of_heads = [(each.layer, each.outputs[heads]) for each in (query, attention.gate) if each]
    of_pairs = [(each.layer, each.outputs[heads[pairs]]) for each in (key, value)]
    for name, outputs in _joined([(name, own.reshape(1, -1)) for name, own in of_heads + of_pairs]).items():
        if not np.array_equal(np.sort(outputs[0]), np.arange(model.layers[name].layout.outputs)):
            return _MORE_OUTPUTS

    by_pair = pair_of_head.argsort(kind="stable").reshape(len(pairs), -1)
    takes_keys = len(pairs) >= by_pair.shape[1]
    units = by_pair if takes_keys else by_pair.T
    made = [(name, own[units].reshape(len(units), -1)) for name, own in of_heads] + (of_pairs if takes_keys else [])
    members = []
    for name, places in _joined(made).items():
        members.append(Member(name, int(model.layers[name].layout.transposed), places))
        if bias := bias_of(model, model.layers[name]):
            members.append(Member(bias.name, 0, places))
    members += _per_head_tensors(model, owner, units, takes_keys=takes_keys)
    inputs = head_of_row[rows].argsort(kind="stable").reshape(len(heads), -1)[units].reshape(len(units), -1)
    read = Member(reader, 1 - int(model.layers[reader].layout.transposed), inputs)
    biases = tuple(name for name, shape in arguments.items() if tuple(shape[1:]) == (len(heads), *attention.lengths))
    layout = HeadLayout(owner, units, len(pairs), takes_keys, query.outputs.shape[1], biases)
    return Group(model.layers[query.layer], (*members, read), (read,), layout=layout)


def _joined(made: Sequence[tuple[str, Ints]]) -> dict[str, Ints]:
    """A fused layer has all its places in one member."""
    return {name: np.hstack([places for own, places in made if own == name]) for name, _ in made}


def _per_head_tensors(model: Model, owner: str, units: Ints, *, takes_keys: bool) -> Iterator[Member]:
    """The module's other parameters that have an entry for each head, such as sinks or Swin's position biases."""
    inside = [layer for name, layer in model.layers.items() if name.startswith(f"{owner}.".lstrip("."))]
    of_layers = {_owner(each.name) for each in inside if each.kind in ("linear", "convolution")}
    for layer in inside:
        if _owner(layer.name) in of_layers or ("Norm" in layer.type and len(layer.shape) == 1):
            continue
        if layer.shape.count(units.size) == 1:
            yield Member(layer.name, layer.shape.index(units.size), units)
        elif takes_keys and layer.shape[:1] == (len(units),):  # as Cohere's norm of its keys
            yield Member(layer.name, 0, np.arange(len(units))[:, None])
