"""Finds the lines that matter in a log's text, and the step that the lines before each had reached."""

import re
from collections import defaultdict
from collections.abc import Iterable

import pandas as pd

from .decoding import PIECE
from .events import Events, Readings
from .lines import Reading, has_stop, last_step_in, messages, reading, redrawn_step
from .rows import history_of

# How much is read on either side of a keyword, and how far back a step number is looked for.
MAX_LINE = 4096
_CONTEXT = 2048
# Searching for these is far quicker than matching each line.
_EVENT_WORDS = (b"scale", b"overflow")
_STATUS_WORDS = (b"loss", b"norm", b"skipped=")
# A long log's first status lines and its tail are read in full. In between, about 500 for each e-fold of its length.
_READ_IN_FULL = 50_000
_TAIL = 1 << 17
_SAMPLES = 500
_LINE_END = re.compile(rb"[\r\n]")
_COUNTS_SKIPS = re.compile(rb"skipped iterations: *[1-9]")
_MAY_BE_EVENT = re.compile(rb"overflow|skipping|attempted|reducing|using|increasing|decreased|minimum")
# In JSON such as trainer_state.json an entry may take many lines, or all entries one.
_NEXT_FIELD, _NEXT_ENTRY = re.compile(rb',[\r\n]\s*"'), re.compile(rb"\}, ?\{")
# A box has a row for each figure, as in `| loss | 2.5 |`.
_BOX_ROW = re.compile(rb"\| *([a-z][^|\s]*) *\| *([^|\s]*) *\|")
_BOX = re.compile(rb"(?<![^\r\n])(?:%b[ \t]*(?:[\r\n]+|\Z))+" % _BOX_ROW.pattern)
# The Hugging Face Trainer's table has a row for each step or epoch: in a notebook, or as Markdown in its model card.
_TABLE = re.compile(
    rb"(?<![^\r\n\]])(?P<head>[a-z |\t]{0,200}training loss[^\r\n]*)"
    rb"(?P<rows>(?:[\r\n][\s|]*(?:-?\d[\d.,]*[ \t|]|nan\b|no log|:?--)[^\r\n]*)+)"
)
_COLUMNS = (b"step", b"loss", b"val_loss")
_ONE_WORD = {b"training loss": b"loss", b"validation loss": b"val_loss", b"no log": b"-"}


def scanned(pieces: Iterable[bytes]) -> pd.DataFrame | None:
    """The history in decoded text whose pieces may be cut anywhere. None if it has nothing to judge."""
    scanner, unread = _Scanner(), b""
    for piece in pieces:
        unread += piece
        if len(unread) < 2 * _TAIL:
            continue
        text = json_as_lines(unread)
        end = max(text.rfind(b"\n", 0, -_TAIL), text.rfind(b"\r", 0, -_TAIL)) + 1
        if len(text) - end > PIECE:
            # Text without line ends must not pile up.
            end = len(text) - _TAIL
        unread = text[end:]
        scanner.scan(tables_as_lines(text[:end]), may_thin=True)
    scanner.finish(tables_as_lines(json_as_lines(unread)))
    return scanner.history()


class _Scanner:
    def __init__(self) -> None:
        self._events: dict[str, Events] = defaultdict(Events)
        self._readings = Readings()
        # The end of the text since the last line that was used, and the last step that the log named.
        self._context = b""
        self._step: int | None = None
        self._scanned = self._status_lines = self._broken_lines = 0
        # The place in the log before which status lines are passed over.
        self._due = 0
        self._is_thinned = False
        self._loss_names: set[str] = set()

    def history(self) -> pd.DataFrame | None:
        history = history_of(self._events, self._readings.with_one_loss(), last_step_in(self._context))
        if history is not None:
            broken = (
                f"{self._broken_lines:,} of the lines had a loss scaler's message that is cut or broken, and could not "
                "be read. Use the log's file, not a copy from a terminal."
            )
            thinned = "The log is long, so only a sample of the status lines in its middle was read."
            notes = {broken: self._broken_lines, thinned: self._is_thinned}
            history.attrs["warnings"] = [note for note, applies in notes.items() if applies]
        return history

    def finish(self, text: bytes) -> None:
        """A stop with figures after it was followed by a restart."""
        used = self.scan(text, may_thin=False)
        last_line = max(text.rfind(b"\n", 0, used), text.rfind(b"\r", 0, used)) + 1
        if has_stop(text[max(last_line, len(text) - _TAIL) :]):
            self._readings.append(Reading(None, stopped=True))

    def scan(self, text: bytes, *, may_thin: bool) -> int:
        """Returns the end of the last line that shows the run going on."""
        words = (*_EVENT_WORDS, *_STATUS_WORDS)
        ahead, read, context_from, went_on, last_line = [-1] * len(words), 0, 0, 0, b""
        while True:
            due = max(read, self._due - self._scanned) if may_thin else read
            for index, word in enumerate(words):
                begin = read if word in _EVENT_WORDS else due
                if ahead[index] < begin:
                    ahead[index] = place if (place := text.find(word, begin)) >= 0 else len(text)
            if (hit := min(ahead)) == len(text):
                break
            near = max(read, hit - MAX_LINE)
            start = max(text.rfind(b"\n", near, hit) + 1, text.rfind(b"\r", near, hit) + 1, near)
            line_end = _LINE_END.search(text, hit, start + PIECE)
            read = line_end.start() if line_end else min(len(text), start + PIECE)
            line, is_due = text[start:read], hit >= due
            if is_due and may_thin and self._status_lines >= _READ_IN_FULL:
                self._due, self._is_thinned = int((self._scanned + start) * (1 + 1 / _SAMPLES)), True
            if line == last_line:
                self._status_lines += 1
                context_from = went_on = read
                continue
            context = self._context + text[max(context_from, start - _CONTEXT) : start]
            if self._take_events(line, context):
                self._context, context_from, went_on, last_line = b"", read, read, b""
            elif (is_due or _COUNTS_SKIPS.search(line)) and (found := reading(line[:MAX_LINE])):
                self._take_reading(found, context[-_CONTEXT:], text[read : read + _CONTEXT])
                if found.is_only_validation:
                    continue
                self._context, context_from = b"", read
                last_line = b"" if self._readings[-1].looks_dead else line
                # An error's message may list the parts of the loss.
                if found.loss is None or found.has_total_loss or found.loss_name in self._loss_names:
                    went_on = read
                self._loss_names.add(found.loss_name)
        self._context = (self._context + text[max(context_from, len(text) - _CONTEXT) :])[-_CONTEXT:]
        self._scanned += len(text)
        return went_on

    def _take_events(self, line: bytes, context: bytes) -> bool:
        found = messages(line) if _MAY_BE_EVENT.search(line) else []
        if found is None:
            self._broken_lines += 1
            return True
        if found and (named := last_step_in(context[-_CONTEXT:])) is not None:
            self._step = named
        for message in found:
            self._events[message.scaler].add(message, self._step, len(self._readings))
        return bool(found)

    def _take_reading(self, found: Reading, before: bytes, after: bytes) -> None:
        if not found.is_only_validation:
            if found.step is None and (step := redrawn_step(before, after)) is not None:
                found.step = step
            elif found.step is None:
                found.step, found.step_is_exact = last_step_in(before), False
            self._step = self._step if found.step is None else found.step
            self._status_lines += 1
        self._readings.add(found)


def json_as_lines(text: bytes) -> bytes:
    return _NEXT_ENTRY.sub(b"}\n{", _NEXT_FIELD.sub(b', "', text)) if b'"' in text else text


def tables_as_lines(text: bytes) -> bytes:
    """Rewrite each table with one status line for each step."""
    # Searching for a mark is far quicker than trying a pattern.
    if b"\n|" in text or b"\r|" in text or text.startswith(b"|"):
        text = _BOX.sub(_box_as_line, text)
    return _TABLE.sub(_table_as_lines, text) if b"training loss" in text else text


def _box_as_line(box: re.Match[bytes]) -> bytes:
    return b", ".join(b"%b: %b" % row for row in _BOX_ROW.findall(box[0])) + b"\n"


def _table_as_lines(table: re.Match[bytes]) -> bytes:
    head = _cells(table["head"])
    # A status line may say "training loss" too.
    if b"loss" not in head or not {b"step", b"epoch"} & set(head) or re.search(rb"loss[ :=]+(-?\d|nan)", table["head"]):
        return table[0]
    lines = []
    for row in map(_cells, table["rows"].splitlines()):
        # Empty cells only keep the columns apart if the row has them all.
        columns = (head, row) if len(row) == len(head) else (filter(None, head), filter(None, row))
        figures = {name: cell for name, cell in zip(*columns, strict=False) if name in _COLUMNS}
        # The Trainer does not group a loss's digits, so a lone comma is a spreadsheet's decimal point.
        for name in figures.keys() - {b"step"}:
            figures[name] = re.sub(rb"^(-?\d+),(\d+)$", rb"\1.\2", figures[name])
        lines.append(b", ".join(b"%b %b" % each for each in figures.items()))
    return b"\n".join(lines)


def _cells(line: bytes) -> list[bytes]:
    for words, word in _ONE_WORD.items():
        line = line.replace(words, word)
    return [cell.strip() for cell in re.split(rb"[\t|]", line)] if re.search(rb"[\t|]", line) else line.split()
