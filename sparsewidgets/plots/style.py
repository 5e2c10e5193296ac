"""The axes and labels that the figures share. pyplot is never used: it is global, and not safe across threads."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..errors import Error


class NotebookFigure(Figure):
    """A figure that shows in a notebook without pyplot's inline backend."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", metadata={"Software": None})
        return buffer.getvalue()


def axes(ax: Axes | None, size: tuple[float, float] = (5.5, 3.2)) -> Axes:
    if ax is None:
        ax = NotebookFigure(figsize=size, layout="constrained").add_subplot()
    elif not isinstance(ax, Axes):
        raise Error(f"ax must be one matplotlib Axes, not a {type(ax).__name__}.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def figure_of(ax: Axes) -> Figure:
    figure = ax.figure
    while not isinstance(figure, Figure):
        figure = figure.figure
    return figure


def plain(text: str, max_length: int = 40) -> str:
    """A user's text as a label: never read as mathematics, and cut at the front if long."""
    return (text if len(text) <= max_length else "…" + text[1 - max_length :]).replace("$", r"\$")
