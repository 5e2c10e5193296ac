"""The two kinds of trait that widgets have: inputs that a validator checks, and outputs that only Python writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import traitlets

from ...errors import Error

T = TypeVar("T")


class TraitValueError(Error, traitlets.TraitError):
    """A refused trait value. traitlets only rolls a group of writes back for its own error type."""


@contextmanager
def refusing_trait() -> Iterator[None]:
    """For validators: an `Error` inside refuses the value."""
    try:
        yield
    except Error as error:
        raise TraitValueError(str(error)) from error


class Checked(traitlets.Any):
    """A trait that its validator alone checks, so that a wrong type gets an `sw.Error` too. `Any` lets None past it."""

    allow_none = False


@dataclass
class Output(Generic[T]):
    """Holds an output's value, so that a thread can publish while traitlets is holding notifications for another."""

    value: T | None = None


def output() -> Any:
    """A trait that is written with `Widget._publish`."""
    return traitlets.Instance(Output, ()).tag(sync=True, to_json=lambda held, widget: held.value)
