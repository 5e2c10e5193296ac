"""Removes a log's repeats. Each rank may report an event or a step's figures, in several wordings, early or late."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass, fields, replace

from .lines import Message, Reading

_SAME_MOMENT_SECONDS = 2
_LOOK_AHEAD = 64
_LOOK_BACK = 4
_LOOK_BACK = 4
_FIGURES = [field.name for field in fields(Reading) if field.compare and field.name != "step"]


@dataclass(slots=True)
class Event:
    message: Message
    # The step that earlier lines had reached, if any, and how many status lines came before.
    after_step: int | None
    after_readings: int
    place: int
    # How often the rank and wording that first reported it have repeated it.
    copies: int = 1


class Events:
    """The events of one loss scaler."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        # For each rank and wording, the place of the last event that it reported.
        self._reached: dict[tuple[str, str], int] = {}

    def add(self, message: Message, after_step: int | None, after_readings: int) -> None:
        events, speaker = self._events, (message.rank, message.wording)
        new = Event(message, after_step, after_readings, len(events))
        if message.wording == "stop":
            # A traceback quotes the message as well, and every rank raises.
            if not any(event.message.wording == "stop" for event in events[-1:]):
                events.append(new)
            return
        reached = self._reached.get(speaker)
        if reached is None:
            candidates = [*events[:1], *events[-_LOOK_BACK:]] if message.rank else events[-1:]
        else:
            candidates = events[reached + 1 : reached + 1 + _LOOK_AHEAD]
        event = next((each for each in candidates if _same(each, new)), None)
        if event is None and reached is not None and _repeats(events[reached], new):
            events[reached].copies += (events[reached].message.rank, events[reached].message.wording) == speaker
            return
        if event is None:
            events.append(event := new)
        known = event.message
        if math.isnan(known.after):
            known.before, known.after, known.left = message.before, message.after, message.left
        known.step = message.step if known.step is None else known.step
        self._reached[speaker] = event.place

    def each(self) -> list[Event]:
        """Every event, as often as it happened.

        Ranks that do not name themselves show as runs of equal lines, so the usual length of a run is their number. A
        longer run is several events, and a short one is completed by a slow rank's line further on.
        """
        ranks = _copies_per_event(self._events)
        kept: list[Event] = []
        for event in self._events:
            short = (each for each in kept[-_LOOK_BACK:] if each.copies % ranks)
            if earlier := next((each for each in short if _same(each, event)), None):
                earlier.copies += event.copies
            else:
                kept.append(event)
        return [each for each in kept for _ in range(max(each.copies // ranks, 1) if each.message.step is None else 1)]


def _copies_per_event(events: list[Event]) -> int:
    lengths = [event.copies for event in events if event.message.wording != "stop"]
    # The log may have been cut in the middle of its last run.
    whole = lengths[:-1] or lengths
    if not any(event.message.rank for event in events):
        # No two steps cut the scale to the same value, unless it has reached its floor.
        if len(whole) == 1 and events[0].message.after <= 1:
            return 1
        return min(statistics.multimode(whole), default=1)
    # A named rank only repeats itself through several log handlers, and then it always does. At the floor of the
    # scale it says the same of every step, which shows nothing of the handlers.
    moving = [event for event in events if event.message.wording != "stop" and not _is_at_floor(event.message)]
    if len(lengths := [event.copies for event in moving]) > 1:
        return math.gcd(*(lengths[:-1] if len(lengths) > 2 else lengths))
    at_once = moving and moving[0].message.seconds is not None and moving[0].message.after < moving[0].message.before
    return lengths[0] if at_once else 1


def _is_at_floor(message: Message) -> bool:
    return message.left is None and message.after == message.before <= 1


def _repeats(event: Event, new: Event) -> bool:
    """Whether a rank repeats its last message, with no sign that training went on in between."""
    stood_still = (event.after_step, event.after_readings) == (new.after_step, new.after_readings)
    return (new.message.step is not None or stood_still) and _same(event, new)


def _same(event: Event, new: Event) -> bool:
    known, message = event.message, new.message
    if (known.wording == "growth") != (message.wording == "growth") or known.wording == "stop":
        return False
    if known.step is not None and message.step is not None:
        # A progress bar may be a step ahead of the framework's own count.
        if abs(known.step - message.step) > (known.wording != message.wording):
            return False
    elif None not in (event.after_step, new.after_step) and event.after_step != new.after_step and not message.rank:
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


class Readings(list[Reading]):
    """A status line for each step. Ranks repeat them, progress bars redraw them, and some come in two parts."""

    _validation_failed = False

    def add(self, new: Reading) -> None:
        self._validation_failed |= bool(new.nan_validation)
        if not self._validation_failed:
            new.nan_validation = None  # a finite one is only news after one that was not
        if new.is_only_validation:
            return self._add_validation(new)
        if new.scale and new.scale < 1:
            # fairseq prints three decimals.
            power = 2.0 ** round(math.log2(new.scale))
            new.scale = power if abs(power - new.scale) <= 5.1e-4 else new.scale
        if new.step is None:
            # Equal lines without a step are ranks, unless the run is dead and so prints the same at every step.
            if new.looks_dead or repr(self[-1:]) != repr([new]):
                self.append(new)
            return
        for old in self[: -_LOOK_BACK - 1 : -1]:
            if old.step == new.step and (old is self[-1] or old.scale == new.scale):
                return merge(old, new)
        self.append(new)

    def with_one_loss(self) -> list[Reading]:
        """Losses of different names make no curve together, so the most frequent is kept, and any that is not finite.

        A line with nothing left stays in its place, as `Reading(None)`.
        """
        counts = Counter((each.has_total_loss, each.loss_name) for each in self if each.loss is not None)
        _, name = max(counts, key=lambda key: (counts[key], key[0]), default=(True, ""))
        kept = []
        for each in self:
            if each.loss is not None and each.loss_name != name and math.isfinite(each.loss):
                each = replace(each, loss=None)
            kept.append(Reading(None) if each == Reading(each.step) else each)
        return kept

    def _add_validation(self, new: Reading) -> None:
        """A validation loss gets a row of its own only if it went wrong at a step that has none."""
        if new.nan_validation and (not self or (new.step or 0) > (self[-1].step or math.inf)):
            self.append(new)
        elif self:
            self[-1].nan_validation = new.nan_validation


def merge(old: Reading, new: Reading) -> None:
    """The later figure counts, unless the earlier was not finite. Of two losses, the total or else the first counts."""
    if new.loss is not None and new.loss_name != old.loss_name:
        if old.loss is None or (new.has_total_loss and not old.has_total_loss):
            old.loss, old.loss_name = new.loss, new.loss_name
        elif math.isfinite(new.loss):
            new = replace(new, loss=None)
    for name in _FIGURES:
        earlier, later = getattr(old, name), getattr(new, name)
        if later is not None and (earlier is None or math.isfinite(earlier)):
            setattr(old, name, later)
