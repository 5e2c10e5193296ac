"""What is trained, on what: the demo, or copies of the user's model."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from .. import demo
from ..checkpoints.loading import Device, Source, load
from ..errors import Error
from ..model.model import Model
from ..pruning.calibration import Evaluate, checked_function
from ..running.batches import Batch, Loss, batches, blaming, default_loss, each_batch
from ..running.stand_in import stand_in, why_not_runnable
from .methods import METHODS, Setup

MakeOptimizer = Callable[..., torch.optim.Optimizer]

_DEMO_BATCH = 64
_DEMO_SAMPLES = 256
_LIST_SAMPLE, _LOADER_SAMPLE = 64, 4  # batches
_SMALL_MODEL = 1_000_000


class Task:
    def __init__(
        self,
        source: Source | None = None,
        *,
        data: Any = None,
        loss: Loss | None = None,
        evaluate: Evaluate | None = None,
        optimizer: MakeOptimizer | None = None,
        device: Device = None,
    ) -> None:
        self.is_demo, self._device = source is None, device
        self.loss: Loss = checked_function("loss", loss) or default_loss
        self.evaluate = checked_function("evaluate", evaluate) or (demo.accuracy if self.is_demo else None)
        if isinstance(optimizer, torch.optim.Optimizer):
            raise Error("Each run needs an optimizer of its own. Pass its class, as in optimizer=torch.optim.SGD.")
        self.make_optimizer: MakeOptimizer = checked_function("optimizer", optimizer) or torch.optim.Adam
        self.model = load(demo.model(trained=False) if source is None else source, device=device)
        if reason := why_not_runnable(self.model):
            raise Error(f"Cannot train the model. {reason}")
        if data is None and not self.is_demo:
            raise Error("Training needs data. Pass data=, a DataLoader or a list of batches.")
        # A generator can only be read once, and every epoch and every run needs it again.
        self._data = batches(data) if isinstance(data, Iterator) else data
        #: For the scores that run the model.
        self.sample = [tuple(part[:_DEMO_SAMPLES] for part in demo.data())] if data is None else _first(self._data)

    @property
    def usual_learning_rate(self) -> float:
        return 6e-3 if self.is_demo else 1e-3 if self.model.total_parameters < _SMALL_MODEL else 1e-4

    def module(self, setup: Setup) -> nn.Module:
        if not self.is_demo:
            return trainable_copy(self.model)
        start = demo.model(trained=not METHODS[setup.method].born_sparse, seed=setup.recipe.seed)
        return trainable_copy(load(start, device=self._device))

    def batches(self, seed: int) -> Iterator[Batch]:
        """Epoch after epoch, without end."""
        if self._data is None:
            images, digits = demo.data()
            generator = torch.Generator().manual_seed(seed)
            while True:
                chosen = torch.randint(len(digits), (_DEMO_BATCH,), generator=generator, device="cpu")
                yield images[chosen], digits[chosen]
        for epoch in itertools.count():
            empty = True
            for batch in each_batch(self._data, (seed * 2**20 + epoch) % 2**63):
                empty = False
                yield batch
            if empty:
                raise Error("data ran out, and gave no batches when it was read again. Pass a list or a DataLoader.")


def trainable_copy(model: Model) -> nn.Module:
    """In eval mode. Frozen layers stay frozen, unless all are."""
    module = stand_in(model, {name: layer.read().clone() for name, layer in model.layers.items()})
    floats = [layer for layer in model.layers.values() if layer.dtype.is_floating_point]
    thawed = {layer.name for layer in [layer for layer in floats if layer.requires_grad] or floats}
    for name, parameter in module.named_parameters(remove_duplicate=False):
        if name in thawed:
            parameter.requires_grad_()
    return module


def _first(data: Any) -> list[Batch]:
    """A short list is taken whole, so that the first cut is the one that the Explorer showed."""
    with blaming("Reading data"):
        return batches(itertools.islice(each_batch(data), _LIST_SAMPLE if isinstance(data, list) else _LOADER_SAMPLE))
