"""The exact size of a narrowed model, as a sum that the browser can work out on every frame."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ...analysis.coupling.groups import Group
from ...model.lazy_tensors import without_reading
from ...model.model import Model

Side = tuple[int, list[tuple[int, int]]]  # its length, and for each group on it, the group's row and positions per unit


@dataclass(frozen=True)
class Shrinking:
    """A tensor that loses channels. Its size is a product, so one that loses rows and columns is exact too."""

    name: str
    size: int
    item_bytes: int
    is_parameter: bool
    sides: list[Side]

    def left(self, removed: Sequence[int]) -> int:
        rest = self.size // math.prod(length for length, _ in self.sides)
        return rest * math.prod(length - sum(removed[row] * each for row, each in own) for length, own in self.sides)


def shrinking_tensors(model: Model, groups: Sequence[Group]) -> list[Shrinking]:
    """The parameters, and the buffers that a checkpoint holds."""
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
        lengths = [(1 if axis is None else tensor.shape[axis], rows) for axis, rows in own.items()]
        found.append(Shrinking(name, math.prod(tensor.shape), tensor.dtype.itemsize, name in model.layers, lengths))
    return found
