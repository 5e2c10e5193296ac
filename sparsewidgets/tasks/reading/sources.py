"""Tells what a path, a folder or a list is, and reads it."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ... import text_files
from ...errors import Error
from ...paths import typed_path
from .. import pictures
from . import json_files, labels, spreadsheets, tables, tagged
from .cells import is_blank, is_words
from .conversations import turns_in
from .records import ClassNames, Contents, Example, Layout, Source
from .rows import contents_of
from .sampling import sampled
from .tables import Table

MAX_BYTES = 4 * 10**9  # of the files, all of which are read
_TEXTS = (".txt", ".md", ".rst", ".text")
_JSON, _DELIMITED, _WORKBOOKS = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv"), (".xlsx", ".xlsm")
_TABLES = (*_JSON, *_DELIMITED, *_WORKBOOKS, ".parquet", *tagged.CONLL_ENDINGS)
#: The endings of the files of texts. One with any other ending is told by its first lines.
ENDINGS = (*_TEXTS, *_TABLES)
_ADVICE = dict.fromkeys((".gz", ".zip", ".bz2", ".xz", ".zst", ".tar"), "Unpack it first.")
_ADVICE |= dict.fromkeys((".xls", ".ods", ".numbers"), "Save it as .xlsx or CSV.")
_FILE_NAME = re.compile(r"\S+\.(txt|md|csv|tsv|jsonl?|parquet|xlsx|conll|jpe?g|png)", re.IGNORECASE)
_ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e|copying|changelog|citation|notice)\b", re.IGNORECASE)
_HEAD_LINES = 200
_CHECKED_FILES = 20  # of several, so many are looked into for columns and labels
_MIN_REPEATED_LETTERS = 20  # shorter lines come again in any text


def read(source: Source, layout: Layout, classes: ClassNames | None = None) -> Contents:
    """The examples, or a seeded sample of them. `classes` are the model's, which help to find the labels."""
    classes = classes or {}
    found = _opened(source, layout, classes)
    contents = contents_of(found, source, layout, classes) if isinstance(found, Table) else found
    rows = [row for row in contents.rows if not _is_empty(row.input, layout)]
    if layout.records == "answers" and (odd := next((row for row in rows if isinstance(row.input, str)), None)):
        raise Error(f"The model needs a question and its context, and {odd.where} is a single text.")
    rows = labels.shaped(rows, layout.records, classes)
    if source.classes is not None and layout.records in ("texts", "words", "several"):
        rows = labels.with_given_classes(rows, source.classes, classes)
    if layout.records == "words":
        rows = [replace(row, input=" ".join(row.input)) if _is_untagged(row) else row for row in rows]
    if contents.modality == "texts":
        first: dict[Any, Example] = {}
        for row in rows:
            first.setdefault(row.input, row)
        rows = list(first.values())
    return replace(contents, rows=rows)


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_empty(value: Any, layout: Layout) -> bool:
    """A query or a question is of no use without its passage, but a classifier can take half of a pair."""
    blanks = [is_blank(part) for part in (value if isinstance(value, tuple) else [value])]
    return any(blanks) if layout.records in ("pairs", "answers") else all(blanks)


def _is_untagged(row: Example) -> bool:
    return row.label is None and isinstance(row.input, tuple)


def _opened(source: Source, layout: Layout, classes: ClassNames) -> Table | Contents:
    inputs = source.inputs
    if tables.is_table(inputs):
        return tables.from_object(inputs, source.seed)
    if is_path(inputs):
        path = _existing(inputs)
        found = _from_folder(path, source, layout) if path.is_dir() else _from_files(path.name, [path], source, layout)
    elif inputs and all(map(_names_a_file, inputs)):
        found = _from_files(f"{len(inputs):,} files", [_existing(each) for each in inputs], source, layout)
    else:
        found = _from_list(inputs, source, layout, classes)
    if isinstance(found, Contents) and (isinstance(source.labels, str) or source.text):
        raise Error(f"text= and labels= name the columns of a table, and {found.name} is none. Use a CSV or TSV file.")
    return found


def _existing(given: Any) -> Path:
    path = typed_path(given)
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        raise Error(f"There is no file or folder {str(path)!r:.120}. To pass a text itself, put it in a list.")
    return path


def _names_a_file(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    return bool(_FILE_NAME.fullmatch(value)) or (bool(Path(value).suffix) and os.path.isfile(value))  # noqa: PTH113


def _labelled(found: list[tuple[int, Example]], total: int, source: Source) -> list[Example]:
    """The examples, each after its place, with the labels that the user listed."""
    if source.labels is False:
        return [replace(row, label=None) for _, row in found]
    if not isinstance(source.labels, list):
        return [row for _, row in found]
    if len(source.labels) != total:
        raise Error(f"There are {len(source.labels):,} labels for {total:,} inputs. Give one for each.")
    return [replace(row, label=source.labels[place]) for place, row in found]


# Lists


def _from_list(inputs: list[Any], source: Source, layout: Layout, classes: ClassNames) -> Table | Contents:
    def contents(values: list[Any]) -> Contents:
        rows = [(place, Example(value, None, f"item {place + 1:,}")) for place, value in enumerate(values)]
        return Contents("the list", _labelled(rows, len(rows), source), total=len(rows))

    def table(records: Iterator[Mapping[Any, Any]]) -> Table:
        return tables.from_records("the list", enumerate(records), source.seed, unit="item")

    def is_text(value: Any) -> bool:
        is_whole = is_words(value) and (len(value) == 2 or layout.records == "words")
        return is_whole or isinstance(value, str) or is_blank(value)

    are_pairs = bool(inputs) and all(is_words(value) and len(value) == 2 for value in inputs)
    if are_pairs and labels.are_names({second for _, second in inputs}, classes):  # texts with their classes
        return table({"text": text, "label": label} for text, label in inputs)
    if all(map(is_text, inputs)):
        return contents([tuple(value) if isinstance(value, list) else value for value in inputs])
    if all(isinstance(value, Mapping) for value in inputs):
        return table(iter(inputs))
    if all(isinstance(value, list | tuple) for value in inputs):
        if any(map(turns_in, inputs)):
            return table({"messages": value} for value in inputs)
        if layout.records == "pairs" and all(is_words(value) and len(value) == 3 for value in inputs):
            return contents([tuple(value[:2]) for value in inputs])
        return table({str(number): cell for number, cell in enumerate(value, 1)} for value in inputs)
    for number, value in enumerate(inputs, 1):
        if not (hasattr(value, "convert") or isinstance(value, os.PathLike) or getattr(value, "ndim", 0) > 0):
            raise Error(
                f"Give only texts, only records or only pictures. Item {number:,} of the list is {value!r:.60}."
            )
    return replace(contents(inputs), modality="pictures")


# Folders


def _from_folder(folder: Path, source: Source, layout: Layout) -> Table | Contents:
    name, inside = folder.resolve().name, _entries(folder)
    by_class = [(path, each.name) for each in inside if each.is_dir() for path in _entries(each)]
    files = [*by_class, *((path, None) for path in inside)]
    if found := [(path, label) for path, label in files if pictures.is_picture(path)]:
        _refuse_loose(folder, found, "pictures")
        return _from_pictures(name, found, source)
    texts = [(path, label) for path, label in files if path.suffix.lower() in _TEXTS]
    loose_tables = [path for path in inside if path.suffix.lower() in _TABLES]
    found = [each for each in texts if not _ABOUT_THE_DATA.match(each[0].name)] or ([] if loose_tables else texts)
    if not found and not loose_tables:
        raise Error(f"{folder} holds no pictures, text files or tables, and no subfolders with pictures or texts.")
    if layout.records == "words" or not found or found[0][1] is None or (layout.running_text and not layout.labels):
        return _from_files(name, [path for path, _ in found] or loose_tables, source, layout)
    _refuse_loose(folder, found, "texts")

    def document(place: int, file: tuple[Path, str | None]) -> tuple[int, str, Path, str | None]:
        return place, next(text_files.pieces(file[0], source.encoding)).strip(), *file  # no model takes more

    has_classes = layout.labels is not None or layout.records == "several"
    documents, total = sampled(found, document, source.seed)
    rows = [(place, Example(text, label if has_classes else None, str(path))) for place, text, path, label in documents]
    return Contents(name, _labelled(rows, total, source), note="classes by folder" if has_classes else "", total=total)


def _entries(folder: Path) -> list[Path]:
    """The folder's files and folders, without the hidden ones that systems and notebooks leave."""
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith((".", "__"))]  # noqa: PTH208
    except OSError as error:
        raise Error(f"Cannot read {folder}: {error.strerror or error}.") from error


def _refuse_loose(folder: Path, files: list[tuple[Path, str | None]], what: str) -> None:
    if files[0][1] is not None and files[-1][1] is None:
        raise Error(
            f"{folder} has {what} both in subfolders and beside them, such as {files[-1][0].name!r}. "
            "Move those into a class's folder."
        )


def _from_pictures(name: str, files: list[tuple[Path, str | None]], source: Source) -> Contents:
    rows, total = sampled(files, lambda place, file: (place, Example(*file, str(file[0]))), source.seed)
    note = "classes by folder" if files[0][1] else ""
    return Contents(name, _labelled(rows, total, source), "pictures", note, total=total)


# Files


def _from_files(name: str, paths: list[Path], source: Source, layout: Layout) -> Table | Contents:
    if all(map(pictures.is_picture, paths)):
        return _from_pictures(name, [(path, None) for path in paths], source)
    if other := next((path for path in paths if path.suffix.lower() in _ADVICE), None):
        raise Error(f"{other.name} is not read. {_ADVICE[other.suffix.lower()]}")
    if (size := sum(path.stat().st_size for path in paths if path.exists())) > MAX_BYTES:
        raise Error(
            f"There are {size / 1e9:,.1f} GB in {name}, and the limit is {MAX_BYTES / 1e9:.0f} GB. Pass a part that is "
            "drawn from all of it, or a Dataset, which may have any size."
        )
    checked = paths[:_CHECKED_FILES] + [path for path in paths if path.suffix.lower() in _TABLES]
    readers = ((path, _table_reader(path, source, layout)) for path in checked)
    if found := next(((path, reader) for path, reader in readers if reader), None):
        if paths[1:]:
            raise Error(f"{found[0].name} has columns or labels. Pass it alone, or join the files in a DataFrame.")
        return found[1]()
    return _running_text(name, paths, source) if layout.running_text else _text_per_line(name, paths, source)


def _table_reader(path: Path, source: Source, layout: Layout) -> Callable[[], Table] | None:
    """The first lines say more than the ending: spreadsheets save tables as .txt, and pasted cells have none."""
    ending, seed = path.suffix.lower(), source.seed
    named = [*(source.text or ()), *([source.labels] if isinstance(source.labels, str) else [])]
    if ending == ".parquet":
        return partial(tables.from_parquet, path, seed)
    if ending in _WORKBOOKS:
        return partial(spreadsheets.from_workbook, path, named, seed)
    with text_files.opened(path, source.encoding) as file:
        head, encoding = file.read(text_files.HEAD).split("\n")[:_HEAD_LINES], file.encoding
    if ending in _JSON or json_files.begins_as_json(head):
        return partial(json_files.from_json, path, encoding, seed)
    if tagged.begins_as_fasttext(head):
        return partial(tagged.from_fasttext, path, encoding, seed)
    if ending in tagged.CONLL_ENDINGS or tagged.begins_as_conll(head):
        return partial(tagged.from_conll, path, encoding, seed)
    may_be_table = not layout.running_text and ending not in _TEXTS[1:]  # running text may hold tabs of its own
    if ending in _DELIMITED or named or (may_be_table and spreadsheets.begins_as_table(head)):
        return partial(spreadsheets.from_delimited, path, named, encoding, seed)
    return None


def _text_per_line(name: str, paths: list[Path], source: Source) -> Contents:
    lines = (
        (text, number, path.name)
        for path in paths
        for number, line in text_files.numbered_lines(path, source.encoding)
        if (text := line.strip())
    )
    found, total = sampled(lines, lambda place, line: (place, *line), source.seed)
    rows = [(place, Example(text, None, f"line {number:,} of {file}")) for place, text, number, file in found]
    return Contents(name, _labelled(rows, total, source), note="a text per line", total=total)


def _running_text(name: str, paths: list[Path], source: Source) -> Contents:
    pieces = ((piece, path.name) for path in paths for piece in text_files.pieces(path, source.encoding))
    found, _ = sampled(pieces, lambda _, piece: piece, source.seed)
    texts = _without_repeats([text for text, _ in found])
    return Contents(name, [Example(text, None, file) for text, (_, file) in zip(texts, found, strict=True)])


def _without_repeats(texts: list[str]) -> list[str]:
    """Where most lines are repeats, each stays once. Windows cut them differently, so they would pass for new text."""
    seen: set[str] = set()

    def is_new(line: str) -> bool:
        text = line.strip()
        if len(text) >= _MIN_REPEATED_LETTERS and text in seen:
            return False
        seen.add(text)
        return True

    once = ["".join(filter(is_new, text.splitlines(keepends=True))) for text in texts]
    return once if sum(map(len, once)) * 3 < sum(map(len, texts)) * 2 else texts
