"""matplotlib figures of core values. Each function draws on `ax`, or on a new figure, and returns the figure."""

from .histories import scale_history, training_history
from .quality import curves, sensitivity, trade_offs
from .weights import histogram, layers, mask, schedule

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
