"""The figure of a loss scaler's history."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ..checks import strict_options
from ..colours import ACCENT, TROUBLE
from ..precision.history import checked_history, scale_before
from .style import axes, figure_of

_MAX_MARKS = 2000


@strict_options
def scale_history(history: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """Draw the loss scale that each step ran with, in powers of two, with a cross on each skipped step.

    Args:
        history: A history, as from `sw.simulate`, `sw.read_scaler_log` or `MixedPrecision.history`.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The matplotlib figure.

    Example:
        >>> figure = sw.plots.scale_history(sw.simulate("bursts"))
    """
    table, ax = checked_history(history), axes(ax, (7, 3.2))
    draw_scale(table, ax, color=ACCENT, label="loss scale")
    skipped = np.flatnonzero(table["overflow"])
    marked = skipped[:: len(skipped) // _MAX_MARKS + 1]
    if len(marked):
        heights = _octaves(scale_before(table))[marked]
        ax.plot(table["step"].to_numpy()[marked], heights, "x", color=TROUBLE, markersize=5, label="overflow")
    low, high = ax.get_ylim()
    ax.set_ylim(min(low, np.floor(low + 0.5) - 0.6), max(high, np.ceil(high - 0.5) + 0.6))
    # Octaves on a linear axis: a log axis cannot reach the scales of a collapse.
    ax.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda octave, _: f"$2^{{{round(octave)}}}$"))
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    numbered = "step_source" not in table or (table["step_source"] != "counted").any()
    ax.set(xlabel="step" if numbered else "event", ylabel="loss scale")
    ax.legend(frameon=False, fontsize="small", ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    return figure_of(ax)


def draw_scale(table: pd.DataFrame, ax: Axes, **style: object) -> None:
    """A step's scale lasts until the middle between it and the next, so that its cross sits on its own tread."""
    step = table["step"].to_numpy()
    edges = np.column_stack([step - 0.5, step + 0.5]).ravel()
    heights = _octaves(np.column_stack([scale_before(table), table["scale"]]).ravel())
    turns = np.r_[True, heights[1:] != heights[:-1]]
    ax.step(np.r_[edges[turns], step[-1] + 1], np.r_[heights[turns], heights[-1]], where="post", **style)  # type: ignore[arg-type]


def _octaves(scales: np.ndarray) -> np.ndarray:
    return np.log2(np.where((scales > 0) & (scales < np.inf), scales, np.nan))
