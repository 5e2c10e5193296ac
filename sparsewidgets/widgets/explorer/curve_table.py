"""The chart's curves as a DataFrame."""

import math
from typing import TYPE_CHECKING

from ...plans.plan import Plan
from .measuring.quality import Quality
from .payloads import costs

if TYPE_CHECKING:
    import pandas as pd


def curve_table(quality: Quality, plan: Plan) -> "pd.DataFrame":
    """The present curve comes first, and stands once even if it is kept too."""
    import pandas as pd

    kept, present = list(quality.kept), quality.curve(plan).key
    curves = [quality.curve(plan), *(each for each in kept if each.key != present)]
    kept_keys = [each.key for each in kept]
    rows = [
        (named["label"], curve.key in kept_keys, repaired, at, value, getattr(value, "error", math.nan))
        for curve, named in zip(curves, costs.kept(curves), strict=True)
        for repaired, points in ((curve.drawn.repair, curve.points), (True, curve.repaired_points))
        for at, value in sorted(points.items())
    ]
    table, metric = (
        pd.DataFrame(rows, columns=["recipe", "kept", "repaired", "sparsity", "metric", "error"]),
        costs.metric(quality),
    )
    table.attrs = {"metric": metric["label"], "is_share": metric["percent"], "measured": metric["measured"]}
    return table
