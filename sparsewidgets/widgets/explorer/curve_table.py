"""The chart's curves as a DataFrame."""

import math
from typing import TYPE_CHECKING

from ...plans.plan import Plan
from ...plans.results import curve_key
from .measuring.quality import Quality
from .payloads import costs

if TYPE_CHECKING:
    import pandas as pd


def curve_table(quality: Quality, plan: Plan) -> "pd.DataFrame":
    """The present curve comes first, and stands once even if it is kept too."""
    import pandas as pd

    kept, present = list(quality.kept), curve_key(plan.recipe)
    curves = [quality.curve(plan), *(each for each in kept if curve_key(each.recipe) != present)]
    kept_keys = [curve_key(each.recipe) for each in kept]
    rows = [
        (named["label"], curve_key(curve.recipe) in kept_keys, repaired, at, value, getattr(value, "error", math.nan))
        for curve, named in zip(curves, costs.kept(curves), strict=True)
        for repaired, points in ((False, curve.points), (True, curve.repaired_points))
        for at, value in sorted(points.items())
    ]
    table, metric = (
        pd.DataFrame(rows, columns=["recipe", "kept", "repaired", "sparsity", "metric", "error"]),
        costs.metric(quality),
    )
    table.attrs = {"metric": metric["label"], "is_share": metric["percent"], "measured": metric["measured"]}
    return table
