"""Where a loss or a gradient norm is heading, after each row of a history."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .history import FLAGS
from .scaler import WINDOW

# From so many values on, so many of the latest are smoothed. A spike that is shorter than that is no trend.
_WINDOWS = {0: 2, 8: 5, 24: 12}
_LATELY = 10


@dataclass(frozen=True)
class Trend:
    """Each array has a value for each row. Rises and falls are in octaves, beyond the noise of the series."""

    #: How many values have been logged, and how many of those were not finite: in all, in a row, and of the last ten.
    count: np.ndarray
    broken: np.ndarray
    streak: np.ndarray
    lately: np.ndarray
    #: How many values in a row have been exactly 0, if no earlier one was.
    first_zeros: np.ndarray
    #: The latest value, and a level that all of the latest have reached.
    latest: np.ndarray
    level: np.ndarray
    #: How far that level is above the lowest stretch, and how far the latest stretch is above it and below the first.
    surge: np.ndarray
    rise: np.ndarray
    fall: np.ndarray
    #: How far the latest value is above the stretch before it.
    jump: np.ndarray
    #: The slope of the last 100 values, in standard errors.
    drift: np.ndarray
    #: The row of the last value that was finite.
    last_finite: np.ndarray


def trend_of(table: pd.DataFrame, name: str) -> Trend:
    values = table[name].to_numpy() if name in table else np.full(len(table), np.nan)
    broken = np.broadcast_to(np.asarray(table.get(FLAGS[name], False)), len(table))
    finite = np.isfinite(values) & ~broken
    given, positive = broken | finite, finite & (values > 0)
    total = np.cumsum(broken)
    zeros = np.cumsum(finite & (values == 0))
    octaves = pd.Series(np.log2(values[positive]))
    noise = octaves.diff().abs().expanding().median().fillna(0).to_numpy()
    smooth, level, lowest, first = np.zeros((4, len(octaves)))
    for start, window in _WINDOWS.items():
        medians = octaves.rolling(window).median()
        smooth[start:], level[start:] = medians[start:], octaves.rolling(window, 1).min()[start:]
        lowest[start:], first[start:] = medians.cummin()[start:], octaves[:window].median()
    recent = octaves.rolling(WINDOW, min_periods=3)
    return Trend(
        count=np.cumsum(given),
        broken=total,
        streak=total - np.maximum.accumulate(total * finite),
        lately=_held(pd.Series(broken[given]).rolling(_LATELY, min_periods=1).sum().to_numpy(), given),
        first_zeros=zeros * (np.maximum.accumulate(zeros * positive) == 0),
        latest=_held(values[given], given),
        level=_held(np.exp2(level), positive),
        surge=_held(level - lowest - noise, positive),
        rise=_held(np.fmax(smooth, octaves.rolling(3).min().to_numpy()) - lowest - 1.5 * noise, positive),
        fall=_held(first - smooth - noise, positive),
        jump=_held(octaves.to_numpy() - np.r_[np.nan, smooth][:-1] - 2 * noise, positive),
        drift=_held(np.asarray(recent.corr(pd.Series(range(len(octaves)))) * np.sqrt(recent.count())), positive),
        last_finite=np.maximum.accumulate(np.arange(len(table)) * finite),
    )


def _held(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each of `values` lasts from its own row to the next. Before the first, and where one is unknown, it is NaN."""
    return np.asarray(np.r_[np.nan, values][np.cumsum(rows)])
