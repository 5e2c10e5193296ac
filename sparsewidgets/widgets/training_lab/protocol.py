"""What the TrainingLab and its browser tell each other. js/training-lab/types.ts has the same shapes."""

from typing import TypedDict


class Task(TypedDict):
    name: str
    parameters: int
    demo: bool
    metric: str | None
    percent: bool
    methods: dict[str, str]
    maxSteps: int
    lossWindow: int


class Settings(TypedDict):
    about: str
    code: str
    planned: tuple[list[int], list[float]]
    layers: list[str]


class Curves(TypedDict):
    x: bytes
    loss: bytes
    sparsity: bytes
    everActive: bytes
    metricX: bytes
    metric: bytes


class Run(Curves):
    name: str
    colour: int
    state: str
    chosen: bool
    steps: int
    notes: list[str]


class Film(TypedDict):
    run: str
    layer: str
    whole: list[int]
    shown: list[int]
    steps: list[int]
    counts: list[list[int]]
    changes: bytes


class Outputs(TypedDict, total=False):
    _task: Task
    _settings: Settings
    _runs: list[Run]
    _film: Film | None


# From the browser.


class OnScreen(TypedDict):
    """The state that a click was made on."""

    method: str
    sparsity: float
    seed: int
    steps: int
    learning_rate: float


class Click(TypedDict):
    state: OnScreen


class Choose(TypedDict):
    run: str
