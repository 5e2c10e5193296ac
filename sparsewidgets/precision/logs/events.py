"""From messages to events. Each rank may report an event, in several wordings, early or late."""

import math
import statistics
from array import array
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from .lines import Message

_SAME_MOMENT_SECONDS = 2
_LOOK_AHEAD = 64
_LOOK_BACK = 4
_SOURCES = ("logged", "estimated", "counted")


@dataclass(slots=True)
class _Event:
    message: Message
    # The step that earlier lines had reached, if any.
    after_step: int | None
    # How often the rank and wording that first reported it have repeated it.
    copies: int = 1
    place: int = 0


@dataclass(slots=True)
class _Intervals:
    """Megatron's lines can number millions, so they are kept as plain columns."""

    step: array = field(default_factory=lambda: array("q"))  # type: ignore[type-arg]
    scale: array = field(default_factory=lambda: array("d"))  # type: ignore[type-arg]
    skipped: array = field(default_factory=lambda: array("q"))  # type: ignore[type-arg]


class Events:
    def __init__(self) -> None:
        self._events: list[_Event] = []
        self._intervals = _Intervals()
        # For each rank and wording, the place of the last event that it reported.
        self._reached: dict[tuple[str, str], int] = {}

    def __bool__(self) -> bool:
        return bool(self._events or self._intervals.step)

    def add(self, message: Message, after_step: int | None) -> None:
        if message.wording == "interval":
            return self._add_interval(message)
        events, speaker = self._events, (message.rank, message.wording)
        if message.wording == "stop":
            # A traceback quotes the message as well, and every rank raises.
            if not any(event.message.wording == "stop" for event in events[-1:]):
                events.append(_Event(message, after_step, place=len(events)))
            return None
        reached = self._reached.get(speaker)
        if reached is None:
            candidates = [*events[:1], *events[-_LOOK_BACK:]] if message.rank else events[-1:]
        else:
            candidates = events[reached + 1 : reached + 1 + _LOOK_AHEAD]
        event = next((each for each in candidates if _same(each, message, after_step)), None)
        if event is None and reached is not None and _repeats(events[reached], message, after_step):
            events[reached].copies += (events[reached].message.rank, events[reached].message.wording) == speaker
            return None
        if event is None:
            events.append(event := _Event(message, after_step, place=len(events)))
        known = event.message
        if math.isnan(known.after):
            known.before, known.after, known.left = message.before, message.after, message.left
        known.step = message.step if known.step is None else known.step
        self._reached[speaker] = event.place
        return None

    def _add_interval(self, message: Message) -> None:
        """Megatron's interval line replaces the events since its previous one, which it sums up."""
        rows, step = self._intervals, message.step or 0
        if (step, message.after) in zip(rows.step[-_LOOK_BACK:], rows.scale[-_LOOK_BACK:], strict=True):
            return
        overflows = sum(event.message.wording != "growth" for event in self._events)
        rows.step.append(step)
        rows.scale.append(message.after)
        rows.skipped.append(message.skipped or overflows)
        self._events, self._reached = [], {}

    def history(self, last_step: int | None) -> pd.DataFrame:
        """`last_step` is the step that the lines after the last event reached."""
        parts = [self._interval_rows()] if self._intervals.step else []
        offset = 0
        if self._events:
            start = int(parts[0]["step"].iloc[-1]) if parts else -1
            rows, offset = self._event_rows(start, start - self._intervals.step[-1] if parts else 0)
            parts.append(rows)
        table = pd.concat(parts, ignore_index=True) if len(parts) > 1 else parts[0]
        table["scale"] = table["scale"].ffill()
        end = int(table["step"].iloc[-1])
        if self._events and not table["collapsed"].iloc[-1] and last_step is not None and last_step + offset > end:
            table.attrs["quiet_steps"] = (end, last_step + offset)
        return table

    def _interval_rows(self) -> pd.DataFrame:
        logged, skipped = np.array(self._intervals.step), np.array(self._intervals.skipped)
        span = np.diff(logged, prepend=0)
        forward = span[1:][span[1:] > 0]
        usual = int(np.median(forward)) if len(forward) else max(int(logged[0]), 1)
        # A resumed run starts late, and a restarted one goes back. Both are taken to have logged as usual.
        span[0] = min(span[0], usual)
        span = np.where(span > 0, span, usual)
        step = logged[0] - span[0] + np.cumsum(span)
        columns = {"step": step, "overflow": skipped > 0, "scale": np.array(self._intervals.scale)}
        more = {"scale_before": np.nan, "skipped": skipped, "span": span, "collapsed": False}
        return _table(columns | more, (step != logged).astype(np.int8))

    def _event_rows(self, step: int, offset: int) -> tuple[pd.DataFrame, int]:
        rows, sources, last_named = [], [], -1
        for event, times in _with_times(self._events):
            message = event.message
            named = message.step
            if named is None and event.after_step is not None:
                named = event.after_step + 1
            if named is not None:
                # A progress bar starts again with each epoch, and a run with each restart.
                offset = step + 1 if named < last_named - 1 else offset
                last_named = named
            for _ in range(times):
                step = step + 1 if named is None else max(step + 1, named + offset)
                overflow = message.wording != "growth"
                rows.append(
                    (step, overflow, message.after, message.before, int(overflow), 1, message.wording == "stop")
                )
                sources.append(2 if named is None else 0 if step == message.step else 1)
        names = ("step", "overflow", "scale", "scale_before", "skipped", "span", "collapsed")
        return _table(dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)), np.array(sources)), offset


def _with_times(events: list[_Event]) -> list[tuple[_Event, int]]:
    """Each event, and how often it happened.

    Ranks that do not name themselves show as runs of equal lines, so the usual length of a run is their number. A
    longer run is several events, and a short one is completed by a slow rank's line further on.
    """
    ranks = _copies_per_event(events)
    kept: list[_Event] = []
    for event in events:
        short = (each for each in kept[-_LOOK_BACK:] if each.copies % ranks)
        if earlier := next((each for each in short if _same(each, event.message, event.after_step)), None):
            earlier.copies += event.copies
        else:
            kept.append(event)
    return [(event, max(event.copies // ranks, 1) if event.message.step is None else 1) for event in kept]


def _copies_per_event(events: list[_Event]) -> int:
    lengths = [event.copies for event in events if event.message.wording != "stop"]
    # The log may have been cut in the middle of its last run.
    whole = lengths[:-1] or lengths
    if not any(event.message.rank for event in events):
        return min(statistics.multimode(whole), default=1)
    # A named rank only repeats itself through several log handlers, and then it always does.
    first = events[0].message
    at_once = first.seconds is not None and first.after < first.before
    return math.gcd(*(whole if len(whole) > 1 else lengths)) if len(lengths) > 1 or (lengths and at_once) else 1


def _repeats(event: _Event, message: Message, after_step: int | None) -> bool:
    """Whether a rank repeats its last message, with no sign that training went on in between."""
    return (message.step is not None or event.after_step == after_step) and _same(event, message, after_step)


def _same(event: _Event, message: Message, after_step: int | None) -> bool:
    known = event.message
    if (known.wording == "growth") != (message.wording == "growth") or known.wording == "stop":
        return False
    if known.step is not None and message.step is not None:
        # A progress bar may be a step ahead of the framework's own count.
        if abs(known.step - message.step) > (known.wording != message.wording):
            return False
    elif None not in (event.after_step, after_step) and event.after_step != after_step and not message.rank:
        return False
    if known.seconds is not None and message.seconds is not None:
        apart = abs(known.seconds - message.seconds)
        if min(apart, 86_400 - apart) > _SAME_MOMENT_SECONDS:
            return False
    if math.isnan(known.after) or math.isnan(message.after):
        return True
    other_count = None not in (known.left, message.left) and known.left != message.left
    other_start = known.before < message.before or known.before > message.before
    return known.after == message.after and not other_start and not other_count


def _table(columns: dict[str, object], sources: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(columns | {"step_source": pd.Categorical.from_codes(sources, pd.Index(_SOURCES))}, copy=False)
