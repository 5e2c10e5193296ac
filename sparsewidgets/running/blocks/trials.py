"""Trying other values for a few layers, from the first block that they change."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ...model.layer import Layer
from ...model.model import Model
from ...numerics import arrays
from ..products import Operation
from ..similarity import DenseOutputs
from . import operations
from .outline import NotReplayable, Outline, outline
from .runner import BlockRunner, block_runner

_MAX_REPLAY_DIVERGENCE = 1e-7  # rounding explains no more


class BlockTrials:
    """It holds all weights, since each trial runs to the model's end."""

    def __init__(self, runner: BlockRunner, found: Outline, dense: DenseOutputs) -> None:
        self._runner, self._outline, self._dense = runner, found, dense
        self._batches = range(len(dense.data))
        runner.weights.load(runner.weights.parameters)

    def first_step(self, names: Collection[str]) -> int:
        outline = self._outline
        if outline.resident.intersection(names) - outline.read:  # other batches may use them anywhere
            return 0
        return next((number for number, step in enumerate(outline.steps) if step.layers.intersection(names)), 0)

    def go_to(self, step: int) -> None:
        while self._runner.step < step:
            for batch in self._batches:
                self._runner.complete(batch)
            self._runner.advance(unload=False)

    def check(self) -> None:
        """The trials so far only hold if a run from here still gives the dense outputs."""
        if not self.divergence([]) <= _MAX_REPLAY_DIVERGENCE:
            raise NotReplayable

    def divergence(self, changed: Collection[Layer]) -> float:
        """With these in the place of the layers of their names."""
        weights = self._runner.weights
        before = [weights.model.layers[layer.name] for layer in changed]
        for layer in changed:
            weights.replace(layer)
        outputs = (self._runner.run_to_end(batch, partial(self._handle, batch)) for batch in self._batches)
        divergence = self._dense.divergence(outputs)
        for layer in before:
            weights.replace(layer)
        return divergence

    def _handle(self, batch: int, operation: Operation) -> Any:
        """Of a large output only every n-th row is compared, so a language model's head need not make the others."""
        if operation.name not in ("mm", "addmm"):
            return operations.run(operation)
        *added, left, right = operation.args
        layer, shape = self._runner.weights.layers.get(right), (len(left), right.shape[1])
        is_head = layer is not None and layer.name == self._outline.head and all(each.ndim == 1 for each in added)
        if not is_head or (stride := self._dense.stride(batch, shape)) == 1:
            return operations.run(operation)
        result = arrays.empty_for(left, shape, scratch=True)
        result[::stride] = operations.run(replace(operation, args=(*added, left[::stride], right)))
        return result


@contextmanager
def block_trials(model: Model, dense: DenseOutputs) -> Iterator[BlockTrials]:
    """Raises `NotReplayable`, at any time, for a model whose every trial needs a whole pass and a new stand-in."""
    found = outline(model, dense.data[0])
    with block_runner(model, found, dense.data) as runner:
        yield BlockTrials(runner, found, dense)
