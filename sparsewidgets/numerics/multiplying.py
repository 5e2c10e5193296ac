"""Large float32 matrix products, by the quickest route that keeps their precision."""

import torch
from torch import Tensor

_MIN_MACS = 2**26  # below this, converting the operands costs more than it saves
_BAND = 384


def times_transposed(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.mT`, for two stacks of matrices."""
    if not _suits_onednn(left, right):
        return left @ right.mT
    # torch's usual kernels leave half of the vector width of AMD's processors unused, and oneDNN's do not.
    product: Tensor = torch.nn.functional.linear(left[0].to_mkldnn(), right[0].contiguous()).to_dense()
    return product[None]


def add_gram(total: Tensor, rows: Tensor) -> None:
    """Add `rows @ rows.mT` on and below the diagonal. `mirrored` fills in the rest."""
    for start in range(0, rows.shape[1], _BAND):
        end = start + _BAND
        total[:, start:end, :end] += times_transposed(rows[:, start:end], rows[:, :end])


def mirrored(lower: Tensor) -> Tensor:
    """In place, the symmetric matrices that `add_gram` summed."""
    for start in range(_BAND, lower.shape[1], _BAND):
        lower[:, :start, start : start + _BAND] = lower[:, start : start + _BAND, :start].mT
    return lower


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    is_large = len(left) == 1 and left.numel() * right.shape[1] >= _MIN_MACS
    is_there = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_large and left.device.type == "cpu" and is_there and bool(torch.backends.mkldnn.enabled)
