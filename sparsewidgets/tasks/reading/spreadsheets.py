"""CSV, TSV and Excel files as people save them. pandas finds the cells, and this finds the header."""

import io
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from ... import text_files
from ...errors import Error, listed
from . import names
from .cells import is_blank, key, number
from .sampling import sampled
from .tables import Row, Table, distinct

MAX_WORKBOOK_BYTES = 200 * 10**6  # unpacked, since a workbook is read whole
_DELIMITERS = "\t;|,"  # of two that fit equally, the one that is rarer in texts and numbers
_MAX_TITLE_ROWS = 10
_HEAD_ROWS = 200
_BLOCK = 2**20
_SPARE_CELLS = 3  # are read beyond a row's end, to see that they are empty
_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")
_FENCE = re.compile(r"```\w*")  # around a table that was copied from Markdown
_QUOTED = r'[ ]*+"(?:[^"]++|"")*+"[ ]*+'

Line = tuple[int, list[Any]]  # its number, and its cells


def from_delimited(path: Path, named: Iterable[str], encoding: str | None, seed: int) -> Table:
    """`named` are the columns that the user asked for, which help to find the header."""
    with text_files.opened(path, encoding) as file:
        delimiter, width = _dialect(file.read(_BLOCK))
        file.seek(0)
        return _table(path.name, _lines(file, path.name, delimiter, width), width, named, seed)


def from_workbook(path: Path, named: Iterable[str], seed: int) -> Table:
    import pandas as pd

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_WORKBOOK_BYTES:
            raise Error(
                f"{path.name} unpacks to {size / 1e6:,.0f} MB, and the limit for a workbook is "
                f"{MAX_WORKBOOK_BYTES / 1e6:,.0f} MB. Save it as CSV."
            )
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except Error:
        raise
    except Exception as error:  # each part of a workbook has its own ways to be damaged
        raise Error(f"Cannot read {path.name} as an Excel workbook ({error}). Save it as CSV.") from error
    longest = max(sheets.values(), key=len)
    if len(tables := [name for name, sheet in sheets.items() if len(sheet) > _MAX_TITLE_ROWS]) > 1:
        raise Error(
            f"Which sheet of {path.name} holds the examples: {listed(tables)}? Save that one as CSV, or pass "
            "pandas.read_excel(path, sheet_name=...)."
        )
    lines = enumerate(longest.to_numpy().tolist(), 1)
    return _table(path.name, (line for line in lines if _count(line[1])), longest.shape[1], named, seed)


def begins_as_table(head: list[str]) -> bool:
    """Whether most lines have a tab, or a header has a usual name. Commas do not tell, since sentences have them."""
    lines = [line.strip() for line in head if line.strip()]
    headers = (cells for cells in map(_loose_cells, lines[:_MAX_TITLE_ROWS]) if max(map(_words, cells)) <= 3)
    named = any(cell in names.TEXTS or (cells[1:] and cell in names.LABELS) for cells in headers for cell in cells)
    return named or sum("\t" in line for line in lines) * 2 > len(lines)


def _loose_cells(line: str) -> list[str]:
    return [key(cell.strip('" ')) for cell in re.split(f"[{_DELIMITERS}]", line)]


def _words(cell: Any) -> int:
    return len(str(cell).split())


def _dialect(head: str) -> tuple[str, int]:
    """The delimiter that gives the most rows the same number of cells, and that number."""
    edge = f"[^\n{_DELIMITERS}]"
    cut_off = r'|[ ]*+"(?:[^"]++|"")*+\Z' if len(head) == _BLOCK else ""
    bare = re.sub(f"(?<!{edge})(?:{_QUOTED}(?!{edge}){cut_off})", "cell", head)
    lines = [line for line in bare.split("\n") if line.strip(f" {_DELIMITERS}")][:_HEAD_ROWS]
    headers = [line for line in lines[:_MAX_TITLE_ROWS] if names.KNOWN.intersection(_loose_cells(line))]
    best, dialect = 0.5, ("\t", 1)  # in a single column, a comma is only a comma
    if not lines or (headers == lines[:1] and key(lines[0]) in names.TEXTS):
        return dialect
    for delimiter in _DELIMITERS:
        widths = [line.count(delimiter) + 1 for line in lines]
        [(width, count)] = Counter(widths).most_common(1)
        if width > 1 and count / len(lines) > best and width in widths[:_MAX_TITLE_ROWS]:
            best, dialect = count / len(lines), (delimiter, width)
    if dialect[1] == 1 and headers:  # the rows are ragged, so only the header can tell
        delimiter = max(_DELIMITERS, key=headers[0].count)
        if len(names.KNOWN.intersection(_loose_cells(headers[0]))) > 1:
            return delimiter, headers[0].count(delimiter) + 1
    return dialect


def _lines(file: TextIO, name: str, delimiter: str, width: int) -> Iterator[Line]:
    """The rows that are not empty."""
    import pandas as pd

    line, columns = 1, list(range(width + _SPARE_CELLS))
    for block in _blocks(file, name, delimiter, width):
        # pandas takes the number of cells from the first row.
        text = io.StringIO(delimiter.join(map(str, columns)) + "\n" + block.replace("\0", ""))
        frame = pd.read_csv(
            text,
            sep=delimiter,
            usecols=columns,
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
        for cells in frame.to_numpy().tolist():
            whole = "".join(cells)
            if whole.strip() and not _FENCE.fullmatch(whole):
                yield line, cells
            line += 1 + whole.count("\n")


def _blocks(file: TextIO, name: str, delimiter: str, width: int) -> Iterator[str]:
    """Whole rows, in which a quote that opens no proper cell has been made a letter of its cell.

    pandas would take all rows up to the next quote for one cell, and say nothing.
    """
    end = f"[{re.escape(delimiter)}\n]"
    unquoted = re.compile(f"[^{end[1:]}*+")
    sound = re.compile(f'(?:(?:[ ]*+"(?:[^"\n]++|"")*+"[ ]*+|(?![ ]*+"){unquoted.pattern}){end})*+')
    quoted, left_open = re.compile(f"{_QUOTED}(?={end})"), re.compile(r'[ ]*+"(?:[^"]++|"")*+\Z')
    while block := file.read(_BLOCK):
        block += text_files.line_of(file, name)
        block += "" if block.endswith("\n") else "\n"
        parts, start = [], 0
        while '"' in block and (at := _end(sound, block, start)) < len(block):
            if left_open.match(block, at):
                block += _up_to_a_quote(file, name)
            cell = quoted.match(block, at)
            if cell and not _spans_rows(block, cell, delimiter, width):
                stop, mended = cell.end(), cell[0]
            else:
                stop = _end(unquoted, block, at)
                mended = '"' + block[at:stop].replace('"', '""') + '"'
            parts += [block[start:at], mended, block[stop]]
            start = stop + 1
        yield "".join(parts) + block[start:]


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def _up_to_a_quote(file: TextIO, name: str) -> str:
    """The lines that may be the rest of an open cell."""
    lines, size = [], 0
    while size < text_files.MAX_LINE and (line := text_files.line_of(file, name)):
        lines.append(line if line.endswith("\n") else line + "\n")
        size += len(line)
        if '"' in line.replace('""', ""):
            break
    return "".join(lines)


def _spans_rows(block: str, cell: re.Match[str], delimiter: str, width: int) -> bool:
    """Whether two stray quotes happen to enclose lines that are rows. In a text, a space would follow a comma."""
    lines = block[block.rfind("\n", 0, cell.start()) + 1 : block.find("\n", cell.end())].split("\n")
    between = "\t" if delimiter == "\t" else re.escape(delimiter) + r"(?=\S)"
    counts = (len(re.findall(between, line)) for line in lines if line)
    return width > 1 and len(lines) > (1 if delimiter == "\t" else 2) and all(each >= width - 1 for each in counts)


def _table(name: str, lines: Iterator[Line], width: int, named: Iterable[str], seed: int) -> Table:
    head = list(itertools.islice(lines, _HEAD_ROWS))
    if not head:
        raise Error(f"{name} is empty.")
    known = names.KNOWN | set(map(key, named))
    counts = [_known_names(head[place:], known) for place in range(min(len(head), _MAX_TITLE_ROWS))]
    if has_header := any(counts):
        head = head[counts.index(max(counts)) :]
    else:  # the rows of a title are those that fill a single cell
        head = list(itertools.dropwhile(lambda line: _count(line[1]) < min(2, width), head)) or head
    first = head.pop(0)[1] if has_header or _looks_like_header(head) else None
    header = distinct(first[:width] if first else [None] * width)

    def rows() -> Iterator[Line]:
        for line, cells in itertools.chain(head, lines):
            if any(cells[width:]) and _count(cells[width:]):
                raise Error(
                    f"Line {line:,} of {name} has {width + _count(cells[width:])} cells, and the others have {width}. "
                    "Put a text that holds the separator in quotes, and double the quotes inside it."
                )
            if cells != first:  # files that were joined repeat their header
                yield line, cells

    def row(place: int, line: Line) -> Row:
        return Row(
            place, line[0], {column: cell for column, cell in zip(header, line[1], strict=False) if not is_blank(cell)}
        )

    return Table(name, *sampled(_without_totals(rows()), row, seed), header=header)


def _without_totals(lines: Iterator[Line]) -> Iterator[Line]:
    """A last row that sums up the others would be an example with a huge label."""
    if (last := next(lines, None)) is None:
        return
    for line in lines:
        yield last
        last = line
    words = [key(cell).rstrip(":") for cell in last[1] if not is_blank(cell) and number(cell) is None]
    if len(words) != 1 or words[0] not in _TOTALS:
        yield last


def _count(cells: list[Any]) -> int:
    return sum(not is_blank(cell) for cell in cells)


def _known_names(lines: list[Line], known: frozenset[str]) -> int:
    """How many usual names of columns the first row has. A label such as "y" would come again below."""
    first = lines[0][1]
    if any(_words(cell) > 8 for cell in first):
        return 0
    below = [cells for _, cells in lines[1:] if cells != first]
    return sum(key(cell) in known and all(cell != cells[at] for cells in below) for at, cell in enumerate(first))


def _looks_like_header(lines: list[Line]) -> bool:
    """A first row of data would share a label with a later row, or hold a number or a sentence."""
    first = lines[0][1]
    repeated = any(cell == cells[place] for _, cells in lines[1:] for place, cell in enumerate(first) if cell != "")
    return (
        _count(first) > 1 and not repeated and not any(_words(cell) > 3 or number(cell) is not None for cell in first)
    )
