"""The warning that there is too little calibration, with the amount to bring."""

import math
from collections.abc import Mapping

from ...errors import listed
from ...model.model import Model
from .fitting import NOTHING_ASIDE, Outcome

_ROWS_PER_WEIGHT = 2  # for each weight that one output keeps
_TOLERATED = 0.1  # of the weights. A classifier's head gets one row per example, and matters little


def shortage(model: Model, outcomes: Mapping[str, Outcome], kept: Mapping[str, int], samples: int) -> list[str]:
    factors = {}
    for name, outcome in outcomes.items():
        if outcome.rows or outcome.reason == NOTHING_ASIDE:
            wanted = max(2, _ROWS_PER_WEIGHT * kept[name] / model.layers[name].layout.outputs)
            factors[name] = wanted / max(1, outcome.rows)
    short = sorted((name for name in factors if factors[name] > 1), key=factors.__getitem__, reverse=True)
    spare = _TOLERATED * sum(model.layers[name].size for name in factors)
    for name in short:
        if (spare := spare - model.layers[name].size) < 0:
            return [
                f"There is too little calibration to repair {listed(short, 2)} well. Bring about "
                f"{math.ceil(samples * factors[name]):,} examples of this size, in place of {samples:,}. "
                "With sw.Examples, limit= says how many are used."
            ]
    return []
