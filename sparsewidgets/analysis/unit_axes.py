"""Which axis of a module's output holds its units: the channels of an image, or the features of a sequence."""

import re

from torch import nn

Shape = tuple[int, ...]

_CHANNEL_COUNTS = ("out_channels", "num_features", "num_channels")


class UnitAxes:
    """Give it the outputs of one pass, in order.

    A convolution or a linear layer says where its units are. An activation function does not, and its input may have
    been joined, gated or transposed on the way. Its shape is matched with those whose units are known.
    """

    def __init__(self) -> None:
        self._known: dict[Shape, int] = {}  # the latest last

    def find(self, module: nn.Module, shape: Shape) -> int:
        if len(shape) < 2:
            return -1
        if (axis := _declared(module, shape)) is None:
            return self._matched(shape)
        self._known.pop(shape, None)
        self._known[shape] = axis
        return axis

    def _matched(self, shape: Shape) -> int:
        if shape in self._known:
            return self._known[shape]
        if len(shape) == 2:
            return -1
        latest = list(reversed(self._known.items()))
        for known, axis in latest:
            if len(known) == len(shape) and _without(known, axis) == _without(shape, axis):
                return axis  # joined or split along its units
        for known, axis in latest:
            # Resized or transposed. A flat layer, such as a gate's, says nothing about that.
            if len(known) > 2 and known[axis] in (shape[1], shape[-1]):
                return axis if shape[axis] == known[axis] else 1 if shape[1] == known[axis] else -1
        return 1 if len(shape) > 3 else -1


def _declared(module: nn.Module, shape: Shape) -> int | None:
    counts = [vars(module).get(name) for name in _CHANNEL_COUNTS]
    kernel = vars(module).get("kernel_size")
    if shape[0] in counts and isinstance(kernel, tuple) and len(shape) == len(kernel) + 1:
        return 0  # a convolution of one sample, with no batch axis
    if shape[1] in counts:
        return 1 if len(shape) > 2 else -1
    if isinstance(module, nn.LayerNorm):
        first = vars(module).get("data_format") == "channels_first" or module.normalized_shape[-1:] != shape[-1:]
        return 1 if first else -1 if len(module.normalized_shape) == 1 else None
    if any(hasattr(module, name) for name in ("out_features", "nf", "embedding_dim")) or isinstance(module, nn.RNNBase):
        return -1
    # torch names its padding, pooling and dropout after the axes that follow the channels.
    own = next(base for base in type(module).__mro__ if base.__module__.startswith("torch.nn"))
    spatial = re.search(r"(\d)d$", own.__name__)
    return 1 if spatial and len(shape) == int(spatial[1]) + 2 else None


def _without(shape: Shape, axis: int) -> Shape:
    return tuple(size for place, size in enumerate(shape) if place != axis % len(shape))
