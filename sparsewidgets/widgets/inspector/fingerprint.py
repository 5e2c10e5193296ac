"""Noticing every change to a live module that the Inspector's figures depend on, beyond the values of its weights."""

from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType

from torch import nn

from ...errors import StaleError
from ...model.checksums import Checksums
from ...model.layer import Layer
from ...model.model import Model
from ...model.modules import walk


class Fingerprint(Checksums):
    """When all layers are verified, so are the modules, their settings, and which parameters are frozen."""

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
