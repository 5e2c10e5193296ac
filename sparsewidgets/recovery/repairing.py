"""The repair of a whole model, block by block. The dense model and the repaired one are run side by side."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from .. import progress
from ..model.biases import own_bias_of
from ..model.model import Model
from ..model.quantised import Codes
from ..numerics.spill import Spill
from ..quantisation.grids import Grid, rounded_model
from ..running.batches import Batch
from ..running.blocks.outline import Outline, by_outline
from ..running.blocks.runner import BlockRunner, block_runner
from ..running.blocks.uses import KINDS
from .fitting import NOT_FINITE, NOT_REACHED, NOTHING_PRUNED, OTHER_KIND, OTHER_USE, Fit, Outcome, Refitted
from .moments import Sampling
from .passes import DensePass, PrunedPasses
from .result import Repair, keep_refitted, repair_warnings
from .solving import FOR_LOST_INPUTS, ITERATIONS, Settings, in_full_precision

_MAX_PATCHES = 16384
_SOLVER_SPEED = 1.5  # beside the model's own code, which does more than multiply


class _ProgressMeter:
    """Reports the share of a repair that is done, by the multiplications that each part of it takes."""

    def __init__(self, label: str, model: Model, outline: Outline, targets: Collection[str], batches: int) -> None:
        self._label, self._batches, self._done = label, batches, 0.0
        self._running, self._gathering, self._solving = dict[str, float](), dict[str, float](), dict[str, float]()
        for name in targets:
            layout = model.layers[name].layout
            size, rows = layout.outputs * layout.columns, outline.rows.get(name, 0) * batches
            sampled = min(rows, _MAX_PATCHES) if model.layers[name].kind == "convolution" else rows
            self._running[name] = rows * size
            self._gathering[name] = rows * size + sampled * (size + layout.columns**2 / 2) / _SOLVER_SPEED
            self._solving[name] = (ITERATIONS + 1) * size * layout.columns / _SOLVER_SPEED
        self._total = sum(sum(each.values()) for each in (self._running, self._gathering, self._solving)) or 1

    def ran(self, layers: Collection[str]) -> None:
        self._add(sum(self._running[name] for name in layers) / self._batches)

    def gathered(self, layers: Collection[str]) -> None:
        self._add(sum(self._gathering[name] for name in layers) / self._batches)

    def solved(self, layer: str) -> None:
        self._add(self._solving[layer])

    def _add(self, work: float) -> None:
        self._done += work
        progress.report(self._label, min(1.0, self._done / self._total))


@dataclass(frozen=True)
class Pruned:
    """A masked model, and how it came about."""

    dense: Model
    masked: Model
    kept: Mapping[str, int]  # how many weights each selected layer keeps
    mask: Callable[[str], torch.Tensor]  # of any layer
    losing_inputs: Collection[str] = ()  # whole ones, as under the width pattern
    grids: Mapping[str, Grid] = field(default_factory=dict)  # of the layers that are rounded too

    @staticmethod
    def only_rounded(model: Model, grids: Mapping[str, Grid]) -> "Pruned":
        def mask(name: str) -> torch.Tensor:
            layer = model.layers[name]
            return torch.ones(layer.shape, dtype=torch.bool, device=layer.work_device)

        return Pruned(model, model, {name: grid.layer.size for name, grid in grids.items()}, mask, (), grids)

    def bias_of(self, name: str) -> str | None:
        bias = own_bias_of(self.masked, self.masked.layers[name])
        return bias.name if bias else None


def repair_model(pruned: Pruned, data: Sequence[Batch]) -> Repair:
    outcomes = {name: Outcome(_why_not(pruned, name)) for name in pruned.kept}
    targets = {name for name, outcome in outcomes.items() if outcome.reason == NOT_REACHED}

    def work(outline: Outline) -> Repair:
        start = rounded_model(pruned.masked, pruned.grids)
        with block_runner(pruned.dense, outline, data) as dense, block_runner(start, outline, data) as repaired:
            return _Repairer(pruned, outline, data, dense, repaired, Repair(dict(outcomes))).run(targets)

    progress.report("Repairing", 0)
    with in_full_precision(pruned.dense):
        found = by_outline(pruned.dense, data[0], targets, work) if targets else Repair(outcomes)
    progress.report("Repairing", 1)
    return replace(found, warnings=repair_warnings(pruned.dense, found.outcomes, pruned.kept, Sampling(data).samples))


def _why_not(pruned: Pruned, name: str) -> str:
    layer = pruned.dense.layers[name]
    is_whole = pruned.kept[name] == layer.size and name not in pruned.grids
    return NOTHING_PRUNED if is_whole else NOT_REACHED if layer.kind in KINDS else OTHER_KIND


class _Repairer:
    def __init__(
        self,
        pruned: Pruned,
        outline: Outline,
        data: Sequence[Batch],
        dense: BlockRunner,
        repaired: BlockRunner,
        result: Repair,
    ) -> None:
        self._pruned, self._outline, self._batches = pruned, outline, range(len(data))
        self._dense, self._repaired, self._result = dense, repaired, result
        self._sampling, self._spill = Sampling(data), Spill()

    def run(self, targets: set[str]) -> Repair:
        outline, result = self._outline, self._result
        # Refitting a layer for one use would change its other uses, with nothing to check them.
        result.outcomes.update(dict.fromkeys(targets & outline.read_otherwise, Outcome(OTHER_USE)))
        targets = targets - outline.read_otherwise
        by_step = outline.first_steps(targets)
        meter = _ProgressMeter("Repairing", self._pruned.dense, outline, targets, len(self._batches))
        for step in range(max(by_step, default=-1) + 1):
            self._repair_step(by_step.get(step, set()), meter, is_last=step == max(by_step))
        return result

    def _repair_step(self, targets: set[str], meter: _ProgressMeter, *, is_last: bool) -> None:
        dense = DensePass(self._dense.weights, targets, self._sampling)
        for batch in self._batches:
            self._dense.complete(batch, partial(dense.handle, batch), check=True)
            meter.ran(targets)
        passes = PrunedPasses(self._repaired.weights, dense)
        for stage in dense.stages():
            fits = {name: self._new_fit(name) for name in stage}
            passes.begin_stage(fits)
            for batch in self._batches:
                passes.begin_batch(batch)
                self._repaired.run(batch, passes.handle)
                meter.gathered(stage)
            for name in stage:
                self._finish(name, fits.pop(name))
                meter.solved(name)
        if is_last:
            return
        passes.begin_stage({})
        for batch in self._batches:
            passes.begin_batch(batch)
            self._repaired.complete(batch, passes.handle)
        self._dense.advance()
        self._repaired.advance()

    def _new_fit(self, name: str) -> Fit:
        layer, bias = self._pruned.dense.layers[name], self._pruned.bias_of(name)
        shifts = None
        if name in self._outline.batch_norms:
            shifts = torch.ones(layer.layout.outputs, dtype=torch.bool, device=layer.work_device)
        elif bias:
            shifts = self._pruned.mask(bias).flatten()  # a bias that went with its channel stays zero
        settings = FOR_LOST_INPUTS if name in self._pruned.losing_inputs and layer.kind != "convolution" else Settings()
        return Fit(layer, self._pruned.masked.layers[name].read(), shifts, settings, self._pruned.grids.get(name))

    def _finish(self, name: str, fit: Fit) -> None:
        outcome, refitted = fit.finish()
        if refitted and not self._take(name, refitted):
            outcome = Outcome(NOT_FINITE, outcome.error_before, outcome.error_before, outcome.rows)
        self._result.outcomes[name] = outcome

    def _take(self, name: str, refitted: Refitted) -> bool:
        """Keep it, and run on with it. False as for `keep_refitted`."""
        result, masked, weights = self._result, self._pruned.masked, self._repaired.weights
        bias, norm = self._pruned.bias_of(name), self._outline.batch_norms.get(name)
        if not keep_refitted(result, masked, name, refitted, bias, norm, self._spill):
            return False
        if norm:
            weights.module.get_buffer(key := f"{norm}.running_mean").copy_(result.buffers[key])
        for own in result.layers.keys() & {name, bias}:
            weights.replace(replace(masked.layers[own], fetch=result.layers[own]))
        if refitted.codes:
            codes, scales = map(self._spill.add, refitted.codes)
            self._result.codes[name] = lambda: Codes(codes(), scales())
        return True
