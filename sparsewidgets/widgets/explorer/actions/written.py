"""The exports that clicks have written. Each names its model, since the controls may have moved on."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from .... import turns
from ....plans.candidate import Candidate
from ....plans.results import label
from ....targets.model_card import WORSE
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
        kind: Literal["export", "trained"],
        path: Path,
        candidate: Candidate,
        quality: Quality,
        warnings: Sequence[str] = (),
    ) -> None:
        (recipe, step), result = candidate.as_reached, quality.results.result(candidate.record)
        own = result.label if result and result.trained else label(recipe, candidate.target.name, step, in_full=True)
        written = protocol.Written(
            kind=kind,
            path=str(path),
            model=quality.calibration.model.name,
            label=own or "dense",
            quality=_figures(candidate, quality),
            # The line above the warnings has the figures already.
            warnings=[f"{WORSE}." if each.startswith(WORSE) else on_screen(each) for each in warnings],
            at=time.time(),
        )
        with self._lock:
            self._written = [*self._written, written][-_MAX_SHOWN:]
            self._publish({"_written": self._written})


def _figures(candidate: Candidate, quality: Quality) -> protocol.WrittenQuality | None:
    value, dense = candidate.record.metric, quality.results.dense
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
