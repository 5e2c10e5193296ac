"""Patterns that remove single weights: anywhere, evenly from each output, or from each group of inputs."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch

from ...model.layer import workers_for
from ...numerics import arrays, parallel, quantiles
from ...numerics.arrays import Array, Floats, Ints
from ...numerics.keys import KeyCounts, key_bits, to_keys
from ...numerics.quantiles import Chunk, Part
from ...numerics.sorting import sorted_from_top
from ..scores import Scores
from .lamp import CountedLamp, Lamp, lamp_split
from .order import Band, Order, Shares

_MAX_BITS = 18


@dataclass(frozen=True)
class Counted:
    """A layer's keys as counts, from which it is ranked against others without being read again."""

    keys: KeyCounts
    dtype: torch.dtype
    marked: bool = False  # whether each key has a further, last bit, which is 1 if it is never pruned

    def up_to(self, *, lamp: bool, scale: float = 1) -> Callable[[Ints], Ints]:
        """How many prunable keys, or float32 LAMP keys, are at most some limits. Each counts `scale` times."""
        keys, counts = self.keys.keys >> self.marked, np.rint(self.keys.counts * scale).astype(np.int64)
        prunable = self.keys.keys & self.marked == 0
        if not lamp:
            return KeyCounts(keys[prunable], counts[prunable]).up_to
        codes = torch.from_numpy(keys << _dropped_bits(self.dtype)).to(arrays.INTEGER_OF_SIZE[self.dtype.itemsize])
        return CountedLamp.of(codes.view(self.dtype).float().numpy(), counts, prunable).up_to

    @property
    def bits(self) -> int:
        return key_bits(self.dtype) - _dropped_bits(self.dtype)


def count_keys(order: Order) -> Counted:
    """The counts are exact for keys of 16 bits. Wider keys lose their last bits, which will do for a sample."""
    dtype, marked = order.key_dtype, order.protects

    def index(keys: Array, protected: Array | None) -> Array:
        keys = keys >> dropped if (dropped := _dropped_bits(dtype)) else keys
        return keys if protected is None else arrays.widen(keys) * 2 + protected

    bits = key_bits(dtype) - _dropped_bits(dtype) + marked
    return Counted(KeyCounts.of((index(*chunk) for chunk in order.marked_keys()), bits), dtype, marked)


def _dropped_bits(dtype: torch.dtype) -> int:
    return max(0, key_bits(dtype) - _MAX_BITS)


_SLABS_IN_A_PART = 16


class Unstructured(Order):
    """Lowest score first. Equal ones go row-major in the outputs × inputs view."""

    def counts(self, fractions: Floats) -> Ints:
        return np.rint(fractions * self.layer.size).astype(np.int64)

    def order(self) -> torch.Tensor:
        return arrays.as_tensor(arrays.matrix_order(self._matrix(self._joined())))

    def share_among(self, bands: Sequence[Band], counts: Ints) -> Shares:
        return _share([band.order for band in bands if isinstance(band.order, Unstructured)], counts, lamp=False)

    @classmethod
    def rank_together(cls, orders: Sequence[Self], sparsities: Floats, *, lamp: bool) -> Shares:
        ranks = np.rint(sparsities * sum(order.layer.size for order in orders)).astype(np.int64)
        return _share(orders, ranks, lamp=lamp)

    def marked_keys(self) -> Iterator[tuple[Array, Array | None]]:
        for order, rows in self._slabs():
            keys = order.scores.keys(rows)
            yield keys, order._protected(keys)

    def _mask(self, count: int, limit: int | None) -> torch.Tensor:
        layer = self.layer
        if limit is None and (counted := self._counted()):
            limit = counted.keys.kth_smallest(count)
        chunks: list[Callable[[], Array]] = [partial(self._keys, rows) for rows in self._rows()]
        if limit is None:
            whole = self._joined()
            chunks, limit = [lambda: whole], arrays.kth_smallest(whole, count)
        mask = torch.empty(layer.size, dtype=torch.bool, device=layer.work_device)
        kept, starts = arrays.native(mask), [0]
        for chunk in chunks:
            keys = chunk()
            arrays.greater(keys, limit, out=kept[starts[-1] : starts[-1] + len(keys)])
            starts.append(starts[-1] + len(keys))
        if spared := layer.size - arrays.count_true(kept) - count:
            ties = [arrays.positions(chunk() == limit) + start for chunk, start in zip(chunks, starts, strict=False)]
            tied = np.concatenate(ties)
            last = tied[layer.layout.matrix_positions(tied).argsort()[-spared:]]
            kept[arrays.beside(last, kept)] = True
        return mask.view(layer.shape)

    def _counted(self) -> Counted | None:
        """The counts of the keys, if they are known without reading the layer."""
        return Counted(self.scores.counted, self.scores.dtype) if self.scores.counted else None

    def _rows(self) -> list[slice]:
        return self.layer.slabs()

    def _slabs(self) -> Iterator[tuple["Unstructured", slice]]:
        """All of the layer, in no particular order."""
        for order in self._in_bands() if self._has_large_slabs else [self]:
            yield from ((order, rows) for rows in order._rows())

    @property
    def _has_large_slabs(self) -> bool:
        chunk = arrays.chunk_size(self.layer.work_device)
        return self.layer.size > 2 * chunk * len(self._rows()) and self.is_large

    def _in_bands(self) -> list["Unstructured"]:
        return [band.order for band in self.bands() if isinstance(band.order, Unstructured)]

    def _parts(self) -> list[Part]:
        rows = self._rows()
        if self._has_large_slabs or len(rows) <= _SLABS_IN_A_PART:
            return [Part(self._chunks, self.layer.size, self.layer.size)]
        runs = [rows[start : start + _SLABS_IN_A_PART] for start in range(0, len(rows), _SLABS_IN_A_PART)]
        starts = [run[0].start * (self.layer.size // self.layer.shape[0]) for run in runs]
        sizes = np.diff(starts, append=self.layer.size).tolist()
        return [Part(partial(self._chunks, run), size, size) for run, size in zip(runs, sizes, strict=True)]

    def _chunks(self, rows: Sequence[slice] | None = None) -> Iterator[Chunk]:
        slabs = self._slabs() if rows is None else ((self, each) for each in rows)
        return (Chunk(order._keys(each)) for order, each in slabs)

    def _keys(self, rows: slice) -> Array:
        return self.scores.keys(rows)

    def _protected(self, keys: Array) -> Array | None:
        return None

    def _lamp_chunks(self) -> Iterator[Chunk]:
        """LAMP keeps the order within a layer, so the keys' positions are not needed."""
        lamp, chunks = Lamp(), (self._as_single(keys) for keys, _ in self.marked_keys())
        return (Chunk(lamp.of_keys(keys)) for keys in sorted_from_top(chunks, self.layer.size))

    def _joined(self) -> Array:
        """The whole layer's keys. Made a slab at a time, their temporary arrays stay small."""
        parts = [self._keys(rows) for rows in self._rows()]
        return parts[0] if len(parts) == 1 else arrays.concatenate(parts)

    def _as_single(self, keys: Array) -> Array:
        if self.scores.dtype == torch.float32:
            return keys
        return to_keys(arrays.as_tensor(arrays.singles(arrays.as_tensor(keys).view(self.scores.dtype))))


def _share(orders: Sequence[Unstructured], ranks: Ints, *, lamp: bool) -> Shares:
    dtype, workers = orders[0].scores.dtype, workers_for(order.layer for order in orders)
    if dtype.itemsize == 2:
        unread = [order for order in orders if not order._counted()]
        sizes = [order.layer.size for order in unread]
        read = iter([*parallel.each(count_keys, unread, quantiles.RANKING, sizes=sizes, workers=workers)])
        counted = [order._counted() or next(read) for order in orders]
        bits = key_bits(torch.float32 if lamp else dtype)
        found = quantiles.split_counted([each.up_to(lamp=lamp) for each in counted], bits, ranks)
    elif lamp:
        found = lamp_split(
            [Part(each._lamp_chunks, each.layer.size, each.layer.size) for each in orders], ranks, workers
        )
    else:
        found = quantiles.split([order._parts() for order in orders], key_bits(dtype), ranks, workers)
    return Shares(found.counts, None if lamp else found.limits)


class NOfM(Unstructured):
    """Of each `group` neighbouring input channels, the `kept` strongest are never pruned."""

    protects = True

    def __init__(self, scores: Scores, kept: int, group: int) -> None:
        super().__init__(scores)
        self._kept, self._group, self.grain = kept, group, (1, group * self.layer.layout.kernel)
        self._max_pruned = self.layer.size // group * (group - kept)

    def counts(self, fractions: Floats) -> Ints:
        return np.minimum(super().counts(fractions), self._max_pruned)

    def on(self, scores: Scores) -> Order:
        return NOfM(scores, self._kept, self._group)

    def _counted(self) -> None:
        """A census does not know which weights are protected."""

    def _rows(self) -> list[slice]:
        slabs = self.layer.slabs()
        if not self.layer.layout.transposed or self.layer.layout.stacked or len(slabs) == 1:
            return slabs
        step = math.ceil(slabs[0].stop / self._group) * self._group
        return [slice(start, start + step) for start in range(0, self.layer.shape[0], step)]

    def _keys(self, rows: slice) -> Array:
        keys = self.scores.keys(rows)
        highest: Array = arrays.like(self._protected(keys), keys) * (2 ** key_bits(self.scores.dtype) - 1)
        keys |= highest
        return keys

    def _protected(self, keys: Array) -> Array:
        layout = self.layer.layout
        groups = keys.reshape(-1, self._group, math.prod(layout.sides[1:]) if layout.transposed else layout.kernel)
        members = arrays.contiguous(groups.swapaxes(0, 1))
        protected = arrays.native(torch.empty(groups.shape, dtype=torch.bool, device=self.layer.work_device))
        for place, member in enumerate(members):
            weaker = arrays.count_along(members[:place] <= member) + arrays.count_along(members[place + 1 :] < member)
            arrays.copy_into(protected[:, place], weaker >= self._group - self._kept)
        return protected.reshape(-1)

    def _lamp_chunks(self) -> Iterator[Chunk]:
        """The scores are those of the whole layer. Each is sorted with a last bit that says whether it is protected."""
        lamp, highest = Lamp(), 2 ** key_bits(torch.float32) - 1
        marked = (
            (self._as_single(keys) - 2**30) * 2 + protected
            for keys, protected in self.marked_keys()
            if protected is not None
        )
        for keys in sorted_from_top(marked, self.layer.size):
            free = (keys & 1) == 0
            keys >>= 1
            keys += 2**30
            prunable = arrays.chosen(lamp.of_keys(keys), free)
            arrays.copy_into(keys[: len(prunable)], prunable)
            keys[len(prunable) :] = highest
            yield Chunk(keys)


class PerOutput(Order):
    """Every output loses the same number of its weights."""

    def counts(self, fractions: Floats) -> Ints:
        layout = self.layer.layout
        return np.rint(fractions * layout.columns).astype(np.int64) * layout.outputs

    def order(self) -> torch.Tensor:
        columns = self._columns()
        return (
            columns + torch.arange(0, self.layer.size, columns.shape[1], device=columns.device)[:, None]
        ).T.flatten()

    def share_among(self, bands: Sequence[Band], counts: Ints) -> Shares:
        return Shares(np.outer([band.window.rows for band in bands], counts // self.layer.layout.outputs))

    def _mask(self, count: int, limit: int | None) -> torch.Tensor:
        columns = self._columns()
        kept = torch.ones_like(columns, dtype=torch.bool).scatter_(1, columns[:, : count // len(columns)], False)
        return self.layer.layout.stored(kept)

    def _columns(self) -> torch.Tensor:
        return arrays.as_tensor(arrays.stable_order(self._matrix(self.scores.keys())))
