"""Any of the inputs that `Examples` takes, as rows or as running text."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import text_files
from ..errors import Error
from ..paths import typed_path
from . import pictures, tables
from .description import Examples, Kind, is_path, is_table

_TEXT_ENDINGS = (".txt", ".md", ".rst", ".text")
_FILE_NAME = re.compile(r"\S+\.(txt|md|csv|tsv|jsonl|jpe?g|png)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Example:
    input: Any  # a text, a pair of texts, a picture or its path, or the token ids of a window of running text
    label: Any = None
    where: str = ""


@dataclass(frozen=True)
class Contents:
    """Rows, or for a language model also files of running text."""

    name: str
    rows: list[Example] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    are_pictures: bool = False
    note: str = ""

    def documents(self) -> Iterator[Iterator[str]]:
        """Each in pieces."""
        yield from map(text_files.pieces, self.files)
        yield from (iter([row.input if isinstance(row.input, str) else " ".join(row.input)]) for row in self.rows)


def read(examples: Examples, kind: Kind | None) -> Contents:
    """Without a `kind`, only `are_pictures` and the presence of labels are reliable."""
    inputs, labels = examples.inputs, examples.labels
    if is_table(inputs):
        return _from_table(tables.from_frame(inputs), examples, kind)
    if is_path(inputs):
        path = typed_path(inputs)
        if not _existing(path).is_dir() and _holds_a_table(path, examples, kind):
            named = [*(examples.text or ()), *([labels] if isinstance(labels, str) else [])]
            return _from_table(tables.read_table(path, named), examples, kind)
        found = _from_folder(path, kind) if path.is_dir() else _from_files(path.name, [path], kind)
    elif inputs and all(map(_names_a_file, inputs)):
        found = _from_files(f"{len(inputs):,} files", [_existing(typed_path(each)) for each in inputs], kind)
    else:
        found = _from_list(inputs)
    if isinstance(labels, str) or examples.text:
        raise Error(f"text= and labels= name the columns of a table, and {found.name} is none. Use a CSV or TSV file.")
    return _labelled(found, labels)


def _holds_a_table(path: Path, examples: Examples, kind: Kind | None) -> bool:
    """Spreadsheets also save tables as .txt, and pasted cells have no ending. Running text may hold tabs of its own."""
    if path.suffix.lower() not in ("", ".txt"):
        return path.suffix.lower() in tables.ENDINGS
    names_columns = bool(examples.text) or isinstance(examples.labels, str)
    return names_columns or (kind not in (None, "causal-lm", "masked-lm") and tables.begins_as_table(path))


def _existing(path: Path) -> Path:
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        raise Error(f"There is no file or folder {str(path)!r:.120}. To pass a text itself, put it in a list.")
    return path


def _names_a_file(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    return bool(_FILE_NAME.fullmatch(value)) or (bool(Path(value).suffix) and os.path.isfile(value))  # noqa: PTH113


def _from_list(inputs: list[Any]) -> Contents:
    def is_text(value: Any) -> bool:
        is_pair = isinstance(value, list | tuple) and len(value) == 2 and all(isinstance(each, str) for each in value)
        return is_pair or isinstance(value, str) or tables.is_blank(value)

    are_pictures = not all(map(is_text, inputs))
    for number, value in enumerate(inputs if are_pictures else (), 1):
        if not (hasattr(value, "convert") or isinstance(value, os.PathLike) or getattr(value, "ndim", 0) > 0):
            raise Error(f"Give only texts, or only pictures. Item {number:,} of the list is {value!r:.60}.")
    rows = [Example(value, None, f"item {number:,}") for number, value in enumerate(inputs, 1)]
    return Contents("the list", rows, are_pictures=are_pictures)


def _from_folder(folder: Path, kind: Kind | None) -> Contents:
    name = folder.resolve().name
    if found := pictures.in_folder(folder):
        rows = [Example(path, label, str(path)) for path, label in found]
        return Contents(name, rows, are_pictures=True, note="classes by folder" if found[0][1] else "")
    if texts := [path for path in pictures.entries(folder) if path.suffix.lower() in _TEXT_ENDINGS]:
        return _from_files(name, texts, kind)
    raise Error(f"{folder} holds no pictures or text files, and no subfolders with pictures.")


def _from_files(name: str, paths: list[Path], kind: Kind | None) -> Contents:
    if all(map(pictures.is_picture, paths)):
        return Contents(name, [Example(path, None, str(path)) for path in paths], are_pictures=True)
    if other := next((path for path in paths if path.suffix.lower() in (".xlsx", ".xls", ".parquet", ".json")), None):
        raise Error(f"{other.name} is not read. Save it as CSV or JSON Lines, or pass a DataFrame.")
    if table := next((path for path in paths if path.suffix.lower() in tables.ENDINGS), None):
        raise Error(f"Pass the table {table.name} alone, and not in a list.")
    if kind in (None, "causal-lm", "masked-lm"):
        return Contents(name, files=paths)
    rows = list(itertools.islice((row for path in paths for row in _lines(path)), tables.MAX_ROWS))
    return Contents(name, rows, note="a text per line")


def _lines(path: Path) -> Iterator[Example]:
    with text_files.opened(path) as file:
        numbered = enumerate(text_files.lines(file), 1)
        yield from (Example(line.strip(), None, f"line {n:,} of {path.name}") for n, line in numbered if line.strip())


def _from_table(table: tables.Table, examples: Examples, kind: Kind | None) -> Contents:
    if not table.rows:
        raise Error(f"{table.name} has no rows of examples.")
    named = examples.labels if isinstance(examples.labels, str) else None
    texts, label = tables.text_columns(table, examples.text, named), None
    if kind in (None, "classifier", "encoder-decoder") and not isinstance(examples.labels, list):
        label = tables.label_column(table, named, texts, classes=kind != "encoder-decoder")
    rows = []
    for line, cells in table.rows:
        parts = ["" if tables.is_blank(cells[place]) else str(cells[place]).strip() for place in texts]
        where = f"row {line:,} of {table.name}"
        rows.append(Example(tuple(parts) if parts[1:] else parts[0], None if label is None else cells[label], where))
    note = "text in " + " and ".join(f"“{table.columns[place]}”" for place in texts)
    note += "" if label is None else f", labels in “{table.columns[label]}”"
    note += f", from the first {len(rows):,} rows" if table.rows[-1][0] >= tables.MAX_ROWS else ""
    return _labelled(Contents(table.name, rows, note=note), None if named else examples.labels)


def _labelled(found: Contents, labels: list[Any] | None) -> Contents:
    """Also without the rows that have no text."""
    rows = found.rows
    if labels is not None:
        if len(labels) != len(rows):
            raise Error(f"There are {len(labels):,} labels for {len(rows):,} inputs. Give one for each.")
        rows = [Example(row.input, label, row.where) for row, label in zip(rows, labels, strict=True)]
    rows = [row for row in rows if not tables.is_blank(row.input)]
    return Contents(found.name, rows, found.files, found.are_pictures, found.note)
