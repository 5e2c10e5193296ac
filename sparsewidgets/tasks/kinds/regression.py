"""Heads that give each text or picture one number, or several."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ...checkpoints.transformers_adapter.tasks import Purpose
from ...errors import Error, counted
from ...running.batches import Batch
from ..encoding import Encoder
from ..metrics import Metric, Objective, rank_correlation
from ..reading import Example, Layout
from .base import Case, Changes, TakesPictures, has_labels
from .imitating import ImitatesDense

# A row holds the outputs, and then as many labels.


def _squared_errors(rows: Tensor, dense: Tensor) -> Tensor:
    outputs, labels = rows.double().chunk(2, 1)
    return (outputs - labels).square().mean(1)


def _errors_and_spread(rows: Tensor, dense: Tensor) -> Tensor:
    outputs, wanted = (each.double().chunk(2, 1)[0] for each in (rows, dense))
    return torch.stack([(outputs - wanted).square().mean(1), (wanted - wanted.mean(0)).square().mean(1)], 1)


def _relative(scores: Tensor) -> float:
    error, spread = scores.sum(0)
    return float(error / spread) if error else 0.0


ROOT_MEAN_SQUARED_ERROR = Objective(
    Metric("Root mean squared error", False, about="How far the outputs are from the labels. Lower is better."),
    _squared_errors,
    combine=lambda scores: float(scores.mean().sqrt()),
)
RELATIVE_SQUARED_ERROR = Objective(
    Metric(
        "Relative squared error",
        False,
        about="The squared distance from the dense model's outputs, as a share of their variance: 0 is the same.",
    ),
    _errors_and_spread,
    combine=_relative,
)
SPEARMAN = Objective(
    Metric("Spearman correlation", True, about="How nearly the held-out pairs are in their labels' order: 1 is fully."),
    lambda rows, dense: rows,
    combine=rank_correlation,
    is_stepwise=True,
    unit="pairs",
)


class Regression(ImitatesDense):
    name = "regression"
    layout = Layout(records="numbers")
    advice, sample_path = "Texts, one on each line, or a table with a column of numbers for each output.", "ratings.csv"

    def recognises(self, purpose: Purpose) -> bool:
        return purpose.has_sequence_head and (purpose.is_regression or len(purpose.label_names) == 1)

    def parse_labels(self, rows: list[Example], purpose: Purpose) -> list[Example]:
        return [replace(row, label=_numbers(row)) for row in rows] if has_labels(rows) else rows

    def target(self, encoder: Encoder, row: Example) -> Tensor:
        return torch.tensor(row.label)

    def output(self, module: nn.Module, batch: Batch) -> Tensor:
        output = super().output(module, batch).float()
        output = output.reshape(len(output), -1)
        if len(batch) > 1 and batch[-1].shape != output.shape:
            given = counted(batch[-1][0].numel(), "number")
            raise Error(f"The model has {counted(output.shape[1], 'output')}, and a label has {given}.")
        return output

    def observe(self, module: nn.Module, batch: Batch) -> Tensor:
        output = self.output(module, batch)
        return torch.cat([output, batch[-1].to(output) if len(batch) > 1 else torch.zeros_like(output)], 1)

    def objective(self, *, labelled: bool) -> Objective:
        return ROOT_MEAN_SQUARED_ERROR if labelled else RELATIVE_SQUARED_ERROR

    def loss(self, module: nn.Module, batch: Batch) -> Tensor:
        if len(batch) == 1:
            return super().loss(module, batch)
        output = self.output(module, batch)
        return nn.functional.mse_loss(output, batch[-1].to(output))

    def changes(
        self, encoder: Encoder, examples: list[Example], batches: list[Batch], answers: Sequence[Tensor], limit: int
    ) -> Changes:
        return changed_numbers(examples, answers, limit, labelled=len(batches[0]) > 1)


class ImageRegression(TakesPictures, Regression):
    advice = "Pictures, or a folder of them."


def changed_numbers(examples: list[Example], answers: Sequence[Tensor], limit: int, *, labelled: bool) -> Changes:
    outputs, labels = torch.stack(list(answers)).chunk(2, 2)
    distances = (outputs[-1] - outputs[0]).abs().amax(1).nan_to_num(torch.inf)

    def words(numbers: Tensor) -> str:
        return ", ".join(f"{each:.4g}" for each in numbers.tolist())

    cases = [
        Case(
            examples[at],
            [words(each) for each in outputs[:, at]],
            outputs[:, at].isfinite().all(1).tolist(),
            words(labels[0, at]) if labelled else None,
        )
        for at in distances.argsort(descending=True, stable=True)[:limit].tolist()
    ]
    return Changes(cases, f"The {len(cases):,} of {len(examples):,} examples whose outputs moved most.")


def _numbers(row: Example) -> tuple[float, ...]:
    given: Any = row.label
    try:
        numbers = torch.as_tensor(given, dtype=torch.float32).flatten()
    except (TypeError, ValueError, RuntimeError):
        numbers = torch.tensor([torch.nan])
    if not numbers.isfinite().all():
        raise Error(f"The label {given!r:.60} of {row.where} is not made of finite numbers.")
    return tuple(numbers.tolist())
