"""The figure of quality against size or speed."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter, StrMethodFormatter

from .. import checks
from ..colours import ACCENT, MUTED, NEGATIVE, PRUNED, TEXT
from ..errors import Error
from .style import axes, figure_of, plain


@checks.strict_options
def trade_offs(table: pd.DataFrame, ax: Axes | None = None, *, against: str = "size") -> Figure:
    """Draw the quality of measured results, with the best trade-offs joined and the dense model marked.

    Args:
        table: An Explorer's `results`, or the `table` of what `sw.compress` returns.
        ax: The axes to draw on. The default is a new figure.
        against: "size" or "speed". Results that were not timed have no place against speed.

    Returns:
        The matplotlib figure. A loss or perplexity far beyond the dense one is drawn as an arrow at the edge.

    Example:
        >>> view = sw.Explorer(torch.nn.Linear(10, 10), data=torch.randn(8, 10))
        >>> view.wait()
        >>> figure = sw.plots.trade_offs(view.results, against="size")
    """
    against = checks.choice("against", against, ("size", "speed"))
    if not isinstance(table, pd.DataFrame) or "best_for_size" not in table or "bound" not in table.attrs:
        raise Error(f"Expected an Explorer's results or a search's table, not this {type(table).__name__}.")
    ax, column, worst = axes(ax), "bytes" if against == "size" else "speed", table.attrs["worst_shown"] or np.inf
    rows = table.loc[np.isfinite(table[[column, "metric"]].to_numpy(float)).all(axis=1)].sort_values(column)
    far, rows = rows[rows["metric"] > worst], rows[rows["metric"] <= worst]
    is_best = rows[f"best_for_{against}"].to_numpy(bool)
    best, others, dense = rows.loc[is_best], rows.loc[~is_best], rows.loc[rows.index == "dense"]
    if len(far):
        ax.plot(far[column], [worst] * len(far), "^", color=PRUNED, label="far worse")
    if len(others):
        ax.plot(others[column], others["metric"], "o", color=PRUNED, ms=5, label="other results")
    ax.errorbar(
        best[column],
        best["metric"],
        best["error"],
        color=ACCENT,
        marker="o",
        ms=5,
        lw=1.2,
        elinewidth=0.6,
        label="best trade-offs",
    )
    ax.plot(dense[column], dense["metric"], "D", color=TEXT, ms=6, zorder=3, label="dense")
    if (bound := table.attrs["bound"]) is not None:
        ax.axhline(bound, color=NEGATIVE, ls="--", lw=1, label="your bound")
    if table.attrs["is_share"]:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.xaxis.set_major_formatter(EngFormatter("B") if against == "size" else StrMethodFormatter("{x:g}×"))
    ax.set(xlabel="File size" if against == "size" else "Speed, measured", ylabel=plain(table.attrs["metric"]))
    ax.legend(frameon=False, fontsize="small", labelcolor=MUTED, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure_of(ax)
