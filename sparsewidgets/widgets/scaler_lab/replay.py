"""A setup, run."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...analysis.survey import Survey
from ...loss_scaling import simulation
from ...loss_scaling.diagnosis import Timeline
from ...loss_scaling.history import scale_text
from ...loss_scaling.scenarios import Scenario
from ...loss_scaling.simulation import ScalerRun
from . import narration
from .protocol import Template
from .setup import Setup
from .sources import Recorded, Unread, Watched


@dataclass(frozen=True, eq=False)
class Replay:
    setup: Setup
    run: ScalerRun
    others: dict[str, ScalerRun]
    timeline: Timeline
    templates: list[Template]
    template_of_row: np.ndarray
    # Kept for the next replay, so that adding a comparison does not train again what is on screen.
    runs: dict[Any, ScalerRun]

    @property
    def steps(self) -> np.ndarray:
        return self.timeline.table["step"].to_numpy()

    @property
    def is_simulated(self) -> bool:
        return isinstance(self.setup.scenario, Scenario)

    @property
    def format(self) -> str:
        return self.setup.format if self.is_simulated else "the format"

    def row_at(self, step: int) -> int:
        """A log has rows for only some steps. The last one before stands for the others."""
        return max(int(np.searchsorted(self.steps, step, "right")) - 1, 0)

    def headline(self, step: int) -> str:
        setup, row = self.setup, self.row_at(step)
        about = "about " if narration.is_estimated(self.timeline.table)[row] else ""
        if not self.timeline.shows_skips:
            return f"{setup.scenario.name}: {about}step {step:,}, with no loss scale"
        how = f", {setup.scaler.rules} rules, {setup.format}" if self.is_simulated else ""
        scale, overflows = scale_text(self.timeline.scale[row]), int(self.timeline.overflows[row])
        return f"{setup.scenario.name}{how}: scale {scale} after {about}step {step:,}, overflows so far: {overflows:,}"

    def sentence(self, step: int) -> str:
        row = self.row_at(step)
        return narration.sentence(self.templates[self.template_of_row[row]], self.timeline, row, self.format)


@dataclass(frozen=True, eq=False)
class Stepless:
    """A setup with nothing to step through: a model's layers, a loop that has not begun, or a refused log."""

    setup: Setup


def replay(setup: Setup, earlier: Replay | Stepless | None = None) -> Replay | Stepless:
    source, runs = setup.scenario, dict[Any, ScalerRun]()
    if isinstance(source, Survey | Unread) or (isinstance(source, Watched) and not source.watch.steps):
        return Stepless(setup)
    known = earlier.runs if isinstance(earlier, Replay) else {}

    def run(each: Setup) -> ScalerRun:
        if isinstance(source, Recorded | Watched):
            return ScalerRun(source.history)
        key = (source, json.dumps(each.scaler.state_dict()), each.options)
        runs[key] = known.get(key) or simulation.run(source, each.scaler, each.options)
        return runs[key]

    main, others = run(setup), {label: run(variant) for label, variant in setup.variants().items()}
    timeline = Timeline(main.history)
    accumulate = setup.accumulate if isinstance(source, Scenario) else 1
    return Replay(setup, main, others, timeline, *narration.templates(timeline, accumulate), runs)
