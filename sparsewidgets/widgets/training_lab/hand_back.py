"""Add to Results: a run goes back to the Explorer that opened the lab."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from ... import progress
from ...plans.trained import Trained
from ...training.run import TrainingRun
from ..common.jobs import Jobs
from ..common.messages import Handlers
from . import protocol


class HandBack:
    def __init__(
        self, jobs: Jobs, publish: Callable[[protocol.Outputs], None], find_run: Callable[[str], TrainingRun]
    ) -> None:
        self._jobs, self._publish, self._find_run = jobs, publish, find_run
        self._receive: Callable[[Trained], None] | None = None
        self._added: WeakKeyDictionary[TrainingRun, int] = WeakKeyDictionary()

    @property
    def handlers(self) -> Handlers:
        return {"hand-back": self._click}

    def connect(self, receive: Callable[[Trained], None]) -> None:
        self._receive = receive
        self._publish({"_handed_back": {}})

    def _click(self, message: protocol.Choose) -> None:
        run = self._find_run(message["run"])
        self._jobs.run("hand back", lambda: self._hand_back(run), when_busy="queue")

    def _hand_back(self, run: TrainingRun) -> None:
        if self._receive is None or self._added.get(run) == (step := run.step):
            return
        progress.report("Adding to Results")
        self._receive(run.trained())
        self._added[run] = step
        self._publish({"_handed_back": {each.name: at for each, at in self._added.items()}})
