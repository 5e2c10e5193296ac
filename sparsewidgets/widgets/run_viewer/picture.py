"""The viewer for a page without JavaScript: the first few chosen tags."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ...colours import SERIES
from ...plots.style import NotebookFigure, axes, plain
from ...runs.decoding import Buckets
from ...runs.event_file import Key
from ...runs.folder import Series
from ...runs.loss_scales import moves_like_one
from .catalogue import shared_endings, shortened

MAX_PANELS = 6
# As in js/shared/series.css and chart-colours.css: one for each of the most runs that can be shown.
_COLOURS = (
    *SERIES,
    "#8010a0", "#005800", "#a868f8", "#b80068", "#48d858", "#3810a8", "#707888", "#b8b8a8",
    "#681848", "#f880f8", "#808010", "#5850a0", "#48d0b8", "#b8a8f8", "#905080", "#c048b8",
    "#7080d8", "#b08068", "#087060", "#00a000", "#0070a0", "#103880", "#502078", "#88b868",
)  # fmt: skip
_COLUMNS = 400


def picture(
    headline: str,
    panels: Mapping[Key, Mapping[str, Series]],
    *,
    smoothing: float,
    log_x: bool,
    log_y: bool,
    step: int | None,
) -> bytes:
    across, down = min(len(panels), 3) or 1, (len(panels) + 2) // 3
    figure = NotebookFigure(figsize=(9, 0.4 + 2.4 * down), layout="constrained")
    figure.suptitle(plain(headline, 100), x=0.01, ha="left", size=11)
    runs = list(dict.fromkeys(run for panel in panels.values() for run in panel))
    endings = shared_endings(runs)
    for place, ((kind, tag), panel) in enumerate(panels.items(), 1):
        ax = axes(figure.add_subplot(down, across, place))
        ax.set_title(plain(tag, 32), loc="left", size=10)
        ax.tick_params(labelsize=8)
        for run, series in panel.items():
            colour, label = _COLOURS[runs.index(run)], f" {plain(shortened(run, endings.get(run, ''), 24), 24)}"
            if kind == "scalars":
                _curve(ax, series, 0 if moves_like_one(tag, series.values) else smoothing, colour, label, log_x, log_y)
                continue
            logged = series.values[-1 if step is None else max(0, int((series.steps <= step).sum()) - 1)]
            _bars(ax, logged, colour, label)
        if len(runs) > 1:
            ax.legend(fontsize=7, frameon=False, loc="upper right")
    return figure._repr_png_()


def _bars(ax: Axes, logged: Buckets, colour: str, label: str) -> None:
    """Draw a histogram in bins of equal width, whatever the logged ones are."""
    counts, edges = np.zeros(1), np.zeros(2)
    if len(logged.counts) and np.abs(logged.edges).max() < 1e300:
        edges = np.linspace(logged.edges[0], logged.edges[-1], 49)
        below = np.interp(edges[1:], logged.edges, np.cumsum([0, *logged.counts]))
        counts = np.diff(below, prepend=0)
    ax.stairs(counts, edges, color=colour, label=label)


def _curve(ax: Axes, series: Series, smoothing: float, colour: str, label: str, log_x: bool, log_y: bool) -> None:
    values = pd.Series(series.values).where(np.isfinite(series.values) & (np.abs(series.values) < 1e300))
    smooth = values.ewm(alpha=1 - smoothing, ignore_na=True).mean().where(values.notna())
    for curve, alpha, name in ((values, 0.25, None), (smooth, 1, label)):
        shown = curve.where(curve > 0) if log_y else curve
        shown = shown[series.steps > 0] if log_x else shown
        if shown.count() > 2 * _COLUMNS:
            drawn = shown.dropna()
            groups = drawn.groupby(drawn.index * _COLUMNS // len(values))
            shown = shown[np.unique([groups.idxmin(), groups.idxmax()])]
        marker = "." if len(shown) < 30 else ""
        ax.plot(series.steps[shown.index], shown, color=colour, lw=1.2, marker=marker, alpha=alpha, label=name)
        if shown.count():
            ax.set(xscale="log" if log_x else "linear", yscale="log" if log_y else "linear")
