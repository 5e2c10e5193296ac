"""Labels as class ids."""

import re
from collections.abc import Mapping
from typing import Any

from ..errors import Error, listed
from .reading import Example
from .tables import is_blank


def with_class_ids(rows: list[Example], names: Mapping[int, str]) -> list[Example]:
    """A label is an id, or one of the model's `names` in any letter case. Rows with no labels at all stay so."""
    if all(is_blank(row.label) for row in rows):
        return [Example(row.input, None, row.where) for row in rows]
    ids: dict[str, set[int]] = {}
    for number, name in names.items():  # ImageNet's names list synonyms, as in "tench, Tinca tinca"
        for spelling in {name, *name.split(",")}:
            ids.setdefault(_key(spelling), set()).add(number)
    ids |= {_key(name): {n for n in ids[_key(name)] if _key(names[n]) == _key(name)} for name in names.values()}
    return [Example(row.input, _class_id(row, ids, names), row.where) for row in rows]


def _key(label: Any) -> str:
    return " ".join(str(label).casefold().replace("_", " ").split())


def _class_id(row: Example, ids: Mapping[str, set[int]], names: Mapping[int, str]) -> int:
    label = row.label.item() if getattr(row.label, "ndim", None) == 0 else row.label
    if is_blank(label):
        raise Error(f"There is no label for {row.where}, and others have one. Label it, or remove it.")
    found = ids.get(_key(label), set())
    if len(found) == 1:
        return min(found)
    if found:
        raise Error(f"The label {label!r} of {row.where} fits the classes {sorted(found)}. Give its id.")
    whole = re.fullmatch(r"(\d{1,9})([.,]0*)?", str(int(label) if isinstance(label, bool) else label).strip())
    if whole and (not names or int(whole[1]) in names):
        return int(whole[1])
    known = f"ids 0 to {len(names) - 1:,}, or {listed(list(names.values()))}" if names else "ids from 0, and no names"
    raise Error(f"The model does not know the label {label!r:.60} of {row.where}. Its classes have {known}.")
