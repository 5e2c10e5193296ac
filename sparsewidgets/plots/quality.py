"""Figures of what pruning costs."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter, StrMethodFormatter

from ..checks import choice, strict_options
from ..colours import ACCENT, EMPTY, MUTED, NEGATIVE, PRUNED, SERIES, TEXT
from ..errors import Error
from .style import axes, figure_of, plain

MAX_NAMED = 60


@strict_options
def curves(table: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """Draw a metric over sparsity, with a line per recipe and a bar of one standard error where that is known.

    Args:
        table: An Explorer's `curves` or `curve`.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The matplotlib figure. A metric that grows a hundredfold, as perplexity does, gets a log scale.

    Example:
        >>> view = sw.Explorer(torch.nn.Linear(10, 10))
        >>> view.wait()
        >>> figure = sw.plots.curves(view.curves)
    """
    if not isinstance(table, pd.DataFrame) or not {"sparsity", "metric"} <= set(table.columns):
        raise Error(f"Expected an Explorer's curves or curve, not this {type(table).__name__}.")
    ax, rows = axes(ax), table[np.isfinite(table["metric"].astype(float))]
    recipes = list(rows.groupby("recipe", sort=False)) if "recipe" in rows else [("", rows)]
    for place, (name, own) in enumerate(recipes):
        colour, marker = SERIES[place % len(SERIES)], "o" if table.attrs.get("measured", True) else ""
        label, is_repaired = plain(str(name), 60), own.get("repaired", own["sparsity"] < 0)
        for part, ending, mark, line in (
            (own[~is_repaired], "", marker, "-"),
            (own[is_repaired], ", repaired", "D", "--"),
        ):
            if len(part):
                x, y, errors = part["sparsity"], part["metric"], part.get("error")
                ax.errorbar(x, y, errors, color=colour, label=label + ending, marker=mark, ls=line, ms=3.5, lw=1.2)
    if rows["metric"].min() >= 1 and rows["metric"].max() > 100 * rows["metric"].min():
        ax.set_yscale("log")
    elif table.attrs.get("is_share"):
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    if "recipe" in rows and recipes:
        ax.legend(frameon=False, fontsize="small")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="Sparsity", ylabel=plain(table.attrs.get("metric", "Metric")))
    return figure_of(ax)


@strict_options
def sensitivity(table: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """Draw each layer's sensitivity to pruning as a heat map. Values that span several decades get a log scale.

    Args:
        table: What `sw.sensitivity` returns.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The matplotlib figure.

    Example:
        >>> table = sw.sensitivity(sw.demo.model(trained=False), torch.rand(8, 1, 8, 8), levels=[0.5, 0.9])
        >>> figure = sw.plots.sensitivity(table)
    """
    if not isinstance(table, pd.DataFrame) or table.columns.name != "sparsity":
        raise Error(f"Expected what sw.sensitivity returns, not this {type(table).__name__}.")
    ax = axes(ax, (6, 1.2 + 0.2 * min(len(table), MAX_NAMED)))
    values = np.ma.masked_invalid(table.to_numpy(float))
    positive = values[values > 0].compressed()
    wide = len(positive) and values.min() >= 0 and positive.max() > 100 * positive.min()
    norm = LogNorm(max(positive.min(), positive.max() * 1e-5), positive.max(), clip=True) if wide else None
    colours = LinearSegmentedColormap.from_list("sensitivity", [EMPTY, ACCENT, TEXT])
    image = ax.imshow(values, colours, norm, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=table.attrs.get("measure"))
    ax.set_xticks(range(table.shape[1]), [f"{level * 100:.3g}%" for level in table.columns])
    if len(table) <= MAX_NAMED:
        ax.set_yticks(range(len(table)), [plain(name) for name in table.index])
    ax.set(xlabel="Sparsity of that layer alone", ylabel="Layer")
    return figure_of(ax)


@strict_options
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
    against = choice("against", against, ("size", "speed"))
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
    x, y, errors = best[column], best["metric"], best["error"]
    ax.errorbar(x, y, errors, color=ACCENT, marker="o", ms=5, lw=1.2, elinewidth=0.6, label="best trade-offs")
    ax.plot(dense[column], dense["metric"], "D", color=TEXT, ms=6, zorder=3, label="dense")
    if (bound := table.attrs["bound"]) is not None:
        ax.axhline(bound, color=NEGATIVE, ls="--", lw=1, label="your bound")
    if table.attrs["is_share"]:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.xaxis.set_major_formatter(EngFormatter("B") if against == "size" else StrMethodFormatter("{x:g}×"))
    ax.set(xlabel="File size" if against == "size" else "Speed, measured", ylabel=plain(table.attrs["metric"]))
    ax.legend(frameon=False, fontsize="small", labelcolor=MUTED, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure_of(ax)
