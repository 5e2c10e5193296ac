"""The half of the lab that trains in the background, and keeps the browser up to date."""

import threading
import time
from typing import Any

from ... import progress
from ...errors import Error
from ...training.methods import Setup
from ...training.run import Run
from ..common.base import Checked, output
from ..common.run_export import RunExport
from . import payloads
from .bench import Bench

LANE = "train"
_SHOW_EVERY_SECONDS = 0.2


class Worker(RunExport):
    layer = Checked(help="The name of the layer whose mask is shown.").tag(sync=True)

    _runs = output()
    _film = output()

    _bench: Bench | None = None
    # What the controls say. Unlike the traits, it is never half changed or unchecked when another thread reads it.
    _setup: Setup

    def __init__(self, **traits: Any) -> None:
        self._show_lock = threading.RLock()
        self._curves: dict[Run, tuple[int, dict[str, Any]]] = {}
        self._filmed: tuple[object, ...] = ()
        super().__init__(**traits)

    def _choose(self, setup: Setup) -> None:
        """Set the controls."""
        raise NotImplementedError

    def _open_bench(self) -> Bench:
        if self._bench is None:
            raise Error("This TrainingLab is closed. Make a new one.")
        return self._bench

    def _work_off_queue(self) -> None:
        bench = self._open_bench()
        self._publish(_error=None)
        self._show()
        self._in_background(LANE, lambda: self._work(bench))

    def _work(self, bench: Bench) -> None:
        previous = None
        try:
            while run := bench.next_up():
                # The view moves on with the queue, unless the user is looking at something else.
                if previous not in (None, run) and previous is bench.find(self._setup):
                    self._choose(run.setup)
                self._work_on(bench, previous := run)
        except progress.Cancelled:
            bench.pause()
        finally:
            self._show()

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
                    self._show()
                    shown_at = time.monotonic()
                progress.check()
                run.advance()
        except _Displaced:
            pass
        except Error as error:
            self._show_error(error)

    def _show(self) -> None:
        with self._show_lock:
            if (bench := self._bench) is None:
                return
            runs, chosen = bench.runs, bench.find(self._setup)
            self._curves = {run: self._curves_of(run) for run in runs}
            listed = [
                {"name": run.name, "colour": number, "state": bench.state(run), "chosen": run is chosen}
                | {"steps": run.setup.steps, "notes": [run.error] if run.error else run.warnings}
                | self._curves[run][1]
                for run, number in runs.items()
            ]
            outputs: dict[str, Any] = {"_runs": listed}
            frames = chosen.film.frames if chosen and chosen.film else ()
            filmed = (chosen, self.layer, frames and frames[-1].step)
            if filmed != self._filmed:
                self._filmed, outputs["_film"] = filmed, chosen and payloads.film(chosen, self.layer)
            self._publish(**outputs)

    def _curves_of(self, run: Run) -> tuple[int, dict[str, Any]]:
        known, rows = self._curves.get(run), run.recorded
        return known if known and known[0] == rows else (rows, payloads.curves(run))


class _Displaced(progress.Cancelled):
    """The run was paused or reset while it was being set up."""
