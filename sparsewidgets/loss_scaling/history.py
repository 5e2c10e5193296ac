"""A history is a DataFrame with the column step, and a scale (after that step), a loss or a gradient norm."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..errors import Error

# Only a run that has just started has a scale from here up.
HIGHER_THAN_IN_USE = 2.0**24
# Each figure, and the column that tells one that was not finite from one that was not logged.
FLAGS = {"loss": "nan", "grad_norm": "nan_norm"}
# The column that says whether the latest validation loss, up to each row, was not finite.
NAN_VALIDATION = "nan_validation"


def from_scales(steps: ArrayLike, scales: ArrayLike, overflow: ArrayLike | None = None) -> pd.DataFrame:
    """The history behind a logged series of loss scales. Of a step that was logged twice, the later value counts.

    Without `overflow`, each halving counts as one skipped step. Skips that left the scale alone cannot be seen.
    A scale that is NaN was not logged at that step, and the next one that was stands for the steps in between.
    """
    columns = {"step": steps, "scale": scales} | ({} if overflow is None else {"overflow": overflow})
    if len({np.shape(column) for column in columns.values()}) > 1 or np.ndim(steps) != 1:
        raise Error(f"{', '.join(columns)} must be flat sequences of one length.")
    table = _ordered(pd.DataFrame({name: np.asarray(column) for name, column in columns.items()}))
    step, scale = table["step"].to_numpy(), table["scale"].to_numpy()
    known = ~np.isnan(scale) | np.isnan(scale).all()
    span, skipped = np.ones_like(step), np.zeros_like(step)
    span[known] = np.diff(step[known], prepend=step[known][0] - 1)
    skipped[known] = np.minimum(halvings(scale[known]), span[known])
    if overflow is not None:
        flagged = _flags(table, "overflow")
        skipped = np.where(span == 1, flagged, np.maximum(skipped, flagged))
    return pd.DataFrame({"step": step, "overflow": skipped > 0, "scale": scale, "skipped": skipped, "span": span})


def halvings(scales: np.ndarray) -> np.ndarray:
    """How often each scale is halved since the one before. Any smaller fall counts once."""
    with np.errstate(all="ignore"):
        fall = np.nan_to_num(np.log2(np.r_[scales[0], scales[:-1]] / scales), posinf=1)
    return np.where(fall > 0, np.maximum(fall.round(), 1), 0).astype(np.int64)


def joined(parts: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Several histories as one, told apart by the column `series`. A single one needs no such column."""
    if len(parts) == 1:
        return next(iter(parts.values()))
    whole = pd.concat([part.assign(series=name) for name, part in parts.items()], ignore_index=True)
    flags = [name for name in (*FLAGS.values(), NAN_VALIDATION) if name in whole]
    whole[flags] = whole[flags].astype(float).fillna(0).astype(bool)
    return whole


def series_of(history: Any) -> dict[str, pd.DataFrame]:
    """The histories that `joined` put together. A plain one has the name ""."""
    if not isinstance(history, pd.DataFrame) or "series" not in history or not len(history):
        return {"": history}
    parts = history.groupby("series", sort=False, dropna=False, observed=True)
    return {str(name): part.drop(columns="series") for name, part in parts}


def checked_history(history: Any) -> pd.DataFrame:
    """A copy in step order, with plain types, and with `scale`, `skipped`, `span` and the flags filled in."""
    if not isinstance(history, pd.DataFrame):
        raise Error(
            f"Expected a history, not a {type(history).__name__}: a DataFrame from sw.simulate, sw.read_scaler_log or "
            "MixedPrecision.history, or your own with the columns step, overflow and scale."
        )
    if "step" not in history and history.index.name == "step":
        history = history.reset_index()
    figures = [name for name in FLAGS if name in history]
    if missing := [name for name in ("step", "scale") if name not in history and (name == "step" or not figures)]:
        raise Error(f"The history has no column {missing[0]!r}. It needs step, and scale, loss or grad_norm.")
    if "scale" not in history:
        # A trainer logs its evaluation as a second row for the same step.
        history = history.groupby("step", as_index=False, dropna=False).last().assign(scale=np.nan)
    table = _ordered(history)
    if "overflow" not in table:
        table = table.assign(**from_scales(table["step"], table["scale"]))
    table["overflow"] = _flags(table, "overflow")
    table["collapsed"] = _flags(table, "collapsed") if "collapsed" in table else False
    table["skipped"] = _counts(table, "skipped") if "skipped" in table else table["overflow"].astype(np.int64)
    table["span"] = np.maximum(_counts(table, "span"), 1) if "span" in table else 1
    for name in {"scale_before", "lost", "seconds", *figures} & set(table):
        table[name] = _numbers(table, name)
    for name, flag in FLAGS.items():
        if flag in table:
            table[flag] = _flags(table, flag)
        elif name in table:
            table[flag] = _not_finite(table[name].to_numpy())
    if NAN_VALIDATION in table:
        table[NAN_VALIDATION] = _flags(table, NAN_VALIDATION)
    return table


def tells_of_scale(history: pd.DataFrame) -> np.ndarray:
    """The rows of a checked history, but those with only a loss or a norm where the scale was logged less often."""
    known = history["scale"].notna()
    if "step_source" in history or not known.any():
        return np.ones(len(history), bool)
    return np.asarray(known | history["overflow"] | history["collapsed"])


def scale_before(history: pd.DataFrame) -> np.ndarray:
    """The scale that each row's step ran with: as recorded, or else what the row before left."""
    after = history["scale"].to_numpy()
    left = np.r_[after[:1], after[:-1]]
    recorded = history["scale_before"].to_numpy() if "scale_before" in history else left
    return np.where(np.isnan(recorded), left, recorded)


def given(history: pd.DataFrame, name: str) -> np.ndarray:
    """The rows of a checked history that have a loss or a gradient norm, finite or not."""
    return np.asarray(history[name].notna() | history[FLAGS[name]])


def scale_text(scale: float) -> str:
    if np.isnan(scale):
        return "unknown"
    return f"{scale:,.0f}" if scale < 1e15 and float(scale).is_integer() else f"{scale:,.6g}"


def _not_finite(values: np.ndarray) -> np.ndarray:
    """In a table, NaN may also be a figure that was not logged. It counts once it outlasts every earlier gap."""
    missing, rows = np.isnan(values), np.arange(len(values))
    run = rows - np.maximum.accumulate(np.where(missing, -1, rows))
    usual_gap = np.maximum.accumulate(np.where(missing, 0, np.r_[0, run[:-1]]))
    never_given = missing.all()
    return np.asarray(np.isinf(values) | ((run > usual_gap) & ((run <= rows) | never_given)))


def _ordered(table: pd.DataFrame) -> pd.DataFrame:
    if not len(table):
        raise Error("The history has no rows.")
    table = table.assign(step=_counts(table, "step"), scale=_numbers(table, "scale"))
    if (table["scale"] < 0).any():
        raise Error("A loss scale cannot be negative. Is this the right column?")
    if (np.diff(table["step"]) <= 0).any():
        table = table.drop_duplicates("step", keep="last").sort_values("step")
    return table.reset_index(drop=True)


def _numbers(table: pd.DataFrame, name: str) -> np.ndarray:
    try:
        return table[name].to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise Error(f"The column {name!r} must hold numbers: {error}.") from None


def _counts(table: pd.DataFrame, name: str) -> np.ndarray:
    values = _numbers(table, name)
    if not ((values >= 0) & (values <= 2**53) & (values == np.floor(values))).all():
        raise Error(f"The column {name!r} must hold whole numbers, 0 or more.")
    return values.astype(np.int64)


def _flags(table: pd.DataFrame, name: str) -> np.ndarray:
    values = _numbers(table, name)
    if not np.isin(values, (0, 1)).all():
        raise Error(f"The column {name!r} must hold True and False, or 1 and 0.")
    return values.astype(bool)
