"""The values in events, in the old style (a field per kind) and the new (a tensor, whose plugin says what it is)."""

import math
import re
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..numerics.arrays import Floats
from . import extra

_FLOAT, _BFLOAT16 = 1, 14
_FENCED = re.compile(r"(`{3,})\n(.*)\n\1", re.DOTALL)


class Buckets(NamedTuple):
    """A logged histogram. Bin `i` lies between `edges[i]` and `edges[i + 1]`."""

    total: float
    min: float
    max: float
    sum: float
    sum_squares: float
    edges: Floats
    counts: Floats


def scalar(tensor: Any) -> float:
    if tensor.dtype == _FLOAT and len(content := tensor.tensor_content) == 4:
        return float(struct.unpack("<f", content)[0])
    return float(_array(tensor).item())


def histogram(logged: Any) -> Buckets:
    counts, limits = np.array(logged.bucket, float), np.array(logged.bucket_limit, float)
    filled = np.flatnonzero(counts[: len(limits)])
    if not len(filled):
        return Buckets(logged.num, math.nan, math.nan, logged.sum, logged.sum_squares, np.empty(0), np.empty(0))
    # Only right edges are stored, and the outer ones may be huge. TensorBoard too ends the bins at min and max.
    first, last = filled[0], filled[-1]
    edges = np.concatenate([[logged.min], limits[first:last], [logged.max]])
    return Buckets(logged.num, logged.min, logged.max, logged.sum, logged.sum_squares, edges, counts[first : last + 1])


def tensor_histogram(tensor: Any) -> Buckets:
    """Rows of left edge, right edge and count. This style stores no sums."""
    left, right, counts = _array(tensor).astype(float).reshape(-1, 3).T
    if not counts.any():
        return Buckets(0, math.nan, math.nan, math.nan, math.nan, np.empty(0), np.empty(0))
    return Buckets(counts.sum(), left[0], right[-1], math.nan, math.nan, np.append(left, right[-1]), counts)


def text(tensor: Any, *, ours: bool) -> str:
    """A table of strings comes as lines of tab-separated cells."""
    cells = [cell.decode(errors="replace") for cell in tensor.string_val]
    sides = [side.size for side in tensor.tensor_shape.dim]
    width = max(1, sides[-1]) if len(sides) > 1 else 1
    joined = "\n".join("\t".join(cells[start : start + width]) for start in range(0, len(cells), width))
    fenced = _FENCED.fullmatch(joined) if ours else None
    return fenced[2] if fenced else joined


def _array(tensor: Any) -> NDArray[Any]:
    if tensor.dtype == _BFLOAT16:
        halves = np.frombuffer(tensor.tensor_content, "<u2") if tensor.tensor_content else np.array(tensor.half_val)
        return (halves.astype(np.uint32) << 16).view(np.float32)
    # A tensor may store one value and claim any shape, to be filled with it.
    if math.prod(side.size for side in tensor.tensor_shape.dim) > 2**24:
        raise ValueError("too many values")
    return np.asarray(extra.module("util.tensor_util").make_ndarray(tensor))
