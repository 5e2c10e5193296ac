"""A log is read in pieces, and only its events are kept."""

import os
import re
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from ... import progress
from ...errors import Error
from ...paths import PathLike, typed_path
from ..diagnosis import diagnose
from .decoding import PIECE, Decoder
from .events import Events
from .lines import FORMATS, KEYWORDS, last_step_in, messages, plain

# How much is read on either side of a keyword, and how far back a step number is looked for.
_LONGEST_LINE = 4096
_CONTEXT = 2048
_LINE_END = re.compile(rb"[\r\n]")


def read_scaler_log(path_or_text: PathLike | bytes | IO[Any]) -> pd.DataFrame:
    """Read the loss scaler's lines in a DeepSpeed, Megatron, fairseq or Apex log.

    Args:
        path_or_text: A path, an open file, or the log itself as text or bytes. It may be gzipped.

    Returns:
        A history: a DataFrame with a row per event, and the columns `step`, `overflow` and `scale` among others.
        `attrs["verdict"]` is the text of `sw.diagnose` for it.

    Example:
        >>> line = "Gradient overflow.  Skipping step, loss scaler 0 reducing loss scale to 32768.0"
        >>> sw.read_scaler_log(line)["scale"].tolist()
        [32768.0]
    """
    if isinstance(path_or_text, bytes):
        return read_text(path_or_text)
    if isinstance(path_or_text, str) and not looks_like_path(path_or_text):
        return read_text(path_or_text)
    if hasattr(path_or_text, "read"):
        return _read_stream(path_or_text, 0, "The file")
    return read_file(typed_path(path_or_text))


def looks_like_path(text: str) -> bool:
    """Whether it names something that exists, or is one line that a path could be and a log line could not."""
    if not text.strip() or len(text) > _LONGEST_LINE or "\0" in text or re.search(r"[\r\n]", text.strip()):
        return False
    if os.path.exists(typed_path(text)):  # noqa: PTH110 - Path.exists raises on a name that is too long
        return True
    shaped = re.fullmatch(r"\S+|['\"]?([~./\\]|\w:\\).*|.*\.(log|txt|out|err|gz)['\"]?", text.strip())
    return bool(shaped) and not any(messages(plain(text.lower().encode(errors="replace"))))


def read_text(text: str | bytes) -> pd.DataFrame:
    reader = LogReader()
    for start in range(0, len(text), PIECE):
        reader.feed(text[start : start + PIECE])
    return reader.finish("The text")


def read_file(path: Path) -> pd.DataFrame:
    try:
        if path.exists() and not path.is_file():
            raise Error(f"{path} is not a file. Name the log itself.")
        with path.open("rb") as file:
            return _read_stream(file, path.stat().st_size, str(path))
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Pass the path of a log, or its text.") from error


def _read_stream(file: Any, size: int, name: str) -> pd.DataFrame:
    reader, done = LogReader(), 0
    try:
        while piece := file.read(PIECE):
            reader.feed(piece)
            done += len(piece)
            progress.report("Reading the log", min(done / size, 1) if size else 0)
    except UnicodeDecodeError as error:
        raise Error(f"{name} is not {error.encoding} text. Pass its path, or open it with 'rb'.") from error
    return reader.finish(name)


def _condensed(history: pd.DataFrame) -> pd.DataFrame:
    """With each stretch of uneventful rows as one. The verdict is the same, in a fraction of the memory."""
    eventful = history["overflow"].to_numpy() | (np.diff(history["scale"], prepend=np.nan) != 0)
    rows: pd.DataFrame = history[eventful | np.r_[eventful[1:], True]].copy()
    merged = np.diff(rows.index, prepend=-1) > 1
    rows["span"] = np.where(merged, np.diff(rows["step"], prepend=0), rows["span"])
    return rows


class LogReader:
    """`feed` it a log in pieces that may be cut anywhere."""

    def __init__(self) -> None:
        self._decoder, self._events = Decoder(), Events()
        self._unfinished = b""
        # The end of the text since the last scaler line, and the last step that such text named.
        self._context = b""
        self._step: int | None = None

    def feed(self, data: str | bytes, *, last: bool = False) -> None:
        for piece in self._decoder.feed(data.encode(errors="replace") if isinstance(data, str) else data, last=last):
            text = self._unfinished + piece
            end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
            if len(text) - end > PIECE:
                # Text without line ends must not pile up.
                end = len(text) - _LONGEST_LINE
            self._unfinished = text[end:]
            self._scan(text[:end])

    def finish(self, name: str) -> pd.DataFrame:
        self.feed(b"", last=True)
        self._scan(self._unfinished)
        if not self._events:
            raise Error(
                f"{name} has no loss scaler lines. The formats known are those of {FORMATS}. torch's GradScaler prints "
                "nothing, and DeepSpeed hides these lines by default since 0.17.6, so this does not show a healthy run."
            )
        history = self._events.history(last_step_in(self._context))
        history.attrs["verdict"] = str(diagnose(_condensed(history)))
        return history

    def _scan(self, text: bytes) -> None:
        ahead = [text.find(word) for word in KEYWORDS]
        read = context_from = 0
        while (hit := min((place for place in ahead if place >= 0), default=-1)) >= 0:
            near = max(read, hit - _LONGEST_LINE)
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
