"""For each weight, the L2 norm of the inputs that it multiplies: what the Wanda score needs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .. import progress
from ..model.model import Model
from ..numerics import devices
from ..running.batches import Batch
from ..running.products import DerivedWeights, Product, matrices_of, trace
from ..running.stand_in import stand_in


def input_norms(model: Model, data: Sequence[Batch]) -> dict[str, Tensor]:
    """Each layer's norms, in a small tensor that broadcasts to its shape. Layers without inputs are left out."""
    squares: dict[DerivedWeights, Tensor] = {}

    def add(product: Product) -> None:
        if product.weights and product.input_squares:
            squares[product.weights] = product.input_squares() + squares.get(product.weights, 0)

    with torch.inference_mode(False), stand_in(model) as module:
        weights = {name: weight for name, weight in matrices_of(model, module).items() if weight.ndim > 1}
        for done, batch in enumerate(data):
            progress.report("Measuring activations", done / len(data))
            trace(module, weights, batch, add)
        by_layer: dict[str, dict[DerivedWeights, Tensor]] = defaultdict(dict)
        for used, sums in squares.items():
            for name in used.sizes:
                by_layer[name][used] = sums
        return {
            name: smallest_form(devices.for_work(_in_place(name, weights, uses))).sqrt()
            for name, uses in by_layer.items()
        }


def _in_place(name: str, weights: Mapping[str, Tensor], uses: Mapping[DerivedWeights, Tensor]) -> Tensor:
    """The sums, moved back to the places of the layer's weights. A gradient retraces exactly those moves."""
    blanks = {each: torch.empty_like(weights[each], dtype=torch.float32) for used in uses for each in used.sizes}
    blank = blanks[name].requires_grad_()
    with torch.enable_grad():
        moved = [used.replay(blanks) for used in uses]
    sums = [own.to(blank, copy=True).expand_as(view) for own, view in zip(uses.values(), moved, strict=True)]
    return torch.autograd.grad(moved, blank, sums)[0]


def smallest_form(values: Tensor) -> Tensor:
    """The smallest tensor that broadcasts to these values."""
    for axis in range(values.ndim):
        if (values == values.narrow(axis, 0, 1)).all():
            values = values.narrow(axis, 0, 1)
    return values.clone(memory_format=torch.contiguous_format)
