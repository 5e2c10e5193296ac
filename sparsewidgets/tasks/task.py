"""What a model is for: the user's batches, loss and metric, as one value."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from .. import demo
from ..checkpoints.transformers_adapter.tasks import purpose_of
from ..errors import Error
from ..model.model import Model
from ..model.sentence_wrapper import as_given
from ..running.batches import (
    Batch,
    Batches,
    Loss,
    blaming,
    default_loss,
    device_of,
    each_batch,
    on_device,
    own_batches,
    tensors_in,
)
from . import kinds
from .arguments import Arguments, NamedBatch
from .description import as_examples
from .kinds.base import TaskKind, shuffled
from .kinds.language import WritesText
from .metrics import DEMO_ACCURACY, SIMILARITY, Metric
from .prepared import Prepared, prepare

Evaluate = Callable[[nn.Module], Any]

MORE_FOR_FITTING = 4


@dataclass(frozen=True, eq=False)
class Task:
    """The `data`, `loss` and `evaluate` of a public call. Each may be missing.

    `data` may be examples until `for_model` is called. They then stand in `examples`, and `data` is their batches.
    """

    data: Any = None
    loss: Loss | None = None
    evaluate: Evaluate | None = None
    examples: Prepared | None = None
    arguments: Arguments = field(default_factory=Arguments)  # the model's, for flat batches with several inputs

    def __post_init__(self) -> None:
        for name, function in {"loss": self.loss, "evaluate": self.evaluate}.items():
            if function is not None and not callable(function):
                raise Error(f"{name} must be a function, not {function!r:.80}.")

    @property
    def metric(self) -> Metric | None:
        """The metric of `evaluate`, or of the examples, or else the similarity to the dense outputs on `data`."""
        if self.evaluate is None and self.examples is not None:
            return self.examples.objective.metric
        if self.evaluate is None:
            return None if self.data is None else SIMILARITY
        if self.evaluate is demo.accuracy:
            return DEMO_ACCURACY
        name = getattr(self.evaluate, "__name__", "")
        words = name.replace("_", " ").strip() if name.isidentifier() and name != "evaluate" else ""
        return Metric(words[:1].upper() + words[1:] or "Your metric", higher_is_better=None)

    def kind(self, model: Model) -> TaskKind | None:
        """The kind of the examples, or else the one that recognises the model."""
        return self.examples.kind if self.examples else kinds.recognised(purpose_of(model))

    def writes_text(self, model: Model) -> bool:
        """Whether the model writes, one forward pass for each token. A model of no kind, as for speech, may too."""
        kind = self.kind(model)
        return isinstance(kind, WritesText) if kind else purpose_of(model).generates

    def for_model(self, model: Model, *, for_training: bool = False) -> "Task":
        """The task with its examples, if it has any, prepared for this model."""
        examples = as_examples(self.data)
        if examples is None:
            return replace(self, arguments=Arguments.of(model.module))
        prepared = prepare(examples, model, for_training=for_training)
        return replace(self, data=prepared.calibration, examples=prepared)

    def more_data(self, model: Model) -> Batches:
        """The batches to fit weights on: several times the examples that a score needs, unless the user set a limit."""
        prepared = self.examples
        if prepared is None or prepared.examples.limit is not None:
            return own_batches(self.data)
        try:
            more = prepare(replace(prepared.examples, limit=MORE_FOR_FITTING * prepared.calibration_count), model)
        except Error:  # such as a file that has gone since. A repair warns if what was read is too little
            return prepared.calibration
        # A file that has changed since would be split anew, and what is held out might then be among these.
        old, new = (list(tensors_in(each.held_out)) for each in (prepared, more))
        return more.calibration if len(old) == len(new) and all(map(torch.equal, old, new)) else prepared.calibration

    def unprepared(self) -> "Task":
        """The task as it was given, for another model, which may need another tokenizer or have other classes."""
        return self if self.examples is None else replace(self, data=self.examples.examples, examples=None)

    def with_data_read(self) -> "Task":
        """The task with a copy of all its batches, so that every pass sees the same ones."""
        if self.data is None:
            return self
        data = own_batches(self.data)
        return replace(self, data=Batches(map(self.arguments.for_call, data)) if self.arguments.required > 1 else data)

    def epochs(self, seed: int) -> Iterator[Batch]:
        """The batches again and again, without end."""
        for epoch in itertools.count():
            empty = True
            own_seed = (seed * 2**20 + epoch) % 2**63
            data = self.data if self.examples is None else Batches(shuffled(self.data, own_seed))
            for batch in each_batch(data, own_seed):
                empty = False
                yield batch
            if empty:
                raise Error("data ran out, and gave no batches when it was read again. Pass a list or a DataLoader.")

    def take_loss(self, module: nn.Module, batch: Batch) -> torch.Tensor:
        usual = default_loss if self.examples is None else self.examples.kind.loss
        batch = on_device(batch, device_of(module))
        if self.loss is None:
            value = usual(module, self.arguments.for_call(batch))
        else:
            value = self.loss(as_given(module), batch.flat() if isinstance(batch, NamedBatch) else batch)
        if not isinstance(value, torch.Tensor) or value.numel() != 1 or not value.requires_grad:
            raise Error("loss must return a tensor of one value, computed from the module that it is given.")
        return value

    def score(self, module: nn.Module) -> float:
        """What `evaluate` says of the module."""
        if self.evaluate is None:
            raise Error("There is no metric to take. Pass evaluate=, a function from a module to a number.")
        with blaming("evaluate"):
            result = self.evaluate(as_given(module))
        try:
            return float(result.detach() if isinstance(result, torch.Tensor) else result + 0)
        except (TypeError, ValueError, RuntimeError) as error:
            raise Error(f"evaluate must return one number, not {result!r:.80}.") from error


def first_batch(data: Any, model: Model) -> Batch:
    task = Task(data).for_model(model)
    for batch in each_batch(task.data):
        return task.arguments.for_call(batch)
    raise Error("data has no batches.")
