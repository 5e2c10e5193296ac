"""Labels in the form that a kind of task takes, and as the model's classes, by one rule for a whole column."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from ...errors import Error, listed
from .cells import is_blank, key, number, plain, unpacked
from .records import ClassNames, Example, Records

_TRUTH = {"true": 1, "false": 0}
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_SHOWN = 5


class ClassId(int):
    """A label that is known to be an id, even if a class has this number as its name."""


def spelling(label: Any) -> str:
    """One spelling for 1, "1.0" and "1E+00", and for a name in any letter case."""
    label = plain(label)
    value = None if isinstance(label, bool) else number(label)
    return key(label) if value is None else str(int(value) if value.is_integer() else value)


def splitter(names: ClassNames) -> Callable[[Any], list[Any]]:
    """A function that gives the classes in a cell that may hold several."""
    whole = set(map(key, names.values()))
    between = r"[,;|]" if any(" " in name for name in names.values()) else r"[,;|\s]"

    def split(cell: Any) -> list[Any]:
        cell = unpacked(cell)
        if isinstance(cell, list | tuple | set):
            return list(cell)
        if not isinstance(cell, str) or key(cell) in whole:
            return [] if is_blank(cell) else [cell]
        return [part.strip() for part in re.split(between, cell) if part.strip()]

    return split


def is_set(cell: Any) -> bool | None:
    """What a cell of ones and zeros says. None if it is neither."""
    return False if is_blank(cell) else {"1": True, "true": True, "0": False, "false": False}.get(spelling(cell))


# The form of each kind of record


def shaped(rows: list[Example], records: Records, names: ClassNames) -> list[Example]:
    """The rows with their labels as `Layout` describes them."""
    if all(is_blank(row.label) for row in rows) or records in ("texts", "targets"):
        return rows
    if records == "several":
        return _with_several(rows, names)
    if records != "answers" and (missing := next((row for row in rows if is_blank(row.label)), None)):
        raise _no_label(missing)
    if records in ("pairs", "numbers"):
        _refuse_thousands(rows)
    forms: dict[str, Callable[[Example], Any]] = {"pairs": _score, "numbers": _numbers, "answers": _answers}
    return [_tagged(row) if records == "words" else replace(row, label=forms[records](row)) for row in rows]


def _no_label(row: Example) -> Error:
    return Error(f"There is no label for {row.where}, and others have one. Label it, or remove it.")


def _listed(label: Any) -> list[Any]:
    label = unpacked(label)
    return list(label) if isinstance(label, list | tuple) else [label]


def _numbers(row: Example) -> tuple[float, ...]:
    values = [_TRUTH.get(key(cell), number(plain(cell))) for cell in _listed(row.label)]
    if None in values:
        raise Error(
            f"The label {row.label!r:.60} of {row.where} is no number. Correct it, or name a column with labels=."
        )
    return tuple(float(value or 0) for value in values)


def _score(row: Example) -> float:
    if len(values := _numbers(row)) != 1:
        raise Error(f"A pair has one score, and {row.where} has {len(values)}.")
    return values[0]


def _refuse_thousands(rows: list[Example]) -> None:
    """A comma is a decimal one, unless every comma could as well stand between thousands."""
    commas = [(cell, row) for row in rows for cell in _listed(row.label) if isinstance(cell, str) and "," in cell]
    if commas and all(_THOUSANDS.fullmatch(cell.strip()) for cell, _ in commas):
        cell, row = commas[0]
        raise Error(f"The comma in {cell!r} of {row.where} may be a decimal one or not. Write the numbers with points.")


def _answers(row: Example) -> tuple[str, ...]:
    label = unpacked(row.label)
    if isinstance(row.label, str) and row.label.strip() in row.input[1]:  # such as "[1]", which is no list
        label = row.label
    found = label.get("text") if isinstance(label, dict) else label
    answers = plain(found) if isinstance(plain(found), list | tuple) else [found]
    texts = (each.get("text") if isinstance(each, dict) else each for each in answers)
    return tuple(dict.fromkeys(str(text).strip() for text in texts if not is_blank(text)))


def _tagged(row: Example) -> Example:
    words, tags = (each.split() if isinstance(each, str) else each for each in (row.input, unpacked(row.label)))
    tags = _listed(tags)
    if len(tags) != len(words):
        raise Error(f"There are {len(tags):,} tags for the {len(words):,} words of {row.where}. Give one for each.")
    ids = [number(tag) for tag in tags]
    return Example(tuple(words), tuple(tags if None in ids else (int(each or 0) for each in ids)), row.where)


def _with_several(rows: list[Example], names: ClassNames) -> list[Example]:
    split = splitter(names)
    found = [split(row.label) for row in rows]
    # With two classes, [0, 1] might also be both ids, but then some row would have fewer.
    if all(len(own) == len(names) and None not in map(is_set, own) for own in found):
        found = [[ClassId(at) for at, flag in enumerate(own) if is_set(flag)] for own in found]
    return [replace(row, label=tuple(own)) for row, own in zip(rows, found, strict=True)]


# Classes


def _own_labels(row: Example) -> tuple[Any, ...]:
    return row.label if isinstance(row.label, tuple) else (row.label,)


def _each_label(rows: list[Example]) -> dict[str, tuple[Any, str]]:
    """Each spelling, with the first label that has it and where that is."""
    first: dict[str, tuple[Any, str]] = {}
    for row in rows:
        for label in _own_labels(row):
            if not (isinstance(label, ClassId) or is_blank(label)):
                first.setdefault(spelling(label), (plain(label), row.where))
    return first


def _renamed(row: Example, new: Mapping[str, Any]) -> Example:
    def one(label: Any) -> Any:
        return label if isinstance(label, ClassId) or is_blank(label) else new[spelling(label)]

    if isinstance(row.label, tuple):
        return replace(row, label=tuple(each for each in map(one, row.label) if each is not None))
    return replace(row, label=one(row.label))


def with_given_classes(rows: list[Example], given: Mapping[Any, Any], names: ClassNames) -> list[Example]:
    """The rows with `classes=` applied, in which a number is an id, a string a name, and None leaves the label out."""
    by_name, new = _by_name(names), dict[str, Any]()
    for label, wanted in given.items():
        ids = by_name.get(spelling(wanted), set()) if isinstance(wanted, str) else set()
        new[spelling(label)] = (
            ClassId(*ids) if len(ids) == 1 else ClassId(wanted) if isinstance(wanted, int) else wanted
        )
    for spelled, (label, where) in _each_label(rows).items():
        if spelled not in new:
            raise Error(
                f"classes= has no entry for the label {label!r:.60} of {where}. Add one, or None to leave it out."
            )
    renamed = ((row, _renamed(row, new)) for row in rows)
    return [after for before, after in renamed if after.label is not None or before.label is None]


def _by_name(names: ClassNames) -> dict[str, set[int]]:
    ids: dict[str, set[int]] = {}
    for place, name in names.items():  # ImageNet's names list synonyms, as in "tench, Tinca tinca"
        for synonym in name.split(","):
            ids.setdefault(spelling(synonym), set()).add(place)
    whole: dict[str, set[int]] = {}
    for place, name in names.items():
        whole.setdefault(spelling(name), set()).add(place)
    return ids | whole  # a class's whole name wins over another's synonym


def _as_id(spelled: str, names: ClassNames) -> int | None:
    found = int(spelled) if re.fullmatch("[0-9]{1,9}", spelled) else _TRUTH.get(spelled)
    return found if not names or found in names else None


def are_names(labels: Iterable[Any], names: ClassNames) -> bool:
    by_name = _by_name(names)
    return all(spelling(label) in by_name for label in labels)


def are_ids(labels: Iterable[Any], names: ClassNames) -> bool:
    return all(_as_id(spelling(label), names) is not None for label in labels)


def with_class_ids(rows: list[Example], names: ClassNames) -> list[Example]:
    """The rows with each label, or tuple of labels, as the model's ids.

    A word is the name of a class. The numbers of a column are all ids, or else all names.
    """
    if all(is_blank(row.label) for row in rows):
        return rows
    if missing := next((row for row in rows if is_blank(row.label)), None):
        raise _no_label(missing)
    given = {label for row in rows for label in _own_labels(row) if isinstance(label, ClassId)}
    if not are_ids(given, names):
        wrong = next(label for label in sorted(given) if not are_ids([label], names))
        raise Error(f"classes= gives the id {wrong}, and the model has no such class.")
    first, by_name = _each_label(rows), _by_name(names)
    numbers = [spelled for spelled in first if number(spelled) is not None]
    as_ids, as_names = are_ids(numbers, names), all(spelled in by_name for spelled in numbers)
    if as_ids and as_names and any(by_name[spelled] != {int(spelled)} for spelled in numbers):
        raise Error(
            f"The labels {listed(sorted(numbers))} may be the ids of the model's classes or their names. Say which "
            f"with classes=, in which a number is an id and a string is a name: {_suggestion(first, names)}."
        )
    ids = {}
    for spelled, (label, where) in first.items():
        is_name = as_names if spelled in numbers else spelled in by_name
        found = by_name[spelled] if is_name else {_as_id(spelled, names)} - {None}
        if len(found) > 1:
            raise Error(f"The label {label!r} of {where} fits the classes {sorted(by_name[spelled])}. Give its id.")
        if not found:
            known = f"ids 0 to {len(names) - 1:,}, or {listed(list(names.values()))}" if names else "ids from 0"
            raise Error(
                f"The model does not know the label {label!r:.60} of {where}. Its classes have {known}. Say which "
                f"class each label stands for with classes=, as in {_suggestion(first, names)}."
            )
        ids[spelled] = found.pop()
    return [_renamed(row, ids) for row in rows]


def _suggestion(labels: Iterable[str], names: ClassNames) -> str:
    ordered = sorted(labels, key=lambda spelled: (number(spelled) or 0, spelled))
    pairs = zip(ordered[:_SHOWN], names.values() or range(_SHOWN), strict=False)
    shown = json.dumps({label[:30]: name for label, name in pairs}, ensure_ascii=False)
    return shown[:-1] + ", ...}" if len(ordered) > min(_SHOWN, len(names) or _SHOWN) else shown
