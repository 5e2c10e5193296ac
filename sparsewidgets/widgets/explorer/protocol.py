"""What the Explorer and its browser tell each other. js/explorer/types.ts has the same shapes, and explains them."""

from typing import Any, Literal, TypedDict

from ...search.predictions import Comparison
from ...search.results import Format

# Pairs of a name and a sparsity, since a JavaScript object would reorder them. Lists, to equal what JSON brings back.
Pins = list[list[Any]]
Points = list[list[float | None]]  # pairs of a sparsity and the metric there


class Options(TypedDict):
    """All of a recipe but its sparsity."""

    score: str
    allocation: str
    pattern: str
    pins: Pins
    include: list[str]
    exclude: list[str]
    schedule: dict[str, str | float] | None
    seed: int
    repair: bool
    precision: str | None


class Metric(TypedDict):
    label: str
    help: str
    note: str
    percent: bool
    measured: bool
    higherIsBetter: bool | None


class ExampleFacts(TypedDict):
    name: str | None
    details: str
    kind: str | None
    pictures: bool
    refusal: str | None


class ModelFacts(TypedDict):
    id: int
    name: str
    parameters: int
    dtypes: list[str]
    devices: list[str]
    structure: str
    notes: list[str]
    notices: list[str]
    metric: Metric
    hasData: bool
    examples: ExampleFacts
    hasOutputs: bool
    suited: dict[str, dict[str, str]]
    prompt: str | None


class Choice(TypedDict):
    value: str
    refusal: str | None


class StorageFormat(TypedDict):
    name: str
    rest: float
    whole: list[float]
    least: list[float]
    fixed: list[float]
    perKept: list[float]
    coded: list[int]


class Coding(TypedDict):
    bits: int
    groups: list[int]
    isPacked: bool


class Storage(TypedDict):
    table: int
    precision: str | None
    formats: list[StorageFormat]
    before: int
    header: int
    itemBytes: list[int]
    coding: Coding | None


class Grid(TypedDict):
    layer: int
    precision: str
    levels: list[float]
    sentence: str


class Notes(TypedDict):
    rounding: list[str]
    export: dict[Format, str | None]
    refused: list[Format]


class Missed(TypedDict):
    what: str
    layers: list[str]


class SelectedLayer(TypedDict):
    name: str
    size: int
    pin: str | None
    nonfinite: int
    zeros: int


class DenseLayer(TypedDict):
    name: str
    size: int
    reason: str


class Shrinking(TypedDict):
    size: int
    isParameter: bool
    sides: list[tuple[int, list[tuple[int, int]]]]
    columns: int
    columnSides: list[tuple[int, list[tuple[int, int]]]]


class Structure(TypedDict):
    unit: str
    unitSizes: list[int]
    members: list[list[str]]
    blocks: list[str | None]
    tensors: list[Shrinking]


class Table(TypedDict):
    id: int
    isEstimate: bool
    options: Options
    choices: dict[str, list[Choice]]
    missed: Missed
    nearlyEmpty: float
    leftOut: str | None
    outputRows: list[int]
    layers: list[SelectedLayer]
    dense: list[DenseLayer]
    structure: Structure | None
    counts: bytes


class Cut(TypedDict):
    row: int
    value: bytes


class Exact(TypedDict):
    table: int
    sparsity: float
    pins: Pins
    counts: list[int]
    cut: Cut | None


class Layer(TypedDict):
    id: int
    table: int
    name: str
    shape: list[int]
    transposed: bool
    stacked: bool
    zerosBelow: int
    outputs: int
    inputs: int
    kernel: int
    colourLimit: float
    edges: list[float]
    bins: list[int]
    tails: list[bool]
    prunedPerBin: bytes
    cuts: bytes


class Rectangle(TypedDict):
    top: int
    left: int
    rows: int
    columns: int


class Tile(Rectangle):
    layer: int
    cellRows: int
    cellColumns: int
    ranks: bytes
    values: bytes | None


class Repaired(TypedDict):
    levels: list[float]
    value: float | None
    error: float | None
    layers: dict[str, tuple[float | None, float | None, str]]
    warnings: list[str]


class Speed(TypedDict):
    levels: list[float]
    speed: float
    spread: float
    seconds: float


class Place(TypedDict):
    levels: list[float]
    repair: bool
    onnx: bool
    id: int


class Result(TypedDict):
    id: int
    label: str
    isDense: bool
    keepsBound: bool
    format: Format
    bytes: int
    speed: float | None
    spread: float | None
    seconds: float | None
    metric: float | None
    error: float | None
    partOfExamples: int | None
    best: dict[str, bool]


class Results(TypedDict):
    rows: list[Result]
    bound: float | None
    worstShown: float | None


class EarlierResults(TypedDict):
    name: str
    metric: Metric
    results: Results


class Curve(TypedDict):
    table: int
    pins: Pins
    precision: str | None
    results: list[Place]
    points: Points
    errors: Points
    dense: float | None
    midway: list[tuple[tuple[float, ...], float | None]]
    repairs: list[Repaired]
    speeds: list[Speed]
    paused: bool


class KeptCurve(TypedDict):
    id: int
    label: str
    colour: int
    points: Points


class Remains(TypedDict):
    table: int
    weights: list[float]
    units: int
    energyLost: bytes
    dead: bytes


class Macs(TypedDict):
    table: int
    total: int
    perWeight: list[float]
    perTensor: list[float]


class Sensitivity(TypedDict):
    method: tuple[str, str, int]
    measure: str
    levels: list[float]
    layers: list[tuple[str, list[float | None]]]


class Found(TypedDict):
    sparsity: float
    metric: float | None
    bytes: int
    format: Format


class WrittenQuality(TypedDict):
    metric: Metric
    value: float | None
    error: float | None
    dense: float | None


class Written(TypedDict):
    kind: Literal["export", "report"]
    path: str
    model: str
    label: str
    quality: WrittenQuality | None
    warnings: list[str]
    at: float


class Predictions(TypedDict):
    table: int
    levels: list[float]
    precision: str | None
    asked: str
    comparison: Comparison


class Outputs(TypedDict, total=False):
    _model: ModelFacts
    _table: Table
    _storage: Storage
    _grid: Grid | None
    _results: Results
    _earlier: list[EarlierResults]
    _exact: Exact | None
    _layer: Layer | None
    _overview: Tile | None
    _detail: Tile | None
    _curve: Curve
    _kept: list[KeptCurve]
    _remains: Remains | None
    _macs: Macs | None
    _sensitivity: Sensitivity | None
    _found: Found | None
    _written: list[Written]
    _arguments: list[str] | None
    _best: list[str] | None
    _notes: Notes
    _predictions: Predictions | None
    _companions: dict[str, str] | None


# From the browser.


class Viewport(TypedDict):
    layer: int
    window: Rectangle


class OnScreen(TypedDict):
    """The state that a click was made on."""

    model: int
    sparsity: float
    options: Options
    step: int | None


class Click(TypedDict):
    state: OnScreen


class Find(Click):
    goal: Literal["least", "most", "size"]
    value: float
    format: Format


class Export(Click):
    folder: str
    overwrite: bool
    format: Format


class FindBest(Click):
    goal: Literal["size", "speed"]
    bound: float
    higherIsBetter: bool
    minutes: float


class Report(Click):
    path: str
    overwrite: bool
    quoteExamples: bool
    format: Format


class Companion(Click):
    name: Literal["inspector", "training"]
    pressed: bool


class Choose(TypedDict):
    id: int


class Hold(TypedDict):
    held: bool


class Columns(TypedDict):
    """Empty where a column is to be found. An upload of examples begins with these too."""

    text: str
    labels: str


class OpenExamples(Columns):
    path: str
