"""A live model of sentence-transformers, which is compressed as the transformers model inside it.

So its layers, its sizes and its exports are those of the folder that it came from. The user's own code still gets a
module of their class.
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from torch import nn

_CLASSES = ("SentenceTransformer", "CrossEncoder")
_ATTRIBUTE = "_sparsewidgets_wrapper"


@dataclass(frozen=True)
class _Shared:
    """Every copy of the inner model refers to the one wrapper, which is only ever read."""

    wrapper: nn.Module

    def __deepcopy__(self, memo: object) -> Self:
        return self


def taken_out(module: nn.Module) -> nn.Module:
    """A view of the model inside, which has the same parts and knows its wrapper. Any other module is returned."""
    if (inner := _inside(module)) is None:
        return module
    view: nn.Module = object.__new__(type(inner))
    vars(view).update(vars(inner) | {_ATTRIBUTE: _Shared(module)})
    return view


def wrapper_of(module: nn.Module | None) -> Any:
    """The user's own SentenceTransformer or CrossEncoder, for that view or any copy of it. Otherwise None."""
    shared = None if module is None else vars(module).get(_ATTRIBUTE)
    return shared and shared.wrapper


def without_wrapper(module: nn.Module) -> nn.Module:
    """A view of a module that has forgotten its wrapper."""
    if wrapper_of(module) is None:
        return module
    view: nn.Module = object.__new__(type(module))
    vars(view).update({name: value for name, value in vars(module).items() if name != _ATTRIBUTE})
    return view


def as_given(module: nn.Module) -> nn.Module:
    """A private copy of the inner model, in a copy of its wrapper. Any other module is returned."""
    if (wrapper := wrapper_of(module)) is None:
        return module
    whole: nn.Module = wrapped(without_wrapper(module), wrapper).train(module.training)
    return whole


def wrapped(inner: nn.Module, wrapper: nn.Module) -> Any:
    """A copy of the wrapper, around another model than its own."""
    return copy.deepcopy(wrapper, {id(_inside(wrapper)): inner})


def part_with(module: nn.Module, names: Iterable[str]) -> nn.Module:
    """The module that has tensors of these names. Those of a whole wrapper begin with the number of a part."""
    inner = _inside(module)
    return module if inner is None or any(name.partition(".")[0] in module._modules for name in names) else inner


def _inside(module: nn.Module) -> nn.Module | None:
    """A wrapper with several models, as behind a router, or with none, is a module like any other."""
    bases = type(module).__mro__
    if not any(base.__name__ in _CLASSES and base.__module__.startswith("sentence_transformers.") for base in bases):
        return None
    parts = list(next(module.children(), module).children())
    return parts[0] if len(parts) == 1 and hasattr(type(parts[0]), "main_input_name") else None
