"""Keeps a lab's runs, trains those that are queued in the background, and shows their progress."""

import itertools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from ... import progress, turns
from ...errors import Error
from ...training.experiment import Experiment
from ...training.methods import Setup
from ...training.run import TrainingRun
from ..common.base import Held
from ..common.jobs import Jobs
from ..common.messages import Status
from . import payloads, protocol

LANE = "train"
_SHOW_EVERY_SECONDS = 0.2

Version = tuple[int, bool]  # a run's rows, and whether the last has no metric yet
MAX_RUNS = 24  # each holds a copy of the model


class Controls(NamedTuple):
    setup: Setup
    layer: str


class RunQueue:
    """Any thread may use the queue. `runs` is replaced whole, so it can be read without the lock."""

    def __init__(self, experiment: Experiment, evaluate_every: int | None) -> None:
        self.experiment = experiment
        #: Each with a number, which gives it its colour and is free again once the run is discarded.
        self.runs: dict[TrainingRun, int] = {}
        self._evaluate_every = evaluate_every
        self._ends: dict[TrainingRun, float] = {}  # to the step at which each is to rest
        self._lock = turns.Lock()

    def find(self, setup: Setup) -> TrainingRun | None:
        identity = setup.identity
        return next((run for run in self.runs if run.setup.identity == identity), None)

    def request(self, setups: list[Setup]) -> list[TrainingRun]:
        """Queue these runs, each to its end."""
        with self._lock:
            if len(self.runs) + sum(self.find(setup) is None for setup in setups) > MAX_RUNS:
                raise Error(f"A lab keeps at most {MAX_RUNS} runs. Choose one that you can spare, and reset it.")
            runs = [self.find(setup) or self._add(setup) for setup in setups]
            self._ends |= dict.fromkeys(runs, math.inf)
            return runs

    def request_steps(self, setup: Setup, count: int) -> TrainingRun:
        """Queue some steps in place of all that is queued. Clicks that come faster than the steps add up."""
        with self._lock:
            run = self.find(setup)
            if run is None or self._ends.get(run, math.inf) == math.inf:
                self.pause()
                (run,) = self.request([setup])
                self._ends[run] = run.step
            self._ends[run] += count
            return run

    def next_up(self) -> TrainingRun | None:
        with self._lock:
            self._ends = {run: end for run, end in self._ends.items() if run.step < end and not run.over}
            return next(iter(self._ends), None)

    def pause(self) -> None:
        """Runs that were only waiting are forgotten."""
        with self._lock:
            self._ends = {}
            self.runs = {run: number for run, number in self.runs.items() if run.mask_frames or run.error}

    def discard(self, runs: list[TrainingRun]) -> None:
        with self._lock:
            self._ends = {run: end for run, end in self._ends.items() if run not in runs}
            self.runs = {run: number for run, number in self.runs.items() if run not in runs}

    def state(self, run: TrainingRun | None) -> str:
        with self._lock:
            if run is None:
                return "ready"
            if run.over:
                return "stopped" if run.error else "done"
            return "running" if run is self.next_up() else "waiting" if run in self._ends else "paused"

    def _add(self, setup: Setup) -> TrainingRun:
        taken = {run.name for run in self.runs}
        names = itertools.chain([setup.name], (f"{setup.name} ({count})" for count in itertools.count(2)))
        name = next(name for name in names if name not in taken)
        run = TrainingRun(self.experiment, setup, name, self._evaluate_every)
        self.runs = self.runs | {run: min(set(range(MAX_RUNS)) - set(self.runs.values()))}
        return run


class Trainer:
    """`choose` sets the lab's controls to those of a run."""

    def __init__(
        self,
        jobs: Jobs,
        queue: Held[RunQueue],
        publish: Callable[[protocol.Outputs | Status], None],
        choose: Callable[[Setup], None],
        controls: Controls,
    ) -> None:
        self._jobs, self._queue, self._publish, self._choose = jobs, queue, publish, choose
        self._controls = controls
        self._lock = turns.Lock()
        self._curves: dict[TrainingRun, tuple[Version, protocol.Curves]] = {}
        self._sent_frames: tuple[object, ...] = ()

    def look_at(self, controls: Controls) -> None:
        self._publish({"_settings": payloads.about_setup(self._queue.get().experiment, controls.setup)})
        self._controls = controls
        self.show()

    def start(self) -> None:
        self._publish(Status(_error=None, _exported=None))
        self.show()
        self._jobs.start(LANE, self._work, roll_back=self._drop_queue)

    def finish_step(self) -> None:
        """A call from Python waits for the queue to run out. The browser does not."""
        if not self._jobs.from_browser:
            self._jobs.lane(LANE).wait()
        self.show()

    def show(self) -> None:
        with self._lock:
            if (queue := self._queue.value) is None:
                return
            (setup, layer), runs = self._controls, queue.runs
            chosen = queue.find(setup)
            self._curves = {run: self._curves_of(run) for run in runs}
            listed: list[protocol.RunCurves] = [
                {
                    "name": run.name,
                    "colour": number,
                    "state": queue.state(run),
                    "chosen": run is chosen,
                    "steps": run.setup.steps,
                    "notes": [run.error] if run.error else run.warnings,
                    **self._curves[run][1],
                }
                for run, number in runs.items()
            ]
            outputs = protocol.Outputs(_runs=listed)
            frames = chosen.mask_frames.frames if chosen and chosen.mask_frames else ()
            if (wanted := (chosen, layer, frames and frames[-1].step)) != self._sent_frames:
                self._sent_frames, outputs["_frames"] = wanted, payloads.mask_frames(chosen, layer) if chosen else None
            self._publish(outputs)

    def close(self) -> None:
        with self._lock:
            if queue := self._queue.value:
                queue.discard(list(queue.runs))
            self._curves, self._sent_frames = {}, ()

    def _drop_queue(self) -> None:
        if queue := self._queue.value:
            queue.pause()
        self.show()

    def _work(self) -> None:
        queue, previous = self._queue.get(), None
        while run := queue.next_up():
            # The view moves on with the queue, unless the user is looking at something else.
            if previous not in (None, run) and previous is queue.find(self._controls.setup):
                self._choose(run.setup)
            self._work_on(queue, previous := run)
        self.show()

    def _work_on(self, queue: RunQueue, run: TrainingRun) -> None:
        lane, shown_at = progress.listener(), 0.0

        def listen(label: str, done: float | None) -> None:
            if queue.next_up() is not run:
                raise _Dequeued
            if lane:
                lane(label, done)

        try:
            with progress.listening(listen):
                run.prepare()
            while queue.next_up() is run:
                if time.monotonic() - shown_at > _SHOW_EVERY_SECONDS:
                    progress.report(run.name, run.step / run.setup.steps)
                    self.show()
                    shown_at = time.monotonic()
                progress.check()
                run.advance()
        except _Dequeued:
            pass
        except Error as error:
            self._jobs.show_error(error)
        finally:
            self._evaluate_at_rest(queue, run)

    def _evaluate_at_rest(self, queue: RunQueue, run: TrainingRun) -> None:
        if run in queue.runs:
            self.show()  # the pause shows at once, since `evaluate` may be slow
            try:
                run.evaluate()
            except Error as error:
                self._jobs.show_error(error)
            self.show()

    def _curves_of(self, run: TrainingRun) -> tuple[Version, protocol.Curves]:
        known, version = self._curves.get(run), (run.recorded, math.isnan(run.metric))
        return known if known and known[0] == version else (version, payloads.curves(run))


class _Dequeued(progress.Cancelled):
    """The run was paused or reset while it was being set up."""
