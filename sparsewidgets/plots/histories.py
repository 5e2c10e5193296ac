"""Figures of a loss scaler's history and of training runs, over their steps."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from ..checks import choice, strict_options
from ..colours import ACCENT, NEGATIVE, SERIES, TROUBLE
from ..errors import Error
from ..loss_scaling.history import FLAGS, checked_history, scale_before, series_of, tells_of_scale
from .style import axes, figure_of, plain

_MAX_MARKS = 2000
_SHARES = ("sparsity", "ever_active", "turnover")


@strict_options
def scale_history(history: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """Draw the loss scale that each step ran with, in powers of two, with a cross on each skipped step.

    A history without a scale shows its loss and its gradient norm, with a cross where they were not finite.

    Args:
        history: A history, as from `sw.simulate`, `sw.read_scaler_log` or `ScalerWatch.history`.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The matplotlib figure.

    Example:
        >>> figure = sw.plots.scale_history(sw.simulate("bursts"))
    """
    tables, ax = {name: checked_history(part) for name, part in series_of(history).items()}, axes(ax, (7, 3.2))
    if any(table["scale"].notna().any() for table in tables.values()):
        _draw_scales(tables, ax)
    else:
        for name, table in tables.items():
            _draw_figures(table, ax, f"{plain(name)} " if name else "")
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    numbered = "step_source" not in history or (history["step_source"] != "counted").any()
    ax.set(xlabel="step" if numbered else "event")
    ax.legend(frameon=False, fontsize="small", ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    return figure_of(ax)


def _draw_scales(tables: Mapping[str, pd.DataFrame], ax: Axes) -> None:
    for place, (name, table) in enumerate(tables.items()):
        table = table[tells_of_scale(table)]
        draw_scale(table, ax, color=f"C{place}" if place else ACCENT, label=plain(name) or "loss scale")
        _mark(table["step"], _octaves(scale_before(table)), table["overflow"], ax, "_" if place else "overflow")
    low, high = ax.get_ylim()
    ax.set_ylim(min(low, np.floor(low + 0.5) - 0.6), max(high, np.ceil(high - 0.5) + 0.6))
    # Octaves on a linear axis: a log axis cannot reach the scales of a collapse.
    ax.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda octave, _: f"$2^{{{round(octave)}}}$"))
    ax.set(ylabel="loss scale")


def _draw_figures(table: pd.DataFrame, ax: Axes, prefix: str = "") -> None:
    """The loss and the gradient norm. A value that is not finite is marked at the height of the last that was."""
    for column, label, colour in [("loss", "loss", ACCENT), ("grad_norm", "gradient norm", NEGATIVE)]:
        if column in table:
            values = table[column].where(np.isfinite(table[column]) & (table[column] > 0))
            known = values.notna()
            ax.plot(table["step"][known], values[known], color=None if prefix else colour, label=prefix + label)
            _mark(table["step"], values.ffill().bfill().fillna(1).to_numpy(), table[FLAGS[column]], ax, "_")
            ax.set_yscale("log" if known.any() else ax.get_yscale())


def _mark(steps: ArrayLike, heights: np.ndarray, flags: ArrayLike, ax: Axes, label: str) -> None:
    rows = np.flatnonzero(flags)
    if len(marked := rows[:: len(rows) // _MAX_MARKS + 1]):
        ax.plot(np.asarray(steps)[marked], heights[marked], "x", color=TROUBLE, markersize=5, label=label)


def draw_scale(table: pd.DataFrame, ax: Axes, **style: object) -> None:
    """A step's scale lasts until the middle between it and the next, so that its cross sits on its own tread."""
    step = table["step"].to_numpy()
    edges = np.column_stack([step - 0.5, step + 0.5]).ravel()
    heights = _octaves(np.column_stack([scale_before(table), table["scale"]]).ravel())
    turns = np.r_[True, heights[1:] != heights[:-1]]
    ax.step(np.r_[edges[turns], step[-1] + 1], np.r_[heights[turns], heights[-1]], where="post", **style)  # type: ignore[arg-type]


def _octaves(scales: np.ndarray) -> np.ndarray:
    return np.log2(np.where((scales > 0) & (scales < np.inf), scales, np.nan))


@strict_options
def training_history(history: pd.DataFrame, ax: Axes | None = None, *, column: str = "metric") -> Figure:
    """Draw one column of a training history over the steps, with a line per run.

    Args:
        history: The `history` of a `TrainingLab` or a `Pruner`.
        ax: The axes to draw on. The default is a new figure.
        column: The column to draw, such as "metric", "loss" or "sparsity".

    Returns:
        The matplotlib figure.

    Example:
        >>> module = sw.demo.model(trained=False)
        >>> pruner = sw.Pruner(module, sw.Recipe(0.5), torch.optim.SGD(module.parameters()))
        >>> figure = sw.plots.training_history(pruner.history, column="sparsity")
    """
    if not isinstance(history, pd.DataFrame) or "step" not in history:
        raise Error(f"Expected the history of a TrainingLab or a Pruner, not this {type(history).__name__}.")
    column = choice("column", column, [str(name) for name in history.columns if name not in ("run", "step")])
    ax = axes(ax)
    runs = list(history.groupby("run", sort=False)) if "run" in history else [("", history)]
    for place, (name, rows) in enumerate(runs):
        rows = rows.dropna(subset=column)
        style = "steps-post" if column in _SHARES else "default"
        colour = SERIES[place % len(SERIES)]
        ax.plot(rows["step"], rows[column], color=colour, label=plain(str(name)), linewidth=1.2, drawstyle=style)
    if column in _SHARES:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    if "run" in history and runs:
        ax.legend(frameon=False, fontsize="small")
    ax.set(xlabel="Step", ylabel=plain(column.replace("_", " ").capitalize()))
    return figure_of(ax)
