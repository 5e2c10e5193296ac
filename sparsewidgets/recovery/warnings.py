"""What a user should know about a repair, in sentences."""

import math
from collections.abc import Mapping

from ..errors import listed
from ..model.model import Model
from .fitting import NOTHING_ASIDE, NOTHING_PRUNED, Outcome

_ROWS_PER_WEIGHT = 2  # for each weight that one output keeps
_MAX_FACTOR = 4 / 3  # a smaller shortfall is not worth a warning
_MAX_SHARE_LEFT = 0.25
_TOLERATED = 0.1  # of the weights. A classifier's head gets one row per example, and matters little


def repair_warnings(model: Model, outcomes: Mapping[str, Outcome], kept: Mapping[str, int], samples: int) -> list[str]:
    return _shortage(model, outcomes, kept, samples) + _left_as_masked(model, outcomes)


def _left_as_masked(model: Model, outcomes: Mapping[str, Outcome]) -> list[str]:
    sizes = {name: model.layers[name].size for name, outcome in outcomes.items() if outcome.reason != NOTHING_PRUNED}
    left = sorted((name for name in sizes if outcomes[name].reason), key=sizes.__getitem__, reverse=True)
    share = sum(map(sizes.__getitem__, left)) / (sum(sizes.values()) or 1)
    if share <= _MAX_SHARE_LEFT:
        return []
    return [
        f"Layers with {share:.0%} of the weights stay as masked or rounded, without repair. "
        f"The largest is {left[0]!r}: {outcomes[left[0]].reason}."
    ]


def _shortage(model: Model, outcomes: Mapping[str, Outcome], kept: Mapping[str, int], samples: int) -> list[str]:
    """It names the amount of calibration that is enough for nearly all weights."""
    factors = {}
    for name, outcome in outcomes.items():
        if outcome.rows or outcome.reason == NOTHING_ASIDE:
            wanted = max(2, _ROWS_PER_WEIGHT * kept[name] / model.layers[name].layout.outputs)
            factors[name] = wanted / max(1, outcome.rows)
    short = sorted((name for name in factors if factors[name] > _MAX_FACTOR), key=factors.__getitem__, reverse=True)
    spare = _TOLERATED * sum(model.layers[name].size for name in factors)
    for name in short:
        if (spare := spare - model.layers[name].size) < 0:
            return [
                f"There is too little calibration to repair {listed(short, 2)} well. Bring about "
                f"{math.ceil(samples * factors[name]):,} examples of this size, in place of {samples:,}. "
                "With sw.Examples, limit= says how many are used."
            ]
    return []
