"""Heads that give a text or a picture any number of their classes."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from ...checkpoints.transformers_adapter.tasks import Purpose
from ...errors import Error
from ...model.model import Model
from ...running.batches import Batch
from ..encoding import Encoder
from ..metrics import Metric, Objective, f1
from ..reading import Example, Layout, with_class_ids
from .base import Case, Changes, TakesPictures, TaskKind, changed_cases, has_labels
from .imitating import with_dense_answers

# A row says of each class whether it is predicted, and then of each whether it is a label.


def _predicted(rows: Tensor) -> Tensor:
    return rows.chunk(2, 1)[0]


def _objective(metric: Metric, *, labelled: bool) -> Objective:
    def wanted(dense: Tensor) -> Tensor:
        return dense.chunk(2, 1)[labelled]

    def counts(rows: Tensor, dense: Tensor) -> Tensor:
        """By example and by class."""
        return torch.stack([_predicted(rows) & wanted(dense), _predicted(rows), wanted(dense)], 2)

    def by_class(rows: Tensor, dense: Tensor) -> Mapping[int, Tensor]:
        """The examples that have the class, so this is the F1 of finding it there."""
        found, has_class = counts(rows, dense), wanted(dense)
        return {number: found[has_class[:, number], number] for number in has_class.any(0).nonzero()[:, 0].tolist()}

    return Objective(
        metric,
        lambda rows, dense: counts(rows, dense).sum(1),
        combine=f1,
        same=lambda rows, dense: (_predicted(rows) == _predicted(dense)).all(1),
        by_class=by_class,
    )


_F1 = _objective(Metric("F1", True, True, "How well the predicted labels match the true ones."), labelled=True)
_AGREEMENT = _objective(
    Metric("F1 against dense", True, True, "How well the predicted labels match the dense model's."), labelled=False
)


class SeveralLabels(TaskKind):
    """A class is predicted if its probability is over a half."""

    name = "multi-label"
    layout = Layout(records="several")
    advice, sample_path = "Texts, one on each line, or a table with their labels, or a column for each.", "topics.csv"

    def recognises(self, purpose: Purpose) -> bool:
        return purpose.has_sequence_head and purpose.is_multi_label

    def parse_labels(self, rows: list[Example], purpose: Purpose) -> list[Example]:
        if not has_labels(rows):
            return rows
        if not purpose.has_sequence_head:
            raise Error("Only a model from transformers says which classes it has. Pass batches with labels as data=.")
        return with_class_ids(rows, purpose.label_names)

    def target(self, encoder: Encoder, row: Example) -> Tensor:
        classes = torch.tensor(row.label, dtype=torch.int64).flatten()
        return torch.zeros(len(encoder.purpose.label_names)).index_fill(0, classes, 1)

    def output(self, module: nn.Module, batch: Batch) -> Tensor:
        logits = super().output(module, batch)
        if logits.ndim != 2 or (len(batch) > 1 and batch[-1].shape != logits.shape):
            raise Error(f"Several labels take a score for each class, and this gave the shape {tuple(logits.shape)}.")
        return logits.float()

    def observe(self, module: nn.Module, batch: Batch) -> Tensor:
        predicted = self.output(module, batch) > 0
        return torch.cat([predicted, batch[-1] > 0.5 if len(batch) > 1 else torch.zeros_like(predicted)], 1)

    def objective(self, *, labelled: bool) -> Objective:
        return _F1 if labelled else _AGREEMENT

    def for_training(self, model: Model, batches: list[Batch]) -> list[Batch]:
        return with_dense_answers(self, model, batches, torch.sigmoid)

    def loss(self, module: nn.Module, batch: Batch) -> Tensor:
        logits = self.output(module, batch)
        wanted = batch[-1] if len(batch) > 1 else logits > 0
        return nn.functional.binary_cross_entropy_with_logits(logits, wanted.to(logits))

    def changes(
        self, encoder: Encoder, examples: list[Example], batches: list[Batch], answers: Sequence[Tensor], limit: int
    ) -> Changes:
        labelled, names = len(batches[0]) > 1, encoder.purpose.label_names if encoder.purpose.has_sequence_head else {}
        predicted, wanted = torch.stack([_predicted(rows) for rows in answers]), answers[0].chunk(2, 1)[labelled]
        right = (predicted == wanted).all(2)

        def words(classes: Tensor) -> str:
            return ", ".join(names.get(each, str(each)) for each in classes.nonzero()[:, 0].tolist()) or "none"

        def case(at: int) -> Case:
            label = words(wanted[at]) if labelled else None
            return Case(examples[at], [words(each) for each in predicted[:, at]], right[:, at].tolist(), label)

        changed = (predicted != predicted[0]).any(2)
        return changed_cases(changed, right, case, limit, "examples have other labels", labelled=labelled)


class ImageSeveralLabels(TakesPictures, SeveralLabels):
    advice = "Pictures, or a folder of them."
