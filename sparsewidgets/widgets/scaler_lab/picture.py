"""A replay as matplotlib figures: the history, and the whole lab for pages without a kernel."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...colours import ACCENT, EMPTY, MUTED, NEGATIVE, PRUNED, TEXT, TROUBLE
from ...numerics.formats import limits
from ...plots.scaling import draw_scale, scale_history
from ...plots.style import NotebookFigure, axes, plain
from ...precision.gradients import BIN_EDGES, Spectra
from .replay import Replay

_OTHER_COLOURS = (NEGATIVE, "#009e73", "#cc79a7", "#56b4e9", "#374151", "#c9a800", "#7a4a1d")
_MARGIN_OCTAVES = 8


def history_figure(shown: Replay, ax: Axes | None) -> Figure:
    ax = axes(ax, (7, 3.2))
    for (label, run), colour in zip(shown.others.items(), _OTHER_COLOURS, strict=False):
        draw_scale(run.history, ax, color=colour, label=plain(label), linewidth=1)
    return scale_history(shown.timeline.table, ax)


def picture(shown: Replay, step: int) -> bytes:
    spectra = shown.run.spectra
    # Fixed positions: a layout engine would draw everything twice, while the user waits for the widget.
    figure = NotebookFigure(figsize=(9.6, 5.2 if spectra else 3.8), dpi=90)
    figure.text(0.02, 0.97, plain(shown.headline(step), 110), fontsize=12, fontweight="bold", va="top")
    figure.text(0.02, 0.9, textwrap.fill(shown.sentence(step), 135), fontsize=9, va="top")
    ax = figure.add_axes((0.08, 0.1, 0.89, 0.3) if spectra else (0.08, 0.14, 0.89, 0.56))
    history_figure(shown, ax)
    ax.axvline(step, color=TEXT, linestyle="--", linewidth=1)
    if spectra:
        _spectrum(figure.add_axes((0.08, 0.53, 0.89, 0.25)), spectra, shown.row_at(step), shown.setup.format)
    return figure._repr_png_()


def _spectrum(ax: Axes, spectra: Spectra, row: int, format: str) -> None:
    kept, normal, overflow = np.log2(limits(format)).round()
    low, high = kept - _MARGIN_OCTAVES, overflow + _MARGIN_OCTAVES
    zones = {"lost to zero": EMPTY, "subnormal": "#fefbe8", f"{format} normal range": "white", "overflow": "#fef2f2"}
    for (name, colour), left, right in zip(
        zones.items(), (low, kept, normal, overflow), (kept, normal, overflow, high), strict=True
    ):
        ax.axvspan(left, right, color=colour, linewidth=0)
        if right - left > (high - low) / 14:
            ax.text(
                (left + right) / 2, 1.03, name, transform=ax.get_xaxis_transform(), ha="center", color=MUTED, size=8
            )
    if np.isfinite(spectra.octaves[row]):
        counts, edges = spectra.counts[spectra.row[row]].sum(0), np.log2(BIN_EDGES) + spectra.octaves[row]
        middles = (edges[1:] + edges[:-1]) / 2
        zone = (middles > kept).astype(int) + (edges[:-1] >= overflow)
        for place, colour in enumerate((PRUNED, ACCENT, TROUBLE)):
            ax.stairs(np.where(zone == place, counts, 0), edges, fill=True, color=colour)
    ax.set(xlim=(low, high), yticks=[])
    ax.set_xticks([kept, 0, overflow], [f"$2^{{{octave:.0f}}}$" for octave in (kept, 0, overflow)])
    ax.spines[["top", "left", "right"]].set_visible(False)
