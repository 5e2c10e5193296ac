"""A log is read in pieces, and only its events are kept."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from ... import progress
from ...errors import Error
from ...paths import PathLike, typed_path
from ..diagnosis import diagnose
from .decoding import PIECE, decoded
from .lines import FORMATS, messages, plain
from .scanner import MAX_LINE, scanned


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
        return _read(_pieces_of(path_or_text, 0, "The file"), "The file")
    return read_file(typed_path(path_or_text))


def looks_like_path(text: str) -> bool:
    """Whether it names something that exists, or is one line that a path could be and a log line could not."""
    if not text.strip() or len(text) > MAX_LINE or "\0" in text or re.search(r"[\r\n]", text.strip()):
        return False
    if os.path.exists(typed_path(text)):  # noqa: PTH110 - Path.exists raises on a name that is too long
        return True
    shaped = re.fullmatch(r"\S+|['\"]?([~./\\]|\w:\\).*|.*\.(log|txt|out|err|gz)['\"]?", text.strip())
    return bool(shaped) and not any(messages(plain(text.lower().encode(errors="replace"))))


def read_text(text: str | bytes) -> pd.DataFrame:
    return _read((text[start : start + PIECE] for start in range(0, len(text), PIECE)), "The text")


def read_file(path: Path) -> pd.DataFrame:
    try:
        if path.exists() and not path.is_file():
            raise Error(f"{path} is not a file. Name the log itself.")
        with path.open("rb") as file:
            return _read(_pieces_of(file, path.stat().st_size, str(path)), str(path))
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Pass the path of a log, or its text.") from error


def _pieces_of(file: Any, size: int, name: str) -> Iterator[str | bytes]:
    done = 0
    try:
        while piece := file.read(PIECE):
            yield piece
            done += len(piece)
            progress.report("Reading the log", min(done / size, 1) if size else 0)
    except UnicodeDecodeError as error:
        raise Error(f"{name} is not {error.encoding} text. Pass its path, or open it with 'rb'.") from error


def _read(pieces: Iterator[str | bytes], name: str) -> pd.DataFrame:
    history = scanned(decoded(piece.encode(errors="replace") if isinstance(piece, str) else piece for piece in pieces))
    if history is None:
        raise Error(
            f"{name} has no loss scaler lines. The formats known are those of {FORMATS}. torch's GradScaler prints "
            "nothing, and DeepSpeed hides these lines by default since 0.17.6, so this does not show a healthy run."
        )
    history.attrs["verdict"] = str(diagnose(_condensed(history)))
    return history


def _condensed(history: pd.DataFrame) -> pd.DataFrame:
    """The history with each stretch of uneventful rows as one row. Its verdict is the same, and needs less memory."""
    eventful = history["overflow"].to_numpy() | (np.diff(history["scale"], prepend=np.nan) != 0)
    rows: pd.DataFrame = history[eventful | np.r_[eventful[1:], True]].copy()
    merged = np.diff(rows.index, prepend=-1) > 1
    rows["span"] = np.where(merged, np.diff(rows["step"], prepend=0), rows["span"])
    return rows
