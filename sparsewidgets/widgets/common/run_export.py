"""Export to TensorBoard, for any widget. Its other half is js/shared/run-export.ts."""

import shutil
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ... import checks, progress
from ...paths import PathLike
from .base import Widget, output

if TYPE_CHECKING:
    from ...runs.writer import RunWriter

WriteRun = Callable[["RunWriter"], None]


class RunExport(Widget):
    """Subclass this instead of `Widget`, define `_run_contents`, and pass unknown messages to `super()._handle`."""

    _exported = output()

    @checks.strict_options
    def to_tensorboard(self, log_dir: PathLike = "runs", run_name: str | None = None) -> str:
        """Write what is on screen as a new run. Returns the shell command that opens it."""
        return self._export(self._run_contents(), log_dir, run_name)

    def _run_contents(self) -> WriteRun:
        """A function that writes the present state. This is called at the click, and that one in the background."""
        raise NotImplementedError

    def _handle(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        if message.get("type") != "export_run":
            super()._handle(message, buffers)
            return
        write, folder, name = self._run_contents(), str(message["log_dir"]), str(message["run_name"]).strip()

        def export() -> None:
            self._export(write, folder, name or None)

        self._publish(_exported=None, _error=None)
        self._in_background("export_run", export)

    def _export(self, write: WriteRun, log_dir: PathLike, run_name: str | None) -> str:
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
        self._publish(_exported={"run": run.run_name, "command": run.command, "at": time.time()})
        return run.command
