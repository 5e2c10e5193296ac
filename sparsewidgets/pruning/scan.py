"""Pruning each layer alone, to see how much it matters."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import progress
from ..analysis.calibration import Calibration
from ..errors import Error
from ..model.biases import bias_mask, bias_of
from ..model.layer import Layer
from ..model.masking import MaskCache, masked_model
from ..numerics.arrays import Floats
from ..running.blocks.outline import NotReplayable
from ..running.blocks.trials import block_trials
from ..running.stand_in import stand_in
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
        with stand_in(masked_model(model, trial.names, trial.masks())) as module:
            return calibration.task.score(module) if dense is None else dense.compare(module).divergence

    if dense is not None and not all(calibration.has(trial.key) for trial in trials):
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
