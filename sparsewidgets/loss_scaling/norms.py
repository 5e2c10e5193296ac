"""One norm over many gradients, and clipping by it."""

import math

import torch

# Below this, squares may have underflowed in float32.
_TRUSTED_FROM = 1e-15
_CLIP_EPSILON = 1e-6


def global_norm(tensors: list[torch.Tensor]) -> float:
    """Finite exactly when every value is, so it also detects an overflow. A GPU is waited for once."""
    if not tensors:
        return 0.0
    norms = torch._foreach_norm(tensors)
    device = norms[0].device
    norm = torch.linalg.vector_norm(torch.stack([n if n.device == device else n.to(device) for n in norms])).item()
    if _TRUSTED_FROM < norm < math.inf or math.isnan(norm):
        return float(norm)
    peaks = [(tensor, float(tensor.abs().max())) for tensor in tensors if tensor.numel()]
    if any(peak == math.inf for _, peak in peaks):
        return math.inf
    return math.hypot(*(peak * float(torch.linalg.vector_norm(tensor / peak)) for tensor, peak in peaks if peak))


def multiply(tensors: list[torch.Tensor], factor: float) -> None:
    if tensors and factor != 1:
        torch._foreach_mul_(tensors, factor)


def clip(tensors: list[torch.Tensor], norm: float, max_norm: float) -> None:
    """The arithmetic is that of `torch.nn.utils.clip_grad_norm_`, wherever that does not overflow."""
    if norm + _CLIP_EPSILON < max_norm * 0.999 or not tensors:
        return
    dtype = tensors[0].real.dtype if norm < 1e30 else torch.float64
    multiply(tensors, min(float(max_norm / (torch.tensor(norm, dtype=dtype, device="cpu") + _CLIP_EPSILON)), 1))
