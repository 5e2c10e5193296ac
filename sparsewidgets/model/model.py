"""A model as the core sees it: named layers that can be read, and never written."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from ..errors import Error, suggest
from ..numerics import devices
from .copying import copy_module, restore_weight_norm, unfreeze
from .filling import fill
from .layer import Layer, by_any_name
from .reparametrised import direction_and_length
from .resizing import KeptBlocks
from .sentence_wrapper import as_given, part_with


@dataclass(frozen=True)
class HubFolder:
    repository: str
    revision: str | None = None
    subfolder: str = ""


@dataclass(frozen=True)
class Origin:
    """Where a model's files are, so that an export can take along those beside the weights."""

    folder: Path | HubFolder
    weights: str | None = None  # the file that holds or lists the weights. None for a live module.


M = TypeVar("M", bound=nn.Module)

#: How the note begins that says why a checkpoint has no architecture.
CONFIG_UNUSED = "config.json was not used"


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A model as named layers, which are read when they are needed. It serves wherever a source is asked for.

    `sw.load` returns one. Of a plan, it returns the pruned model.

    Attributes:
        name: The class of a live module, the name of a file, or a Hub id.
        layers: The parameters by name. Tied parameters are one layer.
        structure: Where the kinds of the layers come from, in words.
        notes: Sentences on what was chosen or left out while loading.

    Example:
        >>> model = sw.load(torch.nn.Linear(4, 2))
        >>> model.total_parameters, list(model.layers)
        (10, ['weight', 'bias'])
    """

    name: str
    layers: Mapping[str, Layer]
    buffers: Mapping[str, torch.Tensor]
    structure: str
    # The architecture. For a checkpoint its parameters are empty: run data through a stand-in.
    module: torch.nn.Module | None = None
    # What a checkpoint of it holds besides the layers, by key: persistent buffers, and tensors that nothing uses.
    extras: Mapping[str, torch.Tensor] = field(default_factory=dict)
    path: Path | None = None  # the file or folder, if it came from one
    reopen: Callable[[], "Model"] | None = None  # reads the same source again
    notes: tuple[str, ...] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    origin: Origin | None = None  # of a model that was read from files
    changed_buffers: Mapping[str, torch.Tensor] = field(default_factory=dict)  # those that `module` has otherwise
    narrowed: KeptBlocks | None = None  # not None if it has lost channels, heads or blocks

    @property
    def total_parameters(self) -> int:
        return sum(layer.size for layer in self.layers.values())

    def using_devices(self) -> AbstractContextManager[None]:
        """The context for anything that copies or runs the whole model."""
        buffers = () if self.module is None else self.module.buffers()
        return devices.using(*{layer.device for layer in self.layers.values()}, *{each.device for each in buffers})

    def layer(self, name: Any) -> Layer:
        """Find a layer by its name, or by any name that is tied to it."""
        if not isinstance(name, str):
            raise Error(f"A layer is named by a string, not by {name!r:.80}.")
        if name in self.layers:
            return self.layers[name]
        if tied := by_any_name(self.layers.values()).get(name):
            return tied
        raise Error(f"{self.name} has no layer {name!r}.{suggest(name, self.layers)}")

    def to_module(self) -> nn.Module:
        """Make a new, ordinary module with these weights, which shares no memory with the source.

        Returns:
            A module of the source's class, in eval mode. It can be trained: frozen layers stay frozen, unless all
            are. Weight norm is kept, and any other reparametrised weight becomes a plain parameter.

        Raises:
            sw.Error: If the source has weights but no architecture. `load_into` serves there.

        Example:
            >>> sw.load(torch.nn.Linear(4, 2)).to_module()
            Linear(in_features=4, out_features=2, bias=True)
        """
        if self.module is None:
            raise Error(f"{self.name} holds weights but no architecture. Build the module, and pass it to load_into.")
        if reason := self.why_cannot_run():
            raise Error(f"Cannot make a module of {self.name}. {reason}")
        with torch.inference_mode(False), self.using_devices():
            layers = [replace(layer, held_on=layer.home) for layer in self.layers.values()]
            with devices.using(*{layer.home for layer in layers}):
                module = unfreeze(copy_module(self.module, layers, self.changed_buffers), layers)
            restore_weight_norm(module, self.module)
        return as_given(module)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Copy the parameters and the persistent buffers, as a module's `load_state_dict` takes them.

        Returns:
            Tensors by name. Tied parameters are one tensor under each of their names.

        Example:
            >>> list(sw.load(torch.nn.Linear(4, 2)).state_dict())
            ['weight', 'bias']
        """
        if self.why_cannot_run() is None:
            return self.to_module().state_dict()
        found = {key: devices.for_work(value.detach()).clone() for key, value in self.extras.items()}
        for layer in self.layers.values():
            values = replace(layer, held_on=layer.home).read().clone()
            if layer.length_key:
                values, found[layer.length_key] = direction_and_length(values, found[layer.length_key])
            found |= dict.fromkeys(layer.keys or layer.names, values)
        return found

    def load_into(self, module: M) -> M:
        """Write these weights and buffers into a module of the same architecture.

        For a model that has lost channels, heads or blocks, the module loses them first. It then has new parameters,
        so make its optimizer afterwards.

        Args:
            module: It keeps its own device and dtype. On an error it is left as it was.

        Returns:
            The same module.

        Raises:
            sw.Error: If a name or a shape differs between the two.

        Example:
            >>> folder = sw.plan(torch.nn.Linear(4, 2), sw.Recipe(0.5)).save("small", compact=True)
            >>> int(sw.load(folder).load_into(torch.nn.Linear(4, 2)).weight.count_nonzero())
            4
        """
        fill(part_with(module, self.layers), self.layers.values(), self.buffers, self.extras, narrowed=self.narrowed)
        return module

    def why_cannot_run(self) -> str | None:
        """Why no module can be made of it, and so no data run through it. None if one can."""
        if self.module is None:
            causes = [f"Its {note}" for note in self.notes if note.startswith(CONFIG_UNUSED)]
            advice = "Load them into their nn.Module and pass that."
            return " ".join([f"{self.name} holds weights but no architecture.", advice, *causes])
        if any(isinstance(part, torch.jit.ScriptModule) for part in self.module.modules()):
            return "A TorchScript module cannot be run without touching it. Pass the nn.Module that it was made from."
        return next((f"{each.name!r} is {each.unreadable}." for each in self.layers.values() if each.unreadable), None)

    def __repr__(self) -> str:
        return f"<Model {self.name}: {self.total_parameters:,} parameters in {len(self.layers):,} tensors>"


class ModelSource(ABC):
    """Something that stands for a model, as a plan stands for the pruned one."""

    @abstractmethod
    def to_model(self) -> Model: ...
