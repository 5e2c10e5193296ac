"""What the masks were: a row of figures for every update, and the newest masks themselves at a bit per weight."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..errors import Error
from ..numerics.masks import pack

if TYPE_CHECKING:
    import pandas as pd

Packed = Mapping[str, NDArray[np.uint8]]

MAX_BYTES = 2**30  # of stored masks, whatever their number
_COLUMNS = ["step", "pruned", "dropped", "grown", "ever_active"]


def count_bits(packed: NDArray[np.uint8]) -> int:
    return int(np.bitwise_count(packed).sum())


@dataclass(frozen=True)
class PrunerStatistics:
    """Where a `Pruner` stands.

    Attributes:
        step: How many steps of the optimizer have counted.
        total: How many weights are selected.
        pruned: How many of those are pruned now.
        sparsity: `pruned` over `total`.
        updated: Whether the call that returned this changed a mask.
    """

    step: int
    total: int
    pruned: int
    sparsity: float
    updated: bool
    _layers: Mapping[str, tuple[int, int]] = field(repr=False)

    @property
    def layers(self) -> "pd.DataFrame":
        """One row per layer: total, pruned, kept and sparsity."""
        import pandas as pd

        table = pd.DataFrame(
            list(self._layers.values()), pd.Index(list(self._layers), name="layer"), ["total", "pruned"]
        )
        return table.assign(kept=table["total"] - table["pruned"], sparsity=table["pruned"] / table["total"])


class History:
    """`sizes` names the layers that count. The biases that go with pruned channels have masks, and do not count."""

    def __init__(self, sizes: Mapping[str, int], max_snapshots: int) -> None:
        self.sizes, self._max_snapshots = sizes, max_snapshots
        self.total = sum(sizes.values())
        self.snapshots: dict[int, Packed] = {}
        self.layers: dict[str, tuple[int, int]] = {}
        self._rows: list[list[int]] = []
        self._ever: Packed = {}

    @property
    def newest(self) -> Packed:
        return next(reversed(self.snapshots.values()), {})

    @property
    def last_update(self) -> dict[str, float]:
        return self._figures(self._rows[-1])

    def record(self, step: int, changed: Mapping[str, torch.Tensor]) -> None:
        before = self.newest
        now = {**before, **{name: pack(mask) for name, mask in changed.items()}}
        self._ever = {name: now[name] | self._ever.get(name, now[name]) for name in self.sizes}
        self.snapshots[step] = now
        self._settle()
        pruned = sum(count for _, count in self.layers.values())
        grown = sum(count_bits(now[name] & ~before[name]) for name in self.sizes if name in before)
        dropped = pruned + grown - (self._rows[-1][1] if self._rows else 0)
        self._rows.append([step, pruned, dropped, grown, sum(map(count_bits, self._ever.values()))])

    def statistics(self, step: int, *, updated: bool) -> PrunerStatistics:
        pruned = self._rows[-1][1]
        return PrunerStatistics(step, self.total, pruned, pruned / self.total, updated, self.layers)

    def at(self, step: int) -> Packed:
        stored = [each for each in self.snapshots if each <= step]
        if not stored:
            raise Error(
                f"The masks of step {step:,} are no longer kept: the oldest are of step {min(self.snapshots):,}. "
                f"Raise history={self._max_snapshots} to keep more, up to {MAX_BYTES // 2**30} GiB."
            )
        return self.snapshots[stored[-1]]

    def table(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(map(self._figures, self._rows))

    def state_dict(self) -> dict[str, Any]:
        snapshots = {step: _tensors(masks) for step, masks in self.snapshots.items()}
        return {"updates": torch.tensor(self._rows), "snapshots": snapshots, "ever_active": _tensors(self._ever)}

    def restored(self, saved: Mapping[str, Any], sizes: Mapping[str, int]) -> "History":
        """A new history, so that a damaged state changes nothing."""
        history = History(sizes, self._max_snapshots)
        history.snapshots = {int(step): _arrays(masks) for step, masks in saved["snapshots"].items()}
        history._rows = saved["updates"].reshape(-1, len(_COLUMNS)).tolist()
        history._ever = _arrays(saved["ever_active"])
        history._settle()
        return history

    def _settle(self) -> None:
        now = self.newest
        self.layers = {name: (size, size - count_bits(now[name])) for name, size in self.sizes.items()}
        room = max(1, min(self._max_snapshots, MAX_BYTES // sum(packed.nbytes for packed in now.values())))
        self.snapshots = dict(list(self.snapshots.items())[-room:])

    def _figures(self, row: list[int]) -> dict[str, float]:
        figures = dict(zip(_COLUMNS, row, strict=True))
        return figures | {
            "ever_active": figures["ever_active"] / self.total,
            "sparsity": figures["pruned"] / self.total,
            "turnover": figures["grown"] / max(1, self.total - figures["pruned"]),
        }


def _tensors(masks: Packed) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(packed.copy()) for name, packed in masks.items()}


def _arrays(masks: Mapping[str, torch.Tensor]) -> Packed:
    return {name: packed.cpu().numpy().copy() for name, packed in masks.items()}
