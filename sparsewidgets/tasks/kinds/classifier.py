"""Classifiers of texts and of pictures, which give each example one class."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...checkpoints.transformers_adapter.tasks import Purpose
from ...errors import Error, listed
from ...running.batches import Batch
from ..encoding import Encoder
from ..metrics import Metric, Objective, share
from ..reading import Example, Layout
from ..tables import holds_classes, is_blank
from .base import Case, Changes, TakesPictures, TaskKind

_HEADS = ("ForSequenceClassification", "ForImageClassification", "ForImageClassificationWithTeacher")
_NO_LABEL, _NO_ANSWER = -1, -2
_ACCURACY = Objective(
    Metric("Accuracy", True, True, "The share of the held-out examples that the model gets right."),
    lambda rows, dense: share(rows[:, 0] == rows[:, 2]),
)
_AGREEMENT = Objective(
    Metric("Agreement", True, True, "The share of the held-out examples that get the dense model's class."),
    lambda rows, dense: share(rows[:, 0] == dense[:, 0]),
)


class Classifier(TaskKind):
    name = "classifier"
    layout = Layout(labels=holds_classes)

    def recognises(self, purpose: Purpose) -> bool:
        return purpose.class_name.endswith(_HEADS) and len(purpose.label_names) != 1 and not purpose.is_multi_label

    def parse_labels(self, rows: list[Example], purpose: Purpose) -> list[Example]:
        """A label is a class's id, or the model's name for it in any letter case."""
        if all(is_blank(row.label) for row in rows):
            return rows
        names, ids = _class_names(purpose), dict[str, set[int]]()
        for number, name in names.items():  # ImageNet's names list synonyms, as in "tench, Tinca tinca"
            for spelling in {name, *name.split(",")}:
                ids.setdefault(_key(spelling), set()).add(number)
        # A class's whole name wins over another's synonym.
        ids |= {_key(name): {n for n in ids[_key(name)] if _key(names[n]) == _key(name)} for name in names.values()}
        return [Example(row.input, _class_id(row, ids, names), row.where) for row in rows]

    def target(self, encoder: Encoder, row: Example) -> Tensor:
        return torch.tensor(row.label)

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
        return _ACCURACY if labelled else _AGREEMENT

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
    """What pruning broke, then what else it changed, then what every model gets wrong. It sums up the last model."""
    predicted, labels = torch.stack([rows[:, 0] for rows in answers]).long(), answers[0][:, 2].long()
    labelled = bool((labels >= 0).all())
    right = predicted == (labels if labelled else predicted[0])
    changed = (predicted != predicted[0]).any(0)
    order = torch.cat(
        [each.nonzero()[:, 0] for each in (changed & right[0], changed & ~right[0], ~changed & ~right[0])]
    )
    cases = [
        Case(
            examples[at],
            ["not finite" if number == _NO_ANSWER else name(number) for number in predicted[:, at].tolist()],
            right[:, at].tolist(),
            name(int(labels[at])) if labelled else None,
        )
        for at in order[:limit].tolist()
    ]
    summary = f"{int((predicted[-1] != predicted[0]).sum()):,} of {len(labels):,} predictions changed."
    if labelled:
        lost, won, never = (int(each.sum()) for each in (right[0] & ~right[-1], ~right[0] & right[-1], ~right.any(0)))
        summary += f" Now wrong: {lost:,}. Now right: {won:,}. Wrong all along: {never:,}."
    return Changes(cases, summary + (f" The first {limit} are shown." if len(order) > limit else ""))


def _class_names(purpose: Purpose) -> dict[int, str]:
    """A model without a classifier's head has names in its config too, and they mean nothing."""
    return purpose.label_names if purpose.class_name.endswith(_HEADS) else {}


def _key(label: Any) -> str:
    return " ".join(str(label).casefold().replace("_", " ").split())


def _class_id(row: Example, ids: Mapping[str, set[int]], names: Mapping[int, str]) -> int:
    label = row.label.item() if getattr(row.label, "ndim", None) == 0 else row.label
    if is_blank(label):
        raise Error(f"There is no label for {row.where}, and others have one. Label it, or remove it.")
    found = ids.get(_key(label), set())
    if len(found) == 1:
        return min(found)
    if found:
        raise Error(f"The label {label!r} of {row.where} fits the classes {sorted(found)}. Give its id.")
    whole = re.fullmatch(r"(\d{1,9})([.,]0*)?", str(int(label) if isinstance(label, bool) else label).strip())
    if whole and (not names or int(whole[1]) in names):
        return int(whole[1])
    known = f"ids 0 to {len(names) - 1:,}, or {listed(list(names.values()))}" if names else "ids from 0, and no names"
    raise Error(f"The model does not know the label {label!r:.60} of {row.where}. Its classes have {known}.")
