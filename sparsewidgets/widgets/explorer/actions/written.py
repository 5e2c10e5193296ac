"""The exports and reports that clicks have written. Each names its model, since the controls may have moved on."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from .... import turns
from ....plans.plan import Plan
from ....search.results import Format, label
from ...common.messages import finite
from ...common.wording import on_screen
from .. import protocol
from ..measuring.quality import Quality
from ..measuring.result_log import as_reached
from ..payloads import costs

_MAX_SHOWN = 5


class WrittenLog:
    def __init__(self, publish: Callable[[protocol.Outputs], None]) -> None:
        self._publish, self._lock = publish, turns.Lock()
        self._written: list[protocol.Written] = []

    def add(
        self,
        kind: Literal["export", "report"],
        path: Path,
        plan: Plan,
        format: Format,
        quality: Quality,
        warnings: Sequence[str] = (),
    ) -> None:
        recipe, step = as_reached(plan)
        written = protocol.Written(
            kind=kind,
            path=str(path),
            model=plan.ranking.model.name,
            label=label(recipe, format, step, in_full=True) or "dense",
            quality=_figures(plan, format, quality),
            warnings=[*map(on_screen, warnings)],
            at=time.time(),
        )
        with self._lock:
            self._written = [*self._written, written][-_MAX_SHOWN:]
            self._publish({"_written": self._written})


def _figures(plan: Plan, format: Format, quality: Quality) -> protocol.WrittenQuality | None:
    entry, dense = quality.log.entry(plan.recipe, plan.step, onnx=format == "onnx"), quality.log.dense
    if entry is None or entry.is_partial:
        return None
    value = entry.result.metric
    return {
        "metric": costs.metric(quality),
        "value": finite(value),
        "error": finite(getattr(value, "error", math.nan)),
        "dense": finite(getattr(value, "dense", dense.metric if dense else math.nan)),
    }
