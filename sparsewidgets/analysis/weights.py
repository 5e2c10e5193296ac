"""`sw.weights`: a model's parameters as records."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from ..checkpoints.loading import Source, load
from ..checks import Names, chosen, strict_options


@dataclass(frozen=True, eq=False)
class Weight:
    """One parameter, as `sw.weights` returns it. `size` is its number of values."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool
    size: int
    _read: Callable[[], torch.Tensor] = field(repr=False)

    @property
    def values(self) -> torch.Tensor:
        """A copy, read now. Changing it does not change the model."""
        return self._read()


@strict_options
def weights(source: Source, names: Names = None) -> list[Weight]:
    """List a model's parameters.

    Args:
        source: Anything that `sw.load` takes.
        names: Names or globs. By default all parameters are listed.

    Returns:
        A record per parameter, in the order asked for. Tied parameters come once.

    Example:
        >>> [(weight.name, weight.shape) for weight in sw.weights(torch.nn.Linear(4, 2), "w*")]
        [('weight', (2, 4))]
    """
    model = load(source)
    aliases = {alias: layer.name for layer in model.layers.values() for alias in layer.aliases}
    layers = (model.layers[name] for name in chosen(names, model.layers, "parameter", aliases))
    return [Weight(each.name, each.shape, each.dtype, each.requires_grad, each.size, each.copy) for each in layers]
