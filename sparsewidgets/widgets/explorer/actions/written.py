"""The exports and reports that clicks have written. Each names its model, since the controls may have moved on."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from .... import turns
from ....plans.plan import Plan, candidate_of
from ....plans.results import label
from ...common.messages import finite
from ...common.wording import on_screen
from .. import protocol
from ..measuring.quality import Quality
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
        format: str,
        quality: Quality,
        warnings: Sequence[str] = (),
    ) -> None:
        recipe, step = candidate_of(plan, format).as_reached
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


def _figures(plan: Plan, format: str, quality: Quality) -> protocol.WrittenQuality | None:
    value, dense = candidate_of(plan, format).record.metric, quality.results.dense
    if value is None:
        return None
    return {
        "metric": costs.metric(quality),
        "value": finite(value),
        "error": finite(getattr(value, "error", math.nan)),
        "change": finite(getattr(value, "change", math.nan)),
        "changeError": finite(getattr(value, "change_error", math.nan)),
        "dense": finite(getattr(value, "dense", dense.metric if dense else math.nan)),
    }
