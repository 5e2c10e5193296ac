"""Which part of a layer the browser gets for what it shows, and how finely."""

import math
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ....model.layout import Window

MAX_EXACT = 50_000  # single weights on screen
MAX_EXACT_SIDES = (320, 640)
MAX_CELLS = (72, 128)  # down and across, when a cell stands for many weights
MARGIN = 0.25  # sent beyond each side of the screen, so that a short pan needs no kernel
FIRST_WINDOW = Window(0, 0, 72, 160)


#: The ranks of single weights, with their values, or quantiles of the ranks in each cell.
Contents = tuple[NDArray[Any], NDArray[Any] | None]


@dataclass(frozen=True)
class Tile:
    window: Window
    cell_rows: int
    cell_columns: int
    is_single: bool


def tile_for(visible: Window, whole: Window) -> Tile:
    """A window and a margin round it: of single weights if they fit, else of cells."""
    visible = visible.within(whole)
    fits = visible.rows * visible.columns <= MAX_EXACT
    single = fits and visible.rows <= MAX_EXACT_SIDES[0] and visible.columns <= MAX_EXACT_SIDES[1]
    cell_rows = 1 if single else math.ceil(visible.rows / MAX_CELLS[0])
    cell_columns = 1 if single else math.ceil(visible.columns / MAX_CELLS[1])
    top, rows = _widened(visible.top, visible.rows, cell_rows, whole.rows)
    left, columns = _widened(visible.left, visible.columns, cell_columns, whole.columns)
    return Tile(Window(top, left, rows, columns), cell_rows, cell_columns, single)


def _widened(start: int, length: int, cell: int, limit: int) -> tuple[int, int]:
    """On a grid of whole cells, so that a cell keeps its weights during a pan."""
    first = max(0, math.floor((start - length * MARGIN) / cell) * cell)
    return first, min(limit, math.ceil((start + length * (1 + MARGIN)) / cell) * cell) - first
