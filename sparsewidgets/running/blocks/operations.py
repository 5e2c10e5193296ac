"""Running one operation of a model, with its large products by the quickest route."""

from typing import Any

from ...numerics.multiplying import has_quicker_route, linear
from ..products import Operation
from .memory import is_plain


def run(operation: Operation) -> Any:
    if operation.name in ("mm", "addmm") and not operation.kwargs and all(map(is_plain, operation.args)):
        *added, left, right = operation.args
        is_bias = all(each.shape == right.shape[1:] and each.dtype == right.dtype for each in added)
        if is_bias and left.shape[1] == len(right) and has_quicker_route(left, right.T):
            return linear(left, right.T, *added)
    return operation.run()


def is_view(operation: Operation) -> bool:
    return bool(operation.func.is_view) or operation.name == "_unsafe_view"


def reads_values(operation: Operation) -> bool:
    """A view does not, and neither does an operation that only copies a shape or a dtype."""
    return not (is_view(operation) or operation.name.startswith("new_") or operation.name.endswith("_like"))
