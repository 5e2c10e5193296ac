"""A setup, run."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...precision import simulation
from ...precision.history import scale_text
from ...precision.simulation import Run
from ...precision.timeline import Timeline
from . import narration
from .protocol import Template
from .setup import Recorded, Setup


@dataclass(frozen=True, eq=False)
class Replay:
    setup: Setup
    run: Run
    others: dict[str, Run]
    timeline: Timeline
    templates: list[Template]
    template_of_row: np.ndarray
    # Kept for the next replay, so that adding a comparison does not train again what is on screen.
    runs: dict[Any, Run]

    @property
    def steps(self) -> np.ndarray:
        return self.timeline.table["step"].to_numpy()

    @property
    def format(self) -> str:
        return "the format" if isinstance(self.setup.scenario, Recorded) else self.setup.format

    def row_at(self, step: int) -> int:
        """A log has rows for only some steps. The last one before stands for the others."""
        return max(int(np.searchsorted(self.steps, step, "right")) - 1, 0)

    def headline(self, step: int) -> str:
        setup, row = self.setup, self.row_at(step)
        how = "" if isinstance(setup.scenario, Recorded) else f", {setup.scaler.rules} rules, {setup.format}"
        scale, overflows = scale_text(self.timeline.scale[row]), int(self.timeline.overflows[row])
        return f"{setup.scenario.name}{how}: scale {scale} after step {step:,}, overflows so far: {overflows:,}"

    def sentence(self, step: int) -> str:
        row = self.row_at(step)
        return narration.sentence(self.templates[self.template_of_row[row]], self.timeline, row, self.format)


def replay(setup: Setup, earlier: Replay | None = None) -> Replay:
    runs: dict[Any, Run] = {}

    def run(each: Setup) -> Run:
        if isinstance(each.scenario, Recorded):
            return Run(each.scenario.history)
        key = (each.scenario, json.dumps(each.scaler.state_dict()), each.options)
        runs[key] = (earlier and earlier.runs.get(key)) or simulation.run(each.scenario, each.scaler, each.options)
        return runs[key]

    main, others = run(setup), {label: run(variant) for label, variant in setup.variants().items()}
    timeline = Timeline(main.history)
    accumulate = 1 if isinstance(setup.scenario, Recorded) else setup.accumulate
    return Replay(setup, main, others, timeline, *narration.templates(timeline, accumulate), runs)
