"""`sw.diagnose`: is this a healthy warm-up, or a dying run?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..errors import counted
from .evidence import findings, of_scale
from .findings import FINDINGS, KINDS, PASTE, USE_A_WATCH, Finding
from .history import checked_history, scale_text, series_of, tells_of_scale
from .scaler import STABLE_UNDER, WINDOW, ScalerStatistics
from .trends import Skips, filled, trend_of


@dataclass(frozen=True)
class Verdict:
    """What `sw.diagnose` returns. It prints as a few sentences.

    Attributes:
        kind: "healthy", "warm-up", "thrashing", "silent underflow", "diverging", "collapse", or "unclear" where
            the history cannot tell.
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
        """Whether under 10% of the last 100 steps overflowed. None where steps or skips cannot be counted."""
        return self.statistics.is_stable

    def __str__(self) -> str:
        return f"{self.kind.capitalize()}. {self.text} {self.advice}"

    __repr__ = __str__


class Timeline(Skips):
    """A timeline has, for each row of a history, the figures and the finding up to there."""

    def __init__(self, history: pd.DataFrame) -> None:
        table = _with_quiet_end(checked_history(history))
        #: The rows by which the scale is judged. In the others, its figures stand as they last were.
        self.scale_rows = rows = tells_of_scale(table)
        super().__init__(table if rows.all() else table[rows].reset_index(drop=True))
        with np.errstate(all="ignore"):
            fits = of_scale(self)
            if not rows.all():
                fits = {name: filled(np.broadcast_to(each, rows.sum()), rows, False) for name, each in fits.items()}
                self._widen(table)
            self.mean_norm = self._mean_norm()
            self.loss, self.norm = trend_of(table, "loss"), trend_of(table, "grad_norm")
            self.finding = findings(self, fits, self.loss, self.norm)

    def _widen(self, table: pd.DataFrame) -> None:
        rows = self.scale_rows
        self.table, self.clock = table, table["step"].to_numpy()
        self.scale = filled(self.scale, rows)
        self.before = np.where(rows, filled(self.before, rows), self.scale)
        self.skipped = np.where(rows, filled(self.skipped, rows, 0), 0)
        self.span = np.where(rows, filled(self.span, rows, 1), 1)
        for name in ("elapsed", "overflows", "applied", "changes", "recent", "rate"):
            setattr(self, name, filled(getattr(self, name), rows, 0))

    def _mean_norm(self) -> np.ndarray | None:
        if "grad_norm" not in self.table:
            return None
        norms = self.table["grad_norm"].to_numpy()
        known = np.isfinite(norms) & (self.skipped < self.span)
        return np.asarray(np.cumsum(np.where(known, norms, 0)) / np.cumsum(known))


def diagnose(history: pd.DataFrame) -> Verdict:
    """Judge the state of a run at the end of its history.

    Args:
        history: A DataFrame with the column `step`, and `scale`, `loss` or `grad_norm`, as from `sw.simulate`,
            `sw.read_scaler_log`, `ScalerWatch.history` or `MixedPrecision.history`. Without `overflow`, each halving
            of the scale counts as one. Of several series, the worst is judged.

    Returns:
        A `Verdict`: the kind of run, what shows that, and what to try.

    Example:
        >>> sw.diagnose(sw.simulate("nan")).kind
        'collapse'
    """
    name, verdict = worst_series(history)
    return replace(verdict, text=f"Of several series, {name} does worst. {verdict.text}") if name else verdict


def worst_series(history: pd.DataFrame) -> tuple[str, Verdict]:
    timelines, found = {name: Timeline(part) for name, part in series_of(history).items()}, list(FINDINGS.values())
    # Within a kind, the graver findings come first.
    ranks = {name: (KINDS.index(found[each.finding[-1]].kind), each.finding[-1]) for name, each in timelines.items()}
    name = min(ranks, key=ranks.__getitem__)
    return name if len(ranks) > 1 else "", verdict_of(timelines[name])


def verdict_of(timeline: Timeline) -> Verdict:
    finding, is_counted = list(FINDINGS.values())[timeline.finding[-1]], timeline.numbered and timeline.shows_skips
    norms = timeline.mean_norm
    statistics = ScalerStatistics(
        float(timeline.scale[-1]),
        int(timeline.overflows[-1]),
        int(timeline.applied[-1]) if is_counted else None,
        int(timeline.changes[-1]),
        None if norms is None or np.isnan(norms[-1]) else float(norms[-1]),
        bool(timeline.rate[-1] < STABLE_UNDER) if is_counted else None,
        timeline.table.attrs.get("weights"),
    )
    kind = finding.kind
    sentences = [finding.text, _skips(timeline), *_figures(timeline, kind), *_origin(timeline.table, kind)]
    if kind == "silent underflow":
        sentences.append(f"The last step lost {timeline.table['lost'].iloc[-1]:.1%} of its values.")
    elif kind == "healthy" and "lost" not in timeline.table and timeline.shows_skips:
        sentences.append("Underflow cannot be judged without the gradients.")
    return Verdict(kind, " ".join(sentences), advice_for(finding, timeline), statistics)


def advice_for(finding: Finding, timeline: Timeline) -> str:
    if not timeline.is_log and finding.advice == PASTE:  # there is no more to paste of a whole history
        return "Let it run for 100 steps more."
    return finding.advice.removesuffix(USE_A_WATCH) if "module" in timeline.table else finding.advice


def _skips(timeline: Timeline) -> str:
    table, overflows, scale = timeline.table, int(timeline.overflows[-1]), timeline.scale[-1]
    if not timeline.shows_skips:
        return "No loss scale is given, so skipped steps cannot be counted."
    ending = "." if np.isnan(scale) else f", and the scale ended at {scale_text(scale)}."
    if not timeline.is_log:
        return f"{overflows:,} of {int(timeline.elapsed[-1]):,} steps overflowed{ending}"
    shown = counted(overflows, "overflow")
    if not timeline.numbered:
        minutes = table["seconds"].max() / 60 if "seconds" in table else 0
        during = f" in {minutes:.0f} minutes" if minutes >= 2 else ""
        if minutes >= 120:
            during = f" in {minutes / 60:.1f} hours"
        return f"The log has no step numbers. It shows {shown}{during}{ending}"
    first, last = max(table["step"].iloc[0] - table["span"].iloc[0] + 1, 0), table["step"].iloc[-1]
    about = "about " if (table["step_source"] != "logged").any() or table["span"].iloc[0] > 1 else ""
    where = f"at {about}step {last:,}" if first == last else f"from {about}step {first:,} to {last:,}"
    share = overflows / (last - first + 1)
    percent = f" ({share:.0%})" if last - first >= WINDOW and share >= STABLE_UNDER else ""
    return f"The log shows {shown} {where}{percent}{ending}"


def _figures(timeline: Timeline, kind: str) -> Iterator[str]:
    for column, name, trend in [("loss", "loss", timeline.loss), ("grad_norm", "gradient norm", timeline.norm)]:
        if column not in timeline.table or not (timeline.is_log or kind == "diverging" or not timeline.shows_skips):
            continue
        values, broken = timeline.table[column].to_numpy(), int(trend.broken[-1])
        finite = values[np.isfinite(values)]
        facts = []
        if len(finite) > 1:
            facts.append(f"went from {finite[0]:.4g} to {finite[-1]:.4g}")
        elif len(finite):
            facts.append(f"was {finite[0]:.4g}")
        if broken:
            facts.append(f"was not finite in {broken:,} of {int(trend.count[-1]):,} readings")
        if facts:
            yield f"The {name} {', and '.join(facts)}."


def _origin(table: pd.DataFrame, kind: str) -> Iterator[str]:
    """Where a ScalerWatch last saw a value that was not finite."""
    is_traced = kind != "healthy" and {"module", "direction"} <= set(table)
    if is_traced and (row := table["module"].last_valid_index()) is not None:
        step, module, direction = (table[name][row] for name in ("step", "module", "direction"))
        yield f"At step {step:,}, the first value that was not finite arose in {module!r}, in the {direction} pass."


def _with_quiet_end(table: pd.DataFrame) -> pd.DataFrame:
    """A log that goes on after its last event says that the steps since were clean. That does not hold for a slice."""
    last_event, last_step = table.attrs.get("quiet_steps", (None, None))
    if last_event != table["step"].iloc[-1]:
        return table
    end = {"step": last_step, "overflow": False, "skipped": 0, "span": 1, "step_source": "logged"}
    blanks = {"loss": np.nan, "grad_norm": np.nan, "seconds": np.nan, "nan": False, "nan_norm": False}
    end |= {name: value for name, value in blanks.items() if name in table}
    row = table.iloc[-1:].assign(**end, scale_before=table["scale"].iloc[-1])
    return pd.concat([table, row], ignore_index=True)
