"""The share of a repair that is done, by the multiplications that each part of it takes."""

from collections.abc import Collection

from .. import progress
from ..model.model import Model
from ..running.blocks.outline import Outline
from .solving import ITERATIONS

_MAX_PATCHES = 16384
_SOLVER_SPEED = 1.5  # beside the model's own code, which does more than multiply


class Pace:
    def __init__(self, label: str, model: Model, outline: Outline, targets: Collection[str], batches: int) -> None:
        self._label, self._batches, self._done = label, batches, 0.0
        self._running, self._gathering, self._solving = dict[str, float](), dict[str, float](), dict[str, float]()
        for name in targets:
            layout = model.layers[name].layout
            size, rows = layout.outputs * layout.columns, outline.rows.get(name, 0) * batches
            sampled = min(rows, _MAX_PATCHES) if model.layers[name].kind == "convolution" else rows
            self._running[name] = rows * size
            self._gathering[name] = rows * size + sampled * (size + layout.columns**2 / 2) / _SOLVER_SPEED
            self._solving[name] = (ITERATIONS + 1) * size * layout.columns / _SOLVER_SPEED
        self._total = sum(sum(each.values()) for each in (self._running, self._gathering, self._solving)) or 1

    def ran(self, layers: Collection[str]) -> None:
        self._add(sum(self._running[name] for name in layers) / self._batches)

    def gathered(self, layers: Collection[str]) -> None:
        self._add(sum(self._gathering[name] for name in layers) / self._batches)

    def solved(self, layer: str) -> None:
        self._add(self._solving[layer])

    def _add(self, work: float) -> None:
        self._done += work
        progress.report(self._label, min(1.0, self._done / self._total))
