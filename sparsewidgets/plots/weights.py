"""Figures of a model's weights: their values, and which of them a plan or a schedule prunes."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from ..analysis.histogram import Histogram
from ..checks import fraction, strict_options
from ..colours import ACCENT, MUTED, NEGATIVE, PRUNED
from ..errors import Error
from ..plans.plan import Plan
from ..pruning.recipe import Recipe
from ..pruning.schedule import Schedule
from .style import axes, figure_of, plain

MAX_NAMED = 24
MAX_CELLS = 512  # along each side of a mask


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


@strict_options
def layers(plan: Plan, ax: Axes | None = None) -> Figure:
    """Draw the share of each selected layer that a plan keeps. Over 24 layers are shown by number, not by name.

    Args:
        plan: What `sw.plan` returns.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The matplotlib figure.

    Example:
        >>> plan = sw.plan(sw.demo.model(trained=False), sw.Recipe(0.8, allocation="global"))
        >>> figure = sw.plots.layers(plan)
    """
    table = _checked(plan).layers
    kept = 1 - table["sparsity"].to_numpy()
    ax = axes(ax, (5.5, 1 + 0.22 * min(len(table), MAX_NAMED)))
    if len(table) <= MAX_NAMED:
        rows = np.arange(len(table))
        ax.barh(rows, 1, 0.6, color=PRUNED)
        ax.barh(rows, kept, 0.6, color=ACCENT)
        ax.set_yticks(rows, [plain(name) for name in table.index])
    else:
        ax.set(facecolor=PRUNED, ylabel="Layer")
        ax.stairs(kept, np.arange(len(table) + 1) - 0.5, orientation="horizontal", fill=True, color=ACCENT)
    ax.set(xlim=(0, 1), ylim=(len(table) - 0.5, -0.5), xlabel="Weights kept")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return figure_of(ax)


@strict_options
def mask(plan: Plan, name: str, ax: Axes | None = None) -> Figure:
    """Draw one layer's mask as outputs × inputs. In a large one, each cell's shade is the share of its weights kept.

    Args:
        plan: What `sw.plan` returns.
        name: The layer's name.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The matplotlib figure.

    Example:
        >>> plan = sw.plan(sw.demo.model(trained=False), sw.Recipe(0.8, allocation="global"))
        >>> figure = sw.plots.mask(plan, plan.layers.index[0])
    """
    layer = _checked(plan).ranking.model.layer(name)
    if not layer.size:
        raise Error(f"{name!r} has no weights to draw.")
    kept = layer.layout.matrix(plan.work_mask(name)).cpu()
    rows, columns = kept.shape
    cells = (min(rows, MAX_CELLS), min(columns, MAX_CELLS))
    bands = kept.tensor_split(cells[0])  # one at a time, so that the mask is never held as floats
    shares = torch.cat(
        [torch.nn.functional.adaptive_avg_pool2d(band[None].float(), (1, cells[1]))[0] for band in bands]
    )
    ax = axes(ax)
    shades = LinearSegmentedColormap.from_list("kept", ["white", ACCENT])
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    ax.imshow(shares.numpy(), shades, vmin=0, vmax=1, aspect="auto", interpolation="nearest", extent=extent)
    ax.spines[:].set_visible(True)
    ax.set(xlabel="Input × kernel position" if layer.layout.kernel > 1 else "Input", ylabel="Output")
    ax.set_title(
        f"{plain(layer.name)}: {int(kept.count_nonzero()) / layer.size:.1%} kept", loc="left", fontsize="medium"
    )
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True))
    return figure_of(ax)


@strict_options
def schedule(source: Recipe | Schedule, ax: Axes | None = None, *, target: float | None = None) -> Figure:
    """Draw sparsity over the steps of a schedule. Each call on the same axes adds a line.

    Args:
        source: A `Recipe` that has a schedule, or a `Schedule`.
        ax: The axes to draw on. The default is a new figure.
        target: The final sparsity. A `Schedule` needs it, and a recipe's own is the default.

    Returns:
        The matplotlib figure.

    Example:
        >>> figure = sw.plots.schedule(sw.Schedule("cubic", 100, 800), target=0.9)
        >>> figure = sw.plots.schedule(sw.Schedule("linear", 100, 800), figure.axes[0], target=0.9)
    """
    ramp = source.schedule if isinstance(source, Recipe) else source
    if not isinstance(ramp, Schedule):
        raise Error("Expected a sw.Schedule, or a sw.Recipe that has one.")
    if target is None and not isinstance(source, Recipe):
        raise Error("A schedule needs the sparsity that it leads to. Pass target=0.9, for example.")
    target = source.sparsity if target is None and isinstance(source, Recipe) else fraction("target", target)
    changes = np.linspace(0, (ramp.end - ramp.start) // ramp.every, 400).astype(np.int64) * ramp.every + ramp.start
    corners = [0, max(0, ramp.start - 1), max(0, ramp.end - 1), ramp.end, min(round(ramp.end * 1.15) + 1, 2**53)]
    steps = sorted({*corners, *changes.tolist()})
    ax = axes(ax)
    style = "steps-post" if ramp.every > 1 else "default"
    sparsities = [ramp.sparsity(step, target) for step in steps]
    colour = f"C{len(ax.lines)}" if ax.lines else ACCENT
    ax.plot(steps, sparsities, color=colour, drawstyle=style, label=ramp.kind, clip_on=False)
    ax.set(xlabel="Step", ylabel="Sparsity", ylim=(0, 1), xmargin=0)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return figure_of(ax)


def _checked(plan: Plan) -> Plan:
    if not isinstance(plan, Plan):
        raise Error(f"Expected what sw.plan returns, not a {type(plan).__name__}.")
    return plan
