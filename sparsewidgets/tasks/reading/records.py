"""What is asked of reading, and what it gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Modality = Literal["texts", "pictures"]
Records = Literal["texts", "targets", "pairs", "words", "answers", "numbers", "several"]
ColumnTest = Callable[[list[Any]], bool]
ClassNames = Mapping[int, str]


@dataclass(frozen=True, eq=False)
class Source:
    """The part of `Examples` that says what to read."""

    inputs: Any
    labels: Any
    text: tuple[str, ...] | None
    encoding: str | None = field(default=None, kw_only=True)
    classes: Mapping[Any, Any] | None = field(default=None, kw_only=True)
    seed: int = field(default=0, kw_only=True)


@dataclass(frozen=True)
class Layout:
    """What a kind of task looks for in a file. `records` says what each example holds:

    | records | input | label, if the source has any |
    | texts | a text, a pair of texts or a picture | a cell of the column that passes `labels` |
    | targets | a text | the text that answers it |
    | pairs | a text or a pair of texts | a score |
    | words | a tuple of words, or a text if there are no tags | a tuple of tags |
    | answers | a question and its context | a tuple of answers |
    | numbers | as for texts | a tuple of floats |
    | several | as for texts | a tuple of classes |
    """

    running_text: bool = False  # otherwise a text file holds an example on each line
    labels: ColumnTest | None = None  # tells the column of labels by its cells. Without it, "texts" have no labels
    records: Records = "texts"


@dataclass(frozen=True, eq=False)
class Example:
    input: Any  # as `Layout` says, or the token ids of a window of running text
    label: Any = None
    where: str = ""


@dataclass(frozen=True)
class Contents:
    """The examples in the order of their source, each once. A row of running text is a long stretch of a file."""

    name: str
    rows: list[Example] = field(default_factory=list)
    modality: Modality = "texts"
    note: str = ""
    columns: str = ""  # which ones were used, as a phrase
    total: int = 0  # the rows that the source has, of which `rows` may be a sample. 0 for running text
