"""Which columns hold the texts and the labels, by their contents and their names. Where that is not clear, it asks."""

import re
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

from ...errors import Error, listed, suggest
from . import labels, names
from .cells import holds_classes, holds_numbers, is_words, key, mostly, number, spread, unpacked, word_count
from .conversations import turns_in
from .records import ClassNames, ColumnTest, Source
from .tables import Table

_SHOWN = 8


class Columns:
    """Each choice is made among the columns that earlier choices and the user's names have left."""

    def __init__(self, table: Table, source: Source, classes: ClassNames) -> None:
        self.table, self.classes, self._given = table, classes, source.classes
        self.cells = table.columns
        #: The columns that the user named. `labels` is empty if the labels come from elsewhere, or are not wanted.
        self.text = None if source.text is None else [self._named(name) for name in source.text]
        self.labels = self._named_labels(source.labels)
        taken = {*(self.text or ()), *(self.labels or ())}
        self._free = {column: None for column, cells in self.cells.items() if cells and column not in taken}
        self._by_name: dict[str, list[str]] = {}
        for column in self._free:
            self._by_name.setdefault(_name(column), []).append(column)

    def _named(self, name: str) -> str:
        for each in (name, f"{name}.text"):
            found = [each] if each in self.cells else [column for column in self.cells if key(column) == key(each)]
            if len(found) == 1:
                return found[0]
        raise Error(f"{self.table.name} has no columns named {name!r}.{suggest(name, list(self.cells)[:1000])}")

    def _named_labels(self, given: Any) -> list[str] | None:
        if given is None or isinstance(given, str):
            return None if given is None else [self._named(given)]
        are_columns = is_words(given) and len(given) < self.table.total and key(given[0]) in map(key, self.cells)
        return [self._named(name) for name in given] if are_columns else []

    def take(self, columns: Iterable[str]) -> list[str]:
        taken = list(columns)
        for column in taken:
            self._free.pop(column, None)
        return taken

    def called(self, usual: Sequence[str]) -> list[str]:
        """The columns with one of these names, in the order of the names."""
        return [column for name in usual for column in self._by_name.get(name, ()) if column in self._free]

    def holding(self, test: ColumnTest) -> list[str]:
        """The columns that are mostly filled and pass the test, without ids and predictions."""
        filled = (each for each in self._free if len(self.cells[each]) * 2 > len(self.table.rows))
        return [each for each in filled if not _has_word(each, *names.IDS, *names.GUESSES) and test(self.cells[each])]

    def ask(self, what: str, argument: str, columns: Sequence[str] = (), more: str = "") -> Error:
        choices = listed(list(columns or self.cells), _SHOWN)
        return Error(
            f"Which column of {self.table.name} holds the {what}? Name one of {choices} with {argument}={more}."
        )

    def _one(self, found: list[str], what: str, argument: str) -> list[str]:
        if len(found) > 1:
            raise self.ask(what, argument, found)
        return self.take(found)

    # Inputs

    def pictures(self) -> list[str]:
        def is_picture(cell: Any) -> bool:
            return hasattr(cell, "getbands") or (isinstance(cell, dict) and "bytes" in cell)

        found = [each for each in self.text or self._free if mostly(self.cells[each], is_picture)]
        return self._one(found, "pictures", "text")

    def turns(self) -> list[str]:
        """The column of conversations, after that of their prompts if those are apart."""
        found = [each for each in self.text or self._free if mostly(self.cells[each], turns_in)]
        if self.text or not found:
            return found
        if whole := [each for each in self.called(names.TURNS[:-1]) if each in found]:
            return self.take(whole[:1])
        if reply := [each for each in self.called(names.RESPONSES) if each in found]:
            has_prompt = mostly(
                self.cells[reply[0]], lambda cell: (turns_in(cell) or [{}])[0].get("role") != "assistant"
            )
            return self.take(reply[:1] if has_prompt else [*self.called(names.INSTRUCTIONS)[:1], reply[0]])
        return self._one(found, "conversations", "text")

    def instructions(self) -> dict[str, str]:
        """The role of each column of an instruction record, in the order of its turns. Empty for other tables."""
        asked, details, replies = (
            self.called(each)[:1] for each in (names.INSTRUCTIONS, names.DETAILS, names.RESPONSES)
        )
        if self.text or not (self.called(["instruction"]) or (replies and (asked or self.called(["input"])))):
            return {}
        roles = {"system": self.called(names.SYSTEM)[:1], "user": asked + details, "assistant": replies}
        return {column: role for role, columns in roles.items() for column in self.take(columns)}

    def pair(self, firsts: Sequence[str] = (), seconds: Sequence[str] = ()) -> list[str]:
        """Two columns whose names say that they go together, or none."""
        for first, second in [(firsts, seconds), *(([one], [other]) for one, other in names.PAIRS)]:
            found = self.called(first)[:1] + self.called(second)[:1]
            if len(found) == 2 and not any(holds_numbers(self.cells[each]) for each in found):
                return self.take(found)
        return []

    def texts(self, *, most: int = 1, but: Sequence[str] = ()) -> list[str]:
        """The column of texts, or up to `most` if nothing speaks for one of them. `but` are names of other columns."""
        if self.text:
            return self.text
        prose = [each for each in self._prose() if _name(each) not in but]
        sure = self.called(names.SURE_TEXTS)
        if sure and (not prose or sure[0] in prose):
            return self._one(sure, "texts", "text")
        longest = max(map(self._length, prose), default=0)
        usual = [each for each in prose if _is_text_name(each) and self._length(each) * 2 >= longest]
        found = sure + prose if sure or len(prose) == most else usual or prose or self._single_words()
        if not 0 < len(found) <= most:
            raise self.ask("texts", "text", found, ", or two for pairs" if found[1:] else "")
        return self.take(found)

    def _length(self, column: str) -> float:
        return fmean(word_count(_joined(cell)) for cell in spread(self.cells[column]))

    def _prose(self) -> list[str]:
        """The columns of sentences. Beside those, short or much repeated ones only say where they are from."""
        found = self.holding(lambda cells: mostly(cells, lambda cell: word_count(_joined(cell)) >= 2))
        found = [each for each in found if not holds_classes(self.cells[each]) and not self._holds_tags(each)]
        variety = {each: len(set(map(str, spread(self.cells[each])))) for each in found}
        found = [
            each for each in found if variety[each] * 20 > max(variety.values()) or _name(each) in names.SURE_TEXTS
        ]
        shortest = min(4, max(map(self._length, found), default=0) / 2)
        return [each for each in found if self._length(each) >= shortest or _name(each) in names.SURE_TEXTS]

    def _holds_tags(self, column: str) -> bool:
        """Only its name tells a list of words from a list of tags or classes."""
        is_list = mostly(self.cells[column], is_words) and _name(column) not in (*names.WORDS, *names.TEXTS)
        return is_list or _name(column) in names.TAGS

    def _single_words(self) -> list[str]:
        def is_word(cell: Any) -> bool:
            return isinstance(cell, str) and not re.search(r"[\d/_@]", cell)

        if len(self.cells) == 1:
            return self.holding(lambda cells: mostly(cells, word_count))
        found = self.holding(lambda cells: mostly(cells, is_word) and not holds_classes(cells))
        return [each for each in found if _is_text_name(each)] or found

    def words(self) -> list[str]:
        """The column of lists of words, or else of texts."""
        found = [] if self.text else self.called(names.WORDS)[:1]
        return self.take(found) or self.texts()

    # Labels

    def label(self, test: ColumnTest, parts: Callable[[Any], list[Any]] = lambda cell: [cell]) -> list[str]:
        """The column of classes, or none. `parts` gives the classes in a cell."""
        if self.labels is not None:
            return self.labels
        usual, sure = self.called(names.LABELS), self.called(names.SURE_LABELS)
        found = list(dict.fromkeys(usual + self.holding(test)))
        values = {each: {labels.spelling(part) for cell in self.cells[each] for part in parts(cell)} for each in found}
        if self._given is not None:
            mapped = set(map(labels.spelling, self._given))
            by_name, by_id = [each for each in found if values[each] <= mapped], []
        else:
            by_name = [each for each in found if values[each] and labels.are_names(values[each], self.classes)]
            by_id = [each for each in found if labels.are_ids(values[each], self.classes)]
        if len(sure) == 1:
            # The names say more than the ids beside them, which may be in another order than the model's.
            twins = [each for each in by_name if sure[0] not in by_name and self._correspond(each, sure[0])]
            return self.take(twins[:1] or sure)
        varied = [each for each in found if len(values[each]) > 1 or each in usual + by_name + by_id]
        fitting = [each for each in by_id if each in usual]
        return self._one(
            [each for each in sure if each in by_name] or sure or by_name or fitting or varied, "labels", "labels"
        )

    def _correspond(self, one: str, other: str) -> bool:
        pairs = {(str(row.cells.get(one)), str(row.cells.get(other))) for row in self.table.rows}
        return len(pairs) == len({pair[0] for pair in pairs}) == len({pair[1] for pair in pairs})

    def for_each_class(self) -> list[str]:
        """The columns that are named as the model's classes are, in the order of those. Empty if one is missing."""
        found = [self.called([key(name)])[:1] for _, name in sorted(self.classes.items())]
        return self.take(each[0] for each in found) if all(found) and self.labels is None else []

    def several(self) -> list[str]:
        """The column with lists of classes, or the columns of ones and zeros."""
        if found := self.labels or self.for_each_class():
            return found
        flags = self.holding(lambda cells: all(labels.is_set(cell) is not None for cell in spread(cells)))
        if self.labels is None and len(flags) > 1 and not self.called(names.LABELS):
            return self.take(flags)
        parts = labels.splitter(self.classes)
        return self.label(lambda cells: holds_classes([part for cell in spread(cells) for part in parts(cell)]), parts)

    def tags(self) -> list[str]:
        if self.labels is not None:
            return self.labels
        lists = self.holding(lambda cells: mostly(cells, lambda cell: isinstance(unpacked(cell), list)))
        found = list(dict.fromkeys(self.called(names.TAGS) + lists))
        known = set(map(key, self.classes.values())) - {"o"}
        by_name = [each for each in found if known.intersection(map(key, self._tag_names(each)))]
        return self._one(by_name or self.called(names.TAGS)[:1] or found, "tags", "labels")

    def _tag_names(self, column: str) -> Iterable[Any]:
        in_cells = (tag for tags in map(labels.splitter({}), spread(self.cells[column])) for tag in tags)
        return self.table.class_names.get(column) or in_cells

    def targets(self) -> list[str]:
        if self.labels is not None:
            return self.labels
        usual = [each for each in self.called(names.TARGETS) if not holds_numbers(self.cells[each])]
        return self._one(usual or self._prose(), "targets", "labels")

    def numbers(self, count: int) -> list[str]:
        """The `count` columns of numbers, or one with lists of them."""
        if self.labels is not None:
            return self.labels
        if usual := [each for each in self.called(names.SCORES) if mostly(self.cells[each], _has_numbers)]:
            return self._one([each for each in usual if _name(each) in names.SURE_LABELS] or usual, "labels", "labels")
        found = self.holding(lambda cells: holds_numbers(cells) and not _counts_rows(cells))
        if found and len(found) != count:
            raise self.ask("labels", "labels", found, f", or a list of {count}" if count > 1 else "")
        return self.take(found)


def _name(column: str) -> str:
    return key(re.sub(r" \(\d+\)$", "", column))


def _has_word(column: str, *words: str) -> bool:
    return any(word in words for word in _name(column).split())


def _is_text_name(column: str) -> bool:
    return _name(column) in names.TEXTS or _name(column).endswith(" text")


def _joined(cell: Any) -> Any:
    return " ".join(cell) if is_words(cell) else cell


def _has_numbers(cell: Any) -> bool:
    cell = unpacked(cell)
    return all(number(each) is not None for each in (cell if isinstance(cell, list) else [cell]))


def _counts_rows(cells: list[Any]) -> bool:
    values = [number(cell) or 0.0 for cell in cells]
    return len(values) > 2 and all(map(float.is_integer, values)) and values == sorted(set(values))
