"""Examples made ready for one model, in the way of its kind of task."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from .. import progress
from ..checkpoints.transformers_adapter.tasks import Purpose, purpose_of
from ..errors import Error
from ..model.model import Model
from ..running.batches import Batch, Batches
from . import batch_kinds, kinds
from .description import Examples
from .encoding import Encoded, Encoder, Processor, processor_for
from .kinds.base import Changes, TaskKind, take
from .labelled_batches import LabelledBatches
from .metrics import Measurement, Objective
from .reading import Contents, Example, read

_MORE_FOR_TRAINING = 32
#: A search may measure on so many times the usual held-out examples.
MORE_TO_CONFIRM = 10


@dataclass(frozen=True, eq=False)
class Prepared:
    examples: Examples
    name: str
    note: str
    columns: str  # a phrase on those that were read
    total: int | None  # the rows that the examples were drawn from
    kind: TaskKind
    encoder: Encoder
    objective: Objective
    calibration: Batches
    calibration_count: int
    held_out: list[Batch]
    held_out_examples: list[Example]  # in the order of their batches
    held_out_identities: frozenset[bytes]

    def observe(self, module: nn.Module) -> torch.Tensor:
        """A row for each held-out example, which `measurement` takes."""
        return self.kind.observe_all(module, self.held_out, self.held_out_examples)

    def measurement(self, observed: torch.Tensor, dense: torch.Tensor) -> Measurement:
        found = self.objective.measure(observed, dense, self.encoder.purpose)
        found.calibrated, found.rows, found.columns = self.calibration_count, self.total, self.columns
        return found

    def answers(self, module: nn.Module) -> torch.Tensor:
        """The module's answers on the held-out examples, which `changes` takes."""
        return self.kind.answer_all(module, self.held_out, self.held_out_examples)

    def changes(self, answers: Sequence[torch.Tensor], limit: int) -> Changes:
        """Up to `limit` examples whose answers changed. The dense model's answers come first."""
        return self.kind.changes(self.encoder, self.held_out_examples, self.held_out, answers, limit)


def prepare(examples: Examples, model: Model, *, for_training: bool = False) -> Prepared:
    """`for_training` takes more examples to calibrate on, and holds out the same ones."""
    kind, encoder, contents, test = _opened(examples, model)
    with torch.device("cpu"), torch.inference_mode(False):
        to_calibrate, to_hold_out = kind.split(encoder, contents, test)
        held_out = _limited(to_hold_out, examples.test_limit, kind.budget.test if test else kind.budget.held_out)
        budget = kind.budget.calibration * (_MORE_FOR_TRAINING if for_training else 1)
        calibration = _limited(to_calibrate, examples.limit, budget, without=held_out)
    if not calibration or not held_out:
        raise Error(
            f"There are too few different examples in {contents.name}: {len(calibration)} to calibrate on and "
            f"{len(held_out)} to hold out. Bring at least ten, and a hundred or more for a reliable figure."
        )
    batches, held = (kind.batches(encoder, kind.with_dense_targets(model, part)) for part in (calibration, held_out))
    sources = [contents] if test is None else [contents, test]
    to_fit = [batch for batch, _ in batches]
    return Prepared(
        examples,
        name=contents.name if test is None else f"{contents.name} and {test.name}",
        note=contents.note,
        columns=", and for the test ".join(dict.fromkeys(each.columns for each in sources if each.columns)),
        total=sum(each.total for each in sources) if all(each.total for each in sources) else None,
        kind=kind,
        encoder=encoder,
        objective=kind.objective(labelled=held_out[0].target is not None),
        calibration=Batches(kind.for_training(model, to_fit) if for_training else to_fit),
        calibration_count=len(calibration),
        held_out=[batch for batch, _ in held],
        held_out_examples=[example for _, part in held for example in part],
        held_out_identities=frozenset(each.identity for each in held_out),
    )


def calibration_stream(prepared: Prepared, model: Model) -> Iterator[Encoded]:
    """Every example that is not held out, once, and whatever the limit. Those of the calibration come first."""
    examples, (kind, encoder, contents, test) = prepared.examples, _opened(prepared.examples, model)
    with torch.device("cpu"), torch.inference_mode(False):
        to_calibrate, to_hold_out = kind.split(encoder, contents, test)
        budget = MORE_TO_CONFIRM * (kind.budget.test if test else kind.budget.held_out)
        held_out = _limited(to_hold_out, examples.test_limit, budget)
    # A file that has changed is split anew, and what is held out might then be among these.
    seen, first = {each.identity for each in held_out}, held_out[: len(prepared.held_out_identities)]
    if {each.identity for each in first} != prepared.held_out_identities:
        raise Error(f"The examples in {prepared.name} have changed since they were read.")
    while True:
        with torch.device("cpu"), torch.inference_mode(False):
            example = next(to_calibrate, None)
        if example is None:
            return
        if example.identity not in seen:
            seen.add(example.identity)
            yield example


def _opened(examples: Examples, model: Model) -> tuple[TaskKind, Encoder, Contents, Contents | None]:
    if reason := model.why_cannot_run():
        raise Error(f"Examples need a model that can run. {reason}")
    progress.report("Reading the examples")
    purpose = purpose_of(model)
    are_batches = isinstance(examples.inputs, LabelledBatches)
    if examples.test is not None and isinstance(examples.test.inputs, LabelledBatches) != are_batches:
        raise Error("If either the examples or test= are batches, both must be.")
    if are_batches:
        (kind, contents, test), processor = _read_batches(examples, model), Processor(None)
    else:
        kind, contents, test = _read(examples, model, purpose)
        processor = processor_for(model, examples.processor, kind.modality)
    length = _length(examples, kind, purpose, processor)
    return kind, Encoder(purpose, processor, length, examples.length is not None, examples.seed), contents, test


def _read(examples: Examples, model: Model, purpose: Purpose) -> tuple[TaskKind, Contents, Contents | None]:
    """The kind of task, the examples, and the test set if there is one."""
    if examples.kind:
        kind = kinds.chosen(examples.kind, purpose)
    elif reason := kinds.why_unsupported(purpose):
        raise Error(f"{reason} Pass batches of tensors as data=, and your own evaluate=.")
    else:
        kind = kinds.recognised(purpose) or kinds.guessed(examples)
    contents = read(examples, kind.layout, purpose.label_names)
    test = None if examples.test is None else read(examples.test, kind.layout, purpose.label_names)
    if not purpose.class_name:  # only the examples tell whether the user's own module takes texts or pictures
        kind = kinds.named(kind.name, contents.modality)
    for each in (contents, test):
        if each and each.modality != kind.modality:
            raise Error(f"{model.name} takes {kind.modality}, and {each.name} holds {each.modality}.")
    return kind.fitted(model, test or contents), contents, test


def _read_batches(examples: Examples, model: Model) -> tuple[TaskKind, Contents, Contents | None]:
    """Their kind takes the rows from the batches as they are needed, so the contents only describe them."""

    def described(source: LabelledBatches) -> Contents:
        return Contents(source.name, note=source.note, total=source.total or 0)

    test = None if examples.test is None else examples.test.inputs
    kind = batch_kinds.kind_for(model, examples.inputs, test, examples.kind)
    return kind, described(examples.inputs), None if test is None else described(test)


def _length(examples: Examples, kind: TaskKind, purpose: Purpose, processor: Processor) -> int:
    longest = min(purpose.max_length or 2**20, getattr(processor.own, "model_max_length", None) or 2**20)
    if examples.length and examples.length > longest:
        raise Error(f"length is {examples.length:,}, and the model takes at most {longest:,} tokens.")
    return int(examples.length or min(kind.length, longest))


def _limited(
    examples: Iterable[Encoded], limit: int | None, budget: int, without: Iterable[Encoded] = ()
) -> list[Encoded]:
    """The user's limit counts examples, and the default budget counts their sizes."""
    return take(examples, limit or budget, lambda each: 1 if limit else each.size, without)
