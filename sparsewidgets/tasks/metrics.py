"""Metrics, their standard errors, and one measured figure."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ..checkpoints.transformers_adapter.tasks import Purpose
from ..errors import counted

Scores = Callable[[Tensor, Tensor], Tensor]  # takes what was observed of a model, and of the dense model

_JACKKNIFE_GROUPS = 128
_MIN_IN_CLASS = 5  # examples, for a class's own figure to say anything
_MAX_LETTERS = 300


@dataclass(frozen=True)
class Metric:
    """`higher_is_better` is None for a user's function, whose direction only they know."""

    name: str
    higher_is_better: bool | None
    is_share: bool = False
    about: str = ""


SIMILARITY = Metric("Output similarity", True, about="How close the outputs stay to the dense model's: 1 is the same.")
DEMO_ACCURACY = Metric("Test accuracy", True, True, "The share of unseen digits that the pruned model gets right.")


class ClassLoss(NamedTuple):
    """The metric on the examples of one class, for the dense model and for the measured one."""

    name: str
    dense: float
    value: float
    examples: int


@dataclass(frozen=True)
class Objective:
    """A metric, and how it is worked out from what was observed of each example."""

    metric: Metric
    #: An entry or a row for each example. The errors take these to be independent.
    scores: Scores
    #: From the scores to the metric, if that is not their mean. It is called many times, on parts of them.
    combine: Callable[[Tensor], float] | None = None
    #: For each example, whether its answer is the dense model's, or the share of it that is.
    same: Scores | None = None
    #: The scores of each class, by its number.
    by_class: Callable[[Tensor, Tensor], Mapping[int, Tensor]] | None = None
    class_names: Callable[[Purpose], Mapping[int, str]] = lambda purpose: purpose.label_names
    unit: str = "examples"
    #: Whether the metric stands still until an answer or a rank changes. That is taken for granted of a share.
    is_stepwise: bool = False

    def value(self, scores: Tensor) -> float:
        return float(self.combine(scores.double()) if self.combine else scores.double().mean())

    def measure(self, rows: Tensor, dense: Tensor, purpose: Purpose) -> "Measurement":
        ours, theirs = self.scores(rows, dense), self.scores(dense, dense)
        left_out = self._left_out(ours)
        if ours.dtype == torch.bool:
            # One more hit and one more miss are counted, or it would be 0 for a perfect score on a few examples.
            smoothed = (int(ours.sum()) + 1) / (len(ours) + 2)
            error = math.sqrt(smoothed * (1 - smoothed) / len(ours))
        else:
            error = self._error(left_out, len(ours), _count_changed(ours, ours[:1]))
        found = Measurement(self.value(ours), self.metric, error, self.value(theirs), len(ours))
        found.unit, found.change_error = self.unit, 0.0
        found.same = float(self.same(rows, dense).double().mean()) if self.same else None
        if rows is not dense:
            found.change_error = self._error(left_out - self._left_out(theirs), len(ours), _count_changed(ours, theirs))
            found.lost_most = self._lost_most(rows, dense, self.class_names(purpose))
        return found

    def _left_out(self, scores: Tensor) -> Tensor:
        """The jackknife's values: the metric without each example in turn, or without each group of many."""
        scores, count = scores.double(), len(scores)
        if self.combine is None or count < 2:
            return (scores.sum() - scores).reshape(count, -1)[:, 0] / (count - 1)
        groups = min(count, _JACKKNIFE_GROUPS)
        group = torch.randperm(count, generator=torch.Generator().manual_seed(0), device="cpu") % groups
        return scores.new_tensor([float(self.combine(scores[group != each])) for each in range(groups)])

    def _error(self, left_out: Tensor, count: int, changed: int) -> float:
        """For a mean of scores that are not stepwise, this is the usual standard error."""
        variance = float((len(left_out) - 1) * (left_out - left_out.mean()).square().mean())
        if self.metric.is_share or self.is_stepwise:
            # A few examples may miss a rare change altogether. So one more gain and one more loss are counted, each as
            # large as those that were seen, or as a whole example if none was.
            variance += 2 * (variance + count**-2) / (changed + 1)
        return math.sqrt(variance)

    def _lost_most(self, rows: Tensor, dense: Tensor, names: Mapping[int, str]) -> ClassLoss | None:
        """Each loss is discounted by its noise, or the smallest class would nearly always be named."""
        ours, theirs = (self.by_class(each, dense) if self.by_class else {} for each in (rows, dense))
        losses = {}
        for number, scores in theirs.items():
            own = ClassLoss(names.get(number, str(number)), self.value(scores), self.value(ours[number]), len(scores))
            if own.value < own.dense and own.examples >= _MIN_IN_CLASS:
                losses[own] = own.dense - own.value - math.sqrt(_count_changed(ours[number], scores) + 2) / len(scores)
        return max(losses, key=losses.__getitem__, default=None)


def _count_changed(scores: Tensor, others: Tensor) -> int:
    return int((scores != others).reshape(len(scores), -1).any(1).sum())


def ratio(scores: Tensor) -> float:
    """Of rows that hold a sum and a count, such as an example's loss and its number of tokens."""
    total, count = scores.sum(0)
    return float(total / count)


def f1(scores: Tensor) -> float:
    """Of rows that count the matched, the predicted and the true items. With nothing to find or found, it is 1."""
    matched, predicted, true = scores.sum(0).tolist()
    return float(2 * matched / (predicted + true)) if predicted + true else 1.0


def rank_correlation(scores: Tensor) -> float:
    """Spearman's, of rows that hold two numbers. It is 0 if either is always the same."""
    from scipy.stats import rankdata

    first, second = rankdata(scores.numpy(), axis=0).T - (len(scores) + 1) / 2
    spread = math.sqrt((first @ first) * (second @ second))
    return float(first @ second / spread) if spread else 0.0


class Measurement(float):
    """A metric on held-out examples. It is a float, which also says what it is and how sure.

    Attributes:
        name: The metric, such as "Perplexity".
        higher_is_better: Its direction.
        error: Its standard error, which is how far another draw of as many examples would typically move it.
        dense: The same metric for the model before pruning.
        change: This figure less the dense one.
        change_error: The standard error of the change. Both models saw the same examples, so it is usually far below
            `error`. A change of less than twice this may be noise.
        same: The share of the answers that are the dense model's. None if the task has no answers to compare.
        lost_most: The class that lost most, with its `name`, its `dense` figure, its `value` now and its number of
            `examples`. None if no class with at least five examples lost anything.
        examples: How many examples it was measured on.
        calibrated: How many other examples the model was calibrated on. Repair and the obs score take more.
        rows: How many rows those were all drawn from. None if they were not counted, as in running text.
        columns: A phrase that names the columns that were read. It is empty if there was no table.
    """

    # A pickle of an earlier release has none of these.
    change_error: float = math.nan
    same: float | None = None
    lost_most: ClassLoss | None = None
    unit: str = "examples"
    calibrated: int | None = None
    rows: int | None = None
    columns: str = ""

    def __new__(cls, value: float, *facts: object, **named_facts: object) -> Self:
        return super().__new__(cls, value)

    def __init__(self, value: float, metric: Metric, error: float, dense: float, examples: int) -> None:
        self.name, self.higher_is_better = metric.name, bool(metric.higher_is_better)
        self.error, self.dense, self.examples = error, dense, examples
        self._form = ".1%" if metric.is_share else ".4g"

    @property
    def change(self) -> float:
        return self - self.dense

    def describe_change(self) -> str:
        """The change with its error, such as "-1.3 ± 0.9 points"."""
        return change_text(self.change, self.change_error, is_share=self._form.endswith("%"))

    def describe_answers(self) -> list[str]:
        """A clause on the answers that stay the same, and one on the class that lost most, where there are any."""
        clauses = [] if self.same is None else [f"{self.same:.1%} of the answers stay the same"]
        if lost := self.lost_most:
            figures = f"from {lost.dense:{self._form}} to {lost.value:{self._form}}"
            clauses.append(
                f"the class “{_printable(lost.name)}” lost most, {figures} on {counted(lost.examples, 'example')}"
            )
        return clauses

    def describe_data(self) -> str:
        """A clause on how many examples were used, and from which columns."""
        text = f"{self.examples:,} held-out {self.unit}"
        text += "" if self.calibrated is None else f" and {self.calibrated:,} to calibrate on"
        text += "" if self.rows is None else f", from {counted(self.rows, 'row')}"
        return f"{text}; {_printable(self.columns)}" if self.columns else text

    def __str__(self) -> str:
        return float.__repr__(self)

    def __repr__(self) -> str:
        error = f" ± {self.error:{self._form.replace('4', '2')}}" if math.isfinite(self.error) else ""
        context = [f"dense: {self.dense:{self._form}}"]
        if self.change_error > 0:
            context += [f"change: {self.describe_change()}", *self.describe_answers()]
        return f"{self.name} {self:{self._form}}{error} ({'; '.join([*context, self.describe_data()])})"


def change_text(change: float, error: float, *, is_share: bool) -> str:
    """A share changes by percentage points."""
    text, spread = (f"{100 * change:+z.1f}", f"{100 * error:.1f}") if is_share else (f"{change:+z.3g}", f"{error:.2g}")
    return text + (f" ± {spread}" if math.isfinite(error) else "") + (" points" if is_share else "")


def _printable(names: str) -> str:
    """Names come from files, and must not steer a terminal or fill it."""
    text = "".join(each if each.isprintable() else " " for each in names)
    return text if len(text) <= _MAX_LETTERS else text[: _MAX_LETTERS - 1] + "…"
