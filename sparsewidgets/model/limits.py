"""What is too much to load, or to wait for. Each check comes before the work that it guards."""

import math
from collections.abc import Iterable

import psutil

from ..errors import Error
from .layer import Layer

MAX_TENSORS = 100_000
MAX_DEPTH = 64  # of modules, of the parts of a name, and of containers in a checkpoint
MAX_JSON_BYTES = 32 * 2**20
MAX_READ_AT_ONCE = 2**28  # weights


def check_count(name: str, count: int, what: str = "tensors") -> None:
    if count > MAX_TENSORS:
        raise Error(f"{name} has more than {MAX_TENSORS:,} {what}, which is the limit. Load a part of it.")


def check_depth(name: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Error(f"{name} is nested more than {MAX_DEPTH} levels deep, which is the limit. Load a part of it.")


def is_large(layers: Iterable[Layer]) -> bool:
    """Whether a widget should open before all are read. That gains nothing for layers that come only as a whole."""
    return sum(layer.size for layer in layers if not layer.computed and not layer.unreadable) > MAX_READ_AT_ONCE


def fits_in_memory(layers: Iterable[Layer], copies: float, max_bytes: float = math.inf) -> bool:
    """Whether the memory that is free now has room for so many more copies of them."""
    size = sum(layer.size * layer.dtype.itemsize for layer in layers)
    return size <= min(max_bytes, psutil.virtual_memory().available / copies)
