"""What every widget and its browser tell each other. `make bundles` writes js/shared/protocol.ts from this."""

import math
from collections.abc import Callable
from typing import Any, TypedDict

# By a message's "type". Each handler names the TypedDict that it takes.
Handlers = dict[str, Callable[[Any], object]]


class Cancel(TypedDict):
    lane: str


class Sighting(TypedDict):
    view: str


class Poll(TypedDict):
    since: int  # the number of the last update up to which none was missed


class Announce(TypedDict):
    widget: str  # its model's id


class Progress(TypedDict):
    lane: str
    label: str
    done: float | None


class Problem(TypedDict):
    text: str
    at: float


class Exported(TypedDict):
    run: str
    command: str
    at: float


class Shared(TypedDict):
    path: str
    bytes: int
    at: float


class Status(TypedDict, total=False):
    """The outputs that all widgets have."""

    _progress: list[Progress] | None
    _error: Problem | None
    _observed: bool
    _exported: Exported | None
    _shared: Shared | None
    _is_page: bool  # only a page sets it: there is no kernel


def finite(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    return float(value) if math.isfinite(value) else None
