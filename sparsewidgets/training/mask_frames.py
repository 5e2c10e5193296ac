"""A run's masks as a short film: a corner of every layer, at moments spread over the whole run."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..model.layer import Layer
from ..numerics.masks import pack, unpack
from .history import Packed, count_bits

MAX_FRAMES = 100
MAX_ROWS, MAX_COLUMNS = 80, 160


def corner(layer: Layer) -> tuple[int, int]:
    return min(layer.layout.outputs, MAX_ROWS), min(layer.layout.columns, MAX_COLUMNS)


@dataclass(frozen=True)
class Still:
    """One layer in one frame. The counts are of the whole layer, and against the frame before."""

    corner: NDArray[np.uint8]
    active: int
    dropped: int
    grown: int


@dataclass(frozen=True)
class Frame:
    step: int
    layers: Mapping[str, Still]


class Film:
    def __init__(self, layers: Mapping[str, Layer], steps: int) -> None:
        self.layers = layers
        self.frames: tuple[Frame, ...] = ()  # replaced whole, because another thread reads it
        self._gap = steps / (MAX_FRAMES - 2)
        self._before_last: Packed = {}
        self._last: Packed = {}

    def add(self, step: int, masks: Packed) -> None:
        """The newest masks are always shown, and give way if they came too soon after those before."""
        frames = self.frames
        if len(frames) > 1 and frames[-1].step - frames[-2].step < self._gap:
            frames, self._last = frames[:-1], self._before_last
        stills = {name: _still(layer, masks[name], self._last.get(name)) for name, layer in self.layers.items()}
        self.frames, self._before_last, self._last = (*frames, Frame(step, stills)), self._last, masks


def _still(layer: Layer, mask: NDArray[np.uint8], before: NDArray[np.uint8] | None) -> Still:
    rows, columns = corner(layer)
    shown, active = pack(layer.layout.matrix(unpack(mask, layer.shape))[:rows, :columns]), count_bits(mask)
    if before is None:
        return Still(shown, active, 0, 0)
    return Still(shown, active, count_bits(before & ~mask), count_bits(mask & ~before))
