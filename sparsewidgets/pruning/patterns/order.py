"""What every pattern makes of one layer: a fixed order in which its weights go.

A large layer is cut into bands. Each band keeps the layer's order among its own weights, so it can be masked and drawn
as a small layer, once it is known how many of the layer's first weights are its own.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from ... import progress
from ...model.layer import Layer, held
from ...model.layout import Layout, Window
from ...model.parts import rectangles
from ...numerics import arrays, parallel
from ...numerics.arrays import Array, Floats, Ints
from ...numerics.masks import PackedMask, pack
from ..scores import Scores

MAX_CHUNKS_WHOLE = 8


@dataclass(frozen=True)
class Shares:
    """Per layer (row) and sparsity (column): the weights lost, and the largest key pruned, where it is known."""

    counts: Ints
    limits: Ints | None = None


@dataclass(frozen=True)
class Band:
    window: Window
    order: "Order"


class Order(ABC):
    """A mask depends only on how many weights the layer loses, so masks nest."""

    #: Whether everything that it removes at once, such as a block, has the same number of weights.
    has_equal_units = True
    #: Sparsity is a share of units. One is a weight, or else this many: those of a channel or a block.
    unit_size = 1
    #: What one unit counts for in the budget that an allocation shares out.
    unit_cost = 1.0
    #: How many neighbouring outputs and columns are ranked as one, or against each other.
    grain = (1, 1)
    #: Whether some of its weights are never pruned.
    protects = False

    def __init__(self, scores: Scores) -> None:
        self.scores = scores
        self.layer = scores.layer
        #: How many things it ranks, such as weights or blocks, and the dtype of their scores.
        self.ranked, self.key_dtype = self.layer.size, scores.dtype

    @abstractmethod
    def counts(self, fractions: Floats) -> Ints:
        """How many weights the layer loses at each of these sparsities of its own."""

    @abstractmethod
    def order(self) -> torch.Tensor:
        """Positions in the flattened outputs × inputs view, in the order in which they are pruned."""

    def mask(self, count: int, limit: int | None = None) -> torch.Tensor:
        """The mask, in the stored shape, that prunes the first `count` weights. A `limit` from `Shares` saves time."""
        layout, device = self.layer.layout, self.layer.work_device
        if count in (0, self.layer.size):
            return torch.full(layout.shape, not count, device=device)
        if not self.is_large:
            return self._mask(count, limit)
        matrix = torch.empty(layout.outputs, layout.columns, dtype=torch.bool, device=device)
        for window, kept in self._band_masks(count):
            window.of(matrix).copy_(kept)
        return layout.stored(matrix)

    def packed_mask(self, count: int, limit: int | None = None) -> PackedMask:
        """The mask as bits, made without ever holding a byte for each weight of a large layer."""
        layout = self.layer.layout
        if not self.is_large:
            return PackedMask(pack(self.mask(count, limit)), layout.shape)
        # By outputs first, since bands and stored rows may cross.
        bits = np.empty((layout.outputs, math.ceil(layout.columns / 8)), np.uint8)
        for window, kept in self._band_masks(count):
            _in_bytes(window).of(bits)[:] = np.packbits(arrays.host(kept), axis=1)

        def stored(own: Layout, window: Window) -> torch.Tensor:
            flags = np.unpackbits(_in_bytes(window).of(bits), axis=1)[:, window.left % 8 :]
            return own.stored(torch.from_numpy(flags[:, : window.columns]))

        return PackedMask.of((stored(own, window) for _, own, window in rectangles(self.layer)), layout.shape)

    @property
    def units(self) -> int:
        return self.layer.size // self.unit_size

    @property
    def coupled(self) -> list[Layer]:
        """The other layers that lose weights with this one."""
        return []

    def masks(self, count: int) -> dict[str, torch.Tensor]:
        """Its own, and those of `coupled`."""
        return {self.layer.name: self.mask(count)}

    @property
    def is_large(self) -> bool:
        """Whether it is handled in bands."""
        layout, chunk = self.layer.layout, arrays.chunk_size(self.layer.work_device)
        fits = layout.stacked or layout.groups == 1
        return self.layer.size > MAX_CHUNKS_WHOLE * chunk and fits and len(self._windows(chunk)) > 1

    def bands(self) -> list[Band]:
        """The bands of a large layer. Those that lie side by side start at whole bytes of a packed mask."""
        scores = replace(self.scores, layer=held(self.layer))
        windows = self._windows(arrays.chunk_size(self.layer.work_device))
        parts = (
            scores.part(np.arange(each.rows) + each.top, slice(each.left, each.left + each.columns)) for each in windows
        )
        # A band is small, and is read in one go.
        parts = (replace(part, layer=replace(part.layer, computed=True)) for part in parts)
        return [Band(window, self.on(part)) for window, part in zip(windows, parts, strict=True)]

    def share_among(self, bands: Sequence[Band], counts: Ints) -> Shares:
        """For each of the layer's counts, the weights that each band loses."""
        raise NotImplementedError

    def on(self, scores: Scores) -> "Order":
        """The same pattern on a part of the layer."""
        return type(self)(scores)

    @classmethod
    def prepare(cls, orders: Sequence[Self], *, guess: bool = False) -> None:
        """Read what `counts` needs for all these layers at once, or guess it, so that it reads nothing itself."""
        return

    @classmethod
    def rank_together(cls, orders: Sequence[Self], sparsities: Floats, *, lamp: bool) -> Shares:
        """One ranking over all these layers, of their scores or of the LAMP form of their scores."""
        raise NotImplementedError

    def marked_keys(self) -> Iterator[tuple[Array, Array | None]]:
        """The keys that `rank_together` goes by, some at a time, and which of them are never pruned."""
        raise NotImplementedError

    @abstractmethod
    def _mask(self, count: int, limit: int | None) -> torch.Tensor: ...

    def _windows(self, size: int) -> list[Window]:
        """Where the bands lie, for about `size` weights each."""
        outputs, columns = self.layer.layout.outputs, self.layer.layout.columns
        step = max(1, size // (self.grain[0] * columns)) * self.grain[0]
        return [Window(top, 0, min(step, outputs - top), columns) for top in range(0, outputs, step)]

    def _band_masks(self, count: int) -> Iterator[tuple[Window, torch.Tensor]]:
        bands = self.bands()
        with progress.quietly():
            shares = self.share_among(bands, np.array([count]))

        def mask(row: int) -> tuple[Window, torch.Tensor]:
            order, limit = bands[row].order, None if shares.limits is None else int(shares.limits[row, 0])
            return bands[row].window, order.layer.layout.matrix(order.mask(int(shares.counts[row, 0]), limit))

        return parallel.each(mask, range(len(bands)), "")

    def _matrix(self, keys: Array) -> Array:
        return arrays.native(self.layer.layout.matrix(arrays.as_tensor(keys)))


def _in_bytes(window: Window) -> Window:
    left = window.left // 8
    return Window(window.top, left, window.rows, math.ceil((window.left + window.columns) / 8) - left)
