"""The precisions that weights can be stored in: their grids, and their levels as bytes."""

import math
from dataclasses import dataclass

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


PRECISIONS = {
    each.name: each
    for each in (
        Precision("fp16", 16, FORMATS["fp16"]),
        Precision("bf16", 16, FORMATS["bf16"]),
        Precision("fp8", 8, FORMATS["e4m3"]),
        Precision("int8", 8),
        Precision("int4", 4, groups=(64, 32, 16, 8)),
    )
}
