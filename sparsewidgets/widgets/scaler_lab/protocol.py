"""What the ScalerLab and its browser tell each other. js/scaler-lab/types.ts has the same shapes, and explains them."""

from typing import Any, Literal, TypedDict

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
    first: float
    width: float
    bins: int
    heights: Column
    row: Column
    octaves: Column


class Other(TypedDict):
    label: str
    columns: dict[str, Column]


class Run(TypedDict):
    columns: dict[str, Column]
    numbered: bool
    scaled: bool
    skips: bool
    live: bool
    origins: list[str]
    curves: dict[str, dict[str, Column]]
    window: int
    format: str
    limits: list[float]
    templates: list[Template]
    findings: list[Finding]
    verdict: Finding
    memory: Memory | None
    spectra: Spectra | None
    others: list[Other]


class Layers(TypedDict):
    name: str
    format: str
    limits: list[float]
    ceiling: float
    scales: list[float]
    own: int
    safe: list[float] | None
    outlook: str
    events: list[str]
    first: list[int]
    forward: int
    modules: list[str]
    tensors: list[str]
    types: list[str]
    columns: dict[str, Column]


class Replayable(TypedDict):
    rules: str
    allRules: list[str]
    format: str
    formats: list[str]
    settings: Settings
    fixed: list[str]
    compare: list[str]
    code: str


class Controls(TypedDict):
    revision: int
    scenario: str
    scenarios: list[str]
    about: str
    series: str
    allSeries: list[str]
    format: str | None
    formats: list[str]
    hasLayers: bool
    unread: bool
    replayable: Replayable | None


class Outputs(TypedDict, total=False):
    _controls: Controls
    _run: Run | None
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
