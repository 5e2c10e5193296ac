"""What the Explorer and its browser tell each other. `make bundles` writes js/explorer/protocol.ts from this."""

from typing import Annotated, Any, Literal, TypedDict

from ...pruning.schedule import Schedule
from ...search.predictions import Comparison

# Pairs of a name and a sparsity, since a JavaScript object would reorder them. Lists, to equal what JSON brings back.
Pins = list[Annotated[list[Any], tuple[str, float]]]
Points = list[Annotated[list[float | None], tuple[float, float | None]]]  # a sparsity, and the metric there
Side = tuple[int, list[tuple[int, int]]]  # a length, and the rows of the groups on it with their places per unit


class Options(TypedDict):
    """All of a recipe but its sparsity."""

    score: str
    allocation: str
    pattern: str
    pins: Pins
    include: list[str]
    exclude: list[str]
    schedule: Annotated[dict[str, str | float], Schedule] | None
    seed: int
    repair: bool
    distill: int
    precision: str | None


class Metric(TypedDict):
    label: str
    help: str
    note: str
    percent: bool
    measured: bool  # by running the model; otherwise it is the weight energy kept
    higherIsBetter: bool | None


class ExampleForm(TypedDict):
    advice: str
    samplePath: str
    takesText: bool
    hasLabels: bool
    writesOwn: bool


class ExampleFacts(TypedDict):
    name: str | None  # None without examples
    details: str
    form: ExampleForm | None  # None with a refusal
    refusal: str | None  # why none can be chosen on screen


class Target(TypedDict):
    name: str
    label: str
    runtime: str
    about: str


class Start(TypedDict):
    """What a goal sets in one runtime."""

    format: str
    sparsity: float
    pattern: str
    allocation: str
    precision: str | None
    include: list[str]


class Runtime(TypedDict):
    name: str
    refusal: str | None  # why it cannot run this model
    untimed: str | None  # why its speed cannot be measured here
    precisions: list[str]  # those that it holds
    grids: dict[str, str]  # its own ways to hold a precision, each with that precision
    smaller: Start
    faster: Start


class Goals(TypedDict):
    sparse: Options
    narrowed: Options
    embeddings: list[str]  # a narrowed model includes them for rounding alone
    runtimes: list[Runtime]  # torch, and then the quicker ones


class ModelFacts(TypedDict):
    id: int  # another for each model that is opened, and each time that its weights are read again
    name: str
    parameters: int
    dtypes: list[str]
    device: str  # where it runs
    structure: str
    notes: list[str]
    notices: list[str]  # what became of the user's data and metric when this model was opened
    metric: Metric
    hasData: bool
    examples: ExampleFacts
    hasOutputs: bool
    targets: list[Target]
    goals: Goals
    suited: dict[str, Annotated[dict[str, str], dict[Literal["score", "allocation"], str]]]
    chats: bool  # whether it answers a prompt as a user's turn in a chat
    prompt: str | None  # until the user types one; None for a model that does not write


class Choice(TypedDict):
    value: str
    refusal: str | None


class StorageFormat(TypedDict):
    """Per layer: `whole` bytes until `least` weights are pruned, then `fixed + perKept × kept`."""

    name: str
    rest: float
    whole: list[float]
    least: list[float]
    fixed: list[float]
    perKept: list[float]
    coded: list[int]  # the structure's tensors that it holds as codes and scales


class Coding(TypedDict):
    bits: int
    groups: list[int]  # how many inputs may share a scale; empty for all of an output's
    isPacked: bool  # into whole words, with the shape stored beside them


class Storage(TypedDict):
    table: int
    precision: str | None
    formats: list[StorageFormat]
    before: int  # the size of the dense model's ordinary file
    header: int  # what the ordinary file takes beyond the "dense" format
    unread: int  # how much of that is tensors which the checkpoint holds and the model never reads
    itemBytes: list[int]  # for each tensor of the table's structure
    coding: Coding | None
    isCompactApart: bool  # whether the compact file has more layers rounded, and so results of its own


class Grid(TypedDict):
    layer: int
    precision: str
    levels: list[float]  # what the layer's weights are rounded to, under a typical scale
    sentence: str


class Notes(TypedDict):
    rounding: list[str]
    export: dict[str, str | None]
    refused: list[str]
    levels: list[float]
    precision: str | None
    bytes: dict[str, int]  # by format, for the files of other runtimes whose size is known before they are made


class Missed(TypedDict):
    what: str
    layers: list[str]


class SelectedLayer(TypedDict):
    name: str
    size: int
    pin: str | None  # the name or glob of the pin that governs it
    nonfinite: int
    zeros: int  # before any weight is pruned


class DenseLayer(TypedDict):
    name: str
    size: int
    reason: str


class Shrinking(TypedDict):
    """A tensor that loses channels. `columns` counts the values of one output."""

    size: int
    isParameter: bool
    sides: list[Side]
    columns: int
    columnSides: list[Side]


class Structure(TypedDict):
    """In a narrowed model, a row is a coupled group. It counts in the weights of its first layer."""

    unit: str  # what the sparsity is a share of
    units: Annotated[list[str], list[Literal["head", "channel", "block"]]]
    unitCounts: list[int]  # how many each row has in the dense model
    multiplications: list[int] | None  # those of each tensor, if the sparsity counts them and not the units
    headsPerUnit: list[int]
    headOrders: list[list[int]]  # the order in which a row's heads go, if it has any
    unitSizes: list[int]
    members: list[list[str]]
    blocks: list[str | None]
    tensors: list[Shrinking]


class Table(TypedDict):
    id: int
    isEstimate: bool  # from a sample of a large model, whose exact ranking is not there yet
    options: Options
    choices: dict[str, list[Choice]]
    missed: Missed
    nearlyEmpty: float
    leftOut: str | None  # how much of the model stays dense and why, if that is much
    outputRows: list[int]  # the layers in which this pattern removes whole results of the model, such as classes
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
    counts: list[int]  # at targets that lie between the slider's stops
    cut: Cut | None


class Layer(TypedDict):
    id: int
    table: int
    name: str
    shape: list[int]
    transposed: bool
    stacked: bool  # the first axis counts experts, which are drawn as one tall matrix
    zerosBelow: int  # every weight that is zero has a rank below this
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
    ranks: bytes  # one for each weight if there are values, and otherwise some quantiles of each cell's
    values: bytes | None


class Repaired(TypedDict):
    levels: list[float]  # here and below: the unpinned layers' sparsity, and then each pin's
    value: float | None
    # The relative error of each layer's outputs before and after, and why it was left as masked if it was.
    layers: dict[str, tuple[float | None, float | None, str]]
    warnings: list[str]


class Timing(TypedDict):
    speed: float  # as a multiple of the dense model's in torch
    spread: float
    seconds: float  # for one batch, or for one token if the model writes
    writes: bool
    where: str  # a phrase that names the devices
    isOnCpu: bool  # both it and the dense model


class Speed(TypedDict):
    levels: list[float]
    timing: Timing


class Place(TypedDict):
    levels: list[float]
    repair: bool
    distill: int
    runtime: str
    precision: str | None
    id: int


class Result(TypedDict):
    id: int
    label: str
    isDense: bool
    isTrained: bool  # in the TrainingLab, so that no recipe leads to it
    keepsBound: bool  # False before any search has set one
    format: str
    bytes: int
    speed: float | None
    spread: float | None
    timing: Timing | None
    metric: float | None
    error: float | None
    change: float | None  # from the dense model, on the same examples
    changeError: float | None
    answers: list[str]  # clauses on how many answers stay, and on the class that lost most
    partOfExamples: int | None  # how many a search measured it on, if that was not all of them
    best: dict[str, bool]  # by "size" and "speed": whether no other result beats it on both that and the metric


class Results(TypedDict):
    rows: list[Result]
    bound: float | None
    worstShown: float | None  # where the chart ends, if some loss or perplexity is far beyond the dense one


class EarlierResults(TypedDict):
    name: str
    metric: Metric
    results: Results


class DistilledPoint(TypedDict):
    sparsity: float
    steps: int
    repair: bool
    value: float | None


class Reached(TypedDict):
    """A model in floats, as the controls reach it."""

    options: Options
    levels: list[float]
    sparsity: float
    step: int | None


class Cost(TypedDict):
    bytes: int  # of memory, at the peak
    secondsPerStep: float
    secondsToPrepare: float
    examples: int


class Estimate(TypedDict):
    """What distilling one model would take."""

    model: Reached
    cost: Cost | None  # None with a refusal
    refusal: str | None


class TrainingOutcome(TypedDict):
    model: Reached
    before: float | None  # the metric
    after: float | None
    sentence: str


class Training(TypedDict):
    """The distillation that is under way, or the last one."""

    label: str  # of the model that it began with
    step: int
    bestStep: int
    losses: list[tuple[int, float | None]]  # by step, each the mean since the one before
    metrics: list[tuple[int, float | None]]
    outcome: TrainingOutcome | None


class Stage(TypedDict):
    label: str
    isBegun: bool
    isPresent: bool


class Search(TypedDict):
    """The search for the best model that is under way, or the last one."""

    stages: list[Stage]
    doing: str
    leader: int | None  # the id of the best result so far, and in the end the winner's
    answer: list[str] | None  # sentences on the winner. None until the end
    notes: list[str]


class Curve(TypedDict):
    table: int
    pins: Pins
    precision: str | None
    repair: bool  # whether the points are of repaired models, as only a narrowed model's can be
    results: list[Place]  # those that the sliders can reach
    points: Points
    dense: float | None
    repairs: list[Repaired]
    distilled: list[DistilledPoint]
    speeds: list[Speed]
    denseSpeeds: dict[str, Timing]  # of the dense model in floats, by runtime
    paused: bool


class KeptCurve(TypedDict):
    id: int
    label: str
    colour: int
    points: Points


class Remains(TypedDict):
    table: int
    weights: list[float]  # each layer's share of all the weight energy
    units: int
    energyLost: bytes
    dead: bytes


class Macs(TypedDict):
    table: int
    total: int
    perWeight: list[float]
    perTensor: list[float]  # for each tensor of the table's structure


class Sensitivity(TypedDict):
    method: tuple[str, str, int]  # the score, the pattern and the seed
    measure: str
    levels: list[float]
    layers: list[tuple[str, list[float | None]]]


class Found(TypedDict):
    sparsity: float
    metric: float | None
    bytes: int
    format: str


class WrittenQuality(TypedDict):
    metric: Metric
    value: float | None
    error: float | None
    dense: float | None
    change: float | None
    changeError: float | None


class Written(TypedDict):
    kind: Literal["export", "trained"]
    path: str
    model: str
    label: str
    quality: WrittenQuality | None  # None if this model has not been measured
    warnings: list[str]
    at: float


class Predictions(TypedDict):
    table: int
    levels: list[float]
    precision: str | None
    repair: bool
    distill: int
    asked: str
    columns: list[tuple[str, int]]  # each model's title, and the id that its result has or will have
    comparison: Comparison


class Outputs(TypedDict, total=False):
    _model: ModelFacts
    _table: Table
    _storage: Storage
    _grid: Grid | None
    _results: Results
    _earlier: list[EarlierResults]  # from before the examples, the model or its weights were changed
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
    _written: list[Written]  # the last few exports
    _arguments: list[str] | None  # as Python, what opens another Explorer on this model and task, if any code does
    _search: Search | None
    _distilled: list[Reached]  # the models whose distilled weights are at hand
    _estimate: Estimate | None
    _training: Training | None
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
    format: str


class Click(TypedDict):
    state: OnScreen


class Find(Click):
    goal: Literal["least", "most", "size"]
    value: float
    isRelative: bool  # whether the value is the share of the dense model's figure that may be lost
    format: str


class Export(Click):
    folder: str
    overwrite: bool
    format: str


class ExportTrained(TypedDict):
    id: int
    folder: str
    overwrite: bool
    format: str
    precision: str | None


class FindBest(Click):
    goal: Literal["size", "speed"]
    bound: float | None  # one of these two is given
    within: float | None
    higherIsBetter: bool
    minutes: float


class Distill(Click):
    steps: int | None  # one of these two is given
    minutes: float | None


class Companion(Click):
    name: Literal["inspector", "training"]
    pressed: bool


class Choose(TypedDict):
    id: int


class Hold(TypedDict):
    held: bool


class Reading(TypedDict):
    """How to read examples, as typed. What is empty is to be found. An upload of examples begins with these too."""

    text: str
    labels: str
    classes: str  # as in 0=negative, 4=positive
    encoding: str


class OpenExamples(Reading):
    path: str
