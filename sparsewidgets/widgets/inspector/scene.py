"""Everything that the Inspector knows about one model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from types import BuiltinFunctionType, FunctionType

import torch
from torch import nn

from ... import turns
from ...analysis.activations import Activation, watch
from ...analysis.closeups import Values
from ...analysis.macs import count_macs
from ...analysis.profiles import Profile, layer_profile, profile
from ...analysis.summary import BatchFacts, Summary, schema, summarised
from ...errors import Error, StaleError, suggest
from ...model.checksums import Checksums, buffer_layers
from ...model.layer import Layer, each_layer, layer_of
from ...model.limits import is_large
from ...model.model import Model
from ...model.modules import walk
from ...numerics import arrays
from ...numerics.statistics import statistics
from ...running.batches import Batch


@dataclass(frozen=True)
class Subject:
    """A parameter, or the output of a module."""

    name: str
    output: bool
    type: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    profile: Profile | None
    has_channels: bool = True  # or else units, on its last axis
    padded: bool = False


class Fingerprint(Checksums):
    """Verifying all layers also verifies the modules, their settings, and which parameters are frozen."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._module = model.module if model.path is None else None
        self._structure = _structure(self._module)

    def verify(self, layers: Iterable[Layer] | None = None) -> None:
        if layers is None and _structure(self._module) != self._structure:
            raise StaleError("The model's modules have changed since they were read. Refresh the widget.")
        super().verify(layers)


def _structure(root: nn.Module | None) -> list[object]:
    return [] if root is None else [(prefix, *_facts(module)) for prefix, module in walk(root)]


def _facts(module: nn.Module) -> tuple[object, ...]:
    """Other attributes are left out: a module may count its calls in one, or cache in it."""
    # Copies, because a cell may be changing the module on another thread.
    attributes, parameters = dict(vars(module)), dict(module._parameters)
    constants = getattr(type(module), "__constants__", ())
    settings = {
        name: value
        for name, value in attributes.items()
        if isinstance(value, FunctionType | BuiltinFunctionType)
        or (name in constants and isinstance(value, int | float | str | tuple))
    }
    return type(module), settings, {name: each is not None and each.requires_grad for name, each in parameters.items()}


class Scene:
    def __init__(self, model: Model, batch: Batch | None) -> None:
        self.model = model
        self.checksums: Checksums = Fingerprint(model)
        self.outputs: dict[str, Subject] = {}
        self.run = None if batch is None else self._run(batch)
        if batch is not None:  # running statistics and the like shape the activations
            self.checksums.verify(buffer_layers(model))
        self.weights = {
            name: Subject(name, False, layer.type, layer.shape, layer.dtype, None)
            for name, layer in model.layers.items()
        }
        self._opened: tuple[Subject, Values] | None = None
        self._unread, self._lock = dict(model.layers), turns.Lock()
        if not is_large(model.layers.values()):
            self.read()

    @property
    def is_read(self) -> bool:
        """Whether all weights have been read. Until then, only those that were chosen have a profile."""
        return not self._unread

    def read(self) -> None:
        """Work that is cancelled goes on where it stopped."""
        with self._lock:
            self._read(list(self._unread.values()))

    def weight(self, name: str) -> Subject | None:
        if layer := self._unread.get(name):
            self._read([layer])
        return self.weights.get(name)

    @cached_property
    def summary(self) -> Summary:
        self.read()
        return self._summarised()

    def summary_so_far(self) -> Summary:
        return self.summary if self.is_read else self._summarised()

    def first_layer(self) -> str | None:
        layers = self.model.layers.values()
        matrices = (each.name for each in layers if each.kind not in ("embedding", "norm", "bias", "other"))
        return next(matrices, next(iter(self.weights), None))

    def output(self, name: object) -> Subject:
        if self.run is None:
            raise Error("There are no activations without data. Pass data= to sw.Inspector, with a module.")
        if not isinstance(name, str) or name not in self.outputs:
            raise Error(f"{self.model.name} has no activation {name!r:.80}.{suggest(str(name), self.outputs)}")
        return self.outputs[name]

    def values(self, subject: Subject, found: Profile) -> Values:
        """Only the last subject's values are held. An activation is computed again, so that none has to be kept."""
        if self._opened is None or self._opened[0] is not subject:
            if self.model.path is None:
                self.checksums.verify(None if subject.output else [self.model.layers[subject.name]])
            if subject.output:
                layer = layer_of(self._activation(subject.name).reshape(-1))
            else:
                layer = self.model.layers[subject.name]
            self._opened = subject, Values(layer, found.statistics)
        elif not subject.output and not self.model.layers[subject.name].computed:
            self.model.layers[subject.name].fetch(slice(0, 0))  # raises if the file has changed
        return self._opened[1]

    def _summarised(self) -> Summary:
        figures = [each.profile.statistics if each.profile else None for each in self.weights.values()]
        return summarised(self.model, figures, self.run)

    def _read(self, layers: list[Layer]) -> None:
        if self.model.path is None:
            self.checksums.verify(layer for layer in layers if not layer.unreadable)
        for layer, found in zip(layers, each_layer(layer_profile, layers), strict=True):
            self.weights[layer.name] = replace(self.weights[layer.name], profile=found)
            self._unread.pop(layer.name, None)

    def _activation(self, name: str) -> torch.Tensor:
        kept = []

        def keep(seen: Activation) -> None:
            if seen.name == name:
                kept.append(seen.real_values.clone())

        if self.run is not None:
            watch(self.model, self.run.batch, keep)
        if not kept:
            raise Error(f"The model did not call {name!r} this time. Refresh the widget.")
        return kept[0]

    def _run(self, batch: Batch) -> BatchFacts:
        def describe(seen: Activation) -> None:
            values = seen.real_values
            parts = arrays.in_chunks(values)
            found = statistics(parts)
            dead = seen.dead_units if found.zeros else []
            described = profile(lambda: parts, values.numel(), found, dead, seen.units)
            subject = Subject(seen.name, True, seen.type, seen.shape, values.dtype, described)
            self.outputs[seen.name] = replace(subject, has_channels=seen.unit_axis != -1, padded=seen.real is not None)

        result = watch(self.model, batch, describe)
        shapes = {name: subject.shape for name, subject in self.outputs.items()}
        return BatchFacts(batch, count_macs(self.model, batch), shapes, list(schema("output", result)))
