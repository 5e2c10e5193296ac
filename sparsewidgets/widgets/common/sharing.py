"""Share…, for any widget. Its other half is js/shared/sharing.ts."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypedDict, TypeVar

from ... import progress
from ...paths import PathLike, local_path
from .jobs import Jobs
from .messages import Handlers, Status
from .page import Page, free_target, write_page

LANE = "share"
State = TypeVar("State")


class Share(TypedDict, Generic[State]):
    path: str
    overwrite: bool
    quoteExamples: bool
    state: State


class Sharer(Generic[State]):
    """`contents` is called at a click. What it returns is called in the background."""

    def __init__(
        self, jobs: Jobs, publish: Callable[[Status], None], contents: Callable[[Share[State]], Callable[[], Page]]
    ) -> None:
        self._jobs, self._publish, self._contents = jobs, publish, contents

    @property
    def handlers(self) -> Handlers:
        return {"share": self._click}

    def _click(self, click: Share[State]) -> None:
        make, path = self._contents(click), local_path(click["path"]).absolute()

        def write() -> None:
            size = save_page(make, path, overwrite=click["overwrite"]).stat().st_size
            self._publish({"_shared": {"path": str(path), "bytes": size, "at": time.time()}})

        self._publish({"_shared": None})
        self._jobs.run(LANE, write, when_busy="queue")


def save_page(make: Callable[[], Page], path: PathLike, *, overwrite: bool) -> Path:
    target = free_target(path, overwrite=overwrite)
    progress.report("Writing the page")
    return write_page(make(), target, overwrite=overwrite)
