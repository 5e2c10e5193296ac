"""What is too much to load. Each check comes before the work that it guards."""

from ..errors import Error

MAX_TENSORS = 100_000
MAX_DEPTH = 64  # of modules, of the parts of a name, and of containers in a checkpoint
MAX_JSON_BYTES = 32 * 2**20


def check_count(name: str, count: int, what: str = "tensors") -> None:
    if count > MAX_TENSORS:
        raise Error(f"{name} has more than {MAX_TENSORS:,} {what}, which is the limit. Load a part of it.")


def check_depth(name: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Error(f"{name} is nested more than {MAX_DEPTH} levels deep, which is the limit. Load a part of it.")
