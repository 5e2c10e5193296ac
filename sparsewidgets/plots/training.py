"""Figures of training runs."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from .. import checks
from ..colours import SERIES
from ..errors import Error
from .style import axes, figure_of, plain

_SHARES = ("sparsity", "ever_active", "turnover")


@checks.strict_options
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
    column = checks.choice("column", column, [str(name) for name in history.columns if name not in ("run", "step")])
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
