"""`sw.cast`: what a narrow number format makes of a tensor."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .. import checks
from ..errors import Error
from ..numerics import devices
from ..numerics.formats import DTYPES, Format, format_name, rounded


@dataclass(frozen=True)
class Cast:
    """What `sw.cast` returns. Each share is a fraction of all `count` values.

    Attributes:
        values: The rounded tensor, or a dict of them, in the format's own dtype.
        format: The format's short name, such as "e4m3".
        count: The number of values.
        lost: The share that was nonzero and became zero.
        subnormal: The share that became subnormal, and so has fewer digits.
        overflowed: The share that is too large for the format.
        nan: The share that was NaN before the cast.

    Example:
        >>> result = sw.cast(torch.tensor([1.0, 1000.0]), "e4m3")
        >>> result.values.float().tolist(), result.overflowed
        ([1.0, nan], 0.5)
    """

    values: Any = field(repr=False)
    format: str
    count: int
    lost: float
    subnormal: float
    overflowed: float
    nan: float


@checks.strict_options
def cast(tensor: torch.Tensor | Mapping[str, torch.Tensor], format: Format = "fp16") -> Cast:
    """Round values to a narrow number format, and count what that does to them.

    A value that is too large becomes infinite, or NaN in e4m3, which has no infinity. It is never clamped.

    Args:
        tensor: A tensor, or a dict of tensors. It is not changed.
        format: "fp16", "bf16", "e4m3" or "e5m2". Spellings such as "fp8 e4m3" and torch's dtypes work too.

    Returns:
        A `Cast`, with the rounded values and the shares that were lost, subnormal or overflowed.

    Example:
        >>> result = sw.cast(torch.tensor([1e-9, 1e-6, 1.0, 1e6]), "fp16")
        >>> result.lost, result.subnormal, result.overflowed
        (0.25, 0.25, 0.25)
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
        if isinstance(item, torch.Tensor) and values[key].element_size() > 1:  # not every device has 8-bit floats
            values[key] = devices.moved(values[key], item.device)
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
    dense: torch.Tensor = devices.for_work(tensor.detach()).to_dense()
    return dense if dense.dtype == torch.float64 else dense.float()
