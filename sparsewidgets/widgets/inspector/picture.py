"""The Inspector as a PNG, for pages without a kernel."""

import numpy as np
from matplotlib.axes import Axes

from ...colours import ACCENT, NEGATIVE
from ...plots.style import NotebookFigure, axes, plain
from . import protocol
from .scene import Scene

_MAX_BARS = 14


def picture(scene: Scene, closeup: protocol.Closeup | None, log_counts: bool) -> bytes:
    figure = NotebookFigure(figsize=(9.6, 3.8), dpi=90)
    figure.text(0.02, 0.92, plain(repr(scene.summary_so_far()).partition("\n")[0], 100), fontsize=12, fontweight="bold")
    largest = sorted(scene.model.layers.values(), key=lambda layer: -layer.size)[:_MAX_BARS]
    left = axes(figure.add_axes((0.24, 0.14, 0.22, 0.66)))
    shares = [100 * layer.size / (scene.model.total_parameters or 1) for layer in largest]
    left.barh(range(len(largest)), shares, 0.6, color=ACCENT)
    left.set_yticks(range(len(largest)), [plain(layer.name, 30) for layer in largest])
    left.invert_yaxis()
    left.set_title("Largest tensors", fontsize=9, loc="left")
    left.set_xlabel("% of the parameters", fontsize=8)
    left.tick_params(labelsize=8)
    if closeup and closeup["counts"]:
        _histogram(axes(figure.add_axes((0.56, 0.14, 0.41, 0.66))), closeup["name"], closeup["counts"], log_counts)
    return figure._repr_png_()


def _histogram(ax: Axes, name: str, counts: protocol.Counts, log_counts: bool) -> None:
    total = np.add(counts["positive"], counts["negative"])
    # matplotlib overflows on spans near the largest float.
    low, high = np.clip(counts["span"], -1e300, 1e300)
    edges = np.linspace(low, high, len(total) + 1)
    ax.stairs(total, edges, fill=True, color=ACCENT)
    if not counts["log"]:
        ax.stairs(counts["negative"], edges, fill=True, color=NEGATIVE)
    ax.set_yscale("log" if log_counts and total.any() else "linear")
    ax.set_title(plain(name, 50), fontsize=9, loc="left")
    outside = [f"{count:,} {side}" for side, count in (("below", counts["below"]), ("above", counts["above"])) if count]
    ax.set_xlabel("; ".join(["log10 of the magnitude" if counts["log"] else "Value", *outside]), fontsize=8)
    ax.tick_params(labelsize=8)
