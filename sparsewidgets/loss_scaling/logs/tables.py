"""Entries that take several lines, and tables, rewritten with one status line for each step."""

import re

# In JSON such as trainer_state.json an entry may take many lines, or all entries one.
_NEXT_FIELD, _NEXT_ENTRY = re.compile(rb',[\r\n]\s*"'), re.compile(rb"\}, ?\{")
# A box has a row for each figure, as in `| loss | 2.5 |`.
_BOX_ROW = re.compile(rb"\| *([a-z][^|\s]*) *\| *([^|\s]*) *\|")
_BOX = re.compile(rb"(?<![^\r\n])(?:%b[ \t]*(?:[\r\n]+|\Z))+" % _BOX_ROW.pattern)
# The Hugging Face Trainer's table has a row for each step or epoch: in a notebook, or as Markdown in its model card.
_TABLE = re.compile(
    rb"(?<![^\r\n\]])(?P<head>[a-z |\t]{0,200}training loss[^\r\n]*)"
    rb"(?P<rows>(?:[\r\n][\s|]*(?:-?\d[\d.,]*[ \t|]|nan\b|no log|:?--)[^\r\n]*)+)"
)
_COLUMNS = (b"step", b"loss", b"val_loss")
_ONE_WORD = {b"training loss": b"loss", b"validation loss": b"val_loss", b"no log": b"-"}


def json_as_lines(text: bytes) -> bytes:
    return _NEXT_ENTRY.sub(b"}\n{", _NEXT_FIELD.sub(b', "', text)) if b'"' in text else text


def tables_as_lines(text: bytes) -> bytes:
    # Searching for a mark is far quicker than trying a pattern.
    if b"\n|" in text or b"\r|" in text or text.startswith(b"|"):
        text = _BOX.sub(_box_as_line, text)
    return _TABLE.sub(_table_as_lines, text) if b"training loss" in text else text


def _box_as_line(box: re.Match[bytes]) -> bytes:
    return b", ".join(b"%b: %b" % row for row in _BOX_ROW.findall(box[0])) + b"\n"


def _table_as_lines(table: re.Match[bytes]) -> bytes:
    head = _cells(table["head"])
    # A status line may say "training loss" too.
    if b"loss" not in head or not {b"step", b"epoch"} & set(head) or re.search(rb"loss[ :=]+(-?\d|nan)", table["head"]):
        return table[0]
    lines = []
    for row in map(_cells, table["rows"].splitlines()):
        # Empty cells only keep the columns apart if the row has them all.
        columns = (head, row) if len(row) == len(head) else (filter(None, head), filter(None, row))
        figures = {name: cell for name, cell in zip(*columns, strict=False) if name in _COLUMNS}
        # The Trainer does not group a loss's digits, so a lone comma is a spreadsheet's decimal point.
        for name in figures.keys() - {b"step"}:
            figures[name] = re.sub(rb"^(-?\d+),(\d+)$", rb"\1.\2", figures[name])
        lines.append(b", ".join(b"%b %b" % each for each in figures.items()))
    return b"\n".join(lines)


def _cells(line: bytes) -> list[bytes]:
    for words, word in _ONE_WORD.items():
        line = line.replace(words, word)
    return [cell.strip() for cell in re.split(rb"[\t|]", line)] if re.search(rb"[\t|]", line) else line.split()
