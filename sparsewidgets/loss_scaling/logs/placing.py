"""The step of each line. Lines that name none are placed between those that do."""

import itertools
import statistics
from dataclasses import dataclass

from ..history import HIGHER_THAN_IN_USE
from .events import Event
from .lines import Reading

# The steps between two status lines where the log has only one. It is the default of fairseq and Megatron.
_ASSUMED_INTERVAL = 100


@dataclass(slots=True)
class Entry:
    content: Event | Reading
    # The step that it names, or else the one that the lines before it had reached.
    named: int | None
    is_own: bool
    step: int = 0
    source: str = "counted"


def usual_interval(readings: list[Reading]) -> int | None:
    steps = [each.step for each in readings if each.step is not None]
    forward = [later - earlier for earlier, later in itertools.pairwise(steps) if later > earlier]
    return int(statistics.median(forward)) if forward else None


def placed(events: list[Event], readings: list[Reading], last_step: int | None) -> tuple[list[Entry], int | None]:
    """The lines in order with their steps, and the step that the lines after them reached."""
    entries, interval = _in_order(events, readings), usual_interval(readings)
    end = Entry(Reading(last_step), last_step, is_own=True)
    _count_on([*entries, end], interval)
    waiting: list[Entry] = []
    floor = None
    for entry in [*entries, end]:
        if entry.named is not None and (entry.is_own or floor is None or entry.step > floor):
            # Where only a progress bar names the step, it is that of the event on the next line.
            _place(waiting, floor, entry.step, entry.content, interval)
            waiting, floor = [], entry.step
        if entry.named is None or not entry.is_own:
            waiting.append(entry)
    _place([each for each in waiting if each is not end], floor, None, end.content, interval)
    return entries, None if last_step is None else end.step


def _in_order(events: list[Event], readings: list[Reading]) -> list[Entry]:
    keyed: list[tuple[float, Entry]] = [
        (place, Entry(each, each.step, True)) for place, each in enumerate(readings) if each != Reading(None)
    ]
    for event in events:
        own = event.message.step
        keyed.append(
            (event.after_readings - 0.5, Entry(event, event.after_step if own is None else own, own is not None))
        )
    entries = [entry for _, entry in sorted(keyed, key=lambda pair: pair[0])]
    tallies = {each.step for each in readings if each.skipped_in_all is not None}
    named = [entry.named for entry in entries if entry.named is not None]
    if tallies and sum(later < earlier - 1 for earlier, later in itertools.pairwise(named)) > len(tallies) / 3:
        # The script counts micro-batches, and DeepSpeed's own lines count steps.
        for entry in entries:
            if isinstance(entry.content, Event) or entry.content.skipped_in_all is None:
                entry.named = None
    return entries


def _count_on(entries: list[Entry], interval: int | None) -> None:
    """A progress bar starts again with each epoch, and a run with each restart. The steps carry on."""
    offset, last, reached = 0, None, {True: 0, False: 0}
    for entry in entries:
        if entry.named is None:
            continue
        # The lines before an event may be older than an event that named its own step.
        if last is not None and entry.named < reached[entry.is_own] - 1:
            offset = last + min(interval or entry.named + 1, entry.named + 1) - entry.named
            reached = dict.fromkeys(reached, entry.named)
        reached[entry.is_own], entry.step = entry.named, entry.named + offset
        is_exact = not offset and (isinstance(entry.content, Event) or entry.content.step_is_exact)
        entry.source, last = "logged" if is_exact else "estimated", max(entry.step, last or 0)


def _place(
    waiting: list[Entry], floor: int | None, ceiling: int | None, bound: Event | Reading, interval: int | None
) -> None:
    """Spread them evenly after `floor` and up to `ceiling`. Where that is open, they follow one another."""
    if not waiting:
        return
    source = "counted" if floor is None and ceiling is None else "estimated"
    # A status line without a step tells of the event just before it.
    slots = list(itertools.accumulate(not _follows_event(waiting, place) for place in range(len(waiting))))
    messages = [each.content.message for each in waiting if isinstance(each.content, Event)]
    descent = sum(1 for _ in itertools.takewhile(bool, _falls(waiting)))
    first = 0 if floor is None else floor + 1
    if floor is None and ceiling is not None:
        tally = bound.skipped_in_all if isinstance(bound, Reading) else None
        is_start = descent > 1 and (
            tally == len(messages) or (not interval and messages[0].after >= HIGHER_THAN_IN_USE)
        )
        gaps = 1 if interval else 1 + len(messages) - descent
        first = 0 if is_start else max(ceiling - (interval or _ASSUMED_INTERVAL) * gaps, 0)
    # At the start of a run, the scale comes down in one go.
    packed = descent if first <= 2 else 0
    room = 1.0 if ceiling is None else max((ceiling - first - packed) / max(slots[-1] - packed, 1), 1)
    for entry, slot in zip(waiting, slots, strict=True):
        entry.step, entry.source = first + min(slot - 1, packed) + int(max(slot - 1 - packed, 0) * room), source


def _follows_event(entries: list[Entry], place: int) -> bool:
    return bool(place) and isinstance(entries[place].content, Reading) and isinstance(entries[place - 1].content, Event)


def _falls(entries: list[Entry]) -> list[bool]:
    """Tell for each event whether it goes on from the scale that the one before left."""
    messages = [each.content.message for each in entries if isinstance(each.content, Event)]
    later = [new.after < old.after or new.before == old.after for old, new in itertools.pairwise(messages)]
    return [True, *later][: len(messages)]
