"""Patterns that remove single weights: anywhere, evenly from each output, or from each group of inputs."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import numpy as np
import torch

from ...numerics import arrays, quantiles
from ...numerics.arrays import Array, Floats, Ints
from ...numerics.keys import key_bits, to_keys
from ...numerics.remembering import MAX_REMEMBERED, remembered
from ..scores import Scores
from .order import Order, Shares, lamp_scores


class Unstructured(Order):
    """Lowest score first. Equal ones go row-major in the outputs × inputs view."""

    def counts(self, fractions: Floats) -> Ints:
        return np.rint(fractions * self.layer.size).astype(np.int64)

    def order(self) -> torch.Tensor:
        return arrays.as_tensor(arrays.stable_order(self._matrix(self._joined(self._keys)).reshape(-1)))

    @classmethod
    def rank_together(cls, orders: Sequence[Self], sparsities: Floats, *, lamp: bool) -> Shares:
        total = sum(order.layer.size for order in orders)
        ranks = np.rint(sparsities * total).astype(np.int64)
        groups = [[order._lamp_keys] if lamp else order._chunks() for order in orders]
        if lamp and total <= MAX_REMEMBERED:
            groups = [[remembered(chunk)] for (chunk,) in groups]
        found = quantiles.split(groups, total, key_bits(torch.float32 if lamp else orders[0].scores.dtype), ranks)
        return Shares(found.counts, None if lamp else found.limits)

    def _mask(self, count: int, limit: int | None) -> torch.Tensor:
        layer = self.layer
        chunks = self._chunks()
        if limit is None and layer.size <= quantiles.MAX_KEPT:
            whole = self._joined(self._keys)
            chunks, limit = [lambda: whole], arrays.kth_smallest(whole, count)
        elif limit is None:
            limit = int(
                quantiles.split([chunks], layer.size, key_bits(self.scores.dtype), np.array([count])).limits[0, 0]
            )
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

    def _chunks(self) -> list[quantiles.Chunk]:
        return [partial(self._keys, rows) for rows in self._slabs()]

    def _slabs(self) -> list[slice]:
        return self.layer.slabs()

    def _keys(self, rows: slice) -> Array:
        return self.scores.keys(rows)

    def _lamp_keys(self) -> Array:
        """The LAMP keys, sorted. LAMP keeps the order within a layer, so the keys' positions are not needed."""
        return _lamp(self._sorted(lambda rows: self._as_single(self.scores.keys(rows))))

    def _sorted(self, keys_of: Callable[[slice], Array]) -> Array:
        return arrays.sort(self._joined(keys_of), in_place=True)

    def _joined(self, keys_of: Callable[[slice], Array]) -> Array:
        """The whole layer's keys. Made a slab at a time, their temporary arrays stay small."""
        parts = [keys_of(rows) for rows in self._slabs()]
        return parts[0] if len(parts) == 1 else arrays.concatenate(parts)

    def _as_single(self, keys: Array) -> Array:
        if self.scores.dtype == torch.float32:
            return keys
        return to_keys(arrays.as_tensor(arrays.singles(arrays.as_tensor(keys).view(self.scores.dtype))))


def _lamp(ascending: Array) -> Array:
    lamp_scores(arrays.native(arrays.as_tensor(ascending).view(torch.float32)))
    return ascending


class NOfM(Unstructured):
    """Of each `group` neighbouring input channels, the `kept` strongest are never pruned."""

    def __init__(self, scores: Scores, kept: int, group: int) -> None:
        super().__init__(scores)
        self._kept, self._group = kept, group
        self._max_pruned = self.layer.size // group * (group - kept)

    def counts(self, fractions: Floats) -> Ints:
        return np.minimum(super().counts(fractions), self._max_pruned)

    def _slabs(self) -> list[slice]:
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

    def _lamp_keys(self) -> Array:
        """The scores are those of the whole layer. Each is sorted with a last bit that says whether it is protected."""

        def marked(rows: slice) -> Array:
            keys = self.scores.keys(rows)
            return (self._as_single(keys) - 2**30) * 2 + self._protected(keys)

        keys = self._sorted(marked)
        free = (keys & 1) == 0
        keys >>= 1
        keys += 2**30
        arrays.copy_into(keys[: self._max_pruned], arrays.chosen(_lamp(keys), free))
        keys[self._max_pruned :] = 2 ** key_bits(torch.float32) - 1
        return keys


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

    def _mask(self, count: int, limit: int | None) -> torch.Tensor:
        columns = self._columns()
        kept = torch.ones_like(columns, dtype=torch.bool).scatter_(1, columns[:, : count // len(columns)], False)
        return self.layer.layout.stored(kept)

    def _columns(self) -> torch.Tensor:
        return arrays.as_tensor(arrays.stable_order(self._matrix(self.scores.keys())))
