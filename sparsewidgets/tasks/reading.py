"""Reads the inputs that `Examples` takes into records: rows, or files of running text."""

import itertools
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from .. import text_files
from ..errors import Error
from ..paths import typed_path
from . import pictures, tables
from .tables import holds_classes, is_blank

__all__ = ["Contents", "Example", "Layout", "Modality", "Source", "holds_classes", "is_blank", "read"]

_TEXT_ENDINGS = (".txt", ".md", ".rst", ".text")
_FILE_NAME = re.compile(r"\S+\.(txt|md|csv|tsv|jsonl|jpe?g|png)", re.IGNORECASE)

Modality = Literal["texts", "pictures"]
Records = Literal["texts", "pairs", "words", "answers", "numbers", "several"]


@dataclass(frozen=True, eq=False)
class Source:
    """The part of `Examples` that says what to read."""

    inputs: Any
    labels: Any
    text: tuple[str, ...] | None
    encoding: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Layout:
    """What a kind of task looks for in a file."""

    running_text: bool = False  # otherwise a text file holds an example on each line
    labels: tables.ColumnTest | None = None  # tells the column of labels by its cells. None if the kind uses no labels
    records: Records = "texts"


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
    modality: Modality = "texts"
    note: str = ""
    encoding: str | None = None  # of the files
    columns: str = ""  # which ones were used
    total: int = 0  # the rows that the source has

    def documents(self) -> Iterator[Iterator[str]]:
        """The text of each file and row, in pieces."""
        yield from (text_files.pieces(path, self.encoding) for path in self.files)
        yield from (iter([row.input if isinstance(row.input, str) else " ".join(row.input)]) for row in self.rows)


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_table(value: Any) -> bool:
    return is_instance(value, "pandas", "DataFrame")


def is_instance(value: Any, module: str, name: str) -> bool:
    """This imports nothing: if the library is not loaded, no value can be of its class."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def read(source: Source, layout: Layout, classes: Mapping[int, str] | None = None) -> Contents:
    inputs, labels, encoding = source.inputs, source.labels, source.encoding
    if is_table(inputs):
        return _from_table(tables.from_frame(inputs), source, layout)
    if is_path(inputs):
        path = _existing(typed_path(inputs))
        if path.is_dir():
            found = _from_folder(path, layout, encoding)
        elif _holds_a_table(path, source, layout):
            named = [*(source.text or ()), *([labels] if isinstance(labels, str) else [])]
            return _from_table(tables.read_table(path, named, encoding), source, layout)
        else:
            found = _from_files(path.name, [path], layout, encoding)
    elif inputs and all(map(_names_a_file, inputs)):
        paths = [_existing(typed_path(each)) for each in inputs]
        found = _from_files(f"{len(inputs):,} files", paths, layout, encoding)
    else:
        found = _from_list(inputs)
    if isinstance(labels, str) or source.text:
        raise Error(f"text= and labels= name the columns of a table, and {found.name} is none. Use a CSV or TSV file.")
    return _labelled(found, labels)


def _holds_a_table(path: Path, source: Source, layout: Layout) -> bool:
    """Spreadsheets also save tables as .txt, and pasted cells have no ending. Running text may hold tabs of its own."""
    if path.suffix.lower() not in ("", ".txt"):
        return path.suffix.lower() in tables.ENDINGS
    names_columns = bool(source.text) or isinstance(source.labels, str)
    return names_columns or (not layout.running_text and tables.begins_as_table(path, source.encoding))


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

    rows = [Example(value, None, f"item {number:,}") for number, value in enumerate(inputs, 1)]
    if all(map(is_text, inputs)):
        return Contents("the list", rows)
    for number, value in enumerate(inputs, 1):
        if not (hasattr(value, "convert") or isinstance(value, os.PathLike) or getattr(value, "ndim", 0) > 0):
            raise Error(f"Give only texts, or only pictures. Item {number:,} of the list is {value!r:.60}.")
    return Contents("the list", rows, modality="pictures")


def _from_folder(folder: Path, layout: Layout, encoding: str | None) -> Contents:
    name = folder.resolve().name
    if found := pictures.in_folder(folder):
        rows = [Example(path, label, str(path)) for path, label in found]
        return Contents(name, rows, modality="pictures", note="classes by folder" if found[0][1] else "")
    if texts := [path for path in pictures.entries(folder) if path.suffix.lower() in _TEXT_ENDINGS]:
        return _from_files(name, texts, layout, encoding)
    raise Error(f"{folder} holds no pictures or text files, and no subfolders with pictures.")


def _from_files(name: str, paths: list[Path], layout: Layout, encoding: str | None) -> Contents:
    if all(map(pictures.is_picture, paths)):
        return Contents(name, [Example(path, None, str(path)) for path in paths], modality="pictures")
    if other := next((path for path in paths if path.suffix.lower() in (".xlsx", ".xls", ".parquet", ".json")), None):
        raise Error(f"{other.name} is not read. Save it as CSV or JSON Lines, or pass a DataFrame.")
    if table := next((path for path in paths if path.suffix.lower() in tables.ENDINGS), None):
        raise Error(f"Pass the table {table.name} alone, and not in a list.")
    if layout.running_text:
        return Contents(name, files=paths, encoding=encoding)
    rows = list(itertools.islice((row for path in paths for row in _lines(path, encoding)), tables.MAX_ROWS))
    return Contents(name, rows, note="a text per line")


def _lines(path: Path, encoding: str | None) -> Iterator[Example]:
    with text_files.opened(path, encoding) as file:
        numbered = enumerate(text_files.lines(file), 1)
        yield from (Example(line.strip(), None, f"line {n:,} of {path.name}") for n, line in numbered if line.strip())


def _from_table(table: tables.Table, source: Source, layout: Layout) -> Contents:
    if not table.rows:
        raise Error(f"{table.name} has no rows of examples.")
    named = source.labels if isinstance(source.labels, str) else None
    texts, label = tables.text_columns(table, source.text, named), None
    if layout.labels and not isinstance(source.labels, list):
        label = tables.label_column(table, named, texts, layout.labels)
    rows = []
    for line, cells in table.rows:
        parts = ["" if tables.is_blank(cells[place]) else str(cells[place]).strip() for place in texts]
        where = f"row {line:,} of {table.name}"
        rows.append(Example(tuple(parts) if parts[1:] else parts[0], None if label is None else cells[label], where))
    note = "text in " + " and ".join(f"“{table.columns[place]}”" for place in texts)
    note += "" if label is None else f", labels in “{table.columns[label]}”"
    note += f", from the first {len(rows):,} rows" if table.rows[-1][0] >= tables.MAX_ROWS else ""
    return _labelled(Contents(table.name, rows, columns=note), None if named else source.labels)


def _labelled(found: Contents, labels: list[Any] | None) -> Contents:
    """The contents with these labels, and without the rows that have no text."""
    rows = found.rows
    if labels is not None:
        if len(labels) != len(rows):
            raise Error(f"There are {len(labels):,} labels for {len(rows):,} inputs. Give one for each.")
        rows = [Example(row.input, label, row.where) for row, label in zip(rows, labels, strict=True)]
    return replace(found, total=len(rows), rows=[row for row in rows if not tables.is_blank(row.input)])
