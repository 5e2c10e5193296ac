"""Large float32 matrix products, by the quickest route that keeps their precision.

torch's usual kernels leave half of the vector width of AMD's processors unused. Those of oneDNN, which torch also
ships, do not.
"""

import functools

import torch
from torch import Tensor

from . import arrays

_MIN_MACS = 2**24  # below this, setting a kernel up costs more than it saves
_MAX_VALUES_AT_ONCE, _COLUMNS = 2**23, 2048
_BAND = 384


def has_quicker_route(left: Tensor, right: Tensor) -> bool:
    """Whether `linear` multiplies these two matrices faster than torch's usual kernel."""
    is_large = left.numel() * len(right) >= _MIN_MACS
    is_plain = all(each.device.type == "cpu" and each.dtype == torch.float32 for each in (left, right))
    return is_large and is_plain and _has_onednn() and bool(torch.backends.mkldnn.enabled)


def linear(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """`left @ right.T + bias`, where `has_quicker_route` says so."""
    if len(left) * len(right) <= _MAX_VALUES_AT_ONCE:
        return _linear(left, right, bias)
    # Fresh memory from torch for a result as large as a language model's logits takes half as long as the product.
    product, left = arrays.empty_for(left, (len(left), len(right)), scratch=True), left.contiguous()
    for start in range(0, len(right), _COLUMNS):
        own = slice(start, start + _COLUMNS)
        product[:, own] = _linear(left, right[own], None if bias is None else bias[own])
    return product


def _linear(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    # For a matrix with gaps, oneDNN would fall back on a kernel that is a thousand times slower.
    right = right if right.T.is_contiguous() else right.contiguous()
    bias = None if bias is None else bias.contiguous()
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left.contiguous(), right, bias, "none", [], "")
    return product


def times_transposed(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.mT`, for two stacks of matrices."""
    return (
        linear(left[0], right[0])[None] if len(left) == 1 and has_quicker_route(left[0], right[0]) else left @ right.mT
    )


def add_gram(total: Tensor, rows: Tensor) -> None:
    """Add `rows @ rows.mT` on and below the diagonal. `mirrored` fills in the rest."""
    for start in range(0, rows.shape[1], _BAND):
        end = start + _BAND
        total[:, start:, start:end] += times_transposed(rows[:, start:], rows[:, start:end])


def mirrored(lower: Tensor) -> Tensor:
    """Fill in, in place, the upper halves of the symmetric matrices that `add_gram` summed."""
    for start in range(_BAND, lower.shape[1], _BAND):
        lower[:, :start, start : start + _BAND] = lower[:, start : start + _BAND, :start].mT
    return lower


@functools.cache
def _has_onednn() -> bool:
    is_there = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return is_there and torch.backends.cpu.get_cpu_capability() == "AVX512"
