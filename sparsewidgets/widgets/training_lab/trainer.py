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
from ...training.run import Run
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


class Bench:
    """Safe on any thread. `runs` is replaced whole, so it can be read without the lock."""

    def __init__(self, experiment: Experiment, evaluate_every: int | None) -> None:
        self.experiment = experiment
        #: Each with a number, which gives it its colour and is free again once the run is discarded.
        self.runs: dict[Run, int] = {}
        self._evaluate_every = evaluate_every
        self._queue: dict[Run, float] = {}  # to the step at which each is to rest
        self._lock = turns.Lock()

    def find(self, setup: Setup) -> Run | None:
        identity = setup.identity
        return next((run for run in self.runs if run.setup.identity == identity), None)

    def request(self, setups: list[Setup]) -> list[Run]:
        """Queue these runs, each to its end."""
        with self._lock:
            if len(self.runs) + sum(self.find(setup) is None for setup in setups) > MAX_RUNS:
                raise Error(f"A lab keeps at most {MAX_RUNS} runs. Choose one that you can spare, and reset it.")
            runs = [self.find(setup) or self._add(setup) for setup in setups]
            self._queue |= dict.fromkeys(runs, math.inf)
            return runs

    def request_steps(self, setup: Setup, count: int) -> Run:
        """In place of all that is queued. Clicks that come faster than the steps add up."""
        with self._lock:
            run = self.find(setup)
            if run is None or self._queue.get(run, math.inf) == math.inf:
                self.pause()
                (run,) = self.request([setup])
                self._queue[run] = run.step
            self._queue[run] += count
            return run

    def next_up(self) -> Run | None:
        with self._lock:
            self._queue = {run: end for run, end in self._queue.items() if run.step < end and not run.over}
            return next(iter(self._queue), None)

    def pause(self) -> None:
        """Runs that were only waiting are forgotten."""
        with self._lock:
            self._queue = {}
            self.runs = {run: number for run, number in self.runs.items() if run.film or run.error}

    def discard(self, runs: list[Run]) -> None:
        with self._lock:
            self._queue = {run: end for run, end in self._queue.items() if run not in runs}
            self.runs = {run: number for run, number in self.runs.items() if run not in runs}

    def state(self, run: Run | None) -> str:
        with self._lock:
            if run is None:
                return "ready"
            if run.over:
                return "stopped" if run.error else "done"
            return "running" if run is self.next_up() else "waiting" if run in self._queue else "paused"

    def _add(self, setup: Setup) -> Run:
        taken = {run.name for run in self.runs}
        names = itertools.chain([setup.name], (f"{setup.name} ({count})" for count in itertools.count(2)))
        run = Run(self.experiment, setup, next(name for name in names if name not in taken), self._evaluate_every)
        self.runs = self.runs | {run: min(set(range(MAX_RUNS)) - set(self.runs.values()))}
        return run


class Trainer:
    """`choose` sets the lab's controls to those of a run."""

    def __init__(
        self,
        jobs: Jobs,
        bench: Held[Bench],
        publish: Callable[[protocol.Outputs | Status], None],
        choose: Callable[[Setup], None],
        controls: Controls,
    ) -> None:
        self._jobs, self._bench, self._publish, self._choose = jobs, bench, publish, choose
        self._controls = controls
        self._lock = turns.Lock()
        self._curves: dict[Run, tuple[Version, protocol.Curves]] = {}
        self._filmed: tuple[object, ...] = ()

    def look_at(self, controls: Controls) -> None:
        self._publish({"_settings": payloads.about_setup(self._bench.get().experiment, controls.setup)})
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
            if (bench := self._bench.value) is None:
                return
            (setup, layer), runs = self._controls, bench.runs
            chosen = bench.find(setup)
            self._curves = {run: self._curves_of(run) for run in runs}
            listed: list[protocol.Run] = [
                {
                    "name": run.name,
                    "colour": number,
                    "state": bench.state(run),
                    "chosen": run is chosen,
                    "steps": run.setup.steps,
                    "notes": [run.error] if run.error else run.warnings,
                    **self._curves[run][1],
                }
                for run, number in runs.items()
            ]
            outputs = protocol.Outputs(_runs=listed)
            frames = chosen.film.frames if chosen and chosen.film else ()
            filmed = (chosen, layer, frames and frames[-1].step)
            if filmed != self._filmed:
                self._filmed, outputs["_film"] = filmed, payloads.film(chosen, layer) if chosen else None
            self._publish(outputs)

    def close(self) -> None:
        with self._lock:
            if bench := self._bench.value:
                bench.discard(list(bench.runs))
            self._curves, self._filmed = {}, ()

    def _drop_queue(self) -> None:
        if bench := self._bench.value:
            bench.pause()
        self.show()

    def _work(self) -> None:
        bench, previous = self._bench.get(), None
        while run := bench.next_up():
            # The view moves on with the queue, unless the user is looking at something else.
            if previous not in (None, run) and previous is bench.find(self._controls.setup):
                self._choose(run.setup)
            self._work_on(bench, previous := run)
        self.show()

    def _work_on(self, bench: Bench, run: Run) -> None:
        lane, shown_at = progress.listener(), 0.0

        def listen(label: str, done: float | None) -> None:
            if bench.next_up() is not run:
                raise _Displaced
            if lane:
                lane(label, done)

        try:
            with progress.listening(listen):
                run.prepare()
            while bench.next_up() is run:
                if time.monotonic() - shown_at > _SHOW_EVERY_SECONDS:
                    progress.report(run.name, run.step / run.setup.steps)
                    self.show()
                    shown_at = time.monotonic()
                progress.check()
                run.advance()
        except _Displaced:
            pass
        except Error as error:
            self._jobs.show_error(error)
        finally:
            self._evaluate_at_rest(bench, run)

    def _evaluate_at_rest(self, bench: Bench, run: Run) -> None:
        if run in bench.runs:
            self.show()  # the pause shows at once, since `evaluate` may be slow
            try:
                run.evaluate()
            except Error as error:
                self._jobs.show_error(error)
            self.show()

    def _curves_of(self, run: Run) -> tuple[Version, protocol.Curves]:
        known, version = self._curves.get(run), (run.recorded, math.isnan(run.metric))
        return known if known and known[0] == version else (version, payloads.curves(run))


class _Displaced(progress.Cancelled):
    """The run was paused or reset while it was being set up."""
