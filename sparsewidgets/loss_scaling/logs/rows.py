"""From a log's events and status lines to the rows of a history."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..history import NAN_VALIDATION, halvings, joined
from .events import Event, Events, merge
from .lines import Message, Reading
from .placing import Entry, placed, usual_interval

_SOURCES = pd.Index(["logged", "estimated", "counted"])
# Beside a scaler's own lines, fewer status lines than this draw no curve. They only tell the step.
_MIN_CURVE = 3
_FIRST_DESCENT = 32
_DAY = 86_400
# The clocks of two ranks may differ by so many seconds.
_CLOCK_SKEW = 60


@dataclass(slots=True)
class _Row:
    step: int
    source: str
    message: Message | None = None
    reading: Reading | None = None
    skipped: int = 0
    span: int = 1


def history_of(scalers: Mapping[str, Events], readings: list[Reading], last_step: int | None) -> pd.DataFrame | None:
    """`last_step` is the step that the lines after the last of these reached."""
    if scalers or not all(map(_is_bare_scale, _given(readings))):
        # Settings are printed in that way too, and DeepSpeed's `loss_scale 0` only means a dynamic scale.
        readings = [replace(each, scale=None) if _is_bare_scale(each) else each for each in readings]
    if scalers:
        return joined(
            {f"loss scaler {key}": _table(scalers[key].each(), readings, last_step) for key in sorted(scalers)}
        )
    given = _given(readings)
    lone_loss = len(given) == 1 and given[0] == Reading(None, given[0].loss) and given[0].is_finite
    return None if not given or lone_loss else _table([], readings, last_step)


def _given(readings: list[Reading]) -> list[Reading]:
    """An empty one only keeps the events in their places."""
    return [each for each in readings if each != Reading(None)]


def _is_bare_scale(reading: Reading) -> bool:
    return reading == Reading(None, scale=reading.scale, nan_validation=reading.nan_validation)


def _table(events: list[Event], readings: list[Reading], last_step: int | None) -> pd.DataFrame:
    entries, end = placed(events, readings, last_step)
    rows = _with_counts(_with_gaps_filled(_rows(entries)), usual_interval(readings))
    status_rows = [row for row in rows if row.message is None]
    if events and len(_given(readings)) < _MIN_CURVE and not any(map(_is_notable, status_rows)):
        end = max([end or 0, *(row.step for row in status_rows)])
        rows = [row for row in rows if row.message]
    table = pd.DataFrame(_columns(rows), copy=False)
    if any(each.skipped_lately is not None or each.skipped_in_all is not None for each in readings):
        table.attrs["counts_skips"] = True
    elif not events:
        _infer_skips(table)
    last = int(table["step"].iloc[-1])
    if events and end is not None and end > last and not table["collapsed"].any():
        table.attrs["quiet_steps"] = (last, end)
    return table


def _is_notable(row: _Row) -> bool:
    line = row.reading
    is_wrong = line and (line.looks_dead or line.nan_validation or not line.is_finite)
    return bool(row.skipped or is_wrong or (line and line.scale is not None))


def _is_stop(row: _Row) -> bool:
    return bool((row.message and row.message.wording == "stop") or (row.reading and row.reading.stopped))


def _rows(entries: list[Entry]) -> list[_Row]:
    """An event and a status line of the same step share a row."""
    rows: list[_Row] = []
    for entry in entries:
        last, content = rows[-1] if rows else _Row(-1, ""), entry.content
        if isinstance(content, Event):
            if entry.step != last.step or last.message or (last.reading and last.reading.skipped_lately is not None):
                step = max(entry.step, last.step + 1)
                rows.append(last := _Row(step, entry.source if step == entry.step else _moved(entry.source)))
            last.message, last.skipped = content.message, int(content.message.wording != "growth")
        elif entry.step > last.step:
            rows.append(_Row(entry.step, entry.source, reading=content))
        elif last.reading is None:
            last.reading = content
            last.source = entry.source if entry.step == last.step else last.source
        else:
            merge(last_reading := replace(last.reading), content)
            last.reading = last_reading
    return rows


def _moved(source: str) -> str:
    return "estimated" if source == "logged" else source


def _with_gaps_filled(rows: list[_Row]) -> list[_Row]:
    """Where lines were left out, the scale has fallen further than the next one explains."""
    for earlier, row in itertools.pairwise(rows):
        old, new = earlier.message, row.message
        if old and new and new.before != old.after and 0 < new.after < old.after < math.inf:
            missing = round(math.log2(old.after) - math.log2(new.after)) - (new.before != new.after)
            added = min(missing, row.step - earlier.step - 1) if missing > 1 else 0
            row.skipped, row.span = row.skipped + added, row.span + added
    return rows


def _with_counts(rows: list[_Row], interval: int | None) -> list[_Row]:
    """A status line stands for the steps since the row before. One that counts skips adds those that were not seen."""
    kept: list[_Row] = []
    since, tally = 0, None  # the place after the last line that counted, and DeepSpeed's count there
    for row in rows:
        kept.append(row)
        if (reading := row.reading) is None:
            continue
        seen = sum(each.skipped for each in kept[since:])
        if reading.skipped_lately is not None:
            # Megatron's line sums up the events since its last, and takes their place.
            row = kept[-1] = _Row(
                reading.step or row.step if row.source == "logged" else row.step, row.source, None, reading
            )
            del kept[since:-1]
            row.skipped, since = int(reading.skipped_lately) or seen, len(kept)
        if row.message is None:
            row.span = row.step - kept[-2].step if len(kept) > 1 else max(min(row.step, interval or row.step), 1)
        if reading.skipped_in_all is not None:
            unseen = max(int(reading.skipped_in_all - (tally or 0)) - seen, 0)
            if tally is not None or kept[0].step == 0:
                row.skipped += unseen
            elif len(kept) == 1 and row.message is None:
                row.skipped, row.span = unseen, row.step + 1
            elif unseen:  # they came before this piece of the log, as far as there is room
                earlier = min(unseen, kept[0].step)
                kept.insert(0, _Row(kept[0].step - 1, "estimated", skipped=earlier, span=kept[0].step))
                row.skipped += unseen - earlier
            since, tally = len(kept), reading.skipped_in_all
    return kept


def _columns(rows: list[_Row]) -> dict[str, object]:
    def column(owner: str, name: str) -> np.ndarray:
        values = (getattr(getattr(row, owner), name, None) for row in rows)
        return np.fromiter((math.nan if value is None else value for value in values), float, len(rows))

    after, skipped = column("message", "after"), np.array([row.skipped for row in rows])
    columns: dict[str, object] = {
        "step": np.array([row.step for row in rows]),
        "overflow": skipped > 0,
        "scale": pd.Series(np.where(np.isnan(after), column("reading", "scale"), after)).ffill(),
        "scale_before": column("message", "before"),
        "skipped": skipped,
        "span": np.array([row.span for row in rows]),
        "collapsed": np.array([_is_stop(row) for row in rows]),
        "step_source": pd.Categorical([row.source for row in rows], _SOURCES),
    }
    for name, flag, figure in [("loss", "nan", "loss"), ("grad_norm", "nan_norm", "norm")]:
        given = np.array([getattr(row.reading, figure, None) is not None for row in rows])
        if given.any():
            values = column("reading", figure)
            columns |= {name: values, flag: given & ~np.isfinite(values)}
    if (failed := pd.Series(column("reading", "nan_validation")).ffill() == 1).any():
        columns[NAN_VALIDATION] = failed
    clock = pd.Series(column("message", "seconds")).dropna()
    if len(clock) > 1:
        passed = (clock.diff().fillna(0) + _CLOCK_SKEW) % _DAY - _CLOCK_SKEW
        columns["seconds"] = passed.cumsum().cummax().reindex(range(len(rows)))
    return columns


def _infer_skips(table: pd.DataFrame) -> None:
    """Where a log gives the scale and no count, each halving was a skip, and so was a norm that is not finite."""
    scale = table["scale"].to_numpy()
    failed = ~np.isnan(scale) & np.asarray(table.get("nan_norm", False))
    table["skipped"] = np.maximum(halvings(scale), failed)
    if failed[0] and table["step"].iloc[0] <= _FIRST_DESCENT:
        table.loc[0, "skipped"] = table["span"].iloc[0]
    counted = table["step_source"] == "counted"
    table["span"] = np.where(counted, 1, table["span"])
    table["skipped"] = np.minimum(table["skipped"], table["span"])
    table["overflow"] = table["skipped"] > 0
