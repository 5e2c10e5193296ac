"""A log is read in pieces, and only its events and figures are kept."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from ... import progress
from ...errors import Error
from ...paths import typed_path
from .decoding import PIECE, decoded
from .lines import messages, reading
from .scanner import MAX_LINE, scanned
from .wordings import FORMATS


def looks_like_path(text: str) -> bool:
    """Whether it names something that exists, or is one line that a path could be and a log line could not."""
    if not text.strip() or len(text) > MAX_LINE or "\0" in text or re.search(r"[\r\n]", text.strip()):
        return False
    if os.path.exists(typed_path(text)):  # noqa: PTH110 - Path.exists raises on a name that is too long
        return True
    shaped = re.fullmatch(r"\S+|['\"]?([~./\\]|\w:\\).*|.*\.(log|txt|out|err|gz|json)['\"]?", text.strip())
    line = text.lower().encode(errors="replace")
    return bool(shaped) and not messages(line) and not (re.search(r" |^\w+=\w+$", text) and reading(line))


def read_text(text: str | bytes, encoding: str | None) -> pd.DataFrame:
    return _read((text[start : start + PIECE] for start in range(0, len(text), PIECE)), "The text", encoding)


def read_stream(file: Any, encoding: str | None) -> pd.DataFrame:
    return _read(_pieces_of(file, 0, "The file"), "The file", encoding)


def read_file(path: Path, encoding: str | None) -> pd.DataFrame:
    try:
        if path.exists() and not path.is_file():
            raise Error(f"{path} is not a file. Name the log itself.")
        with path.open("rb") as file:
            return _read(_pieces_of(file, path.stat().st_size, str(path)), str(path), encoding)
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


def _read(pieces: Iterator[str | bytes], name: str, encoding: str | None) -> pd.DataFrame:
    first = next(pieces, b"")
    data = (
        each.encode(errors="replace") if isinstance(each, str) else each for each in itertools.chain([first], pieces)
    )
    try:
        history = scanned(decoded(data, "utf-8" if isinstance(first, str) else encoding))
    except UnicodeError as error:  # such as "utf-16" without the mark that gives its byte order
        raise Error(f"{name} cannot be read as {encoding} ({error}). Pass another encoding=.") from error
    if history is None:
        raise Error(
            f"{name} has no loss scaler lines, and no series of training losses or gradient norms. The scaler lines "
            f"known are those of {FORMATS}. Status lines are read too, such as `iter 40: loss 2.5` and the Hugging "
            "Face Trainer's. For a CSV file, use sw.diagnose(pandas.read_csv(path)). torch's GradScaler prints "
            "nothing, so this does not show a healthy run. If the log does have such lines, name its encoding with "
            "sw.read_scaler_log(..., encoding=)."
        )
    return history
