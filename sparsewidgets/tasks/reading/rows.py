"""The rows of a table as examples."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from ...errors import Error
from . import labels, names, tagged
from .cells import is_words, key, mostly, number, unpacked
from .columns import Columns
from .conversations import Conversation, Turn, conversation, turns_in
from .records import ClassNames, Contents, Example, Layout, Modality, Source
from .tables import Row, Table

_UNLABELLED = -1  # in a ClassLabel of datasets


@dataclass(frozen=True)
class _Inputs:
    what: str
    columns: list[str]
    of_row: Callable[[Row], Any]
    modality: Modality = "texts"


def contents_of(table: Table, source: Source, layout: Layout, classes: ClassNames) -> Contents:
    if not table.columns or not table.rows:
        raise Error(f"{table.name} has no rows of examples.")
    columns = Columns(table, source, classes)
    inputs = _inputs(columns, layout)
    is_chat = inputs.what == "conversations"
    labelled = [] if is_chat and layout.records == "targets" else _label_columns(columns, layout, inputs)
    given = source.labels if isinstance(source.labels, list) and not columns.labels else None
    if given is not None and len(given) != table.total:
        raise Error(f"There are {len(given):,} labels for {table.total:,} inputs. Give one for each.")
    label_of = _label_reader(columns, labelled, layout, as_stored=source.classes is not None)
    rows = [
        Example(inputs.of_row(row), label_of(row) if given is None else given[row.place], table.where(row))
        for row in table.rows
    ]
    if is_chat and layout.records == "targets":
        rows = [_asked_and_answered(row) for row in rows]
    elif labelled and labelled[0] in table.class_names:
        rows = [row for row in rows if row.label is not None] or rows
    phrase = f"{inputs.what} in {_quoted(inputs.columns)}" + (f", labels in {_quoted(labelled)}" if labelled else "")
    return Contents(table.name, rows, inputs.modality, columns=phrase, total=table.total)


def _quoted(columns: list[str]) -> str:
    shown = [f"“{column}”" for column in columns[:6]] + ([f"{len(columns) - 6:,} more"] if columns[6:] else [])
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def _inputs(columns: Columns, layout: Layout) -> _Inputs:
    table, records = columns.table, layout.records
    if pictures := columns.pictures():
        return _Inputs(
            "pictures", pictures, lambda row: _picture(row.cells.get(pictures[0]), table.where(row)), "pictures"
        )
    if records == "words":
        found = columns.words()
        return _Inputs("words", found, lambda row: _words(row.cells.get(found[0])))
    roles = dict.fromkeys(columns.turns(), "user")
    if not roles and (layout.running_text or records == "targets" or columns.called(["instruction"])):
        roles = columns.instructions()
    if roles:
        return _Inputs("conversations", list(roles), lambda row: _conversation(row, roles))
    if columns.text:
        found = columns.text
    elif records == "answers":
        found = columns.pair(names.QUERIES, names.CONTEXTS)
    elif records == "pairs":
        found = columns.pair(names.QUERIES, names.PASSAGES) or columns.texts(most=2)
    else:
        found = columns.pair() or columns.texts(but=names.TARGETS if records == "targets" else ())
    if records == "answers" and len(found) != 2:
        raise columns.ask("questions, and which their contexts", "text", more="(question, context)")

    def texts(row: Row) -> Any:
        parts = [_text(row.cells.get(column), first_of_list=len(found) > 1 and records == "pairs") for column in found]
        return tuple(parts) if parts[1:] else parts[0]

    return _Inputs("text", found, texts)


def _text(cell: Any, *, first_of_list: bool = False) -> str:
    """A list is one of words, or of the passages that fit a query."""
    if is_words(cell):
        return str(cell[0] if first_of_list else " ".join(cell)).strip()
    return "" if cell is None or cell == [] else str(cell).strip()


def _words(cell: Any) -> Any:
    words = unpacked(cell)
    return tuple(map(str, words)) if isinstance(words, list | tuple) else _text(cell)


def _picture(cell: Any, where: str) -> Any:
    if not isinstance(cell, dict):
        return cell
    try:
        return Image.open(io.BytesIO(cell["bytes"])) if cell["bytes"] else Path(cell["path"])
    except (OSError, KeyError, TypeError, Image.DecompressionBombError) as error:
        raise Error(f"Cannot read the picture in {where} ({error}). Remove it.") from error


def _conversation(row: Row, roles: dict[str, str]) -> Conversation:
    turns: list[Turn] = []
    for column, role in roles.items():
        cell = row.cells.get(column)
        if (found := turns_in(cell)) is not None:
            turns += found
        elif (text := _text(cell)) and turns and turns[-1]["role"] == role:  # an instruction, and then its input
            turns[-1]["content"] += f"\n\n{text}"
        elif text:
            turns.append({"role": role, "content": text})
    return conversation(turns)


def _asked_and_answered(row: Example) -> Example:
    """For a model that answers a text, the last reply is the target, and all before it the text."""
    turns = row.input.turns
    if len(turns) < 2 or turns[-1]["role"] != "assistant":
        return replace(row, input=str(row.input))
    return Example(str(conversation(turns[:-1])), turns[-1]["content"], row.where)


def _label_columns(columns: Columns, layout: Layout, inputs: _Inputs) -> list[str]:
    match layout.records:
        case "texts":
            return columns.label(layout.labels) if layout.labels else []
        case "targets":
            return columns.targets()
        case "pairs":
            # The labels of premises and hypotheses are classes, and no degrees of likeness.
            has_scores = len(inputs.columns) == 2 and key(inputs.columns[0]) != "premise"
            return columns.labels or (columns.numbers(1) if has_scores else [])
        case "words":
            return _tag_columns(columns)
        case "answers":
            return columns.called(names.ANSWERS)[:1] if columns.labels is None else columns.labels
        case "numbers":
            return columns.for_each_class() or columns.numbers(len(columns.classes) or 1)
        case "several":
            return columns.several()


def _tag_columns(columns: Columns) -> list[str]:
    found = columns.tags()
    if not found and columns.labels is None and columns.holding(lambda cells: mostly(cells, tagged.is_tag)):
        raise Error(
            f"{columns.table.name} has a word in each row. Save it as CoNLL: a word and its tag on each line, and an "
            "empty line after each sentence."
        )
    return found


def _label_reader(columns: Columns, found: list[str], layout: Layout, *, as_stored: bool) -> Callable[[Row], Any]:
    def set_classes(row: Row) -> list[str]:
        flags = [labels.is_set(row.cells.get(column)) for column in found]
        if None in flags:
            raise Error(f"“{found[flags.index(None)]}” of {columns.table.where(row)} is neither 0 nor 1.")
        return [column for column, flag in zip(found, flags, strict=True) if flag]

    if not found:
        return lambda row: None
    if len(found) > 1:
        if layout.records not in ("several", "numbers"):
            raise Error(f"This model takes one column of labels, and labels= names {len(found)}.")
        return set_classes if layout.records == "several" else lambda row: [row.cells.get(each) for each in found]
    stored = columns.table.class_names.get(found[0])
    if stored is None:
        return lambda row: row.cells.get(found[0])
    # A dataset may number the model's classes in another order, and then only their names are right.
    ids = {key(name): place for place, name in columns.classes.items()}
    by_name = not as_stored and any(ids.get(key(name), place) != place for place, name in enumerate(stored))

    def named(cell: Any) -> Any:
        if isinstance(cell, list):
            return [named(each) for each in cell]
        if number(cell) == _UNLABELLED:
            return None
        return stored[cell] if by_name and isinstance(cell, int) and 0 <= cell < len(stored) else cell

    return lambda row: named(row.cells.get(found[0]))
