"""What the Inspector and its browser tell each other. `make bundles` writes js/inspector/protocol.ts from this."""

from typing import Annotated, Literal, NotRequired, TypedDict

from ...analysis.closeups import Span


class Format(TypedDict):
    name: str
    smallest: float
    normal: float
    largest: float


class ModelFacts(TypedDict):
    name: str
    loads: int  # how many other models were opened before this one; Refresh opens none
    isRead: bool  # False while a large model is known only from its headers
    facts: list[str]
    notes: list[str]
    parameters: int
    frozen: int
    nonzero: int | None
    buffers: int
    bytes: dict[str, int]
    tensors: int
    layers: list[tuple[str, int]]
    macs: int | None
    formats: list[Format]


class Row(TypedDict):
    kind: Literal["module", "parameter", "output"]
    name: str
    label: str
    type: str
    parent: int  # a row before this one, or -1
    size: int
    tiedTo: NotRequired[str]
    largest: NotRequired[float | None]
    flags: NotRequired[dict[str, str]]
    octaves: NotRequired[int]  # its place in the tree's octaves
    zeroAt: NotRequired[int]  # the first bin of its outline that is not negative


class Tree(TypedDict):
    rows: list[Row]
    outlines: bytes
    outlineBins: int
    octaves: bytes
    octaveBins: int
    lowestOctave: int


class Counts(TypedDict):
    span: Span
    whole: Span
    usual: Span
    log: bool  # then the spans hold log10 of magnitudes
    positive: list[int]
    negative: list[int]
    below: int
    above: int
    size: int
    figures: dict[str, float | None]  # "min", "max", "mean", "std" and "zeros"
    flags: dict[str, str]
    outside: list[tuple[int, int]]  # for each format: how many values round to zero, and how many are too large


class Closeup(TypedDict):
    name: str
    output: bool
    about: list[str]
    counts: Counts | None


class Outputs(TypedDict, total=False):
    _model: ModelFacts
    _tree: Tree
    _closeup: Closeup | None


# From the browser.


class Zoom(TypedDict):
    name: str
    log: bool
    span: Annotated[list[float], Span]
