"""Attention heads and channels as one dimension."""

from collections.abc import Mapping, Sequence

from ..analysis.calibration import Calibration
from .channels import Channels
from .dimension import Dimension, Setting
from .groups import Coupling, Group
from .heads import Heads


class HeadsAndChannels(Dimension):
    """The groups of both, in the model's order. A model without attention that can lose heads has channels alone."""

    pattern, unit = "structured", "unit"

    def __init__(self, calibration: Calibration) -> None:
        super().__init__(calibration)
        self._heads, self._channels = Heads(calibration), Channels(calibration)

    @property
    def in_config(self) -> set[Group]:
        return self._heads.in_config | (self._channels.in_config or set(self._channels.coupling.groups))

    def weightless_macs(self, groups: Sequence[Group]) -> dict[str, float]:
        return self._heads.weightless_macs([group for group in groups if group.layout])

    def _tried_groups(self) -> Coupling:
        channels, heads = self._channels.coupling, self._heads.coupling
        # Attention's own MACs count with its output projection, which must therefore keep its outputs.
        readers = {group.readers[0].name for group in heads.groups}
        groups = heads.groups + [each for each in channels.groups if readers.isdisjoint(_makers(each))]
        places = {name: place for place, name in enumerate(self.model.layers)}
        members = {member.name for group in groups for member in group.members}
        declined = {name: why for name, why in (channels.declined | heads.declined).items() if name not in members}
        return Coupling(sorted(groups, key=lambda group: places[group.lead.name]), declined)

    def _settings_of(self, groups: Sequence[Group]) -> list[Setting]:
        return self._heads.settings + self._channels.settings

    def _size_without(self, setting: Setting, removed: Mapping[Group, int]) -> int | None:
        return (self._heads if setting.groups[0].layout else self._channels)._size_without(setting, removed)


def _makers(group: Group) -> set[str]:
    return {member.name for member in group.members if member not in group.readers}
