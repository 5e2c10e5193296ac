"""Multiply-accumulates of one forward pass: those of matrix products, convolutions, attention and recurrent layers."""

from collections import Counter
from dataclasses import dataclass

from ..model.model import Model
from ..running.batches import Batch
from ..running.products import Product, matrices_of, trace
from ..running.stand_in import stand_in


@dataclass(frozen=True)
class Macs:
    """`by_layer` has the MACs that multiply each parameter's weights. Attention's own products are in `total` only."""

    total: int
    by_layer: dict[str, int]
    #: The MACs without weights, by the layer that runs next. Attention's come before its output projection.
    before_layer: dict[str, int]

    def per_sample(self, samples: int) -> "Macs":
        parts = ({name: macs // samples for name, macs in each.items()} for each in (self.by_layer, self.before_layer))
        return Macs(self.total // samples, *parts)


def count_macs(model: Model, batch: Batch) -> Macs:
    """Count the MACs of a whole batch. Attention counts in full, causal or not."""
    total, waiting, by_layer, before_layer = 0, 0, Counter[str](), Counter[str]()

    def count(product: Product) -> None:
        nonlocal total, waiting
        total += product.macs
        if product.weights:
            sizes = product.weights.sizes
            by_layer.update({name: product.macs * size // sizes.total() for name, size in sizes.items()})
            before_layer[next(iter(sizes))] += waiting
        waiting = 0 if product.weights else waiting + product.macs

    with stand_in(model) as module:
        trace(module, matrices_of(model, module), batch, count)
    return Macs(total, dict(by_layer), dict(+before_layer))
