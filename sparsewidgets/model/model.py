"""A model as the core sees it: named layers that can be read, and never written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ..errors import Error, suggest
from .layer import Layer


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `sw.load` returns. Wherever a source is asked for, it can stand in."""

    name: str
    layers: Mapping[str, Layer]
    buffers: Mapping[str, torch.Tensor]
    structure: str  # where the kinds of the layers come from, in words
    # The architecture. For a checkpoint its parameters are empty: run data through a stand-in.
    module: torch.nn.Module | None = None
    # What a checkpoint of it holds besides the layers, by key: persistent buffers, and tensors that nothing uses.
    extras: Mapping[str, torch.Tensor] = field(default_factory=dict)
    path: Path | None = None  # the file or folder, if it came from one
    reopen: Callable[[], "Model"] | None = None  # reads the same source again
    notes: tuple[str, ...] = ()  # sentences on what was chosen or left out while loading
    config: Mapping[str, Any] = field(default_factory=dict)

    @property
    def total_parameters(self) -> int:
        return sum(layer.size for layer in self.layers.values())

    def layer(self, name: Any) -> Layer:
        """The layer with this name or alias."""
        if not isinstance(name, str):
            raise Error(f"A layer is named by a string, not by {name!r:.80}.")
        if name in self.layers:
            return self.layers[name]
        for layer in self.layers.values():
            if name in layer.aliases:
                return layer
        raise Error(f"{self.name} has no layer {name!r}.{suggest(name, self.layers)}")

    def why_cannot_run(self) -> str | None:
        """Why no module can be made of it, and so no data run through it. None if one can."""
        if self.module is None:
            return f"{self.name} holds weights but no architecture. Load them into their nn.Module and pass that."
        if any(isinstance(part, torch.jit.ScriptModule) for part in self.module.modules()):
            return "A TorchScript module cannot be run without touching it. Pass the nn.Module that it was made from."
        return next((f"{each.name!r} is {each.unreadable}." for each in self.layers.values() if each.unreadable), None)

    def __repr__(self) -> str:
        return f"<Model {self.name}: {self.total_parameters:,} parameters in {len(self.layers):,} tensors>"
