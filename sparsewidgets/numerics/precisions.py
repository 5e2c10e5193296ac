"""The precisions that weights can be stored in: their grids, and their levels as bytes."""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from .formats import FORMATS, NumberFormat

WORD_BYTES = 4  # a row of packed integers fills whole words


@dataclass(frozen=True)
class Precision:
    """A weight is a level of the grid times a scale. The 16-bit formats reach far enough without one."""

    name: str
    bits: int
    format: NumberFormat | None = None  # None for integers
    groups: tuple[int, ...] = ()  # how many inputs may share a scale, the usual number first. Empty for all of them

    @property
    def is_scaled(self) -> bool:
        return self.bits < 16

    @property
    def reach(self) -> float:
        """The level at which the largest weight is put. Integers have one more below zero than above."""
        return self.format.largest if self.format else self._offset - 0.5

    @property
    def has_zero(self) -> bool:
        """Whether a masked weight can stay 0."""
        return True

    @property
    def _offset(self) -> int:
        return 1 << (self.bits - 1)

    def group_for(self, columns: int) -> int | None:
        """How many inputs share a scale. None if they fill no size of group."""
        return next((group for group in self.groups or (columns,) if columns % group == 0), None)

    def nearest(self, values: Tensor) -> Tensor:
        """The nearest levels, in float32."""
        if self.format is None:
            return values.round().clamp_(-self._offset, self._offset - 1)
        return values.clamp(-self.reach, self.reach).to(self.format.dtype).float()

    def encode(self, levels: Tensor) -> Tensor:
        """A byte for each level."""
        return levels.to(self.format.dtype).view(torch.uint8) if self.format else (levels + self._offset).byte()

    def decode(self, codes: Tensor) -> Tensor:
        return codes.view(self.format.dtype).float() if self.format else codes.float().sub_(self._offset)

    def pack(self, codes: Tensor, size: int) -> Tensor:
        """Pack codes into `size` bytes along the last axis, with the first code in the lowest bits."""
        codes = torch.nn.functional.pad(codes, (0, size * 8 // self.bits - codes.shape[-1]))
        return (codes[..., ::2] | codes[..., 1::2] << 4 if self.bits == 4 else codes).contiguous()

    def unpack(self, packed: Tensor, count: int) -> Tensor:
        return (torch.stack([packed & 15, packed >> 4], -1).flatten(-2) if self.bits == 4 else packed)[..., :count]

    def row_bytes(self, columns: int) -> int:
        return columns if self.format else math.ceil(columns * self.bits / 8 / WORD_BYTES) * WORD_BYTES


@dataclass(frozen=True)
class BlockPrecision(Precision):
    """One of GGUF's grids. Each block of 32 inputs has a scale in fp16, whose sign can turn the grid round."""

    groups: tuple[int, ...] = (32,)
    #: The levels where they are not the integers. A code is then a place in this table.
    table: tuple[int, ...] = ()

    @property
    def ends(self) -> tuple[int, int]:
        """The lowest level and the highest. llama.cpp's kernels negate 8-bit levels, so there is no −128."""
        if self.table:
            return self.table[0], self.table[-1]
        return max(-127, -self._offset), self._offset - 1

    @property
    def reach(self) -> float:
        return -self.ends[0]

    @property
    def has_zero(self) -> bool:
        return not self.table or 0 in self.table

    def nearest(self, values: Tensor) -> Tensor:
        if not self.table:
            return values.round().clamp_(*self.ends)
        return self._looked_up(_by_halves(self.table, values.device)[1], values)

    def encode(self, levels: Tensor) -> Tensor:
        if not self.table:
            return super().encode(levels)
        return self._looked_up(_by_halves(self.table, levels.device)[0], levels)

    def decode(self, codes: Tensor) -> Tensor:
        if not self.table:
            return super().decode(codes)
        return torch.tensor(self.table, dtype=torch.float32, device=codes.device)[codes.int()]

    def _looked_up(self, by_halves: Tensor, values: Tensor) -> Tensor:
        low, high = self.ends
        halves = values.nan_to_num().clamp_(low, high).sub_(low).mul_(2).int()
        return by_halves.index_select(0, halves.flatten()).view(values.shape)


@cache
def _by_halves(table: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """The nearest code and level for each half of a unit. All borders between whole levels lie on those."""
    with torch.inference_mode(False):
        levels = torch.tensor(table, dtype=torch.float32)
        codes = (torch.arange(table[0] + 0.25, table[-1] + 0.5, 0.5)[:, None] - levels).abs().argmin(1)
        return codes.byte().to(device), levels[codes].to(device)


@dataclass(frozen=True)
class MultiplesPrecision(Precision):
    """ONNX's 4-bit grid. The scales of one output are whole multiples of one unit, with either sign."""


IN_MULTIPLES = MultiplesPrecision("int4", 4, groups=(16, 8))
Q8_0, Q4_0 = BlockPrecision("q8_0", 8), BlockPrecision("q4_0", 4)
IQ4_NL = BlockPrecision("iq4_nl", 4, table=(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113))

#: Those that a recipe can name.
PRECISIONS = {
    each.name: each
    for each in (
        Precision("fp16", 16, FORMATS["fp16"]),
        Precision("bf16", 16, FORMATS["bf16"]),
        Precision("fp8", 8, FORMATS["e4m3"]),
        Precision("int8", 8),
        Precision("int4", 4, groups=(64, 32, 16, 8)),
        Q4_0,
        IQ4_NL,
    )
}
