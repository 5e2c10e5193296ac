"""Keep, Scan, Repair, Find and Export. Each acts on the plan that was on screen at the click, not on the traits."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ....paths import local_path
from ....plans.plan import Plan, candidate_of
from ....search.find_sparsity import Found
from ...common.base import Held
from ...common.jobs import Jobs
from ...common.lanes import WhenBusy
from ...common.messages import Handlers
from ...common.time_left import telling_time_left
from .. import protocol
from ..measuring.distilled import check_distilled
from ..measuring.quality import Quality
from ..scene import Scene
from .measurer import Measurer
from .written import WrittenLog

Click = TypeVar("Click", bound=protocol.Click)


class Clicks:
    def __init__(
        self,
        jobs: Jobs,
        scene: Held[Scene],
        publish: Callable[[protocol.Outputs], None],
        measurer: Measurer,
        written: WrittenLog,
        show_found: Callable[[Plan, Found, str], None],
    ) -> None:
        self._jobs, self._scene, self._publish = jobs, scene, publish
        self._measurer, self._written, self._show_found = measurer, written, show_found

    @property
    def handlers(self) -> Handlers:
        return {
            "keep": partial(self._start, "keep", "queue", lambda plan, _: self._measurer.keep(plan)),
            "scan": partial(self._start, "scan", "replace", lambda plan, _: self._measurer.scan(plan)),
            "repair": partial(self._start, "repair", "replace", lambda plan, _: self._measurer.repair(plan)),
            "find": partial(self._start, "find", "restart", self._find),
            "export": self._start_export,
        }

    def _start(self, lane: str, when_busy: WhenBusy, act: Callable[[Plan, Click], None], click: Click) -> None:
        plan = self._scene.get().clicked_plan(click["state"])
        if lane == "find":  # the last answer must not pass for this one's
            self._publish({"_found": None})
        self._jobs.run(lane, lambda: act(plan(), click), when_busy=when_busy)

    def _find(self, plan: Plan, click: protocol.Find) -> None:
        if found := self._measurer.find(plan, click):
            self._show_found(plan, found, click["format"])

    def _start_export(self, click: protocol.Export) -> None:
        self._start("export", "queue", partial(self._export, self._scene.get().quality), click)

    def _export(self, quality: Quality, plan: Plan, click: protocol.Export) -> None:
        folder, format = local_path(click["folder"]).absolute(), click["format"]
        with self._measurer.standing_back(), telling_time_left():
            warnings = check_distilled(plan).write(folder, overwrite=click["overwrite"], format=format)
        self._written.add("export", folder, candidate_of(plan, format), quality, warnings)
