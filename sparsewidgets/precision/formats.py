"""`sw.cast`: what a narrow number format makes of a tensor."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .. import checks
from ..errors import Error
from ..numerics.formats import DTYPES, Format, format_name, rounded


@dataclass(frozen=True)
class Cast:
    """The shares are of all `count` values."""

    values: Any = field(repr=False)
    format: str
    count: int
    lost: float
    subnormal: float
    overflowed: float
    nan: float


@checks.strict_options
def cast(tensor: torch.Tensor | Mapping[str, torch.Tensor], format: Format = "fp16") -> Cast:
    """Round a tensor, or a dict of them, to "fp16", "bf16", "e4m3" or "e5m2".

    Too large a value becomes infinite, or NaN in e4m3, which has no infinity. It is never clamped.
    """
    name = format_name(format)
    values, counts, total = {}, np.zeros(4, np.int64), 0
    for key, item in tensor.items() if isinstance(tensor, Mapping) else [("tensor", tensor)]:
        exact = dense_floats(item, repr(key) if isinstance(tensor, Mapping) else key)
        values[key] = rounded(exact, name)
        size, nan = values[key].float().abs(), exact.isnan()
        zero = size == 0
        kinds = (zero & (exact != 0), ~zero & (size < torch.finfo(DTYPES[name]).tiny), ~size.isfinite() & ~nan, nan)
        counts += [int(kind.count_nonzero()) for kind in kinds]
        total += exact.numel()
    shares = (counts / max(total, 1)).tolist()
    return Cast(values if isinstance(tensor, Mapping) else values["tensor"], name, total, *shares)


def dense_floats(tensor: Any, what: str) -> torch.Tensor:
    """A user's tensor as plain floats, at least 32 bits wide. It may share their memory."""
    if isinstance(tensor, np.ndarray) and tensor.dtype.kind in "fiu":
        tensor = torch.from_numpy(tensor.astype(np.result_type(tensor.dtype.newbyteorder("="), np.float32), order="C"))
    if not isinstance(tensor, torch.Tensor):
        raise Error(f"{what} must be a tensor, not a {type(tensor).__name__}.")
    if tensor.is_complex() or tensor.is_meta or tensor.is_quantized:
        raise Error(f"{what} must hold real numbers: it is complex, quantized or on the meta device.")
    dense: torch.Tensor = tensor.detach().to_dense()
    return dense if dense.dtype == torch.float64 else dense.float()
