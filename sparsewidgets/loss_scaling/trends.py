"""Where the skipped steps, the loss and the gradient norm are heading, after each row of a history."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .history import FLAGS, scale_before
from .scaler import WINDOW

# From so many values on, so many of the latest are smoothed. A spike that is shorter than that is no trend.
_WINDOWS = {0: 2, 8: 5, 24: 12}
_LATELY = 10
# The lengths of the tails in which a surge is looked for, and how many of the latest values must be up. The fewer those
# are, the higher they must be: by a margin in octaves, and by a multiple of the noise.
_TAILS = (
    ((6, 8), 3, 1, 6),
    ((10, 12, 16, 24), 5, 0, 4),
    ([each << power for power in range(4, 24) for each in (2, 3)], 12, 0, 2),
)
# In octaves.
LOSS_FALL = 0.1
# A growth, or a long wait, between two lines without steps is taken for so many clean steps.
LONG_STRETCH = 1000
_LONG_WAIT_SECONDS = 900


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
    #: The latest value, the latest above 0, and a level that all of the latest have reached.
    latest: np.ndarray
    latest_positive: np.ndarray
    level: np.ndarray
    #: How far the latest stretch is above the lowest, and below the first.
    rise: np.ndarray
    fall: np.ndarray
    #: How far the latest value is above the stretch before it.
    jump: np.ndarray
    #: The slope of the last 100 values, in standard errors.
    drift: np.ndarray
    #: The row of the last value that was finite.
    last_finite: np.ndarray


def trend_of(table: pd.DataFrame, name: str) -> Trend:
    values, positive = _positive(table, name)
    broken = np.broadcast_to(np.asarray(table.get(FLAGS[name], False)), len(table))
    finite = np.isfinite(values) & ~broken
    given = broken | finite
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
        lately=filled(pd.Series(broken[given]).rolling(_LATELY, min_periods=1).sum().to_numpy(), given),
        first_zeros=zeros * (np.maximum.accumulate(zeros * positive) == 0),
        latest=filled(values[given], given),
        latest_positive=filled(values[positive], positive),
        level=filled(np.exp2(level), positive),
        rise=filled(np.fmax(smooth, octaves.rolling(3).min().to_numpy()) - lowest - 1.5 * noise, positive),
        fall=filled(first - smooth - noise, positive),
        jump=filled(octaves.to_numpy() - np.r_[np.nan, smooth][:-1] - 2 * noise, positive),
        drift=filled(np.asarray(recent.corr(pd.Series(range(len(octaves)))) * np.sqrt(recent.count())), positive),
        last_finite=np.maximum.accumulate(np.arange(len(table)) * finite),
    )


def surge_of(table: pd.DataFrame, name: str, *, floor: float = 0, creep: float = 0, least: int = 0) -> np.ndarray:
    """Measure for each row by how many octaves all of the latest values top the lowest stretch, beyond the noise.

    It is the most that any tail of the series shows, and each tail is judged by its own values alone. So a longer log
    never shows less than a part of it. `floor` is added to each value, and a tail in which the loss fell counts for
    `creep` octaves less. At least `least` values must be up.
    """
    values, positive = _positive(table, name)
    octaves = pd.Series(np.log2(values[positive] + floor))
    # Only falls count as noise, since a climb would otherwise hide itself.
    falls = np.cumsum(np.fmax(-octaves.diff().to_numpy(), 0))
    losses, has_loss = _positive(table, "loss")
    loss = pd.Series(filled(np.log2(losses[has_loss]), has_loss)[positive])
    most = np.full(len(octaves), np.nan)
    for lengths, window, margin, doubt in _TAILS:
        if window < least or lengths[0] > len(octaves):
            continue
        level, medians = octaves.rolling(window).min().to_numpy(), octaves.rolling(window).median()
        smooth_loss = loss.rolling(window).mean().to_numpy()
        for length in (each for each in lengths if each <= len(octaves)):
            # Each array has a value for each tail, from the one that ends at `end`.
            end = length - 1
            lowest = medians.rolling(length - window + 1).min().to_numpy()[end:]
            noise = (falls[end:] - falls[:-end]) / end
            has_learnt = smooth_loss[window - 1 : window - length] - smooth_loss[end:] >= LOSS_FALL
            most[end:] = np.fmax(most[end:], level[end:] - lowest - doubt * noise - margin - creep * has_learnt)
    return filled(most, positive)


def _positive(table: pd.DataFrame, name: str) -> tuple[np.ndarray, np.ndarray]:
    values = table[name].to_numpy() if name in table else np.full(len(table), np.nan)
    return values, np.isfinite(values) & (values > 0) & ~np.asarray(table.get(FLAGS[name], False))


def filled(values: np.ndarray, rows: np.ndarray, first: float = np.nan) -> np.ndarray:
    """Fill `values` forward from the `rows` that they belong to. Earlier rows get `first`."""
    return np.asarray(np.r_[first, values][np.cumsum(rows)])


class Skips:
    """Each array has a value for each row of a checked history. Steps between rows count as clean."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        self.scale, self.before = table["scale"].to_numpy(), scale_before(table)
        step, overflow, span = (table[name].to_numpy() for name in ("step", "overflow", "span"))
        logged, counted = (
            np.broadcast_to(table.get("step_source") == each, len(step)) for each in ("logged", "counted")
        )
        self.is_log = "step_source" in table
        #: Whether the steps are real ones, and not just the order of the lines.
        self.numbered = not counted.all()
        #: Whether it tells of skips at all. Losses and norms alone do not.
        self.shows_skips = bool(overflow.any() or not np.isnan(self.scale).all() or table.attrs.get("counts_skips"))
        previous = np.r_[self.before[:1], self.scale[:-1]]
        is_next = np.diff(step, prepend=-1) == 1
        in_a_row = logged & is_next & overflow & np.r_[False, overflow[:-1]]
        self.grew = ((self.before > previous) & ~in_a_row) | (self.scale > self.before)
        # Where a log names only the new scale, an overflow that leaves it as it was must have followed a growth.
        unsaid = table["scale_before"].isna().to_numpy() if "scale_before" in table else False
        self.grew[1:] |= (
            (span == 1)
            & self.is_log
            & ~(logged & is_next)
            & unsaid
            & overflow
            & (self.scale == previous)
            & (self.scale > 1)
        )[1:]
        # Two lines that name their step show how often the log does, so no long stretch can hide after them.
        unplaced = self.is_log & ~logged & (span == 1) & is_next & (logged.sum() < 2)
        unseen = LONG_STRETCH * np.cumsum(unplaced & (self.grew | _waited_long(table)))
        #: The step, with the stretches that the log does not count.
        self.clock = clock = step + unseen
        self.span = np.minimum(span, np.diff(clock, prepend=-np.inf))
        self.skipped = np.minimum(table["skipped"].to_numpy(), self.span)
        # A list of overflows says nothing of the clean steps before its first, so it counts from step 0.
        from_zero = self.span[0] == 1 and (overflow.all() or (np.diff(clock) > self.span[1:]).any())
        self.elapsed = clock + 1 if from_zero else clock - clock[0] + self.span[0]

        self.overflows = np.cumsum(self.skipped)
        applied = self.elapsed - unseen - self.overflows
        self.applied = np.cumsum(table["applied"].to_numpy(bool)) if "applied" in table else applied
        self.changes = np.cumsum(_differ(self.scale, self.before).astype(int) + _differ(self.before, previous))
        times = np.column_stack([clock - self.span, clock]).ravel()
        totals = np.column_stack([self.overflows - self.skipped, self.overflows]).ravel()
        #: The skips among the last 100 steps, and their share.
        self.recent = self.overflows - np.interp(clock - WINDOW, times, totals)
        self.rate = self.recent / np.minimum(self.elapsed, WINDOW)


def _waited_long(table: pd.DataFrame) -> np.ndarray:
    """A quarter of an hour, or 100 times as long as the quickest step so far."""
    if "seconds" not in table:
        return np.zeros(len(table), bool)
    waits = table["seconds"].dropna().diff()
    is_long = waits >= np.minimum(WINDOW * waits.cummin().clip(lower=1), _LONG_WAIT_SECONDS)
    return np.asarray(is_long.reindex(table.index, fill_value=False), bool)


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray((first < second) | (first > second))
