"""A model at one moment, with the user's task. Each pass over the data is made once, and kept."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import torch

from .. import progress, turns
from ..errors import Error
from ..model.checksums import Checksums, buffer_layers
from ..model.model import Model
from ..model.placing import with_room
from ..numerics import devices
from ..running.batches import Batch, sample_count, tensors_in
from ..running.padding import without_padding
from ..running.runnable import Runnable, opened
from ..running.similarity import DenseOutputs
from ..tasks.metrics import Measurement
from ..tasks.prepared import Prepared
from ..tasks.task import Evaluate, Task
from .gradients import gradients
from .input_norms import input_norms
from .macs import Macs, count_macs

T = TypeVar("T")


class Calibration:
    def __init__(self, model: Model, task: Task | None = None) -> None:
        self.model = model
        self.task = (task or Task()).for_model(model).with_data_read()
        self.checksums = Checksums()
        self._buffers = buffer_layers(model)
        self._passes: dict[Hashable, turns.Once[Any]] = {}

    def why_cannot_run(self) -> str | None:
        """Why no data can be run through the model, if that is so."""
        return "Pass data=, a few batches of typical input." if self.task.data is None else self.model.why_cannot_run()

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        result: T = self._passes.setdefault(key, turns.Once()).get(partial(with_room, self.model, make))
        return result

    def has(self, key: Hashable) -> bool:
        return key in self._passes and self._passes[key].is_done

    def verify_all(self) -> None:
        """What comes from running the model depends on every weight, the dense ones too, and on the buffers."""
        self.checksums.verify(layer for layer in (*self.model.layers.values(), *self._buffers) if not layer.unreadable)

    def gradients(self) -> Mapping[str, torch.Tensor]:
        return self.once("gradients", lambda: gradients(self.model, self._checked_task()))

    def input_norms(self) -> Mapping[str, torch.Tensor]:
        return self.once("input norms", lambda: self.without_padding(partial(input_norms, self.model)))

    def dense_outputs(self) -> DenseOutputs:
        return self.once("outputs", lambda: self.without_padding(partial(DenseOutputs, self.model)))

    def more_data(self) -> Sequence[Batch]:
        with progress.quietly():
            return self.once("more data", lambda: self._checked_task().more_data(self.model))

    def with_more_data(self, run: Callable[[Sequence[Batch]], T]) -> T:
        """Run something on the larger calibration that fitting weights needs."""
        result = self.without_padding(run, self.more_data())
        with progress.quietly():
            self.verify_all()  # the weights are read a block at a time, so they must not have changed meanwhile
        return result

    def observe(self, model: Runnable) -> torch.Tensor:
        """What a model, such as a pruned one, makes of each held-out example."""
        if model is self.model:
            return self.once("held out", lambda: self._observe(model, self._checked_task()))
        return self._observe(model, self.task)

    def measure(self, model: Runnable, evaluate: Evaluate | None) -> float:
        """By `evaluate`, or else on the held-out examples, or else as the similarity of the outputs."""
        if evaluate is None and self.task.examples is not None:
            return self.measure_held_out(model)
        task = Task(evaluate=evaluate)
        dense = None if evaluate is not None else self.dense_outputs()
        with opened(model) as module:
            return task.score(module) if dense is None else dense.compare(module).similarity

    def measure_held_out(self, model: Runnable) -> Measurement:
        dense = self.observe(self.model)
        return self._examples(self.task).measurement(self.observe(model), dense)

    def macs(self) -> Macs:
        """For one sample of the first batch."""

        def count() -> Macs:
            batch = self._checked_task().data[0]
            return count_macs(self.model, batch).per_sample(max(1, sample_count(batch)))

        return self.once("macs", count)

    def _observe(self, model: Runnable, task: Task) -> torch.Tensor:
        with opened(model) as module:
            return self._examples(task).observe(module)

    @staticmethod
    def _examples(task: Task) -> Prepared:
        if task.examples is None:
            raise Error("There are no examples to measure on. Pass a text file, a table or pictures as data=.")
        return task.examples

    def without_padding(self, run: Callable[[Sequence[Batch]], T], data: Sequence[Batch] | None = None) -> T:
        data = self._checked_task().data if data is None else data
        with devices.using(*{tensor.device for tensor in tensors_in(data)}):
            unpadded = without_padding(data, has_decoder=bool(self.model.config.get("is_encoder_decoder")))
        if unpadded is not data:
            with suppress(Error):  # a model that takes only one length needs its padding
                return run(unpadded)
        return run(data)

    def _checked_task(self) -> Task:
        if reason := self.why_cannot_run():
            raise Error(f"This needs to run the model. {reason}")
        self.verify_all()
        return self.task
