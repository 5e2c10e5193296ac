"""matplotlib figures of core values. Each function draws on `ax`, or on a new figure, and returns the figure."""

from .distributions import histogram
from .quality import curves, sensitivity
from .scaling import scale_history
from .sparsity import layers, mask, schedule
from .trade_offs import trade_offs
from .training import training_history

__all__ = [
    "curves",
    "histogram",
    "layers",
    "mask",
    "scale_history",
    "schedule",
    "sensitivity",
    "trade_offs",
    "training_history",
]
