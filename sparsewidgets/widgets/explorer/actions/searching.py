"""The Results tab's clicks: Find best, and a return to a result."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from ....plans.results import Result
from ...common.base import Held
from ...common.jobs import Jobs
from ...common.lanes import uncancellable
from ...common.messages import Handlers
from ...common.wording import on_screen
from .. import protocol
from ..measuring.quality import in_floats
from ..scene import Scene
from .measurer import Measurer

if TYPE_CHECKING:
    from ....search.best import Best

LANE = "find"
_GOALS = {"size": "smaller", "speed": "faster"}


class Searcher:
    def __init__(
        self,
        jobs: Jobs,
        scene: Held[Scene],
        publish: Callable[[protocol.Outputs], None],
        measurer: Measurer,
        show_result: Callable[[Scene, Result, str | None], None],
    ) -> None:
        self._jobs, self._scene, self._publish = jobs, scene, publish
        self._measurer, self._show_result = measurer, show_result

    @property
    def handlers(self) -> Handlers:
        return {"best": self._click_find, "result": self._click_result}

    def stop(self) -> None:
        self._jobs.lane(LANE).cancel()

    def _click_find(self, click: protocol.FindBest) -> None:
        scene = self._scene.get()
        scene.clicked_recipe(click["state"])
        self._publish(protocol.Outputs(_found=None, _search=None))
        self._jobs.run(LANE, partial(self._find, scene, click), when_busy="restart")

    def _find(self, scene: Scene, click: protocol.FindBest) -> None:
        from ....search.compress import checked_requirements, search
        from ....search.trials import STAGES, Status

        goal, is_rising, minutes = click["goal"], click["higherIsBetter"], click["minutes"]
        wanted = checked_requirements(scene.workspace, goal, click["bound"], is_rising, minutes, within=click["within"])
        begun: set[str] = set()

        def publish(present: str | None, doing: str, leader: Result | None, best: "Best | None" = None) -> None:
            stages: list[protocol.Stage] = [
                {"label": label, "isBegun": name in begun, "isPresent": name == present}
                for name, label in STAGES.items()
            ]
            shown = protocol.Search(
                stages=stages,
                doing=doing,
                leader=leader.number if leader else None,
                answer=[*map(on_screen, best.summary)] if best else None,
                notes=[*map(on_screen, best.notes)] if best else [],
            )
            if scene is self._scene.value:
                self._publish({"_search": shown})

        def show_results(_: Result | None = None) -> None:
            with uncancellable():
                self._measurer.show()

        def show_status(status: Status) -> None:
            begun.add(status.stage)
            if status.bound is not None:
                scene.quality.table.set_bound(status.bound, higher_is_better=wanted.higher_is_better)
            show_results()
            publish(status.stage, status.doing, status.leader)

        try:
            with self._measurer.standing_back():
                best = search(scene.workspace, wanted, show_results, on_status=show_status)
                with uncancellable():  # after Cancel, the best so far is still shown
                    scene.best = best
                    scene.quality.distilled.hold(in_floats(best.plan))
                    show_results()
                    self._show(scene, best.result, _GOALS[goal])
                    publish(None, "", best.result, best)
        except BaseException:
            self._publish({"_search": None})
            raise

    def _click_result(self, message: protocol.Choose) -> None:
        scene = self._scene.get()
        tables = [scene.quality.table, *(each.table for each in scene.earlier)]
        result = next((each for table in tables for each in table.rows() if each.number == message["id"]), None)
        if result and not result.trained:
            self._jobs.run("result", partial(self._show, scene, result), when_busy="restart")

    def _show(self, scene: Scene, result: Result, goal: str | None = None) -> None:
        scene.rankings.exact(result.recipe)  # before the screen is held up
        self._show_result(scene, result, goal)
