"""The student's weights: those that are trained, their running average, and the best state so far."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from statistics import median

import torch
from torch import Tensor, nn

from ...errors import Error
from ...model.layer import Layer
from ...model.model import Model
from ...model.roles import vocabulary_heads
from .passes import Runner, is_convolutional

State = Mapping[str, Tensor]  # by layer, in the layer's own dtype

# How far a weight moves in a step, as a share of its layer's root mean square, times the root of the damage.
# The steps then add noise in proportion to the error that there is to win back.
_RATE, _MAX_DAMAGE = 0.016, 0.4
# Beyond this many inputs the rate falls as their root, since the moves of all an output's weights add up.
_FULL_RATE_INPUTS = 28
# A CNN's inputs are all positive, so the moves of its weights add up more than those of a transformer.
_SLOWER_IN_CNN, _SLOWER_VECTORS_IN_CNN = 4, 2
_SLOWER_WITH_CNN_OUTPUTS = 4  # their gradient is noisier than that of feature maps
_SOUND = 0.02  # of the error of all blocks
_LEAST_VECTOR_SIZE = 0.02  # a bias may be all zeros
_BETAS = 0.9, 0.99
_AVERAGE = 6  # the average is mostly of the last sixth of the steps


def trained_layers(model: Model, masked: Collection[str]) -> list[Layer]:
    """A vocabulary's weights are many, and a few examples would reach only some. So they stay, unless pruned."""
    floats = [each for each in model.layers.values() if each.dtype.is_floating_point and each.shape and each.size]
    heads = vocabulary_heads(model)
    found = [each for each in floats if each.name in masked or not (each.kind == "embedding" or each in heads)]
    if not found:
        raise Error(f"{model.name} has no weights that distillation could train.")
    return found


def without_sound_start(layers: list[Layer], student: Runner, errors: Mapping[str, float]) -> list[Layer]:
    """The first blocks are frozen while they have next to no error, which saves their backward pass."""
    limit, places = (
        _SOUND * sum(errors.values()),
        {id(student.module.get_parameter(own.name)): at for at, own in enumerate(layers)},
    )
    sound = takewhile(lambda name: errors[name] < limit, list(errors)[:-1])
    frozen = [places[id(each)] for name in sound for each in student.blocks[name].parameters() if id(each) in places]
    return layers[max(frozen, default=-1) + 1 :] or layers


class Student:
    """Takes over a stand-in in float32. A zero stays a zero in every matrix, and in the `masked` layers."""

    def __init__(self, module: nn.Module, layers: Collection[Layer], masked: Collection[str]) -> None:
        self._layers = layers
        self._parameters = [module.get_parameter(each.name).requires_grad_() for each in layers]
        self._average = [each.detach().clone() for each in self._parameters]
        for layer, parameter in zip(layers, self._parameters, strict=True):
            # Adam never moves a weight whose gradient is always 0.
            if (parameter.ndim > 1 or layer.name in masked) and not (kept := parameter != 0).all():
                parameter.register_post_accumulate_grad_hook(partial(_mask_gradient, ~kept))
        for part in module.modules():
            if isinstance(part, nn.RNNBase):  # cuDNN has no backward pass for one in eval mode
                part.train().dropout = 0
            if isinstance(part, nn.Embedding | nn.EmbeddingBag):
                part.sparse = False

    def optimizer(self, damage: float, *, counts_outputs: bool) -> torch.optim.Optimizer:
        """`damage` is the student's relative squared error at the start. Layers of about one rate share a group."""
        groups, rate = defaultdict[int, list[Tensor]](list), _RATE * math.sqrt(min(_MAX_DAMAGE, max(1e-12, damage)))
        inputs = median([each[0].numel() for each in self._parameters if each.ndim > 1] or [1])
        rate *= math.sqrt(min(1, _FULL_RATE_INPUTS / inputs))
        is_cnn = is_convolutional(self._parameters)
        rate /= _SLOWER_WITH_CNN_OUTPUTS if is_cnn and counts_outputs else 1
        for each in self._parameters:
            size = float(each.detach().square().sum().div(each.count_nonzero().clamp_min(1)).sqrt().nan_to_num(0, 0, 0))
            size = max(size, _LEAST_VECTOR_SIZE) if each.ndim == 1 or not size else size
            slower = (_SLOWER_IN_CNN if each.ndim > 1 else _SLOWER_VECTORS_IN_CNN) if is_cnn else 1
            groups[round(2 * math.log2(size * rate / slower))].append(each)
        fused = all(each.device.type in ("cpu", "cuda") for each in self._parameters)
        options = [{"params": own, "lr": 2 ** (level / 2)} for level, own in groups.items()]
        return torch.optim.Adam(options, betas=_BETAS, eps=1e-12, fused=fused)

    @torch.no_grad()
    def update_average(self, step: int) -> None:
        """It takes the place of a learning rate that falls, which would have to know when the run ends."""
        for average, parameter in zip(self._average, self._parameters, strict=True):
            average.lerp_(parameter, _AVERAGE / (step + _AVERAGE - 1))

    def state(self) -> State:
        """The average, as it would be stored."""
        return {
            layer.name: average.to(layer.dtype, copy=True)
            for layer, average in zip(self._layers, self._average, strict=True)
        }

    @contextmanager
    def holding(self, state: State) -> Iterator[None]:
        """The module has that state meanwhile."""
        own = [each.data for each in self._parameters]
        try:
            for layer, parameter in zip(self._layers, self._parameters, strict=True):
                parameter.data = state[layer.name].to(parameter.dtype)
            yield
        finally:
            for parameter, values in zip(self._parameters, own, strict=True):
                parameter.data = values

    @torch.no_grad()
    def go_back_to(self, state: State) -> None:
        for layer, parameter, average in zip(self._layers, self._parameters, self._average, strict=True):
            average.copy_(parameter.copy_(state[layer.name]))


def _mask_gradient(pruned: Tensor, parameter: Tensor) -> None:
    assert parameter.grad is not None
    parameter.grad.masked_fill_(pruned, 0)
