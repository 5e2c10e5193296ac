"""The block-by-block runner.

Every run calls the whole model, so that its own code makes each block's arguments. The blocks that are done return
what they returned before, and the run ends with the block whose turn it is. Only that block's weights are loaded, and
an output is dropped once no later block reads it.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from ...errors import Error
from ...model.model import Model
from ..batches import Batch
from ..products import Handler, Operation, intercepted
from ..similarity import is_close
from . import operations
from .outline import Forward, NotReplayable, Outline, wrap
from .outputs import Output, sample
from .weights import Weights, empty_stand_in

_TOLERANCE = 1e-2  # some kernels add in no fixed order, so two runs need not be equal


class Stop(BaseException):
    """Ends a run. A handler raises it once it has seen enough."""


class BlockRunner:
    def __init__(self, weights: Weights, outline: Outline, data: Sequence[Batch]) -> None:
        self.weights, self.step = weights, 0
        self._outline, self._data = outline, data
        self._outputs: list[list[Output]] = [[] for _ in data]
        # The state of the present run.
        self._batch = self._calls = 0
        self._in_block = self._keep = self._check = self._to_end = False
        for name in {step.block for step in outline.steps if step.block}:
            wrap(weights.module.get_submodule(name), partial(self._call, name))
        weights.load(outline.resident | outline.steps[0].layers)

    def run(self, batch: int, handle: Handler = operations.run) -> None:
        """Run the present step on a batch, given by its number. `handle` gets the operations of that step."""
        self._run(batch, handle)

    def complete(self, batch: int, handle: Handler = operations.run, *, check: bool = False) -> None:
        """Run the present step, and keep its output for later ones. `check` is for the weights that were outlined."""
        self._run(batch, handle, keep=True, check=check and not batch)

    def run_to_end(self, batch: int, handle: Handler = operations.run) -> Any:
        """Run the present step and all later ones, whose weights must be loaded. Returns the model's output."""
        return self._run(batch, handle, to_end=True)

    def advance(self, *, unload: bool = True) -> None:
        """Go on to the next step, once every batch is complete."""
        self.step += 1
        steps = self._outline.steps
        for outputs in self._outputs:
            for step, output in zip(steps, outputs, strict=False):
                for index in output.tensors:
                    if step.needed_until.get(index, math.inf) < self.step:
                        output.drop(index)
        if unload:
            self.weights.keep_only(self._outline.resident)
        self.weights.load(steps[self.step].layers if self.step < len(steps) else ())

    def _run(
        self, batch: int, handle: Handler, *, keep: bool = False, check: bool = False, to_end: bool = False
    ) -> Any:
        def route(operation: Operation) -> Any:
            if self.weights.missed_by(operation):
                raise NotReplayable
            result = handle(operation) if self._calls >= self.step else operations.run(operation)
            self.weights.follow_cast(operation, result)
            return result

        self._batch, self._calls, self._in_block = batch, 0, False
        self._keep, self._check, self._to_end = keep, check, to_end
        try:
            output = intercepted(self.weights.module, self._data[batch], route)
        except Stop:
            return None
        except Error as error:
            if len(self._outline.steps) == 1:
                raise
            raise NotReplayable from error  # if the fault is the model's own, it comes again in a whole pass
        if self._calls != len(self._outline.steps) - 1:
            raise NotReplayable
        return output

    def _call(self, name: str, forward: Forward, /, *args: Any, **kwargs: Any) -> Any:
        if self._in_block:
            return forward(*args, **kwargs)
        step = self._outline.steps[self._calls]
        if name != step.block:
            raise NotReplayable
        if self._calls < self.step:
            value = self._outputs[self._batch][self._calls].replay(args, kwargs)
        else:
            self._in_block = True
            output = Output(forward, args, kwargs)
            self._in_block, value = False, output.take()
            # A block may also hand things on in other ways, such as a shared cache, which a replay would miss.
            if self._check and step.sample is not None and not is_close(sample(value), step.sample, _TOLERANCE):
                raise NotReplayable
            if self._keep:
                self._outputs[self._batch].append(output)
            if not self._to_end:
                raise Stop
        self._calls += 1
        return value


@contextmanager
def block_runner(model: Model, outline: Outline, data: Sequence[Batch]) -> Iterator[BlockRunner]:
    """`outline` is that of this model or of its dense form, on the first batch. It raises `NotReplayable` if unfit."""
    with empty_stand_in(model) as weights:
        try:
            yield BlockRunner(weights, outline, data)
        finally:
            weights.keep_only(())  # the stand-in refers to itself, so it would hold them until the next collection
