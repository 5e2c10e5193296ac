"""Classifiers of texts and of pictures, which give each example one class."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ...checkpoints.transformers_adapter.tasks import Purpose
from ...errors import Error
from ...running.batches import Batch
from ..encoding import Encoder
from ..metrics import Metric, Objective
from ..reading import Example, Layout, holds_classes, with_class_ids
from .base import Case, Changes, TakesPictures, TaskKind, changed_cases

_NO_LABEL, _NO_ANSWER = -1, -2
_ACCURACY = Metric("Accuracy", True, True, "The share of the held-out examples that the model gets right.")
_AGREEMENT = Metric("Agreement", True, True, "The share of the held-out examples that get the dense model's class.")


class Classifier(TaskKind):
    name = "classifier"
    layout = Layout(labels=holds_classes)
    output_holds = "classes"

    def recognises(self, purpose: Purpose) -> bool:
        return purpose.has_sequence_head

    def parse_labels(self, rows: list[Example], purpose: Purpose) -> list[Example]:
        if several := next((row for row in rows if isinstance(row.label, list | tuple)), None):
            raise Error(
                f"The model gives each example one class, and {several.where} has the labels {several.label!r:.60}."
            )
        return with_class_ids(rows, _class_names(purpose))

    def target(self, encoder: Encoder, row: Example) -> Tensor:
        return torch.tensor(int(row.label))

    def output(self, module: nn.Module, batch: Batch) -> Tensor:
        logits = super().output(module, batch)
        if logits.ndim != 2 or logits.shape[1] < 2:
            raise Error(f"A classifier gives a score per class, and this gave the shape {tuple(logits.shape)}.")
        if len(batch) > 1 and batch[1].max() >= logits.shape[1]:
            raise Error(f"The model has the classes 0 to {logits.shape[1] - 1}, and a label is {int(batch[1].max())}.")
        return logits.float()

    def observe(self, module: nn.Module, batch: Batch) -> Tensor:
        return predictions(self.output(module, batch), batch[1] if len(batch) > 1 else None)

    def objective(self, *, labelled: bool) -> Objective:
        def wanted(dense: Tensor) -> Tensor:
            return dense[:, 2 if labelled else 0]

        def by_class(rows: Tensor, dense: Tensor) -> dict[int, Tensor]:
            return {int(each): rows[wanted(dense) == each, 0] == each for each in wanted(dense).unique()}

        return Objective(
            _ACCURACY if labelled else _AGREEMENT,
            lambda rows, dense: rows[:, 0] == wanted(dense),
            same=(lambda rows, dense: rows[:, 0] == dense[:, 0]) if labelled else None,
            by_class=by_class,
            class_names=_class_names,
        )

    def loss(self, module: nn.Module, batch: Batch) -> Tensor:
        logits = self.output(module, batch)
        return nn.functional.cross_entropy(logits, batch[1] if len(batch) > 1 else logits.argmax(1))

    def changes(
        self, encoder: Encoder, examples: list[Example], batches: list[Batch], answers: Sequence[Tensor], limit: int
    ) -> Changes:
        names = _class_names(encoder.purpose)
        return changed_predictions(examples, answers, lambda number: names.get(number, str(number)), limit)


class ImageClassifier(TakesPictures, Classifier):
    pass


def predictions(logits: Tensor, labels: Tensor | None) -> Tensor:
    """For each example: the class that is predicted, its probability, and the label."""
    probability, predicted = logits.softmax(1).max(1)
    predicted = predicted.masked_fill(probability.isnan(), _NO_ANSWER)  # so that NaN is never right
    labels = torch.full_like(predicted, _NO_LABEL) if labels is None else labels
    return torch.stack([predicted.float(), probability, labels.float()], 1)


def changed_predictions(
    examples: list[Example], answers: Sequence[Tensor], name: Callable[[int], str], limit: int
) -> Changes:
    predicted, labels = torch.stack([rows[:, 0] for rows in answers]).long(), answers[0][:, 2].long()
    labelled = bool((labels >= 0).all())
    right = predicted == (labels if labelled else predicted[0])

    def case(at: int) -> Case:
        shown = ["not finite" if number == _NO_ANSWER else name(number) for number in predicted[:, at].tolist()]
        return Case(examples[at], shown, right[:, at].tolist(), name(int(labels[at])) if labelled else None)

    return changed_cases(predicted != predicted[0], right, case, limit, "predictions changed", labelled=labelled)


def _class_names(purpose: Purpose) -> dict[int, str]:
    """A model without a classifier's head has names in its config too, and they mean nothing."""
    return purpose.label_names if purpose.has_sequence_head else {}
