"""What the ScalerLab and its browser tell each other. `make bundles` writes js/scaler-lab/protocol.ts from this."""

from typing import Annotated, Any, Literal, TypedDict

from ...loss_scaling.rules import Settings

Kind = Literal["u1", "f4", "f8"]


class Column(TypedDict):
    kind: Kind
    data: bytes


class Template(TypedDict):
    title: str
    body: str
    tone: Literal["fine", "trouble"]


class Finding(TypedDict):
    kind: str
    text: str
    advice: str


class Memory(TypedDict):
    saved: int | None
    master: int | None


class Spectra(TypedDict):
    kinds: list[str]
    first: float  # the left edge of the first bin, in octaves like the width
    width: float
    bins: int
    heights: Column
    row: Column
    octaves: Column


class Other(TypedDict):
    label: str
    columns: dict[str, Column]


class History(TypedDict):
    columns: dict[str, Column]  # each has a value for every row of the history
    numbered: bool
    scaled: bool  # whether it has a loss scale
    skips: bool  # whether it tells of skipped steps at all
    live: bool  # whether more steps may come
    origins: list[str]  # where values went wrong, in words; the column "origin" has places in this list
    curves: dict[str, dict[str, Column]]  # the steps "x" that logged a figure, and its values "y"
    window: int
    format: str
    limits: list[float]  # in octaves: where values stop being lost, become normal, and overflow
    templates: list[Template]
    findings: list[Finding]
    verdict: Finding
    memory: Memory | None
    spectra: Spectra | None
    others: list[Other]


class Layers(TypedDict):
    """A model's outputs and gradients in running order. Lists by stop have an entry for each of `scales`."""

    name: str
    format: str
    limits: list[float]
    ceiling: float  # the octave of the format's largest number
    scales: list[float]
    own: int  # the stop at which the values were measured
    safe: list[float] | None
    outlook: str
    events: list[str]  # by stop: the first overflow in words
    first: list[int]  # by stop: its row, or -1
    forward: int  # how many rows belong to the forward pass
    modules: list[str]
    tensors: list[str]
    types: list[str]
    columns: dict[str, Column]  # "low" and "median" are in octaves; the two shares run by row, and then by stop


class Replayable(TypedDict):
    rules: str
    allRules: list[str]
    format: str
    formats: list[str]
    settings: Annotated[Settings, dict[str, float | bool]]
    fixed: list[str]  # settings that these rules derive from others
    compare: list[str]
    code: str


class Controls(TypedDict):
    revision: int  # rises with each change that is not one of the browser's own
    scenario: str
    scenarios: list[str]
    about: str
    series: str
    allSeries: list[str]
    format: str | None  # None where it is not the user's to choose
    formats: list[str]
    hasLayers: bool  # whether the scenario trains a model, whose layers can be mapped
    unread: bool  # whether the scenario is a log that was refused
    replayable: Replayable | None


class Outputs(TypedDict, total=False):
    _controls: Controls
    _run: History | None
    _layers: Layers | None
    _inspector: str | None


# From the browser.


class OnScreen(TypedDict):
    """The state that a click was made on. The browser's own changes are messages, so they are in order with it."""

    revision: int


class Change(TypedDict):
    name: str
    value: Any  # checked by `after_change`, since its type depends on the name


class Inspect(TypedDict):
    name: str
    row: int


class OpenLog(TypedDict):
    path: str
