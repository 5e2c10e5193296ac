"""What the TrainingLab and its browser tell each other. `make bundles` writes js/training-lab/protocol.ts from this."""

from typing import TypedDict


class Task(TypedDict):
    name: str
    parameters: int
    demo: bool
    metric: str | None  # the name of what `evaluate` returns, if there is such a function
    percent: bool
    methods: dict[str, str]  # from each one's name in Python to its label
    maxSteps: int
    lossWindow: int


class Settings(TypedDict):
    about: str
    code: str
    planned: tuple[list[int], list[float]]  # steps, and the sparsity that the settings ask for at each
    layers: list[str]


class Curves(TypedDict):
    x: bytes
    loss: bytes
    sparsity: bytes
    everActive: bytes
    metricX: bytes
    metric: bytes


class RunCurves(Curves):
    name: str
    colour: int
    state: str  # "waiting", "running", "paused", "done" or "stopped"
    chosen: bool  # whether the controls show its settings
    steps: int
    notes: list[str]


class MaskFrames(TypedDict):
    run: str
    layer: str
    whole: list[int]  # the layer's rows and columns
    shown: list[int]  # those of the corner that is shown
    steps: list[int]
    counts: list[list[int]]  # per frame, over the whole layer: active, dropped and grown
    changes: bytes  # deflated; per frame, a bit for each shown weight that differs from the frame before


class Outputs(TypedDict, total=False):
    _task: Task
    _settings: Settings
    _runs: list[RunCurves]
    _frames: MaskFrames | None
    _handed_back: dict[str, int]  # the step at which each run went to the Explorer. Only there below one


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
