"""The masks of one plan, each made when it is needed."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import torch

from ..model.biases import bias_mask
from ..model.layer import workers_for
from ..model.masking import Mask, MaskCache
from ..numerics import parallel
from ..numerics.arrays import Ints
from ..numerics.masks import PackedMask
from .patterns import Order
from .ranking import Ranking
from .shapes import Shapes

Cut = tuple[Order, int, int | None]  # with its count, and its limit if that is known


class PlanMasks:
    def __init__(self, ranking: Ranking, counts: Ints, limits: dict[int, int], shapes: Shapes) -> None:
        self._ranking, self._counts, self._limits, self._shapes = ranking, counts, limits, shapes
        #: Masks that no longer depend on the weights.
        self.frozen: dict[str, PackedMask] = {}

    def freeze(self, names: Sequence[str]) -> None:
        """Before the weights that were ranked are overwritten."""
        self.frozen = self.frozen or {name: self.cache().packed(name) for name in names}

    def cache(self) -> MaskCache:
        return MaskCache(self.lean, self.verify)

    @contextmanager
    def made_ahead(self) -> Iterator[MaskCache]:
        """For a caller that goes through the layers in order. The model's workers, if it has any, make the masks."""
        ranking = self._ranking
        workers = None if self.frozen or ranking.structure else workers_for(order.layer for order in ranking.orders)
        cuts = [self._cut(row) for row in ranking.rows.values()] if workers else []
        waiting = dict.fromkeys(order.layer.name for order, _, _ in cuts)
        with closing(parallel.each(_packed, cuts, "", workers=workers)) as masks:

            def make(name: str) -> Mask:
                while name in waiting:
                    del waiting[first := next(iter(waiting))]
                    mask = next(masks)
                    if first == name:
                        return mask
                return self.lean(name)

            yield MaskCache(make)

    def whole(self, name: str) -> torch.Tensor:
        """On the device where array work is done."""
        ranking, layer = self._ranking, self._ranking.model.layer(name)
        if layer.name in self.frozen:
            return self.frozen[layer.name].rows().to(layer.work_device)
        if ranking.structure:
            self.verify(layer.name)
            return self._shapes.removal.mask(layer)
        if layer.name in ranking.biases:
            return bias_mask(ranking.layers[ranking.biases[layer.name]], MaskCache(self.lean))
        if layer.name not in ranking.rows:
            return torch.ones(layer.shape, dtype=torch.bool, device=layer.work_device)
        self.verify(layer.name)
        order, count, limit = self._cut(ranking.rows[layer.name])
        return order.mask(count, limit)

    def lean(self, name: str) -> Mask:
        """Packed, if the layer is large."""
        row = self._ranking.rows.get(name)
        if name in self.frozen:
            return self.frozen[name]
        if row is None or not self._ranking.orders[row].is_large:
            return self.whole(name)
        self.verify(name)
        return _packed(self._cut(row))

    def verify(self, name: str) -> None:
        """Raise if a masked layer's weights are no longer those that were ranked."""
        ranking = self._ranking
        if not self.frozen and ranking.structure:
            ranking.calibration.checksums.verify([ranking.model.layers[name]])
        elif not self.frozen:
            row = ranking.rows[name] if name in ranking.rows else ranking.biases[name]
            ranking.calibration.checksums.verify([ranking.layers[row]])

    def _cut(self, row: int) -> Cut:
        return self._ranking.orders[row], int(self._counts[row]), self._limits.get(row)


def _packed(cut: Cut) -> PackedMask:
    order, count, limit = cut
    return order.packed_mask(count, limit)
