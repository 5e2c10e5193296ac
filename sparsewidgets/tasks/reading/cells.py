"""What a cell says, however it is spelled, and what a column of cells holds."""

import ast
import json
import math
import re
import unicodedata
import warnings
from typing import Any

_NUMBER = re.compile(r"[+-]?(\d{1,30}([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, Japanese and Chinese
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_JUDGED = 200


def is_blank(cell: Any) -> bool:
    return (
        cell is None or (isinstance(cell, float) and math.isnan(cell)) or (isinstance(cell, str) and not cell.strip())
    )


def key(name: Any) -> str:
    """A name without its letter case, and with spaces between its words."""
    return " ".join(str(name).casefold().replace("_", " ").split())


def plain(cell: Any) -> Any:
    """An array or a tensor as a list or a number."""
    return cell.tolist() if hasattr(cell, "tolist") else cell


def number(cell: Any) -> float | None:
    """The number in a cell, which may have a decimal comma. None if there is none."""
    if isinstance(cell, int | float):
        return float(cell) if abs(cell) < 1e99 else None
    text = unicodedata.normalize("NFKC", str(cell)[:100]).strip().replace("\N{MINUS SIGN}", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def unpacked(cell: Any) -> Any:
    """A list or a record that a CSV file holds as text, as JSON, Python or numpy writes it. Other cells stay."""
    if not isinstance(cell, str) or (text := cell.strip())[:1] + text[-1:] not in ("[]", "{}"):
        return plain(cell)
    try:
        with warnings.catch_warnings(action="ignore"):  # of backslashes in the user's text
            # numpy puts no commas between the items, and Python would join such strings into one.
            if (items := _QUOTED.findall(text)) and not _QUOTED.sub("", text[1:-1]).strip():
                return [ast.literal_eval(item) for item in items]
            if all(number(item) is not None and "," not in item for item in text[1:-1].split()):
                return [number(item) for item in text[1:-1].split()]
            try:
                return json.loads(text)
            except ValueError:
                return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell


def is_words(cell: Any) -> bool:
    return isinstance(cell, list | tuple) and bool(cell) and all(isinstance(word, str) for word in cell)


def spread(cells: list[Any]) -> list[Any]:
    """Enough cells to judge a column by, from all of it."""
    return cells[:: len(cells) // _JUDGED + 1]


def mostly(cells: list[Any], test: Any) -> bool:
    judged = spread(cells)
    return sum(bool(test(cell)) for cell in judged) * 2 > len(judged)


def word_count(cell: Any) -> float:
    """Two letters of a script without spaces count as a word. Ids, links and dates have one word or none."""
    if not isinstance(cell, str):
        return 0
    start = cell[:2000]
    return sum(any(map(str.isalpha, word)) for word in start.split()) + len(_UNSPACED.findall(start)) / 2


def holds_classes(cells: list[Any]) -> bool:
    values = [str(cell) for cell in cells if not is_blank(cell)]
    distinct = set(values)
    return bool(values) and len(distinct) * 3 <= len(values) * 2 and all(len(each.split()) < 4 for each in distinct)


def holds_numbers(cells: list[Any]) -> bool:
    return mostly(cells, lambda cell: number(cell) is not None)
