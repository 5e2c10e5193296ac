"""The runs of a lab, and the queue of those that are to be trained."""

import itertools
import math

from ... import turns
from ...errors import Error
from ...training.experiment import Experiment
from ...training.methods import Setup
from ...training.run import Run

MAX_RUNS = 24  # each holds a copy of the model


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
