"""Figures of how values are distributed."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..analysis.histogram import Histogram
from ..checks import strict_options
from ..errors import Error
from .style import ACCENT, MUTED, NEGATIVE, axes, figure_of


@strict_options
def histogram(h: Histogram, ax: Axes | None = None, *, log: bool = False) -> Figure:
    """Draw a histogram's bins of equal width. Far outliers, NaN and infinite values are written out as counts.

    Args:
        h: What `sw.histogram` returns.
        ax: The axes to draw on. The default is a new figure.
        log: Whether the axis of counts is logarithmic.

    Returns:
        The matplotlib figure.

    Example:
        >>> sw.plots.histogram(sw.histogram(torch.randn(1000)), log=True).savefig("histogram.png")
    """
    if not isinstance(h, Histogram):
        raise Error(f"Expected what sw.histogram returns, not a {type(h).__name__}.")
    ax = axes(ax)
    counts, edges = h.counts[h.bulk], h.edges[h.bulk.start : h.bulk.stop + 1]
    negative = edges[:-1] + edges[1:] < 0
    ax.stairs(np.where(negative, counts, 0), edges, fill=True, color=NEGATIVE)
    ax.stairs(np.where(negative, 0, counts), edges, fill=True, color=ACCENT)
    apart = {
        f"below {edges[0]:.3g}": h.counts[0] * h.tails[0],
        f"above {edges[-1]:.3g}": h.counts[-1] * h.tails[1],
        "NaN": h.nans,
        "infinite": h.infs,
    }
    note = "\n".join(f"{count:,} {what}" for what, count in apart.items() if count)
    ax.text(1, 1, note, transform=ax.transAxes, ha="right", va="top", color=MUTED, fontsize="small")
    ax.set(xlabel="Value", ylabel="Count")
    if log and counts.any():
        ax.set(yscale="log", ylim=(0.5, None))
    ax.locator_params("x", nbins="auto", steps=[1, 2, 5, 10])
    return figure_of(ax)
