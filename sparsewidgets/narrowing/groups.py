"""Groups of units that can be removed, where they lie in a model's tensors, and what is left of those tensors."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ..model.layer import Layer
from ..model.layout import Layout
from ..model.lazy_tensors import without_reading
from ..model.model import Model
from ..numerics.arrays import Ints


@dataclass(frozen=True, eq=False)
class Member:
    """Where a group lies in one parameter or buffer. Without an axis, all of the tensor is the group's one unit."""

    name: str
    axis: int | None
    places: Ints  # units × positions along the axis


@dataclass(frozen=True, eq=False)
class HeadLayout:
    """How an attention module's heads make up units.

    Under grouped queries, a unit is a key-value head with all its query heads, or else one query head of each.
    """

    module: str
    heads: Ints  # units × the query heads of each
    key_value_heads: int
    takes_keys: bool  # whether a key-value head goes with each unit
    head_dim: int
    biases: tuple[str, ...]  # the module's arguments that hold a bias for each head

    def key_value_heads_with(self, units: int) -> int:
        return units if self.takes_keys else self.key_value_heads


@dataclass(frozen=True, eq=False)
class Group:
    """Some coupled channels, one attention module's heads, or one block. It is named after `lead`, its first layer."""

    lead: Layer
    members: tuple[Member, ...]
    readers: tuple[Member, ...] = ()  # the members that are the inputs of a layer
    block: str = ""  # its name, if the group is a block
    layout: HeadLayout | None = None  # if its units are heads

    @property
    def unit(self) -> str:
        return "block" if self.block else "head" if self.layout else "channel"

    @property
    def heads_per_unit(self) -> int:
        """The query heads that go with one unit. It is 1 for channels and blocks, so `units` times this counts them."""
        return self.layout.heads.shape[1] if self.layout else 1

    @property
    def own_layers(self) -> list[str]:
        """Those that stay for the group's reason if it does. A reader of channels may have a reason of its own."""
        return [each.name for each in self.members] if self.layout else [self.lead.name]

    @property
    def heads(self) -> int:
        return self.layout.heads.size if self.layout else 0

    @property
    def units(self) -> int:
        return len(self.members[0].places)


@dataclass(frozen=True)
class Coupling:
    groups: list[Group]
    declined: dict[str, str]  # by layer, why its outputs cannot be removed


def stack_of(block: str) -> str:
    """The name of the list that holds a block."""
    return block.rpartition(".")[0]


Side = tuple[int, list[tuple[int, int]]]  # its length, and for each group on it, the group's row and positions per unit


@dataclass(frozen=True)
class Shrinking:
    """A tensor that loses units. Its exact size is a product that the browser can work out on every frame."""

    name: str
    size: int
    is_parameter: bool
    sides: list[Side]
    columns: int  # the values that one output has
    column_sides: list[Side]

    def left(self, removed: Sequence[int]) -> int:
        return _left(self.size, self.sides, removed)

    def columns_left(self, removed: Sequence[int]) -> int:
        return _left(self.columns, self.column_sides, removed)


def _left(size: int, sides: list[Side], removed: Sequence[int]) -> int:
    rest = size // math.prod(length for length, _ in sides)
    return rest * math.prod(length - sum(removed[row] * each for row, each in own) for length, own in sides)


def shrinking_tensors(model: Model, groups: Sequence[Group]) -> list[Shrinking]:
    """The parameters that these groups lie in, and those of the buffers that a checkpoint holds."""
    assert model.module is not None
    sides = defaultdict[str, defaultdict[int | None, list[tuple[int, int]]]](lambda: defaultdict(list))
    for row, group in enumerate(groups):
        for member in group.members:
            sides[member.name][member.axis].append((row, member.places.shape[1]))
    buffers, found = without_reading(model.buffers), []
    for name, own in sides.items():
        owner, _, attribute = name.rpartition(".")
        if name not in model.layers and attribute in model.module.get_submodule(owner)._non_persistent_buffers_set:
            continue
        tensor = model.layers[name] if name in model.layers else buffers[name]
        layout = model.layers[name].layout if name in model.layers else Layout(tuple(tensor.shape))
        lengths = {axis: (1 if axis is None else tensor.shape[axis], rows) for axis, rows in own.items()}
        inputs = [side for axis, side in lengths.items() if axis not in (None, int(layout.transposed))]
        size = math.prod(tensor.shape)
        found.append(Shrinking(name, size, name in model.layers, [*lengths.values()], layout.columns, inputs))
    return found
