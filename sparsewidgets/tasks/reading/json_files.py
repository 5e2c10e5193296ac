"""JSON and JSON Lines, a record at a time: pandas would hold the whole file, with a cell for every key in every row."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from ... import text_files
from ...errors import Error
from .conversations import turns_in
from .sampling import sampled
from .tables import Row, Table, cells_of

MAX_VALUE = 64 * 10**6  # characters of one object, which is parsed whole
_BLOCK = 2**20
_BETWEEN = re.compile(r"(?:[\s,]|```\w*+)*+")  # with the fence of text that was copied from Markdown
_BEGINS = re.compile(r'\s*(```\w*\s*)?(\[\s*){0,2}\{\s*"')
_LIST_OF_ROWS = re.compile(r"\s*(```\w*\s*)?\[(?!\s*\{[^\n]*\]\s*\n\s*\[)")  # and not a conversation on each line


def begins_as_json(head: list[str]) -> bool:
    return bool(_BEGINS.match("".join(head)))


def from_json(path: Path, encoding: str | None, seed: int) -> Table:
    def row(place: int, found: tuple[int, Any]) -> Row:
        line, value = found
        if isinstance(value, list) and not any(isinstance(each, dict) for each in value):
            value = {str(number): cell for number, cell in enumerate(value, 1)}
        elif not isinstance(value, dict):
            value = {"messages" if isinstance(value, list) else "text": value}
        return Row(place, line if by_line else place + 1, cells_of(value))

    with text_files.opened(path, encoding) as file:
        head = file.read(_BLOCK)
        file.seek(0)
        by_line = bool(re.match(r"\s*(```\w*\s*)?\{[^\n]*\}\s*\n\s*\{", head))
        values = _values(file, path.name, is_list=bool(_LIST_OF_ROWS.match(head)))
        records = ((line, record) for line, value in values for record in _records(value, alone=not by_line))
        return Table(path.name, *sampled(records, row, seed), unit="line" if by_line else "item")


def _values(file: TextIO, name: str, *, is_list: bool) -> Iterator[tuple[int, Any]]:
    """Each value of the file or of the list that it is, after the line on which it begins."""
    decode, text, line = json.JSONDecoder(strict=False).raw_decode, file.read(_BLOCK), 1
    counted, at, ended = 0, text.index("[") + 1 if is_list else 0, False
    while True:
        at = between.end() if (between := _BETWEEN.match(text, at)) else at
        line, counted = line + text.count("\n", counted, at), at
        if is_list and text.startswith("]", at):
            is_list, at = False, at + 1
            continue
        if at == len(text) and ended:
            if is_list:
                raise Error(f"{name} ends in line {line:,}, before its list does. Copy it again.")
            return
        try:
            value, at = decode(text, at)
        except (ValueError, RecursionError) as error:
            # A value that the block's end cuts off fails near that end, or at the start of its last string.
            place, reason = getattr(error, "pos", at), getattr(error, "msg", "It is nested too deep or too long")
            if ended or not (place > len(text) - 10 or reason.startswith("Unterminated")):
                noticed = line + text[at:place].rstrip().count("\n")
                raise Error(f"Line {noticed:,} of {name} is not JSON: {reason.removesuffix(' at')}.") from error
            if len(text) - at > MAX_VALUE:
                raise Error(
                    f"The object that begins in line {line:,} of {name} is larger than {MAX_VALUE / 1e6:.0f} MB, which "
                    "is the limit. Save the examples as a list, or as JSON Lines."
                ) from error
            more = file.read(min(max(_BLOCK, len(text) - at), MAX_VALUE + 1 - (len(text) - at)))
            text, counted, at, ended = text[at:] + more, 0, 0, not more
        else:
            yield line, value


def _records(value: Any, *, alone: bool) -> Iterator[Any]:
    """The records that a value stands for. An object that is alone in its file usually wraps them."""
    if isinstance(value, dict) and _is_records(value.get("paragraphs")):  # an article of SQuAD
        for paragraph in value["paragraphs"]:
            questions = paragraph["qas"] if _is_records(paragraph.get("qas")) else []
            yield from (question | {"context": paragraph.get("context")} for question in questions)
    elif alone and isinstance(value, dict) and (inside := _wrapped(value)) is not None:
        for each in inside:
            yield from _records(each, alone=False)
    elif value is not None:
        yield value


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def _wrapped(value: dict[str, Any]) -> list[Any] | None:
    """The rows of {"data": [...]}, of a list for each column, or of the forms that pandas writes."""
    rows, columns, parts = value.get("data"), value.get("columns"), list(value.values())
    if isinstance(rows, list):
        if isinstance(columns, list) and all(isinstance(row, list) for row in rows):
            return [dict(zip(map(str, columns), row, strict=False)) for row in rows]
        return rows
    if _is_records(parts) and all(map(str.isdigit, value)):
        return parts
    if _is_records(parts) and all(place.isdigit() for part in parts for place in part):
        return [{name: part.get(place) for name, part in value.items()} for place in parts[0]]
    if any(map(turns_in, parts)):
        return None
    if all(isinstance(part, list) for part in parts) and len(set(map(len, parts))) == 1 and not _is_records(parts[0]):
        return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
    lists = [part for part in parts if _is_records(part)]
    return lists[0] if len(lists) == 1 and "question" not in value else None
