"""The kinds of task for labelled batches. The labels and the model's outputs say which one it is."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from .. import progress
from ..checkpoints.transformers_adapter.tasks import Purpose, purpose_of
from ..errors import Error, counted, listed
from ..model.model import Model
from ..running.batches import Batch, forward, main_output
from ..running.runnable import opened
from .arguments import Arguments
from .encoding import Encoded, Encoder, Inputs, identity_of
from .kinds.base import HELD_OUT_ONE_IN, Budget, TakesPictures, TaskKind, each_result
from .kinds.classifier import Classifier
from .kinds.regression import Regression
from .kinds.several_labels import SeveralLabels
from .labelled_batches import LabelledBatches, Row
from .reading import Contents, Example

_LOOKED_AT = 64  # rows, to tell the kind
_LARGE_EXAMPLE, _SMALL_MODEL = 50_000, 2_000_000  # in values and in parameters
_BUDGET_OF_SMALL = Budget(512, 2048, 2048)
_OWN_METRIC = "For a metric of your own, pass the plain batches as data=, and evaluate=."


class NoMetric(Error):
    """The model and the labels are of no kind that has a metric here."""


class _FromBatches(TaskKind):
    def __init__(self, model: Model, source: LabelledBatches, test: LabelledBatches | None, outputs: Tensor) -> None:
        self._source, self._test, self._arguments = source, test, Arguments.of(model.module)
        self._width, self._gives_probabilities = outputs[0].numel(), bool(((outputs >= 0) & (outputs <= 1)).all())
        if sum(each.numel() for each in self._arguments.given(source[0].inputs).values()) >= _LARGE_EXAMPLE:
            self.budget = TakesPictures.budget
        elif model.total_parameters < _SMALL_MODEL:
            self.budget = _BUDGET_OF_SMALL

    def split(
        self, encoder: Encoder, contents: Contents, test: Contents | None
    ) -> tuple[Iterator[Encoded], Iterator[Encoded]]:
        source, places = self._source, range(len(self._source))
        if self._test is not None:
            return self._taken(encoder, source, places), self._taken(encoder, self._test, range(len(self._test)))
        count = max(1, round(len(places) / HELD_OUT_ONE_IN))
        return self._taken(encoder, source, places[count:]), self._taken(encoder, source, places[:count])

    def _taken(self, encoder: Encoder, source: LabelledBatches, places: range) -> Iterator[Encoded]:
        for place in places:
            progress.report("Preparing the examples", 0)
            inputs = self._arguments.given((row := source[place]).inputs)
            example = Example(next(iter(inputs.values())), row.label, row.where)
            identity = b"".join(identity_of({name: own}) for name, own in inputs.items())
            yield Encoded(example, inputs, self.target(encoder, example), identity)

    def batch_size(self, inputs: Inputs) -> int:
        return self._source.batch_size

    def batch(self, encoder: Encoder, inputs: Inputs, targets: Tensor | None) -> Batch:
        return _call(inputs, self._arguments, encoder.purpose), targets

    def _values(self, module: nn.Module, batch: Batch) -> Tensor:
        """A module that squeezes its output loses the axis of the examples in a batch of one."""
        return main_output(forward(module, batch)).float().reshape(-1, self._width)

    def _logits(self, module: nn.Module, batch: Batch) -> Tensor:
        """Of a model that answers yes or no, which it may do with probabilities."""
        values = self._values(module, batch)
        return values.logit(1e-7) if self._gives_probabilities else values


class _Classes(_FromBatches, Classifier):
    def target(self, encoder: Encoder, row: Example) -> Tensor:
        label: Tensor = row.label.flatten()
        number = label.double().argmax() if len(label) == self._width > 1 and _is_one_hot(label[None]) else label
        if number.numel() != 1 or not (_is_whole(number) and 0 <= number < max(2, self._width)):
            raise Error(
                f"The model has the classes 0 to {max(2, self._width) - 1:,}, and the label of {row.where} is "
                f'{label.squeeze().tolist()!s:.60}. If the labels are quantities, pass kind="regression".'
            )
        return number.reshape(()).long()

    def output(self, module: nn.Module, batch: Batch) -> Tensor:
        if self._width > 1:
            return super().output(module, batch)
        return nn.functional.pad(self._logits(module, batch), (1, 0))  # a single score is that of class 1


class _Numbers(_FromBatches, Regression):
    def target(self, encoder: Encoder, row: Example) -> Tensor:
        label: Tensor = row.label.flatten().float()
        if len(label) != self._width:
            raise Error(f"The model has {counted(self._width, 'output')}, and the label of {row.where} {len(label):,}.")
        if not label.isfinite().all():
            raise Error(f"The label of {row.where} is not finite. Leave out the examples that have none.")
        return label

    def output(self, module: nn.Module, batch: Batch) -> Tensor:
        return self._values(module, batch)


class _Labels(_FromBatches, SeveralLabels):
    def target(self, encoder: Encoder, row: Example) -> Tensor:
        label: Tensor = row.label.flatten().float()
        if len(label) != self._width or not _is_binary(label):
            raise Error(f"The label of {row.where} is not a 0 or a 1 for each of the model's {self._width:,} outputs.")
        return label

    def output(self, module: nn.Module, batch: Batch) -> Tensor:
        return self._logits(module, batch)


_KINDS: dict[str, type[_FromBatches]] = {kind.name: kind for kind in (_Classes, _Numbers, _Labels)}


def kind_for(model: Model, source: LabelledBatches, test: LabelledBatches | None, name: str | None) -> TaskKind:
    """`name` is the kind that the user asked for, if any."""
    purpose = purpose_of(model)
    if name is not None and name not in _KINDS:
        raise Error(f"For labelled batches, kind is one of {listed(list(_KINDS))}, and not {name!r}.")
    if purpose.generates:
        raise NoMetric(
            "Batches give no metric for a model that writes text. For its perplexity, pass the text as data=."
        )
    for each in (source, test):
        if each is not None and not len(each):
            raise Error(f"There are no examples in {each.name}.")
    rows = [source[place] for place in range(min(len(source), _LOOKED_AT))]
    if source.total is None and len({tuple(row.label.flatten().tolist()) for row in rows}) == 1:
        raise Error(
            f"A sample {source.note} of {source.name} has only one label, so they seem to be sorted. Shuffle them, "
            "or pass a DataLoader or a list that has a length."
        )
    try:
        outputs = _outputs(model, purpose, rows)
    except Error as error:  # such as a module that cannot do without its labels
        raise NoMetric(str(error)) from error
    return _KINDS[name or _name(purpose, rows, outputs)](model, source, test, outputs)


def _outputs(model: Model, purpose: Purpose, rows: Sequence[Row]) -> Tensor:
    """The dense model's, on the rows that have the shapes of the first."""
    arguments = Arguments.of(model.module)
    first, *_ = named = [arguments.given(row.inputs) for row in rows]
    alike = [each for each in named if [*map(Tensor.size, each.values())] == [*map(Tensor.size, first.values())]]
    alike = alike[: 1 if purpose.takes_one_text else 8 if next(iter(first.values())).numel() > _LARGE_EXAMPLE else None]
    batch = (_call({name: torch.stack([each[name] for each in alike]) for name in first}, arguments, purpose),)
    with opened(model) as module:
        [outputs] = each_result(lambda module, batch: main_output(forward(module, batch)), module, [batch])
    if outputs.shape[:1] != (len(alike),):
        raise Error(f"The model gave the shape {tuple(outputs.shape)} for {len(alike)} examples. {_OWN_METRIC}")
    return outputs


def _name(purpose: Purpose, rows: Sequence[Row], outputs: Tensor) -> str:
    labels = torch.stack([row.label.flatten() for row in rows if row.label.shape == rows[0].label.shape]).double()
    width = outputs[0].numel()
    if labels.shape[1] == 1 and width > 1 and outputs.ndim == 2 and _is_whole(labels):
        return _Classes.name
    if labels.shape[1] != width or len(labels) < len(rows):
        raise NoMetric(
            f"An example's output has the shape {tuple(outputs.shape[1:])} and its label {tuple(rows[0].label.shape)}, "
            f"which is neither one class nor a number for each output. {_OWN_METRIC}"
        )
    if purpose.is_regression or not _is_binary(labels):
        return _Numbers.name
    is_one_class = width == 1 or (outputs.ndim == 2 and _is_one_hot(labels) and not purpose.is_multi_label)
    return _Classes.name if is_one_class else _Labels.name


def _call(inputs: Mapping[str, Tensor], arguments: Arguments, purpose: Purpose) -> Mapping[str, Tensor] | Tensor:
    """A module's first argument is passed by position if it is the only one, since a wrapper may not know its name."""
    is_first = list(inputs) == [*(arguments.names[:1] or ["input"])]
    return next(iter(inputs.values())) if is_first and not purpose.class_name else inputs


def _is_whole(values: Tensor) -> bool:
    return bool((values.double() % 1 == 0).all())


def _is_binary(values: Tensor) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _is_one_hot(labels: Tensor) -> bool:
    return _is_binary(labels) and bool((labels.sum(1) == 1).all())
