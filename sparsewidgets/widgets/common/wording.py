"""Errors in the words on screen. The core's messages name arguments, which a person at a widget has no place for."""

import re

import traitlets

from ...errors import Error

_IN_A_CELL = "open it in a cell with sw.load(…, {}), and pass the result to a new widget"
_REWORDINGS = {
    r"allow it to be overwritten \(overwrite=True\)": "tick Overwrite",
    r" \(compact=True\)": "",
    r"save with compact=True": "choose the compact format",
    r"([Ll]eave the layer out) with exclude=": r"\1 in a cell, with exclude= in the recipe",
    r"Pass data=, a few batches of typical input\.$": "Add examples, or pass data= in a cell.",
    r'Add "compact" to the formats to allow': "Choose one under Precision, and the compact format under Export, for",
    r"pass higher_is_better=False": "choose “at most”",
    r"pass higher_is_better=True": "choose “at least”",
    r"oosen the bound\.": "oosen the limit.",
    r"with text=\((\w+, \w+)\)": r"under Text column, in the order \1",
    r"with text=": "under Text column",
    r"with labels=": "under Label column",
    r"labels= names": "Label column names",
    r"with classes=": "under Classes",
    r"^classes= (has no entry.*), or None to leave it out": r"Classes \1, without a class to leave it out",
    r"text= and labels= name": "Text column and Label column name",
    r" To pass a text itself, put it in a list\.": "",
    r", or pass a DataFrame\.": ".",
    r"Pass (sw\.Examples\(\.\.\., processor=\))\.": r"In a cell, pass \1 as data= to a new widget.",
    r"pass (trust=True) to sw\.load": _IN_A_CELL.format(r"\1"),
    r"only runs with (trust=True)": "only runs if you " + _IN_A_CELL.format(r"\1"),
}
_LOAD_OPTION = re.compile(r"\b(trust|variant|subfolder|revision)=")


def error_text(error: Exception) -> str:
    if not isinstance(error, Error | traitlets.TraitError):
        return f"{type(error).__name__}: {error}"
    return on_screen(str(error))


def on_screen(text: str) -> str:
    for pattern, words in _REWORDINGS.items():
        text = re.sub(pattern, words, text)
    if (option := _LOAD_OPTION.search(text)) and "in a cell" not in text:
        text += f" To do that, {_IN_A_CELL.format(option[0] + '…')}."
    return text
