"""A running cell has the turn on a device that takes one thread at a time, since the user's code may be using it."""

import functools

import torch
from IPython.core.getipython import get_ipython

from ... import turns


@functools.cache
def give_cells_the_turn() -> None:
    """Background work on such a device then goes on between cells, and while a cell waits for it."""
    shell = get_ipython()
    if shell is None or not torch.backends.mps.is_available():
        return
    shell.events.register("pre_run_cell", lambda info: turns.take())
    shell.events.register("post_run_cell", lambda result: turns.give_back())
    if shell.displayhook.exec_result is not None:  # the cell that makes the first widget has begun already
        turns.take()
