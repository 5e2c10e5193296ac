"""The passes over one block: the dense model's, and the pruned model's for each stage of its layers."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor

from .. import progress
from ..model.model import Model
from ..numerics import devices
from ..running.batches import Batch, tensors_in
from ..running.blocks import operations
from ..running.blocks.operations import ByMemory
from ..running.blocks.outline import Outline, by_outline
from ..running.blocks.runner import Stop, block_runner
from ..running.blocks.uses import Rows, Use, find_use
from ..running.blocks.weights import Weights
from ..running.products import Operation
from .fitting import Fit
from .moments import Sampling
from .solving import in_full_precision

_ROUTED = re.compile(r"(^|\.)experts\.")
MAX_REMEMBERED_BYTES = 2**31

Call = tuple[int, str, int]  # a batch, a layer, and how often that has been used in the batch before
Visitor = Callable[[int, Use], None]  # takes a batch's number, and a layer's use in it


def visit_by_blocks(
    model: Model,
    layers: Collection[str],
    data: Sequence[Batch],
    visiting: Callable[[Outline], AbstractContextManager[Visitor]],
) -> None:
    """Run the dense model block by block, with a new visitor of these layers' uses for each block."""

    def handle(weights: Weights, own: Collection[str], visit: Visitor, batch: int, operation: Operation) -> Any:
        if (use := find_use(operation, weights)) and use.layer.name in own:
            visit(batch, use)
        return operations.run(operation)

    def work(outline: Outline) -> None:
        by_step = outline.first_steps(layers)
        steps = max(by_step, default=-1) + 1
        with block_runner(model, outline, data) as runner:
            for step in range(steps):
                with visiting(outline) as visit:
                    for batch in range(len(data)):
                        progress.report("Measuring activations", (step + batch / len(data)) / steps)
                        handler = partial(handle, runner.weights, by_step.get(step, ()), visit, batch)
                        runner.complete(batch, handler, check=True)
                runner.advance()

    with in_full_precision(model):
        by_outline(model, data[0], layers, work)


@dataclass
class DensePass:
    """Keeps the outputs of the layers to repair, and notes which of them feed which."""

    weights: Weights
    targets: Collection[str]
    sampling: Sampling
    outputs: dict[Call, Rows] = field(default_factory=dict)
    calls: defaultdict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    #: By layer, the most targets that lie in a row before it, at its first use and at its deepest.
    first_depth: dict[str, int] = field(default_factory=dict)
    last_depth: dict[str, int] = field(default_factory=dict)
    _depths: ByMemory[int] = field(default_factory=ByMemory)

    def handle(self, batch: int, operation: Operation) -> Any:
        depth = max(self._depths.read_by(operation), default=0)
        use, result = find_use(operation, self.weights), operations.run(operation)
        if use and (name := use.layer.name) in self.targets:
            call = batch, name, self.calls[batch][name]
            self.calls[batch][name] += 1
            if not is_routed(use):
                rows = use.outputs(result, *self.sampling.patches(use.layer, call))
                self.outputs[call] = {part: devices.for_work(values) for part, values in rows.items()}
            self.first_depth[name] = min(depth, self.first_depth.get(name, depth))
            self.last_depth[name] = max(depth, self.last_depth.get(name, depth))
            depth += 1
        for tensor in tensors_in(result) if depth else ():
            self._depths.put(tensor, depth)
        return result

    def stages(self) -> list[list[str]]:
        """The layers in groups, none of which waits for another of its own group."""
        depths = sorted(set(self.first_depth.values()))
        return [[name for name, own in self.first_depth.items() if own == depth] for depth in depths]


def is_routed(use: Use) -> bool:
    """An expert gets other tokens once the layers before it are pruned, so the dense outputs are no guide."""
    return use.layer.layout.stacked or bool(_ROUTED.search(use.layer.name))


class PrunedPasses:
    """Gives a stage's inputs to its fits. The products of earlier stages are made once, and remembered."""

    def __init__(self, weights: Weights, dense: DensePass) -> None:
        self._weights, self._dense = weights, dense
        self._fits: Mapping[str, Fit] = {}
        self._depth = math.inf
        self._remembered: dict[Call, Tensor] = {}
        self._room = MAX_REMEMBERED_BYTES
        self._batch, self._calls, self._awaited = 0, Counter[str](), set[str]()

    def begin_stage(self, fits: Mapping[str, Fit]) -> None:
        """A stage without fits is the last pass, which makes the block's output."""
        self._fits, self._depth = fits, min((self._dense.first_depth[name] for name in fits), default=math.inf)

    def begin_batch(self, batch: int) -> None:
        self._batch, self._calls, self._awaited = batch, Counter(), set(self._fits)

    def handle(self, operation: Operation) -> Any:
        use = find_use(operation, self._weights)
        if use is None or (name := use.layer.name) not in self._dense.first_depth:
            return operations.run(operation)
        call = self._batch, name, self._calls[name]
        self._calls[name] += 1
        if name in self._fits:
            return self._gather(use, call, operation)
        if call in self._remembered:
            # The model may work on it in place.
            return self._remembered[call].clone() if self._fits else self._remembered.pop(call)
        result = operations.run(operation)
        if self._fits and self._dense.last_depth[name] < self._depth and result.nbytes <= self._room:
            self._remembered[call], self._room = result.clone(), self._room - result.nbytes
        return result

    def _gather(self, use: Use, call: Call, operation: Operation) -> Any:
        name, sampling = use.layer.name, self._dense.sampling
        dense = self._dense.outputs.pop(call, {})
        for part, inputs in use.inputs(*sampling.patches(use.layer, call)).items():
            outputs = dense.get(part)
            outputs = outputs if outputs is not None and outputs.shape[:2] == inputs.shape[:2] else None
            self._fits[name].add(part, devices.for_work(inputs), outputs, sampling.aside(self._batch, inputs.shape[1]))
        if is_routed(use):
            return operations.run(operation)
        if self._calls[name] >= self._dense.calls[self._batch][name]:
            self._awaited.discard(name)
        if not self._awaited:
            raise Stop
        # The rest of this stage does not depend on the result, unless the layer feeds itself.
        feeds_stage = any(self._dense.last_depth[other] > self._depth for other in self._fits)
        return operations.run(operation) if feeds_stage else use.zeros()
