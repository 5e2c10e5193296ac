"""Finds the scaler's lines in a log's text, and the step that the lines before each had reached."""

import re
from collections.abc import Iterable

import pandas as pd

from .decoding import PIECE
from .events import Events
from .lines import KEYWORDS, last_step_in, messages, plain

# How much is read on either side of a keyword, and how far back a step number is looked for.
MAX_LINE = 4096
_CONTEXT = 2048
_LINE_END = re.compile(rb"[\r\n]")


def scanned(pieces: Iterable[bytes]) -> pd.DataFrame | None:
    """The history in decoded text whose pieces may be cut anywhere. None if it has no scaler lines."""
    scanner, unfinished = _Scanner(), b""
    for piece in pieces:
        text = unfinished + piece
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        if len(text) - end > PIECE:
            # Text without line ends must not pile up.
            end = len(text) - MAX_LINE
        unfinished = text[end:]
        scanner.scan(text[:end])
    scanner.scan(unfinished)
    return scanner.history()


class _Scanner:
    def __init__(self) -> None:
        self._events = Events()
        # The end of the text since the last scaler line, and the last step that such text named.
        self._context = b""
        self._step: int | None = None

    def history(self) -> pd.DataFrame | None:
        return self._events.history(last_step_in(self._context)) if self._events else None

    def scan(self, text: bytes) -> None:
        ahead = [text.find(word) for word in KEYWORDS]
        read = context_from = 0
        while (hit := min((place for place in ahead if place >= 0), default=-1)) >= 0:
            near = max(read, hit - MAX_LINE)
            start = max(text.rfind(b"\n", near, hit) + 1, text.rfind(b"\r", near, hit) + 1, near)
            line_end = _LINE_END.search(text, hit, start + PIECE)
            read = line_end.start() if line_end else min(len(text), start + PIECE)
            for message in messages(plain(text[start:read])):
                if message.step is None:
                    since = self._context + text[max(context_from, start - _CONTEXT) : start]
                    named = last_step_in(since[-_CONTEXT:])
                    self._step = self._step if named is None else named
                self._events.add(message, self._step)
                self._step = message.step if message.wording == "interval" else self._step
                self._context, context_from = b"", read
            ahead = [
                text.find(w, read) if 0 <= place < read else place for w, place in zip(KEYWORDS, ahead, strict=True)
            ]
        self._context = (self._context + text[max(context_from, len(text) - _CONTEXT) :])[-_CONTEXT:]
