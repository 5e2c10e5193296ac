"""The one table of narrow number formats, with their spellings and their limits."""

import bisect
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from .. import checks


@dataclass(frozen=True)
class NumberFormat:
    name: str
    label: str  # as a menu shows it
    dtype: torch.dtype

    @property
    def smallest(self) -> float:
        """The smallest subnormal number. Half of it and less rounds to zero."""
        return self.normal * torch.finfo(self.dtype).eps

    @property
    def normal(self) -> float:
        return torch.finfo(self.dtype).smallest_normal

    @property
    def largest(self) -> float:
        return torch.finfo(self.dtype).max


FORMATS = {
    each.name: each
    for each in (
        NumberFormat("fp16", "fp16", torch.float16),
        NumberFormat("bf16", "bf16", torch.bfloat16),
        NumberFormat("e4m3", "fp8 e4m3", torch.float8_e4m3fn),
        NumberFormat("e5m2", "fp8 e5m2", torch.float8_e5m2),
    )
}

DTYPES = {name: each.dtype for name, each in FORMATS.items()}
_ALIASES = {str(dtype).removeprefix("torch."): name for name, dtype in DTYPES.items()} | {"half": "fp16"}
# Halfway from 448, the largest e4m3 number, to where the next would be. The tie rounds down.
_E4M3_ROUNDS_DOWN_TO = 464
_FLOAT32_INFINITY_BITS = 0x7F800000
Format = str | torch.dtype


class Limits(NamedTuple):
    """The smallest float32 magnitudes that a cast keeps at all, keeps as a normal number, and overflows."""

    kept: float
    normal: float
    overflow: float


def format_name(format: Format, option: str = "format") -> str:
    """The table's name for any spelling, such as "e4m3", "fp8 e4m3" or `torch.float8_e4m3fn`."""
    spelt = str(format).strip().lower().removeprefix("torch.")
    spelt = _ALIASES.get(spelt, spelt.removeprefix("fp8").lstrip(" _-").removesuffix("fn") or spelt)
    return checks.choice(option, spelt, DTYPES)


def rounded(exact: torch.Tensor, name: str) -> torch.Tensor:
    if name == "e4m3":
        # torch would saturate, which hides the overflow.
        exact = exact.masked_fill(exact.abs() > _E4M3_ROUNDS_DOWN_TO, torch.nan)
    return exact.to(DTYPES[name])


@functools.cache
def limits(name: str) -> Limits:
    """Find the limits by casting. Rounding keeps order, so comparing with them tells exactly what a cast does."""

    def number(bits: int) -> float:
        return float(np.uint32(bits).view(np.float32))

    def fate(bits: int) -> int:
        size = rounded(torch.tensor(number(bits), dtype=torch.float32, device="cpu"), name).item()
        return 0 if size == 0 else 1 if size < torch.finfo(DTYPES[name]).tiny else 2 if size < np.inf else 3

    return Limits(*(number(bisect.bisect_left(range(_FLOAT32_INFINITY_BITS), kind, key=fate)) for kind in (1, 2, 3)))


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
