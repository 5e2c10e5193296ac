"""A logged loss scale as a scaler history."""

import re

import numpy as np
import pandas as pd

from ..numerics.arrays import Floats
from ..precision.history import from_scales
from .folder import LogFolder

_TAG = re.compile(r"(loss|grad|amp|scaler|fp16)[-_ ./]?scal(e|ing|er)(?![a-z])|(^|/)scaler?$", re.IGNORECASE)
_COUNTS = ("skipped", "span", "applied", "collapsed", "nan")
_MEASURES = ("scale_before", "grad_norm", "lost")


def looks_like_one(tag: str) -> bool:
    return bool(_TAG.search(tag)) and not re.search(r"overflow|skip|growth|window", tag.rpartition("/")[2], re.I)


def moves_like_one(tag: str, values: Floats) -> bool:
    """Whether a curve is drawn in powers of two, unsmoothed: an average would hide a loss scale's exact jumps."""
    return looks_like_one(tag) and bool((np.frexp(values)[0] == 0.5).all())


def history(folder: LogFolder, run: str, tag: str) -> pd.DataFrame:
    """The scale as a history, with the other columns of one where they were logged beside it."""

    def logged(name: str) -> "pd.Series[float]":
        series = folder.series(run, "scalars", name)
        values = pd.Series(series.values, series.steps)
        return values[~values.index.duplicated(keep="last")].sort_index()

    scales, group = logged(tag), tag[: tag.rfind("/") + 1]
    beside = {name: logged(group + name).reindex(scales.index) for name in ("overflow", *_COUNTS, *_MEASURES)}
    flags = beside["overflow"].to_numpy()
    table = from_scales(scales.index, scales.to_numpy(), flags if np.isin(flags, (0, 1)).all() else None)
    # Another tool may mean something else by these names.
    if tag.endswith("precision/loss_scale"):
        whole = [name for name in _COUNTS if beside[name].notna().all()]
        for name in whole + [name for name in _MEASURES if beside[name].notna().any()]:
            table[name] = beside[name].to_numpy()
    return table
