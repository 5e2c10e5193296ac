"""`sw.diagnose`: is this a healthy warm-up, or a dying run?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .findings import FINDINGS
from .history import checked_history, scale_before, scale_text
from .scaler import STABLE_UNDER, WINDOW
from .statistics import ScalerStatistics

_WARM_UP_CLEAN_STEPS = 5
_WARM_UP_SKIPS = 64
_THRASHING_SKIPS = 4
_SLIDE = 2.0**8
_SUNK_FALL = 2.0**10
_SUNK_STREAK = 8
_SUNK_SCALE = 1e-4
_NAN_STREAK = 3
_STUCK_STREAK = 20
_UNDERFLOW_SHARE = 0.1
_UNDERFLOW_ROWS = 10


@dataclass(frozen=True)
class Verdict:
    """What `sw.diagnose` returns. It prints as a few sentences.

    Attributes:
        kind: "warm-up", "healthy", "thrashing", "silent underflow" or "collapse".
        text: What the history shows.
        advice: What to try.
        statistics: The figures at the end of the history.

    Example:
        >>> verdict = sw.diagnose(sw.simulate("healthy"))
        >>> verdict.kind, verdict.is_stable
        ('healthy', True)
    """

    kind: str
    text: str
    advice: str
    statistics: ScalerStatistics

    @property
    def is_stable(self) -> bool | None:
        """Whether under 10% of the last 100 steps overflowed. None for a log without step numbers."""
        return self.statistics.is_stable

    def __str__(self) -> str:
        return f"{self.kind.capitalize()}. {self.text} {self.advice}"

    __repr__ = __str__


def diagnose(history: pd.DataFrame) -> Verdict:
    """Judge the state of a run at the end of its loss scaler's history.

    Args:
        history: A DataFrame with the columns `step`, `overflow` and `scale`, as from `sw.simulate`,
            `sw.read_scaler_log` or `MixedPrecision.history`. Without `overflow`, each halving counts as one.

    Returns:
        A `Verdict`: the kind of run, what shows that, and what to try.

    Example:
        >>> sw.diagnose(sw.simulate("nan")).kind
        'collapse'
    """
    return Timeline(history).verdict()


class Timeline:
    """For each row of a history, the figures and the finding up to there. Steps between rows count as clean."""

    def __init__(self, history: pd.DataFrame) -> None:
        self.table = table = _with_quiet_end(checked_history(history))
        self.scale, self.before = table["scale"].to_numpy(), scale_before(table)
        step = table["step"].to_numpy()
        counted, estimated = (np.asarray(table.get("step_source") == source) for source in ("counted", "estimated"))
        #: Whether the steps are real ones, and not just the order of the events.
        self.numbered = not counted.all()
        previous = np.r_[self.before[:1], self.scale[:-1]]
        self._grew = (self.before > previous) | (self.scale > self.before)
        # Where a log names only the new scale, an overflow that leaves it as it was must have followed a growth.
        unsaid = table["scale_before"].isna().to_numpy() if "scale_before" in table else False
        unplaced = counted | (estimated & (np.diff(step, prepend=-1) == 1) & (table["span"].to_numpy() == 1))
        self._grew[1:] |= (
            unplaced & unsaid & table["overflow"].to_numpy() & (self.scale == previous) & (self.scale > 1)
        )[1:]
        # Between unnumbered events, only a growth shows that time has passed.
        unseen = WINDOW * np.cumsum(unplaced & self._grew)
        clock = step + unseen
        self._span = np.minimum(table["span"].to_numpy(), np.diff(clock, prepend=-np.inf))
        self._here = np.minimum(table["skipped"].to_numpy(), self._span)
        # A list of overflows says nothing of the clean steps before its first, so it counts from step 0.
        from_zero = self._span[0] == 1 and (table["overflow"].all() or (np.diff(clock) > self._span[1:]).any())
        self._elapsed = clock + 1 if from_zero else clock - clock[0] + self._span[0]

        self.overflows = np.cumsum(self._here)
        self.applied = (
            np.cumsum(table["applied"].to_numpy(bool))
            if "applied" in table
            else self._elapsed - unseen - self.overflows
        )
        self.changes = np.cumsum(_differ(self.scale, self.before).astype(int) + _differ(self.before, previous))
        times = np.column_stack([clock - self._span, clock]).ravel()
        totals = np.column_stack([self.overflows - self._here, self.overflows]).ravel()
        self._recent = self.overflows - np.interp(clock - WINDOW, times, totals)
        self.rate = self._recent / np.minimum(self._elapsed, WINDOW)
        with np.errstate(all="ignore"):
            self.mean_norm = self._mean_norm()
            self.finding = self._findings()

    def verdict(self) -> Verdict:
        finding, overflows = list(FINDINGS.values())[self.finding[-1]], int(self.overflows[-1])
        norm = None if self.mean_norm is None or np.isnan(self.mean_norm[-1]) else float(self.mean_norm[-1])
        statistics = ScalerStatistics(
            float(self.scale[-1]),
            overflows,
            int(self.applied[-1]) if self.numbered else None,
            int(self.changes[-1]),
            norm,
            bool(self.rate[-1] < STABLE_UNDER) if self.numbered else None,
            self.table.attrs.get("weights"),
        )
        if not self.numbered:
            facts = [
                f"The log has no step numbers, so it does not show how far apart its overflows ({overflows:,}) were"
            ]
        elif "step_source" in self.table:
            facts = [f"By about step {self.table['step'].iloc[-1]:,}, {overflows:,} had overflowed"]
        else:
            facts = [f"{overflows:,} of {int(self._elapsed[-1]):,} steps overflowed"]
        if not np.isnan(statistics.scale):
            facts.append(f"the scale ended at {scale_text(statistics.scale)}")
        text = f"{finding.text} {', and '.join(facts)}."
        if finding.kind == "silent underflow":
            text += f" The last step lost {self.table['lost'].iloc[-1]:.1%} of its values."
        elif finding.kind == "healthy" and "lost" not in self.table:
            text += " Underflow cannot be judged without the gradients."
        return Verdict(finding.kind, text, finding.advice, statistics)

    def _mean_norm(self) -> np.ndarray | None:
        if "grad_norm" not in self.table:
            return None
        norms = self.table["grad_norm"].to_numpy()
        known = np.isfinite(norms) & (self._here < self._span)
        return np.asarray(np.cumsum(np.where(known, norms, 0)) / np.cumsum(known))

    def _findings(self) -> np.ndarray:
        scale, total, here, span = self.scale, self.overflows, self._here, self._span
        clean = self._elapsed - total
        not_falling = (total > _WARM_UP_CLEAN_STEPS) & (scale >= self.before[0]) & (span == 1)
        not_falling |= np.asarray(self.table.get("event") == "static")
        early = (clean - (span - here) <= _WARM_UP_CLEAN_STEPS) & (total <= _WARM_UP_SKIPS)
        warming = np.logical_and.accumulate(early & ~self._grew & ~not_falling)
        warm_up_skips = np.maximum.accumulate(total * warming)
        lately = np.minimum(self._recent, total - warm_up_skips)
        interrupted = np.diff(clean, prepend=0) > 0
        streak = total - np.maximum.accumulate(np.where(interrupted, total - here * (span == 1), 0))
        peak = np.fmax.accumulate(np.where(warming, 0, self.before))
        last_rise = np.maximum.accumulate(np.arange(len(scale)) * (self._grew | warming))
        risen_to = np.where(warming, scale, np.fmax(scale, self.before))[last_rise]
        earlier = scale[np.searchsorted(total, total - _STUCK_STREAK + 1)]
        lost = self.table["lost"].rolling(_UNDERFLOW_ROWS, min_periods=1).mean() if "lost" in self.table else 0
        sinking = (streak >= _SUNK_STREAK) | ((lately > 0) & (peak >= scale * _SUNK_FALL))
        frequent = lately / np.minimum(self._elapsed - warm_up_skips, WINDOW) >= STABLE_UNDER
        fits = {
            "stopped": self.table["collapsed"],
            "nan": (streak >= _NAN_STREAK) & np.asarray(self.table.get("nan", False), bool),
            "infinite": scale == np.inf,
            "sunk": ((scale <= 1) & sinking) | (scale == 0) | ((scale <= _SUNK_SCALE) & (scale < self.before[0])),
            "stuck": (streak >= _STUCK_STREAK) & (scale >= earlier),
            "warm-up": warming & (here == span),
            "sliding": (lately > 0) & (risen_to >= scale * _SLIDE),
            "thrashing": (lately >= _THRASHING_SKIPS) & frequent,
            "underflow": lost >= _UNDERFLOW_SHARE,
            "backing off": frequent | ((lately > 0) & (streak >= _THRASHING_SKIPS)),
            "probing": total > warm_up_skips,
            "settled": total > 0,
            "quiet": True,
        }
        return np.asarray(np.array([np.broadcast_to(fits[name], len(scale)) for name in FINDINGS]).argmax(0))


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray((first < second) | (first > second))


def _with_quiet_end(table: pd.DataFrame) -> pd.DataFrame:
    """A log that goes on after its last event says that the steps since were clean. That does not hold for a slice."""
    last_event, last_step = table.attrs.get("quiet_steps", (None, None))
    if last_event != table["step"].iloc[-1]:
        return table
    end = {"step": last_step, "overflow": False, "skipped": 0, "span": 1, "step_source": "logged"}
    row = table.iloc[-1:].assign(**end, scale_before=table["scale"].iloc[-1])
    return pd.concat([table, row], ignore_index=True)
