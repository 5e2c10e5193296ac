"""The Results tab's clicks: Find best, a return to a result, and Report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ....errors import Error
from ....paths import PathLike, local_path
from ....plans.plan import Plan, candidate_of
from ....plans.results import Result
from ....search.wording import beside_dense, gains, on_answers
from ....tasks.metrics import Measurement
from ...common.base import Held
from ...common.jobs import Jobs
from ...common.lanes import uncancellable
from ...common.messages import Handlers
from ...common.time_left import telling_time_left
from ...common.wording import on_screen
from .. import protocol
from ..scene import Scene
from .measurer import Measurer
from .written import WrittenLog

LANE = "find"


class Searcher:
    def __init__(
        self,
        jobs: Jobs,
        scene: Held[Scene],
        publish: Callable[[protocol.Outputs], None],
        measurer: Measurer,
        written: WrittenLog,
        show_result: Callable[[Scene, Result], None],
    ) -> None:
        self._jobs, self._scene, self._publish = jobs, scene, publish
        self._measurer, self._written, self._show_result = measurer, written, show_result

    @property
    def handlers(self) -> Handlers:
        return {"best": self._click_find, "result": self._click_result, "report": self._click_report}

    def stop(self) -> None:
        self._jobs.lane(LANE).cancel()

    def report(
        self, scene: Scene, plan: Plan, format: str, path: PathLike, *, overwrite: bool, quote_examples: bool
    ) -> Path:
        from ....search.report import free_target, write_report

        quality, best = scene.quality, scene.best
        if not quality.measured:
            raise Error("A report is on what was measured. Add examples first.")
        candidate_of(plan, format).check()
        target = free_target(path, overwrite=overwrite)
        with self._measurer.standing_back(), telling_time_left():
            result, dense = quality.result(candidate_of(plan, format)), quality.dense_result(plan)
            if best and (best.plan.recipe, best.format) == (result.recipe, format):
                sentences = best.reported
            else:
                metric, value = quality.table.metric, result.metric
                beside = f"{metric.name} {beside_dense(value, dense.metric, is_share=metric.is_share)}."
                data = [f"It used {value.describe_data()}."] if isinstance(value, Measurement) else []
                sentences = [gains(result, dense), beside, *on_answers(value), *data, *plan.warnings]
            samples = scene.predictions if quote_examples else None
            write_report(target, plan, result, quality.table.table(result), sentences, samples, overwrite=overwrite)
        return target

    def _click_find(self, click: protocol.FindBest) -> None:
        scene = self._scene.get()
        scene.clicked_recipe(click["state"])
        self._publish(protocol.Outputs(_found=None, _best=None))
        self._jobs.run(LANE, partial(self._find, scene, click), when_busy="restart")

    def _find(self, scene: Scene, click: protocol.FindBest) -> None:
        from ....search.compress import checked_requirements, search

        wanted = checked_requirements(
            scene.workspace, click["goal"], click["bound"], click["higherIsBetter"], click["minutes"]
        )
        scene.quality.table.set_bound(wanted.bound, higher_is_better=wanted.higher_is_better)

        def show(_: Result) -> None:
            with uncancellable():
                self._measurer.show()

        with self._measurer.standing_back():
            best = search(scene.workspace, wanted, show)
            with uncancellable():  # after Cancel, the best so far is still shown
                scene.best = best
                self._measurer.show()
                self._show(scene, best.result)
        if scene is self._scene.value:
            self._publish(protocol.Outputs(_best=[*map(on_screen, best.summary + best.notes)]))

    def _click_result(self, message: protocol.Choose) -> None:
        scene = self._scene.get()
        tables = [scene.quality.table, *(each.table for each in scene.earlier)]
        if result := next((each for table in tables for each in table.rows() if each.number == message["id"]), None):
            self._jobs.run("result", partial(self._show, scene, result), when_busy="restart")

    def _show(self, scene: Scene, result: Result) -> None:
        scene.rankings.exact(result.recipe)  # before the screen is held up
        self._show_result(scene, result)

    def _click_report(self, click: protocol.Report) -> None:
        scene, path, format = self._scene.get(), local_path(click["path"]).absolute(), click["format"]
        clicked = scene.clicked_plan(click["state"])

        def write() -> None:
            plan = clicked()
            self.report(scene, plan, format, path, overwrite=click["overwrite"], quote_examples=click["quoteExamples"])
            self._written.add("report", path, plan, format, scene.quality)

        self._jobs.run("report", write, when_busy="queue")
