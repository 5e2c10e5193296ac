"""What a user should know about a plan, in sentences."""

import numpy as np

from ..errors import listed
from ..numerics.arrays import Ints
from .ranking import Ranking

NEARLY_EMPTY = 0.02  # a layer that keeps less than this share is warned about


def plan_warnings(ranking: Ranking, counts: Ints, *, nearly_empty: float = NEARLY_EMPTY) -> list[str]:
    kept = ranking.sizes - counts
    troubles = {
        "No weight is left in": kept == 0,
        f"Under {nearly_empty:.0%} of the weights are left in": (kept > 0) & (kept < nearly_empty * ranking.sizes),
        "NaN or infinite weights, which are pruned last, are in": np.array(ranking.nonfinite) > 0,
    }
    found = {text: [ranking.layers[row].name for row in np.flatnonzero(rows)] for text, rows in troubles.items()}
    found[ranking.score.if_missed] = ranking.missed
    return [f"{text} {listed(names, 3)}." for text, names in found.items() if names]
