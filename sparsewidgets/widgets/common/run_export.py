"""Export to TensorBoard, for any widget. Its other half is js/shared/run-export.ts."""

import shutil
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypedDict, TypeVar

from ... import progress
from ...paths import PathLike
from .jobs import Jobs
from .messages import Handlers, Status

if TYPE_CHECKING:
    from ...runs.writer import RunWriter

WriteRun = Callable[["RunWriter"], None]
State = TypeVar("State")


class ExportRun(TypedDict, Generic[State]):
    log_dir: str
    run_name: str
    state: State


class RunExporter(Generic[State]):
    """`contents` is called at a click, with the state on screen. What it returns is called in the background."""

    def __init__(self, jobs: Jobs, publish: Callable[[Status], None], contents: Callable[[State], WriteRun]) -> None:
        self._jobs, self._publish, self._contents = jobs, publish, contents

    @property
    def handlers(self) -> Handlers:
        return {"export_run": self._export_click}

    def export(self, write: WriteRun, log_dir: PathLike, run_name: str | None) -> str:
        """Returns the shell command that opens the run."""
        progress.report("Writing the run")
        from ...runs.writer import RunWriter

        run = RunWriter(log_dir, run_name)
        try:
            with run:
                write(run)
        except BaseException:
            # The folder was made a moment ago, and half a run would pass for a whole one.
            shutil.rmtree(run.path, ignore_errors=True)
            raise
        self._publish({"_exported": {"run": run.run_name, "command": run.command, "at": time.time()}})
        return run.command

    def _export_click(self, click: ExportRun[State]) -> None:
        write, name = self._contents(click["state"]), click["run_name"].strip() or None
        self._publish({"_exported": None})
        self._jobs.run("export_run", lambda: self.export(write, click["log_dir"], name), when_busy="queue")
