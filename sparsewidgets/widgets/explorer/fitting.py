"""Which of the user's `data` and `evaluate` fit a model that is opened in place of the one that they were given for."""

from collections.abc import Callable
from dataclasses import replace

from ... import progress
from ...analysis.calibration import Calibration
from ...errors import Error, StaleError
from ...model.model import Model
from ...running.stand_in import stand_in
from ...tasks.task import Task


def fitted(task: Task, model: Model) -> tuple[Calibration, list[str]]:
    """Each is tried on the model. The sentences say what was dropped, and what is still in use."""
    if task.metric is None:
        return Calibration(model), []
    task, notices, tried = task.unprepared(), [], list[Calibration]()

    def try_data() -> None:
        tried.append(Calibration(model, task))
        if tried[0].task.examples:
            tried[0].observe(model)
        else:
            tried[0].dense_outputs()

    if task.data is not None and (reason := _why_not(model, "data", try_data)):
        notices.append(f"Your data was dropped, because it does not fit this model. {reason}")
        task = replace(task, data=None, loss=None)
    if task.evaluate is not None and (reason := _why_not(model, "evaluate", lambda: _score(task, model))):
        notices.append(f"Your evaluate function was dropped, because it does not fit this model. {reason}")
        task = replace(task, evaluate=None)
    calibration = tried[0] if tried and not notices else Calibration(model, task)
    if notices:
        notices.append("To measure it with others, pass them to a new sw.Explorer in a cell.")
    if task.metric is not None:
        kept = "data" if task.evaluate is None else "evaluate function"
        notices.append(f"This model is measured with the {kept} that you gave for the first one.")
    return calibration, notices


def _score(task: Task, model: Model) -> float:
    with stand_in(model) as module:
        return task.score(module)


def _why_not(model: Model, what: str, attempt: Callable[[], object]) -> str | None:
    if reason := model.why_cannot_run():
        return reason.partition(". ")[0].removesuffix(".") + "."
    progress.report(f"Trying your {what}")
    try:
        attempt()
    except StaleError:
        raise
    except Error as error:
        return f"({str(error).splitlines()[0]:.160})"
    return None
