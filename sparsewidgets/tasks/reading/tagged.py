"""Lines that carry their own labels: those of fastText, and of CoNLL with a word on each."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ... import text_files
from ...errors import Error
from .cells import mostly
from .sampling import sampled
from .tables import Row, Table, cells_of

CONLL_ENDINGS = (".conll", ".conllu", ".iob", ".iob2", ".bio")
_LABEL = re.compile(r"(?<!\S)__label__([^\s,]+)(?:\s*,(?!\S))?")
_TAG = re.compile(r"O|[BILUES]-\S+")
_COMMENT = re.compile(r"# ?[\w. ]+ = |# new(doc|par)|-DOCSTART-")
_CONLLU = ("id", "tokens", "lemma", "tags", "xpos", "feats", "head", "deprel", "deps", "misc")
_MAX_WORDS = 100_000


def begins_as_fasttext(head: list[str]) -> bool:
    return mostly([line for line in head if line.strip()], _LABEL.search)


def from_fasttext(path: Path, encoding: str | None, seed: int) -> Table:
    def row(place: int, line: tuple[int, str]) -> Row:
        labels = _LABEL.findall(line[1])
        cells = {"text": _LABEL.sub("", line[1]).strip(), "label": labels if labels[1:] else "".join(labels)}
        return Row(place, line[0], cells_of(cells))

    lines = (line for line in text_files.numbered_lines(path, encoding) if line[1].strip())
    return Table(path.name, *sampled(lines, row, seed), unit="line")


def is_tag(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_TAG.fullmatch(cell))


def begins_as_conll(head: list[str]) -> bool:
    lines = [fields for line in head if (fields := line.split())]
    return mostly(lines, lambda fields: 1 < len(fields) < 6 and is_tag(fields[-1])) and any(
        fields[-1] == "O" for fields in lines
    )


def from_conll(path: Path, encoding: str | None, seed: int) -> Table:
    """A row for each sentence. The first field of a line is its word, and the last its tag."""

    def row(place: int, sentence: list[tuple[int, list[str]]]) -> Row:
        [(width, _)] = Counter(len(fields) for _, fields in sentence).most_common(1)
        if odd := next((line for line in sentence if len(line[1]) != width), None):
            raise Error(f"Line {odd[0]:,} of {path.name} has not the {width} fields that the lines around it have.")
        words = [fields for _, fields in sentence]
        if width == len(_CONLLU):  # in which a range such as 1-2 repeats the words that follow
            header, words = list(_CONLLU), [fields for fields in words if fields[0].isdigit()]
        else:
            header = [*map(str, range(1, width)), "tags"]
            is_numbered = width > 2 and all(fields[0] == str(number) for number, fields in enumerate(words, 1))
            header[is_numbered] = "tokens"
        return Row(place, sentence[0][0], {name: [fields[at] for fields in words] for at, name in enumerate(header)})

    return Table(path.name, *sampled(_sentences(path, encoding), row, seed), unit="the sentence in line")


def _sentences(path: Path, encoding: str | None) -> Iterator[list[tuple[int, list[str]]]]:
    def fields(line: str) -> list[str]:
        return [field.strip() for field in re.split("\t+" if "\t" in line.strip() else " +", line.strip(" \t\n"))]

    lines = (line for line in text_files.numbered_lines(path, encoding) if not _COMMENT.match(line[1]))
    for is_filled, group in itertools.groupby(lines, lambda line: bool(line[1].strip())):
        if is_filled:
            sentence = [(number, fields(line)) for number, line in itertools.islice(group, _MAX_WORDS)]
            if len(sentence) == _MAX_WORDS:
                raise Error(f"{path.name} has a word on each line, and needs an empty line after each sentence.")
            yield sentence
