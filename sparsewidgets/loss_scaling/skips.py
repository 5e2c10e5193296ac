"""How many steps a history covers, and how many of them were skipped."""

import numpy as np
import pandas as pd

from .history import scale_before
from .scaler import WINDOW

# A growth, or a long wait, between two lines without steps is taken for so many clean steps.
LONG_STRETCH = 1000
_LONG_WAIT_SECONDS = 900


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
