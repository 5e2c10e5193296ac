"""Which channels a plan removes, and the grids of the layers that are left. Each is worked out when first asked for."""

from dataclasses import dataclass
from functools import cached_property

from ..narrowing.removal import Removal
from ..numerics.arrays import Ints
from ..quantisation.grids import Grid
from ..quantisation.rounding import Rounding
from .structure import Structure


@dataclass(eq=False)
class Shapes:
    structure: Structure | None
    counts: Ints
    rounding: Rounding | None

    @cached_property
    def removal(self) -> Removal:
        return self.structure.removal(self.counts) if self.structure else Removal({})

    @property
    def grids(self) -> dict[str, Grid]:
        return self._rounded[0]

    @property
    def not_rounded(self) -> dict[str, str]:
        return self._rounded[1]

    @property
    def coded(self) -> list[Grid]:
        """The grids of the layers that are stored as codes and scales."""
        return [grid for grid in self.grids.values() if grid.precision.is_scaled]

    @cached_property
    def _rounded(self) -> tuple[dict[str, Grid], dict[str, str]]:
        return self.rounding.grids(self.removal) if self.rounding else ({}, {})
