"""The Inspector that the map of layers opens below itself."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ... import checks, progress, turns
from ...analysis.activations import WHOLE_MODEL, module_of
from ...analysis.survey import LOSS, OUTPUT, Survey
from ...errors import Error
from ...running.batches import Batches
from ..common.jobs import Jobs
from ..common.messages import Handlers
from . import protocol
from .setup import Setup

if TYPE_CHECKING:
    from ..inspector import Inspector


class InspectorLink:
    """`on_screen` gives the setup that was last drawn, or None once the lab is closed."""

    def __init__(
        self, jobs: Jobs, on_screen: Callable[[], Setup | None], publish: Callable[[protocol.Outputs], None]
    ) -> None:
        self._jobs, self._on_screen, self._publish = jobs, on_screen, publish
        self._lock = turns.Lock()
        self._opened: tuple[Survey, Inspector] | None = None

    @property
    def handlers(self) -> Handlers:
        return {"inspect": self._click, "close_inspector": lambda _: self._jobs.run("inspect", self.close)}

    def follow(self) -> None:
        """An Inspector of another model than that on screen is closed."""
        with self._lock:
            setup = self._on_screen()
            if self._opened and (setup is None or setup.scenario is not self._opened[0]):
                self.close()

    def close(self) -> None:
        with self._lock:
            opened, self._opened = self._opened, None
            self._publish({"_inspector": None})
            if opened:
                opened[1].close()

    def _click(self, click: protocol.Inspect) -> None:
        setup = self._on_screen()
        if setup is None or not isinstance(survey := setup.scenario, Survey) or click["name"] != survey.name:
            raise Error("The lab was changed after that click. Check what is shown, and click again.")
        place = checks.whole("row", click["row"], 0, len(survey.rows) - 1)
        self._jobs.run("inspect", lambda: self._open(survey, place, setup.format))

    def _open(self, survey: Survey, place: int, format: str) -> None:
        opened = self._opened
        if opened is None or opened[0] is not survey:
            self.close()
            self._opened = opened = survey, _new_inspector(survey)
        try:
            opened[1].limits = format
            _choose(opened[1], survey, place)
        finally:
            self._publish({"_inspector": opened[1].model_id})
            self.follow()  # the lab may have moved on while it was opening


def _new_inspector(survey: Survey) -> "Inspector":
    progress.report("Opening")
    from ..inspector import Inspector

    try:
        return Inspector(survey.model, data=Batches([survey.batch]))
    except Error:  # only the user's own loss knows how to run this batch
        return Inspector(survey.model)


def _choose(inspector: "Inspector", survey: Survey, place: int) -> None:
    row = survey.rows[place]
    module = WHOLE_MODEL if row.module == LOSS else row.module
    prefix = "" if module == WHOLE_MODEL else f"{module_of(module)}."
    is_parameter = not row.is_product and row.tensor != OUTPUT
    if not is_parameter:
        with suppress(Error):
            inspector.activation = module
            return
    names = (name for name in survey.model.layers if name.startswith(prefix))
    name = prefix + row.tensor if is_parameter else next(names, None)
    if name is None:
        raise Error(f"The Inspector could not run this batch, and {row.module!r} has no weights to show.")
    inspector.layer, inspector.activation = name, None
