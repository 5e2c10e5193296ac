"""The arguments, as Python, with which a cell opens another Explorer on the same model and task."""

import os
import sys
from collections.abc import Iterator
from functools import partial

from ...checkpoints.loading import load
from ...model.model import Model
from .scene import Scene


def arguments_code(scene: Scene) -> list[str] | None:
    """None if no code can stand for one of them, as for an upload or for a module that no variable holds."""
    if scene.is_demo:
        return []
    task = scene.calibration.task
    given = {"data": None if task.data is None else scene.given_data, "loss": task.loss, "evaluate": task.evaluate}
    options = {name: _code(value) for name, value in given.items() if value is not None}
    if (source := _source_code(scene.model)) is None or None in options.values():
        return None
    return [source, *(f"{name}={code}" for name, code in options.items())]


def _source_code(model: Model) -> str | None:
    if name := _code(model):
        return name
    call = model.reopen
    if not (isinstance(call, partial) and call.func is load and (source := _code(call.args[0]))):
        return None
    options = [
        f"{name}={(value if value is True else str(value))!r}"
        for name, value in call.keywords.items()
        if value and name != "executor"
    ]
    return f"sw.load({', '.join([source, *options])})" if options else source


def _code(value: object) -> str | None:
    """A path or a Hub id as a string, and anything else as the notebook's variable that holds it."""
    if isinstance(value, str | os.PathLike):
        return repr(os.fspath(value))
    if isinstance(value, Iterator):  # it is used up
        return None
    variables = dict(vars(sys.modules["__main__"]))
    names = (name for name, each in variables.items() if each is value and name.isidentifier())
    return next((name for name in names if not name.startswith("_")), None)
