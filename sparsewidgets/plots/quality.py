"""Figures of what pruning costs."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure

from ..checks import strict_options
from ..colours import ACCENT, EMPTY, TEXT
from ..errors import Error
from .style import axes, figure_of, plain

MAX_NAMED = 60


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
