"""What is trained, on what: the demo, or copies of the user's model."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from .. import demo
from ..analysis.calibration import Calibration
from ..checkpoints.loading import Device, Source, load
from ..errors import Error
from ..plans.plan import Plan
from ..plans.workspace import Workspace
from ..pruning.recipe import Recipe
from ..running.batches import Batch, batches, blaming, each_batch
from ..running.stand_in import stand_in, trainable_copy
from ..tasks.metrics import Metric
from ..tasks.task import Task
from .methods import METHODS, Setup

MakeOptimizer = Callable[..., torch.optim.Optimizer]

_DEMO_BATCH = 64
_DEMO_SAMPLES = 256
_LIST_SAMPLE, _LOADER_SAMPLE = 64, 4  # batches
_SMALL_MODEL = 1_000_000


class Experiment:
    """A model with its data and its metric. `narrowing` is a width or depth recipe that makes it smaller first."""

    def __init__(
        self,
        source: Source | None = None,
        task: Task | None = None,
        *,
        narrowing: Recipe | None = None,
        optimizer: MakeOptimizer | None = None,
        device: Device = None,
    ) -> None:
        self.is_demo, self._device = source is None, device
        self._dense: torch.Tensor | None = None  # what the model as given makes of the held-out examples
        task = task or Task()
        if isinstance(optimizer, torch.optim.Optimizer):
            raise Error("Each run needs an optimizer of its own. Pass its class, as in optimizer=torch.optim.SGD.")
        if optimizer is not None and not callable(optimizer):
            raise Error(f"optimizer must be a function, not {optimizer!r:.80}.")
        self.make_optimizer: MakeOptimizer = optimizer or torch.optim.Adam
        self.model = load(demo.model(trained=narrowing is not None) if source is None else source, device=device)
        if reason := self.model.why_cannot_run():
            raise Error(f"Cannot train the model. {reason}")
        if task.data is None and not self.is_demo:
            raise Error("Training needs data. Pass data=: examples, a DataLoader or a list of batches.")
        # A generator can only be read once, and every epoch and every run needs it again.
        data = batches(task.data) if isinstance(task.data, Iterator) else task.data
        given = Task(data, task.loss, task.evaluate or (demo.accuracy if self.is_demo else None))
        self.task = given.for_model(self.model, for_training=True)
        if self.task.examples and self.task.loss is None and len(self.task.data[0]) < 2:
            raise Error("Training needs labels, and these examples have none. Give them labels, or pass loss=.")
        #: For the scores that run the model.
        self.sample: list[Batch]
        if data is None:
            self.sample = [tuple(part[:_DEMO_SAMPLES] for part in demo.data())]
        else:
            self.sample = given.for_model(self.model).data if self.task.examples else _first(data)
        if narrowing is not None:
            fitting = demo.data() if data is None else data if self.task.examples else self.sample
            calibration = Calibration(self.model, Task(fitting, task.loss))
            self.model = Plan(Workspace(calibration), narrowing, None).to_model()
            self.task = given.for_model(self.model, for_training=True)
        #: Whether a run starts from the demo's trained or untrained weights, as its method asks.
        self.picks_weights = self.is_demo and narrowing is None

    @property
    def metric(self) -> Metric | None:
        """What `score` gives. Batches alone have none that a run could follow."""
        return self.task.metric if self.task.evaluate or self.task.examples else None

    def score(self, module: nn.Module) -> float:
        if self.task.evaluate is not None or (examples := self.task.examples) is None:
            return self.task.score(module)
        if self._dense is None:
            with stand_in(self.model) as dense:
                self._dense = examples.observe(dense)
        return float(examples.measurement(examples.observe(module), self._dense))

    @property
    def usual_learning_rate(self) -> float:
        return 6e-3 if self.is_demo else 1e-3 if self.model.total_parameters < _SMALL_MODEL else 1e-4

    def module(self, setup: Setup) -> nn.Module:
        if not self.picks_weights:
            return trainable_copy(self.model)
        start = demo.model(trained=not METHODS[setup.method].starts_sparse, seed=setup.recipe.seed)
        return trainable_copy(load(start, device=self._device))

    def batches(self, seed: int) -> Iterator[Batch]:
        """Epoch after epoch, without end."""
        if self.task.data is None:
            images, digits = demo.data()
            generator = torch.Generator().manual_seed(seed)
            while True:
                chosen = torch.randint(len(digits), (_DEMO_BATCH,), generator=generator, device="cpu")
                yield images[chosen], digits[chosen]
        yield from self.task.epochs(seed)


def _first(data: Any) -> list[Batch]:
    """A short list is taken whole, so that the first cut is the one that the Explorer showed."""
    with blaming("Reading data"):
        return batches(itertools.islice(each_batch(data), _LIST_SAMPLE if isinstance(data, list) else _LOADER_SAMPLE))
