"""A replay as matplotlib figures: the history, and the whole lab for pages without a kernel."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...analysis.headroom import shift
from ...analysis.survey import Survey
from ...colours import ACCENT, EMPTY, MUTED, PRUNED, SERIES, TEXT, TROUBLE
from ...loss_scaling.gradients import BIN_EDGES, Spectra
from ...numerics.formats import limits
from ...plots.histories import draw_scale, scale_history
from ...plots.style import NotebookFigure, axes, figure_of, plain
from .payloads import LOW_SHARE
from .replay import Replay
from .setup import Setup

_SUBNORMAL, _OVERFLOW = "#fefbe8", "#fef2f2"
_MARGIN_OCTAVES = 8


def history_figure(shown: Replay, ax: Axes | None) -> Figure:
    ax = axes(ax, (7, 3.2))
    for (label, run), colour in zip(shown.others.items(), SERIES[1:], strict=False):
        draw_scale(run.history, ax, color=colour, label=plain(label), linewidth=1)
    return scale_history(shown.timeline.table, ax)


def picture(shown: Replay, step: int) -> bytes:
    spectra = shown.run.spectra
    figure = _titled(shown.headline(step), shown.sentence(step), 5.2 if spectra else 3.8)
    ax = figure.add_axes((0.08, 0.1, 0.89, 0.3) if spectra else (0.08, 0.14, 0.89, 0.56))
    history_figure(shown, ax)
    ax.axvline(step, color=TEXT, linestyle="--", linewidth=1)
    if spectra:
        _spectrum(figure.add_axes((0.08, 0.53, 0.89, 0.25)), spectra, shown.row_at(step), shown.setup.format)
    return figure._repr_png_()


def layers_figure(survey: Survey, format: str, octaves: int, ax: Axes | None) -> Figure:
    """A bar for each output and gradient, from its smallest values to its largest."""
    ax, rows = axes(ax, (7, 3.2)), survey.rows
    kept, normal, overflow = np.log2(limits(format))
    low, high = kept - _MARGIN_OCTAVES, overflow + _MARGIN_OCTAVES
    ax.axhspan(low, kept, color=EMPTY, linewidth=0)
    ax.axhspan(kept, normal, color=_SUBNORMAL, linewidth=0)
    ax.axhspan(overflow, high, color=_OVERFLOW, linewidth=0)
    moved = np.array([shift(row, octaves) for row in rows])
    with np.errstate(divide="ignore"):
        tops = np.clip(np.log2([row.census.largest for row in rows]) + moved, low, high)
    bottoms = np.array([row.census.octave_at(LOW_SHARE) for row in rows]) + moved
    colours = [TROUBLE if row.census.overflowed(format, shift(row, octaves)) else ACCENT for row in rows]
    ax.bar(np.arange(len(rows)), tops - bottoms, 0.8, bottoms, color=colours, linewidth=0)
    forward = sum(row.direction == "forward" for row in rows)
    ax.axvline(forward - 0.5, color=MUTED, linewidth=1)
    passes = {forward / 2: "forward", (forward + len(rows)) / 2: "backward"} if forward < len(rows) else {}
    ax.set_xticks(list(passes), list(passes.values()))
    ax.set_yticks([kept, 0, overflow], [f"$2^{{{octave:.0f}}}$" for octave in (kept, 0, overflow)])
    ax.set(ylim=(low, high), xlim=(-1, len(rows)), ylabel="magnitude")
    return figure_of(ax)


def stepless_picture(text: str, setup: Setup, octaves: int) -> bytes:
    (headline, sentence), source = text.rsplit("\n", 1), setup.scenario
    figure = _titled(headline, sentence, 4.4 if isinstance(source, Survey) else 1.4)
    if isinstance(source, Survey):
        layers_figure(source, setup.format, octaves, figure.add_axes((0.08, 0.08, 0.89, 0.66)))
    return figure._repr_png_()


def _titled(headline: str, sentence: str, height: float) -> NotebookFigure:
    # Fixed positions: a layout engine would draw everything twice, while the user waits for the widget.
    figure = NotebookFigure(figsize=(9.6, height), dpi=90)
    figure.text(0.02, 0.97, plain(headline, 110), fontsize=12, fontweight="bold", va="top")
    figure.text(0.02, min(0.9, 1 - 0.38 / height), textwrap.fill(plain(sentence, 540), 135), fontsize=9, va="top")
    return figure


def _spectrum(ax: Axes, spectra: Spectra, row: int, format: str) -> None:
    kept, normal, overflow = np.log2(limits(format)).round()
    low, high = kept - _MARGIN_OCTAVES, overflow + _MARGIN_OCTAVES
    zones = {"lost to zero": EMPTY, "subnormal": _SUBNORMAL, f"{format} normal range": "white", "overflow": _OVERFLOW}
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
