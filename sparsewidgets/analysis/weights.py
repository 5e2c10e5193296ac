"""`sw.weights`: a model's parameters as records."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from ..checkpoints.loading import Source, load
from ..checks import strict_options
from ..model.names import Names, chosen


@dataclass(frozen=True, eq=False)
class Weight:
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool
    size: int
    _read: Callable[[], torch.Tensor] = field(repr=False)

    @property
    def values(self) -> torch.Tensor:
        """A copy, read now. Changing it does not change the model."""
        return self._read().clone()


@strict_options
def weights(source: Source, names: Names = None) -> list[Weight]:
    """The parameters with these names or globs, or else all. Tied parameters come once."""
    model = load(source)
    aliases = {alias: layer.name for layer in model.layers.values() for alias in layer.aliases}
    layers = (model.layers[name] for name in chosen(names, model.layers, "parameter", aliases))
    return [Weight(each.name, each.shape, each.dtype, each.requires_grad, each.size, each.read) for each in layers]
