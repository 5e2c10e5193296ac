"""Pruning each layer alone, to see how much it matters."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .. import progress
from ..analysis.calibration import Calibration
from ..errors import Error
from ..model.biases import bias_mask, bias_of
from ..model.layer import Layer
from ..model.masking import MaskCache, masked_model
from ..model.model import Model
from ..model.placing import is_by_blocks
from ..numerics import arrays
from ..numerics.arrays import Floats
from ..running.blocks import operations
from ..running.blocks.outline import NotReplayable, Outline, outline
from ..running.blocks.runner import BlockRunner, block_runner
from ..running.products import Operation
from ..running.similarity import DenseOutputs
from ..running.streaming import measuring_stand_in
from .patterns import Order, Pattern

_LABEL = "Scanning the layers"


@dataclass(frozen=True)
class _Trial:
    order: Order
    count: int
    bias: Layer | None  # if it goes with its channels
    key: Hashable

    @property
    def names(self) -> list[str]:
        return [layer.name for layer in (self.order.layer, self.bias, *self.order.coupled) if layer]

    def masks(self) -> MaskCache:
        masks, layer = self.order.masks(self.count), self.order.layer
        return MaskCache(lambda name: masks[name] if name in masks else bias_mask(layer, MaskCache(masks.__getitem__)))


def scan(
    calibration: Calibration,
    orders: Sequence[Order],
    pattern: Pattern,
    levels: Sequence[float],
    *,
    use_evaluate: bool = False,
) -> Floats:
    """Layers × levels: the divergence from the dense outputs, or the task's metric, with that layer alone pruned."""
    if pattern.structure == "depth":
        raise Error("A block goes whole or not at all, so the depth pattern has no levels to scan.")
    calibration.verify_all()
    model, dense = calibration.model, None if use_evaluate else calibration.dense_outputs()
    trials = [
        _Trial(
            order,
            count,
            bias_of(model, order.layer) if pattern.prunes_biases else None,
            ("scan", order.layer.name, order.scores.method, pattern.name, count, use_evaluate),
        )
        for order in orders
        for count in order.counts(np.array(levels)).tolist()
    ]

    def in_a_whole_pass(trial: _Trial) -> float:
        with measuring_stand_in(masked_model(model, trial.names, trial.masks())) as module:
            return calibration.task.score(module) if dense is None else dense.compare(module).divergence

    if dense is not None and not is_by_blocks(model) and not all(calibration.has(trial.key) for trial in trials):
        with suppress(NotReplayable):
            _scan_by_blocks(calibration, trials)
    results = []
    for done, trial in enumerate(trials):
        if not calibration.has(trial.key):
            progress.report(_LABEL, done / len(trials))
        results.append(calibration.once(trial.key, partial(in_a_whole_pass, trial)))
    return np.array(results, float).reshape(len(orders), len(levels))


def _scan_by_blocks(calibration: Calibration, trials: Sequence[_Trial]) -> None:
    """Each trial starts at the block that it changes. The divergences are left with the calibration."""
    waiting = {trial.key: trial for trial in trials if not calibration.has(trial.key)}
    done = len(trials) - len(waiting)
    with block_trials(calibration.model, calibration.dense_outputs()) as runner:
        by_step = defaultdict[int, list[_Trial]](list)
        for trial in waiting.values():
            by_step[runner.first_step(trial.names)].append(trial)
        for step in sorted(by_step):
            runner.go_to(step)
            found = {}
            for trial in by_step[step]:
                progress.report(_LABEL, (done := done + 1) / (len(trials) + 1))
                masked = masked_model(calibration.model, trial.names, trial.masks())
                changed = [masked.layers[name] for name in trial.names]
                found[trial.key] = runner.divergence(changed) if trial.count else 0.0
            runner.check()
            for key, divergence in found.items():
                calibration.once(key, partial(float, divergence))


_MAX_REPLAY_DIVERGENCE = 1e-7  # rounding explains no more


class BlockTrials:
    """Tries other values for a few layers, from the first block that they change.

    It holds all weights, since each trial runs to the model's end.
    """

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
        """The divergence from the dense outputs, with these layers in the place of those of their names."""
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
