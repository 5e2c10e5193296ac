"""What is too much to load. Each check comes before the work that it guards."""

from ..errors import Error

MOST_TENSORS = 100_000
MOST_DEPTH = 64  # of modules, of the parts of a name, and of containers in a checkpoint
MOST_JSON_BYTES = 32 * 2**20


def check_count(name: str, count: int, what: str = "tensors") -> None:
    if count > MOST_TENSORS:
        raise Error(f"{name} has more than {MOST_TENSORS:,} {what}, which is the limit. Load a part of it.")


def check_depth(name: str, depth: int) -> None:
    if depth > MOST_DEPTH:
        raise Error(f"{name} is nested more than {MOST_DEPTH} levels deep, which is the limit. Load a part of it.")
