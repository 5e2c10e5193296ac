"""What the RunViewer and its browser tell each other. `make bundles` writes js/run-viewer/protocol.ts from this."""

from collections.abc import Sequence
from typing import Annotated, NotRequired, TypedDict

from ...runs.event_file import Kind


class Numbers(TypedDict):
    wide: bool
    data: bytes


class Rows(TypedDict):
    steps: Numbers
    values: NotRequired[Numbers]
    shapes: NotRequired[Numbers]
    texts: NotRequired[list[str]]


class PlaceInBase(TypedDict):
    place: int
    rows: int


class Series(TypedDict):
    run: str
    jumps: bool  # a loss scale that moves in powers of two
    base: PlaceInBase | None  # where its first rows stand
    rest: Rows


class Card(TypedDict):
    kind: Kind
    tag: str
    lossScale: bool
    series: list[Series]


class Newest(TypedDict):
    run: str
    step: int


class Facts(TypedDict):
    name: str
    path: str
    problems: list[str]
    notes: list[str]
    tags: int
    totals: Annotated[dict[str, int], dict[Kind, int]]
    newest: Newest | None


class Listing(TypedDict):
    runs: list[str]
    tags: list[tuple[str, Kind]]
    endings: list[tuple[str, str]]  # runs, each with the end of its name that another run has too


class OpenedLab(TypedDict):
    id: str
    run: str
    tag: str


class Ahead(TypedDict):
    """What following would show. Each of `runs` and `tags` is the present choice, and what would become of it."""

    runs: tuple[Sequence[str], Sequence[str]]
    tags: tuple[Sequence[str], Sequence[str]]
    facts: Facts
    cards: list[Card]


class Outputs(TypedDict, total=False):
    _facts: Facts
    _listing: Listing
    _base: list[Rows]
    _cards: list[Card]
    _ahead: Ahead | None
    # None where the plain one serves.
    _ahead_listing: Listing | None
    _ahead_base: list[Rows] | None
    _opened: OpenedLab | None


# From the browser.


class OpenLab(TypedDict):
    run: str
    tag: str
