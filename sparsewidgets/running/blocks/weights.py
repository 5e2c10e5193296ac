"""A stand-in that holds only some of its weights at a time."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ...model.experts import group_experts
from ...model.layer import Layer
from ...model.model import Model
from ..products import Operation
from ..stand_in import scratch_copy, stand_in_on_device
from .operations import ByMemory, blank, is_plain


class Weights:
    """The parameters of a stand-in, by layer name. One that is not loaded is a blank of the right shape."""

    def __init__(self, model: Model, module: nn.Module) -> None:
        self.model, self.module = model, module
        self.parameters = {name: module.get_parameter(name) for name in model.layers}
        #: The layer that a loaded parameter, or a view of one, belongs to.
        self.layers = ByMemory[Layer]()
        self._names = {id(parameter): name for name, parameter in self.parameters.items()}
        self._loaded: set[str] = set()
        self._blanks = ByMemory[str]()
        for name, parameter in self.parameters.items():
            self._blanks.put(parameter, name)

    def inside(self, part: nn.Module) -> set[str]:
        return {self._names[id(each)] for each in part.parameters() if id(each) in self._names}

    def missed_by(self, operation: Operation) -> list[str]:
        """The layers that it would read although they are not loaded."""
        return self._blanks.read_by(operation)

    def follow_cast(self, operation: Operation, result: Any) -> bool:
        """Whether it casts a whole parameter, as autocast does. The result then stands for that layer too."""
        if operation.name != "_to_copy" or (layer := self.layers.get(operation.args[0])) is None:
            return False
        is_whole = is_plain(result) and result.is_floating_point() and result.numel() == layer.size
        if is_whole := is_whole and result.stride() == operation.args[0].stride():
            self.layers.put(result, layer)
        return is_whole

    def load(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._loaded:
                self.parameters[name].data = values = scratch_copy(self.model.layers[name])
                self.layers.put(values, self.model.layers[name])
                self._loaded.add(name)

    def load_widened(self) -> None:
        """Load all weights, with those and the buffers of a low-precision model in float32."""
        self.load(self.parameters)
        if any(each.is_floating_point() and each.element_size() < 4 for each in self.parameters.values()):
            self.module.float()
            for name, parameter in self.parameters.items():
                self.layers.put(parameter, self.model.layers[name])

    def replace(self, layer: Layer) -> None:
        """Use other values for the layer of this name, now and whenever it is loaded again."""
        self.model = replace(self.model, layers={**self.model.layers, layer.name: layer})
        if layer.name in self._loaded:
            self._loaded.remove(layer.name)
            self.load([layer.name])

    def keep_only(self, names: Collection[str]) -> None:
        for name in self._loaded.difference(names):
            self.parameters[name].data = _blank(self.model.layers[name])
            self._blanks.put(self.parameters[name], name)
            self._loaded.remove(name)


@contextmanager
def empty_stand_in(model: Model) -> Iterator[Weights]:
    with torch.inference_mode(False), stand_in_on_device(model, _blank) as module:
        group_experts(module)
        yield Weights(model, module)


def _blank(layer: Layer) -> torch.Tensor:
    return blank(layer.shape, layer.dtype, layer.device)
