"""One event file, read as far as it is whole, and further when it grows."""

import copy
import os
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, Literal

from . import decoding, extra
from .records import FOOTER, HEADER, read_block

Kind = Literal["scalars", "histograms", "text"]
Key = tuple[Kind, str]

_OPENING = 64  # bytes that hold the first event's time, and so tell a file from another of the same name


class Column:
    """What one session logged under one tag, in the order written."""

    def __init__(self, kind: Kind) -> None:
        self.steps = array("q")
        self.times = array("d")
        self.values: Any = array("d") if kind == "scalars" else []

    def __deepcopy__(self, memo: object) -> "Column":
        """Records never change, so a copy shares them."""
        twin = copy.copy(self)
        twin.steps, twin.times, twin.values = self.steps[:], self.times[:], self.values[:]
        return twin


@dataclass
class Session:
    """A file's events from its start, or from a mark that says the run went back to `restarts_at`."""

    began: float
    restarts_at: int | None = None
    columns: dict[Key, Column] = field(default_factory=dict)


class EventFile:
    def __init__(self, path: Path, plugins: dict[str, str]) -> None:
        self.path = path
        self._plugins = plugins  # by tag, for the whole run: only a tag's first event may name its plugin
        self._forget()

    def _forget(self) -> None:
        self.sessions: list[Session] = []
        self.offset = 0
        self._size = 0
        self._opening = b""
        self._seen: tuple[int, int] | None = None
        self._ours = False
        self._damaged = False
        self._failure: str | None = None
        self._last_step: int | None = None
        self._malformed: set[str] = set()

    def read(self, advanced: Callable[[int], None]) -> bool:
        """Take in what is new, and tell `advanced` of the bytes read. True if the file has changed."""
        try:
            status = self.path.stat()
            if (status.st_size, status.st_mtime_ns) == self._seen:
                return False
            with self.path.open("rb") as file:
                self._read_on(file, status, advanced)
        except OSError as error:
            before, self._failure = self._failure, error.strerror or str(error)
            return before != self._failure
        return True

    def has_changed(self) -> bool:
        """Whether the file has changed since it was last read."""
        try:
            status = self.path.stat()
        except OSError:
            return self._failure is None
        return (status.st_size, status.st_mtime_ns) != self._seen

    def problems(self, name: str, *, live: bool) -> list[str]:
        """Sentences on what could not be read. In a `live` file, a cut-off last record is only not written yet."""
        found = []
        step = "before any step" if self._last_step is None else f"after step {self._last_step:,}"
        where = f"at byte {self.offset:,} of {self._size:,}, {step}"
        if self._failure:
            found.append(f"Cannot read {name}: {self._failure}.")
        elif self._damaged:
            found.append(f"{name} is damaged: what is whole ends {where}.")
        elif self.offset < self._size and not live:
            found.append(f"{name} is cut off, or still being written: what is whole ends {where}.")
        return found + [
            f"{name} has malformed values of {tag!r}, which are left out." for tag in sorted(self._malformed)
        ]

    def _read_on(self, file: BinaryIO, status: os.stat_result, advanced: Callable[[int], None]) -> None:
        opening = file.read(_OPENING)
        if status.st_size < self.offset or not opening.startswith(self._opening):
            self._forget()
        self._opening, self._size, self._failure, self._damaged = opening, status.st_size, None, False
        while not self._damaged:
            (records, damaged), before = read_block(file, self.offset, self._size), self.offset
            self._damaged = not self._take(records) or damaged
            if not records:
                break
            advanced(self.offset - before)
        self._seen = status.st_size, status.st_mtime_ns

    def _take(self, records: list[bytes]) -> bool:
        """Add the records' events. Returns False, and stops, at a record that is not an event."""
        not_an_event = import_module("google.protobuf.message").DecodeError
        parse = extra.proto("event").Event.FromString
        for record in records:
            try:
                event = parse(record)
            except not_an_event:
                return False
            if not self.sessions:
                self.sessions.append(Session(event.wall_time))
                self._ours = event.source_metadata.writer == extra.WRITER
            if values := event.summary.value:
                self._last_step = event.step
                for value in values:
                    self._add(value, event.step, event.wall_time)
            elif event.session_log.status == event.session_log.START:
                self.sessions.append(Session(event.wall_time, event.step))
            self.offset += HEADER + len(record) + FOOTER
        return True

    def _add(self, value: Any, step: int, time: float) -> None:
        style, tag = value.WhichOneof("value"), value.tag
        key: Key
        if style == "simple_value":
            key, content = ("scalars", tag), value.simple_value
        elif style == "histo":
            key, content = ("histograms", tag), decoding.histogram(value.histo)
        elif style == "tensor" and (decoded := self._decode(tag or value.node_name, value)):
            key, content = decoded
        else:
            return
        columns = self.sessions[-1].columns
        column = columns.get(key) or columns.setdefault(key, Column(key[0]))
        column.steps.append(step)
        column.times.append(time)
        column.values.append(content)

    def _decode(self, tag: str, value: Any) -> tuple[Key, Any] | None:
        plugin = self._plugins[tag] = value.metadata.plugin_data.plugin_name or self._plugins.get(tag, "")
        try:
            if plugin == "scalars":
                return ("scalars", tag), decoding.scalar(value.tensor)
            if plugin == "histograms":
                return ("histograms", tag), decoding.tensor_histogram(value.tensor)
            if plugin == "text":
                # torch's writer adds this to the tag that it was given.
                given = tag if self._ours else tag.removesuffix("/text_summary")
                return ("text", given), decoding.text(value.tensor, ours=self._ours)
        except (ValueError, TypeError, KeyError):
            self._malformed.add(tag)
        return None
