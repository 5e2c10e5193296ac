"""Tables as people save them: finding the cells, the header, and the columns of texts and labels."""

import csv
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import text_files
from ..errors import Error, listed, suggest

MAX_ROWS = 50_000  # of a longer table, only these first ones are read
ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson")
_MAX_TITLE_ROWS = 10
_DELIMITERS = "\t,;|"
_TEXT_NAMES = ("text", "texts", "sentence", "review", "content", "comment", "body", "document", "input", "source")
_LABEL_NAMES = ("label", "labels", "class", "target", "targets", "sentiment", "category", "summary", "output", "y")

Row = tuple[int, Sequence[Any]]  # its line, and its cells
ColumnTest = Callable[[list[Any]], bool]


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    rows: list[Row]

    def cells(self, column: int) -> list[Any]:
        return [cells[column] for _, cells in self.rows]


def from_frame(frame: Any) -> Table:
    rows = enumerate(
        frame.head(MAX_ROWS).astype(object).where(frame.notna().head(MAX_ROWS), None).to_numpy().tolist(), 1
    )
    return Table("the table", [str(column).strip() for column in frame.columns], _filled(rows))


def read_table(path: Path, named: Iterable[str], encoding: str | None) -> Table:
    """`named` are the columns that the user asked for, which help to find the header."""
    with text_files.opened(path, encoding) as file:
        lines = list(itertools.islice(text_files.lines(file), MAX_ROWS + 1))
    if path.suffix.lower() in (".jsonl", ".ndjson") or _begins_as_json(lines):
        return _from_json_lines(path.name, lines)
    delimiter = max(_DELIMITERS, key=lambda each: _regularity(_parsed(path.name, lines[:200], each)))
    rows = _parsed(path.name, lines, delimiter)
    if not _regularity(rows[:200]):  # one column, in which a comma is only a comma
        rows = _parsed(path.name, lines, "\t")
    if not rows:
        raise Error(f"{path} is empty.")
    width, known = _usual_width(rows), {_key(name) for name in (*named, *_TEXT_NAMES, *_LABEL_NAMES)}
    header = next(
        (place for place in range(min(len(rows), _MAX_TITLE_ROWS)) if _names_columns(rows[place:], known)), None
    )
    # Without a known name to go by, the rows of a title are those that fill a single cell.
    rows = rows[header or 0 :]
    rows = list(itertools.dropwhile(lambda row: header is None and _count(row[1]) < min(2, width), rows)) or rows
    for line, cells in rows:
        if _count(cells[width:]):
            raise Error(
                f"Line {line:,} of {path.name} has {len(cells)} cells, and the others have {width}. "
                f"Put a text that holds {delimiter!r} in quotes."
            )
    rows = [(line, [*cells, *[""] * width][:width]) for line, cells in rows]
    if header is not None or _looks_like_header(rows):
        return Table(path.name, [cell.strip() for cell in rows[0][1]], rows[1:])
    return Table(path.name, [str(number) for number in range(1, width + 1)], rows)


def begins_as_table(path: Path, encoding: str | None) -> bool:
    """Whether most lines have a tab, or a header has a usual name. Commas do not tell, since sentences have them."""
    with text_files.opened(path, encoding) as file:
        lines = [line.strip() for line in itertools.islice(text_files.lines(file), 200) if line.strip()]
    rows = [[_key(cell.strip('" ')) for cell in re.split(f"[{_DELIMITERS}]", line)] for line in lines[:_MAX_TITLE_ROWS]]
    headers = (cells for cells in rows if all(len(cell.split()) <= 3 for cell in cells))
    named = any(cell in _TEXT_NAMES or (cells[1:] and cell in _LABEL_NAMES) for cells in headers for cell in cells)
    return named or _begins_as_json(lines) or sum("\t" in line for line in lines) * 2 > len(lines)


def _begins_as_json(lines: list[str]) -> bool:
    return bool(lines) and lines[0].lstrip().startswith('{"')


def _parsed(name: str, lines: list[str], delimiter: str) -> list[Row]:
    """Tab-separated files often hold bare quotes, so quotes count only if the whole file reads well with them."""
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=True)
        rows: list[Row] = []
        try:
            rows.extend((reader.line_num, cells) for cells in reader)
        except csv.Error as error:
            if "limit" in str(error):
                raise Error(
                    f"Line {reader.line_num:,} of {name} has a cell that is too long, or an open quote."
                ) from error
            if delimiter == "\t" or reader.line_num < len(lines):  # otherwise only the last row is cut off
                continue
        return _filled(rows)
    raise Error(f"{name} is no table. Save it as CSV.")


def _filled(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if _count(row[1])]


def _count(cells: Sequence[Any]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def is_blank(cell: Any) -> bool:
    return (
        cell is None or (isinstance(cell, float) and math.isnan(cell)) or (isinstance(cell, str) and not cell.strip())
    )


def _usual_width(rows: list[Row]) -> int:
    return Counter(len(cells) for _, cells in rows).most_common(1)[0][0]


def _regularity(rows: list[Row]) -> float:
    """The share of the rows that have the usual number of cells. 0 if this is not their delimiter."""
    width = _usual_width(rows) if rows else 0
    share = sum(len(cells) == width for _, cells in rows) / len(rows) if width > 1 else 0
    return share if share > 0.5 and any(len(cells) == width for _, cells in rows[:5]) else 0


def _key(name: Any) -> str:
    return " ".join(str(name).casefold().split())


def _names_columns(rows: list[Row], known: set[str]) -> bool:
    """Whether the first row holds a usual name of a column. A label such as "y" would come again below."""
    named = [(place, cell) for place, cell in enumerate(rows[0][1]) if _key(cell) in known]
    return any(all(cell not in cells[place : place + 1] for _, cells in rows[1:200]) for place, cell in named)


def _looks_like_header(rows: list[Row]) -> bool:
    """A first row of data would share a label with a later row, or hold a number or a sentence."""
    first = rows[0][1]
    repeated = any(cell == cells[place] for _, cells in rows[1:] for place, cell in enumerate(first) if cell)
    wordy = any(len(cell.split()) > 3 or cell.strip().replace(".", "").isdigit() for cell in first)
    return len(first) > 1 and not repeated and not wordy


def _from_json_lines(name: str, lines: list[str]) -> Table:
    records = []
    for number, line in enumerate(lines[:MAX_ROWS], 1):
        try:
            if line.strip():
                records.append((number, json.loads(line)))
        except (ValueError, RecursionError) as error:
            raise Error(f"Line {number:,} of {name} is not JSON ({error}). Each line must be one object.") from error
    if wrong := next((number for number, record in records if not isinstance(record, dict)), None):
        raise Error(f'Line {wrong:,} of {name} is no object, such as {{"text": "…", "label": 1}}.')
    columns = list(dict.fromkeys(key for _, record in records for key in record))
    return Table(name, columns, _filled((number, [record.get(key) for key in columns]) for number, record in records))


def text_columns(table: Table, named: Sequence[str] | None, label: str | None) -> list[int]:
    if named is not None:
        return [_column(table, name) for name in named]
    others = [place for place in range(len(table.columns)) if label is None or place != _column(table, label)]
    found = _named_as(table, others, _TEXT_NAMES) or [place for place in others if holds_texts(table.cells(place))]
    if len(found) != 1:
        raise Error(f"Which column of {table.name} holds the texts? Name one of {listed(table.columns, 8)} with text=.")
    return found


def label_column(table: Table, named: str | None, texts: Sequence[int], could_be: ColumnTest) -> int | None:
    """The column that the user named, or that has a usual name, or whose cells pass the test. None if there is none."""
    if named is not None:
        return _column(table, named)
    others = [place for place in range(len(table.columns)) if place not in texts]
    found = _named_as(table, others, _LABEL_NAMES) or [place for place in others if could_be(table.cells(place))]
    if len(found) > 1:
        names = listed([table.columns[place] for place in found], 8)
        raise Error(f"Which column of {table.name} holds the labels? Name one of {names} with labels=.")
    return next(iter(found), None)


def _column(table: Table, name: str) -> int:
    found = _named_as(table, range(len(table.columns)), [_key(name)])
    if len(found) != 1:
        raise Error(f"{table.name} has {len(found) or 'no'} columns named {name!r}.{suggest(name, table.columns)}")
    return found[0]


def _named_as(table: Table, places: Iterable[int], names: Sequence[str]) -> list[int]:
    return [place for place in places if _key(table.columns[place]) in names]


def holds_texts(cells: list[Any]) -> bool:
    texts = [cell for cell in cells[:200] if isinstance(cell, str) and any(map(str.isalpha, cell))]
    return len(texts) * 2 > len(cells[:200]) and not holds_classes(cells)


def holds_classes(cells: list[Any]) -> bool:
    values = [str(cell) for cell in cells if not is_blank(cell)]
    return bool(values) and len(set(values)) * 3 <= len(values) * 2 and max(len(value.split()) for value in values) < 4
