"""Hooks that run before and after the notebook's cells."""

import functools
import weakref
from collections.abc import Callable
from contextlib import ExitStack

import torch
from IPython.core.getipython import get_ipython

from ... import turns


@functools.cache
def give_cells_the_turn() -> None:
    """A running cell gets the turn on a device that takes one thread at a time, since the user's code may be using it.

    Background work on such a device goes on between cells, and while a cell waits for it.
    """
    shell = get_ipython()
    if shell is None or not torch.backends.mps.is_available():
        return
    shell.events.register("pre_run_cell", lambda info: turns.take())
    shell.events.register("post_run_cell", lambda result: turns.give_back())
    if is_running():  # the cell that makes the first widget has begun already
        turns.take()


def is_running() -> bool:
    """Whether a cell is running now."""
    shell = get_ipython()
    return shell is not None and shell.displayhook.exec_result is not None


def hook(event: str, method: Callable[[], None]) -> ExitStack:
    """Call a bound method at an IPython event until the result is closed. The shell does not keep its object alive."""
    undo, reference = ExitStack(), weakref.WeakMethod(method)

    def call(info: object) -> None:
        if alive := reference():
            alive()

    if (shell := get_ipython()) is not None:
        shell.events.register(event, call)
        undo.callback(shell.events.unregister, event, call)
    return undo


def during_cells(start: Callable[[], None], stop: Callable[[], None]) -> ExitStack:
    """Run something only while a cell runs, beginning with the present cell, until the result is closed."""
    undo = hook("pre_run_cell", start)
    undo.push(hook("post_run_cell", stop))
    if get_ipython() is not None:
        start()
    return undo
