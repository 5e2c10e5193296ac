"""What every kind of task provides. The defaults suit a model that takes one text and runs once on it."""

import random
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from ... import progress
from ...checkpoints.transformers_adapter.tasks import Purpose
from ...errors import Error
from ...model.model import Model
from ...numerics import devices
from ...running.batches import Batch, blaming, device_of, forward, main_output, on_device, sample_count
from ..encoding import TOKENS, Encoded, Encoder, Inputs, Processor, identity_of
from ..metrics import Objective
from ..reading import Contents, Example, Layout, Modality, is_blank

T = TypeVar("T")
HELD_OUT_ONE_IN = 5
_TOKENS_PER_BATCH = 512  # a language model's scores for these already take 100 MB
_PICTURES_PER_BATCH = 8


class Budget(NamedTuple):
    """How many examples are taken by default, in the kind's `unit`. Two cores get through them in a few seconds."""

    calibration: int
    held_out: int
    test: int  # held out, if the user brought a test set


class Hit(NamedTuple):
    """A text that a model ranks near the top. It is `right` if it is relevant, or else among the dense model's hits."""

    text: str
    score: float
    right: bool


class Span(NamedTuple):
    """An entity or an answer, which is `text[start:end]`. An answer has no tag."""

    start: int
    end: int
    tag: str
    right: bool


@dataclass(frozen=True)
class MarkedText:
    """A text with what each model marks in it. A model's spans are in order, and do not overlap."""

    text: str
    spans: list[list[Span]]
    label: list[Span] | None = None


@dataclass(frozen=True)
class Case:
    """One held-out example, with an answer from each model. Without a label, the dense answer counts as right.

    `hits` or `marked` may show the answers more fully: each model's top hits for the example, or what it marks.
    """

    example: Example
    answers: list[str]
    right: list[bool]
    label: str | None = None
    hits: list[list[Hit]] | None = None
    marked: MarkedText | None = None


@dataclass(frozen=True)
class Changes:
    """The cases that the Outputs tab and the report show, with a sentence on all of them."""

    cases: list[Case]
    summary: str


class TaskKind(ABC):
    #: What `sw.Examples(kind=)` calls it.
    name: ClassVar[str]
    modality: ClassVar[Modality] = "texts"
    layout: ClassVar[Layout] = Layout()
    budget = Budget(128, 256, 1024)
    #: The most tokens in an example, unless the user says otherwise or the model takes fewer.
    length = 256
    #: What the budget counts, if not examples.
    unit: ClassVar[str] = ""
    #: With fewer held-out examples, a search keeps none back, since both halves would give too rough a figure.
    min_to_halve: ClassVar[int] = 200
    #: The options of the recipe to start from. docs/benchmarks/examples.md says why.
    method: ClassVar[Mapping[str, Any]] = {"allocation": "lamp"}
    #: What the Explorer asks for, and the path that it suggests.
    advice: ClassVar[str] = "Texts, one on each line, or a table with a header, and with or without labels."
    sample_path: ClassVar[str] = "reviews.csv"
    writes_own_examples: ClassVar[bool] = False
    #: What `output` holds: scores of classes or of a vocabulary's tokens on its last axis, or any other values.
    output_holds: ClassVar[Literal["classes", "tokens", "values"]] = "values"

    @abstractmethod
    def recognises(self, purpose: Purpose) -> bool:
        """Whether a model from transformers, whose inputs are of this kind's modality, is of this kind."""

    def fitted(self, model: Model, contents: Contents) -> "TaskKind":
        """The kind that measures on these examples, where that depends on them or on more than the model's config."""
        return self

    # Splitting and encoding

    def split(
        self, encoder: Encoder, contents: Contents, test: Contents | None
    ) -> tuple[Iterator[Encoded], Iterator[Encoded]]:
        """The examples to calibrate on, and those to hold out. Each is encoded only when it is taken."""
        rows = shuffled(self.parse_labels(contents.rows, encoder.purpose), encoder.seed)  # files are often sorted
        if test is None:
            count = max(1, round(len(rows) / HELD_OUT_ONE_IN))
            rows, held_out = rows[count:], rows[:count]
        else:
            held_out = shuffled(self.parse_labels(test.rows, encoder.purpose), encoder.seed)
        return self._encoded(encoder, rows), self._encoded(encoder, held_out)

    def _encoded(self, encoder: Encoder, rows: Iterable[Example]) -> Iterator[Encoded]:
        for row in rows:
            progress.report("Preparing the examples", 0)
            inputs = self.inputs(encoder, row)
            if all(values.numel() for values in inputs.values()):
                target = None if is_blank(row.label) else self.target(encoder, row)
                yield Encoded(row, inputs, target, identity_of(inputs))

    def parse_labels(self, rows: list[Example], purpose: Purpose) -> list[Example]:
        """The rows with their labels as `target` takes them. It sees every row, so it can refuse a bad label."""
        return rows

    def inputs(self, encoder: Encoder, row: Example) -> Inputs:
        return encoder.text(row.input)

    def target(self, encoder: Encoder, row: Example) -> Tensor | None:
        """The right answer for a row that has a label."""
        return None

    def with_dense_targets(self, model: Model, examples: list[Encoded]) -> list[Encoded]:
        """Lets a kind that cannot do without targets take the missing ones from the dense model."""
        return examples

    def for_training(self, model: Model, batches: list[Batch]) -> list[Batch]:
        """The calibration batches with what `loss` needs besides, once the weights move."""
        return batches

    def batches(self, encoder: Encoder, examples: Sequence[Encoded]) -> list[tuple[Batch, list[Example]]]:
        """Each batch with its examples. Only examples of one shape share a batch, so nothing is ever padded."""
        groups: dict[object, list[Encoded]] = defaultdict(list)
        for each in examples:
            groups[*(values.shape for values in each.inputs.values()), getattr(each.target, "shape", None)].append(each)
        found = []
        for group in groups.values():
            size = 1 if encoder.purpose.takes_one_text else self.batch_size(group[0].inputs)
            for part in (group[start : start + size] for start in range(0, len(group), size)):
                inputs = {key: torch.stack([each.inputs[key] for each in part]) for key in part[0].inputs}
                targets = [each.target for each in part if each.target is not None]
                batch = self.batch(encoder, inputs, torch.stack(targets) if targets else None)
                found.append((batch, [each.example for each in part]))
        return found

    def batch_size(self, inputs: Inputs) -> int:
        return max(1, _TOKENS_PER_BATCH // len(inputs[TOKENS]))

    def batch(self, encoder: Encoder, inputs: Inputs, targets: Tensor | None) -> Batch:
        # A module that is not from transformers has its own name for its argument.
        given = inputs if encoder.purpose.class_name else next(iter(inputs.values()))
        return (given,) if targets is None else (given, targets)

    def count(self, batches: Iterable[Batch]) -> int:
        """The size of these batches, in the kind's `unit`."""
        return sum(map(sample_count, batches))

    # Scoring

    def output(self, module: nn.Module, batch: Batch) -> Tensor:
        """The output that quality depends on, and so the one that a smaller model has to imitate."""
        return main_output(forward(module, batch))

    @abstractmethod
    def observe(self, module: nn.Module, batch: Batch) -> Tensor:
        """A row for each example, which holds what the metric needs."""

    def observe_all(self, module: nn.Module, batches: Sequence[Batch], examples: Sequence[Example]) -> Tensor:
        """The rows of all the held-out examples. A kind overrides it if an example needs more than its own batch."""
        return torch.cat(list(each_result(self.observe, module, batches)))

    @abstractmethod
    def objective(self, *, labelled: bool) -> Objective:
        """The metric over those rows. Without labels, it compares them with the dense model's."""

    @abstractmethod
    def loss(self, module: nn.Module, batch: Batch) -> Tensor:
        """What gradient scores and training use, unless the user gives a loss."""

    # Showing

    def answers(self, module: nn.Module, batch: Batch) -> Tensor:
        """The rows that `changes` compares."""
        return self.observe(module, batch)

    def answer_all(self, module: nn.Module, batches: Sequence[Batch], examples: Sequence[Example]) -> Tensor:
        return torch.cat(list(each_result(self.answers, module, batches)))

    @abstractmethod
    def changes(
        self, encoder: Encoder, examples: list[Example], batches: list[Batch], answers: Sequence[Tensor], limit: int
    ) -> Changes:
        """Up to `limit` held-out examples whose answers changed. The dense model's answers come first."""

    def own_examples(self, model: Model, processor: Processor) -> list[str]:
        """Texts that the model writes for a user who has none, if the kind `writes_own_examples`."""
        raise NotImplementedError

    def continuations(self, model: Model, encoder: Encoder, batches: Sequence[Batch], seed: int) -> list[Encoded]:
        """More examples like these, in which a kind that `writes_own_examples` goes on from pieces of them."""
        raise NotImplementedError


class TakesPictures(TaskKind):
    modality = "pictures"
    budget = Budget(32, 64, 256)
    advice = "Pictures, or a folder of them. Subfolders that are named by class give labels."
    sample_path = "photos"

    def inputs(self, encoder: Encoder, row: Example) -> Inputs:
        return encoder.processor.picture(row)

    def batch_size(self, inputs: Inputs) -> int:
        return _PICTURES_PER_BATCH


def each_result(
    of_batch: Callable[[nn.Module, Batch], Tensor], module: nn.Module, batches: Sequence[Batch]
) -> Iterator[Tensor]:
    """Each is on the CPU, and has no gradient."""
    for done, batch in enumerate(batches):
        progress.report("Measuring", done / len(batches))
        with torch.no_grad(), blaming("The model's forward pass"):
            result = devices.for_work(of_batch(module, on_device(batch, device_of(module)))).cpu()
        yield result


def has_labels(rows: Sequence[Example]) -> bool:
    """An empty tuple is a label, as for a text of no class or a question with no answer."""
    lacking = [row for row in rows if not isinstance(row.label, tuple | list) and is_blank(row.label)]
    if lacking and len(lacking) < len(rows):
        raise Error(f"There is no label for {lacking[0].where}, and others have one. Label it, or remove it.")
    return not lacking


def changed_cases(
    changed: Tensor, right: Tensor, case: Callable[[int], Case], limit: int, what: str, *, labelled: bool
) -> Changes:
    """What pruning broke, then what else it changed, then what every model gets wrong. It sums up the last model.

    `changed` and `right` have a row for each model, and `what` ends the sentence "3 of 20".
    """
    by_any = changed.any(0)
    order = torch.cat([each.nonzero()[:, 0] for each in (by_any & right[0], by_any & ~right[0], ~by_any & ~right[0])])
    summary = f"{int(changed[-1].sum()):,} of {len(by_any):,} {what}."
    if labelled:
        lost, won, never = (int(each.sum()) for each in (right[0] & ~right[-1], ~right[0] & right[-1], ~right.any(0)))
        summary += f" Now wrong: {lost:,}. Now right: {won:,}. Wrong all along: {never:,}."
    summary += f" The first {limit} are shown." if len(order) > limit else ""
    return Changes([case(at) for at in order[:limit].tolist()], summary)


def shuffled(rows: Sequence[T], seed: int) -> list[T]:
    return random.Random(seed).sample(rows, len(rows))


def take(
    examples: Iterable[Encoded], budget: int, size: Callable[[Encoded], int], without: Iterable[Encoded] = ()
) -> list[Encoded]:
    """The first examples, until their sizes reach the budget. Repeats are passed over, also those of `without`."""
    taken, banned = [], {each.identity for each in without}
    for example in examples:
        if example.identity not in banned:
            taken.append(example)
            banned.add(example.identity)
            if (budget := budget - size(example)) <= 0:
                break
    return taken
