"""Measuring what the plan on screen costs, in the background, and giving way to the user meanwhile."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from .... import checks, progress, turns
from ....errors import Error
from ....model.placing import with_room
from ....plans.plan import Plan, candidate_of
from ....plans.results import curve_key
from ....search.find_sparsity import Found, OutOfReach, highest_within, lowest_that_fits, way_to_meet
from ....search.requirements import bound_within
from ....targets.table import DEFAULT, TARGETS
from ...common.base import Held
from ...common.jobs import Jobs
from ...common.messages import Cancel, Handlers
from ...common.time_left import telling_time_left
from .. import protocol
from ..measuring.cell_priority import CellPriority
from ..measuring.compared import compared
from ..measuring.distilled import undistilled, without_training
from ..measuring.quality import Quality, in_floats, is_apart, is_narrowed, takes_long
from ..payloads import costs
from ..scene import Scene

LANE, DISTILLING = "measure", "distill"
# Seconds for which measuring gives way. A drag ends its hold itself, unless that message gets lost.
_HOLD_FOR_DRAG, _HOLD_FOR_PICTURE = 20.0, 0.5


class Measurer:
    def __init__(self, jobs: Jobs, scene: Held[Scene], publish: Callable[[protocol.Outputs], None]) -> None:
        self._jobs, self._scene, self._publish = jobs, scene, publish
        self._lane = jobs.lane(LANE)
        self._lane.low_priority = True
        self._lock = turns.Lock()
        self._plan: Plan | None = None
        # The prompt while the Outputs tab is open, and what that tab last got.
        self._prompt: str | None = None
        self._predicted: Hashable = None
        self._format, self._wants_estimate = DEFAULT, False
        self._long_jobs: list[object] = []  # the repairs and searches that are under way
        self.cells = CellPriority(self._after_cell)
        jobs.views.listeners.append(self._follow_views)

    @property
    def handlers(self) -> Handlers:
        return {
            "hold": self._hold,
            "cancel": self._cancel,
            "resume": lambda _: self._resume(),
            "forget": self._forget,
            "predict": lambda _: self._predict_again(),
        }

    def is_on_curve(self, plan: Plan) -> bool:
        """Whether a plan differs from the one on screen only in its sparsity or its schedule."""
        shown = self._plan
        return shown is not None and shown.ranking is plan.ranking and curve_key(shown.recipe) == curve_key(plan.recipe)

    def follow(self, plan: Plan, format: str) -> None:
        """Measure this plan from now on."""
        before, same = self._plan, self.is_on_curve(plan)
        if before is None:
            self._lane.hold(2 * _HOLD_FOR_PICTURE)
        # A point of masks is soon done, and worth finishing. A repair or a file would keep this plan waiting.
        goes_on = same and before and format == self._format and (before is plan or not takes_long(before, format))
        self._plan, self._format = plan, format
        self.show()
        self._jobs.start(LANE, self._measure, when_busy="replace" if goes_on else "restart")
        if plan.recipe.allocation == "measured" and not is_narrowed(plan.recipe) and not same:
            self._jobs.start("scan", lambda: self.scan(plan), when_busy="restart")

    def follow_outputs(self, prompt: str | None) -> None:
        """While there is a prompt, even an empty one, the outputs come before the curve."""
        self._prompt = prompt
        if prompt is not None:
            self._jobs.start(LANE, self._measure, when_busy="restart")

    def follow_estimate(self, is_wanted: bool) -> None:
        """While the Distill… form is open, it is told what training the plan on screen would take."""
        self._wants_estimate = is_wanted
        if is_wanted:
            self._jobs.start(LANE, self._measure, when_busy="restart")

    def give_way_to_ranking(self) -> None:
        self._lane.cancel()

    def give_way_to_picture(self) -> None:
        self._lane.hold(_HOLD_FOR_PICTURE)

    def keep(self, plan: Plan) -> None:
        if scene := self._scene_of(plan):
            scene.quality.keep(plan)
            self.show()
            self._jobs.start(LANE, self._measure)

    def repair(self, plan: Plan) -> None:
        """The curve waits meanwhile, since both would need the same cores and a copy of the model each."""
        if (scene := self._scene_of(plan)) is None:
            return
        scene.repaired = plan = plan.with_recipe(replace(plan.recipe, repair=True, distill=0), plan.step)
        with self.standing_back(), telling_time_left():
            exported = candidate_of(plan, self._format)
            # A runtime that does its own rounding needs another repair, and its file is measured in the background.
            rounds_apart = is_apart(plan, self._format) and plan.recipe.precision
            if rounds_apart and exported.repairer and not exported.target.why_refused(plan.cut):
                exported.repairer.get()
            else:
                plan.repairs()
                scene.quality.result(candidate_of(plan))
            scene.quality.curve(plan).paused = False

    def catch_up(self) -> None:
        """Go on with whatever is still to be measured."""
        self._jobs.start(LANE, self._measure)

    def scan(self, plan: Plan) -> None:
        from ....search.sensitivity import sensitivity_of

        table = sensitivity_of(plan.ranking, use_evaluate=bool(plan.ranking.calibration.why_cannot_run()))
        if self._scene_of(plan):
            self._publish({"_sensitivity": costs.sensitivity(table, plan.recipe)})

    def find(self, plan: Plan, request: protocol.Find) -> Found | None:
        """In the export's format. Each trial is also one of the results. None if another model was opened meanwhile."""
        if (scene := self._scene_of(plan)) is None:
            return None
        quality, format, limit = scene.quality, request["format"], checks.number("Limit", request["value"])
        plan, is_rising = undistilled(plan), request["goal"] == "least"
        candidate_of(plan, format).check()
        if request["isRelative"]:
            limit = bound_within(quality.dense_result(plan).metric, limit, higher_is_better=is_rising)

        def measure(trial: Plan) -> float:
            with progress.quietly():
                value = quality.result(candidate_of(trial, format)).metric
            self.show()
            return value

        try:
            if request["goal"] == "size":
                found = lowest_that_fits(plan, limit, measure if quality.measured else None, format)
            else:
                found = highest_within(plan, limit, measure, format, higher_is_better=is_rising)
        except OutOfReach as error:
            if request["goal"] == "size":
                raise _too_large(plan, request, error.nearest) from None
            raise _too_strict(quality, request, limit, error.nearest) from None
        return found if self._scene_of(plan) else None

    def close(self) -> None:
        self._plan = None
        self.cells.close()

    @contextmanager
    def standing_back(self) -> Iterator[None]:
        self._long_jobs.append(marker := object())
        self._lane.cancel()
        try:
            yield
        finally:
            self._long_jobs.remove(marker)
            self.show()
            self.catch_up()

    def _follow_views(self, abandoned: bool) -> None:
        if abandoned:
            self.cells.close()
            self._lane.cancel()
            self._jobs.start("release", self._release)
        else:
            self.cells.watch()
            self._jobs.start(LANE, self._measure)

    def _release(self) -> None:
        if shown := self._on_screen():
            scene, plan = shown
            scene.release(plan)

    def _scene_of(self, plan: Plan) -> Scene | None:
        """None once the widget is closed, or shows another model."""
        scene = self._scene.value
        return scene if scene and plan.ranking.calibration is scene.calibration else None

    def _on_screen(self) -> tuple[Scene, Plan] | None:
        """A recipe whose distillation has not been run is measured without it."""
        plan = self._plan
        return (scene, without_training(plan)) if plan and (scene := self._scene_of(plan)) else None

    def show(self) -> None:
        with self._lock:
            if shown := self._on_screen():
                scene, plan = shown
                if plan.recipe.distill:
                    scene.quality.distilled.hold(in_floats(plan))
                self._publish(scene.costs(plan))

    def _after_cell(self) -> None:
        if self._plan and takes_long(self._plan, self._format):
            self.catch_up()

    def _measure(self) -> None:
        while (shown := self._on_screen()) and not self._jobs.views.abandoned and not self._long_jobs:
            (scene, plan), format = shown, self._format
            if plan.ranking.is_estimate:
                return
            with self.cells.yielding() if takes_long(plan, format) else nullcontext(), telling_time_left():
                if not (self._predict(scene, plan, format) or self._measure_next(scene, plan, format)):
                    return

    def _measure_next(self, scene: Scene, plan: Plan, format: str) -> bool:
        """False if nothing is left."""
        wait_for_rest = partial(self._jobs.wait_for_others, LANE)
        to_do = scene.quality.still_to_do(plan, format, wait_for_rest, wants_estimate=self._wants_estimate)
        measurement = next(to_do, None)
        if measurement is None:
            return False
        try:
            with_room(scene.model, measurement)
        except Exception:
            scene.quality.curve(plan).paused = True  # or each move of the slider would fail anew
            raise
        finally:
            self.show()
        return True

    def _predict(self, scene: Scene, plan: Plan, format: str) -> bool:
        """False if the Outputs tab is closed, or has what it needs."""
        if (prompt := self._prompt) is None or not scene.predictions.available:
            return False
        models = compared(scene.quality, plan, format)
        asked = scene.table_number(plan.ranking), plan.recipe, plan.step, format, models.titles, prompt
        if asked == self._predicted:
            return False
        predictions = with_room(scene.model, partial(scene.predict, plan, models, prompt))
        with self._lock:
            self._predicted = asked
            if self._scene_of(plan):
                self._publish({"_predictions": predictions})
        return True

    def _predict_again(self) -> None:
        self._predicted = None
        self._jobs.start(LANE, self._measure)

    def _set_paused(self, paused: bool) -> None:
        if shown := self._on_screen():
            scene, plan = shown
            scene.quality.curve(plan).paused = paused
        self.show()

    def _cancel(self, message: Cancel) -> None:
        # Measuring would take up the repair or the file that a cancelled click was at.
        would_go_on = self._long_jobs and self._plan and takes_long(self._plan, self._format)
        if message["lane"] in (LANE, "repair") or (would_go_on and message["lane"] != DISTILLING):
            self._set_paused(True)  # or the next move of the slider would start it again
            self._lane.cancel()
        self._jobs.lane(message["lane"]).cancel()

    def _resume(self) -> None:
        self._set_paused(False)
        self._jobs.start(LANE, self._measure)

    def _hold(self, message: protocol.Hold) -> None:
        for lane in (self._lane, self._jobs.lane("repair")):
            lane.hold(_HOLD_FOR_DRAG if message["held"] else _HOLD_FOR_PICTURE)

    def _forget(self, message: protocol.Choose) -> None:
        quality = self._scene.get().quality
        quality.kept = [kept for kept in quality.kept if kept.number != message["id"]]
        self.show()


# The search's own errors speak of fractions, bytes and arguments. These use the form's units.


def _too_large(plan: Plan, request: protocol.Find, smallest: float) -> Error:
    advice = "Raise the limit, or choose a dense layer and press Prune it too."
    target = TARGETS[request["format"]]
    if not target.leaves_zeros_out and not plan.ranking.structure:
        advice = "Zeros take as much room there as other weights. Choose the compact format, or the width pattern."
    file, limit = target.label, request["value"] / 1e6
    return Error(f"No sparsity fits {limit:,g} MB: the smallest {file} file has {smallest / 1e6:,g} MB. {advice}")


def _too_strict(quality: Quality, request: protocol.Find, bound: float, dense: float) -> Error:
    metric = costs.metric(quality)
    limit, found = (f"{100 * each:.4g}%" if metric["percent"] else f"{each:.4g}" for each in (bound, dense))
    advice = way_to_meet(quality.calibration.task.metric, higher_is_better=request["goal"] == "least")
    return Error(f"{metric['label']} must be at {request['goal']} {limit}, and at 0% it is {found}. {advice}")
