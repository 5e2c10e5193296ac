"""Distill…: training the model on screen to imitate the dense one, with its loss and its metric shown meanwhile."""

import math
import time
from collections.abc import Callable
from functools import partial

from .... import checks, progress
from ....plans.plan import Plan, candidate_of
from ....plans.results import label
from ....recovery.distillation.run import Distillation, Update
from ....targets.table import DEFAULT
from ...common.base import Held
from ...common.jobs import Jobs
from ...common.lanes import uncancellable
from ...common.messages import Handlers, finite
from ...common.time_left import telling_time_left
from ...common.wording import on_screen
from .. import protocol
from ..measuring.distilled import undistilled
from ..measuring.quality import in_floats
from ..payloads import costs
from ..scene import Scene
from .measurer import DISTILLING, Measurer

_SHOW_EVERY_SECONDS = 0.3
_NO_STEP = "There was no time for a step."
_MAX_POINTS = 200
_SHARE_FOR_METRIC = 0.1  # of the time. Each figure takes a pass over the held-out examples, in place of training


class Distiller:
    """`show_distilled` puts the outcome on screen, if the controls are still where it began."""

    def __init__(
        self,
        jobs: Jobs,
        scene: Held[Scene],
        publish: Callable[[protocol.Outputs], None],
        measurer: Measurer,
        show_distilled: Callable[[Plan], None],
    ) -> None:
        self._jobs, self._scene, self._publish = jobs, scene, publish
        self._measurer, self._show_distilled = measurer, show_distilled

    @property
    def handlers(self) -> Handlers:
        return {"distill": self._click}

    def stop(self) -> None:
        self._jobs.lane(DISTILLING).cancel()

    def distill(self, scene: Scene, plan: Plan, steps: int | None, minutes: float | None) -> None:
        steps = None if steps is None else checks.whole("steps", steps, 1)
        seconds = None if minutes is None else 60 * checks.positive("minutes", minutes)
        floats = in_floats(undistilled(plan))
        chart = _Chart(scene, floats, partial(self._show, scene))
        try:
            with self._measurer.standing_back(), telling_time_left():
                chart.show()
                before = scene.quality.result(candidate_of(floats)).metric
                chart.metrics.append((0, finite(before)))
                done = candidate_of(floats).distilled(steps=steps, seconds=seconds, watch=chart.add)
                outcome = done.distiller.result if done.distiller else None
                with uncancellable():  # after Cancel, the best so far is still measured and shown
                    distilled = floats.with_recipe(done.cut.recipe, plan.step)
                    scene.quality.distilled.hold(distilled)
                    result = scene.quality.result(done)
                    chart.end(distilled, result.metric, outcome)
                    self._show_distilled(distilled)
        except BaseException:
            self._show(scene, None)
            raise

    def _click(self, click: protocol.Distill) -> None:
        scene = self._scene.get()
        plan = scene.clicked_plan(click["state"])
        # A second click would queue minutes of training that nobody asked for.
        if not self._jobs.lane(DISTILLING).is_busy:
            self._jobs.run(DISTILLING, lambda: self.distill(scene, plan(), click["steps"], click["minutes"]))

    def _show(self, scene: Scene, training: protocol.Training | None) -> None:
        if scene is self._scene.value:
            self._publish({"_training": training})


class _Chart:
    """One run, as the browser draws it."""

    def __init__(self, scene: Scene, plan: Plan, publish: Callable[[protocol.Training], None]) -> None:
        self._calibration, self._publish = scene.calibration, publish
        self._label = label(plan.recipe, DEFAULT, plan.step)
        self._losses: list[float] = []
        self.metrics: list[tuple[int, float | None]] = []
        self._best_step, self._shown_at, self._measuring_seconds = 0, 0.0, 0.0
        self._outcome: protocol.TrainingOutcome | None = None

    def add(self, update: Update) -> None:
        self._best_step = update.best_step
        if update.step > len(self._losses):  # a check at the end tells of its step once more
            self._losses.append(update.loss)
        if update.step and update.model and self._measuring_seconds <= _SHARE_FOR_METRIC * update.seconds:
            began = time.monotonic()
            with progress.quietly():
                value = self._calibration.measure(update.model(), self._calibration.task.evaluate)
            self.metrics.append((update.step, finite(value)))
            self._measuring_seconds += time.monotonic() - began
        if time.monotonic() - self._shown_at > _SHOW_EVERY_SECONDS:
            self.show()

    def end(self, plan: Plan, value: float, found: Distillation | None) -> None:
        sentence = on_screen(" ".join([found.sentence, *found.weights.warnings])) if found else _NO_STEP
        self._best_step = found.best_step if found else 0
        before, after = self.metrics[0][1], finite(value)
        self.metrics = sorted({**dict(self.metrics), self._best_step: after}.items())
        self._outcome = {"model": costs.reached(plan), "before": before, "after": after, "sentence": sentence}
        self.show()

    def show(self) -> None:
        steps, self._shown_at = len(self._losses), time.monotonic()
        size = math.ceil(steps / _MAX_POINTS) or 1
        spans = [self._losses[start : start + size] for start in range(0, steps, size)]
        self._publish(
            {
                "label": self._label,
                "step": max(steps, self._best_step),
                "bestStep": self._best_step,
                "losses": [(at * size + len(span), finite(sum(span) / len(span))) for at, span in enumerate(spans)],
                "metrics": [*self.metrics],
                "outcome": self._outcome,
            }
        )
