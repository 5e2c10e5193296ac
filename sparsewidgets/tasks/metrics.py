"""Metrics, their standard errors, and one measured figure."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from torch import Tensor

Figure = tuple[float, float]  # a value and its standard error


@dataclass(frozen=True)
class Metric:
    """`higher_is_better` is None for a user's function, whose direction only they know."""

    name: str
    higher_is_better: bool | None
    is_share: bool = False
    about: str = ""


SIMILARITY = Metric("Output similarity", True, about="How close the outputs stay to the dense model's: 1 is the same.")
DEMO_ACCURACY = Metric("Test accuracy", True, True, "The share of unseen digits that the pruned model gets right.")


@dataclass(frozen=True)
class Objective:
    """A metric, and how it is worked out from what was observed of each example."""

    metric: Metric
    summarise: Callable[[Tensor, Tensor], Figure]  # takes a model's rows, and the dense model's


def mean(values: Tensor) -> Figure:
    return float(values.double().mean()), error_of_mean(values.double())


def error_of_mean(values: Tensor) -> float:
    return float(values.std() / math.sqrt(len(values))) if len(values) > 1 else math.nan


def share(hits: Tensor) -> Figure:
    """The error counts one more hit and one more miss, or it would be 0 for a perfect score on a few examples."""
    smoothed = (int(hits.sum()) + 1) / (len(hits) + 2)
    return int(hits.sum()) / len(hits), math.sqrt(smoothed * (1 - smoothed) / len(hits))


class Measurement(float):
    """A metric on held-out examples. It is a float, which also says what it is and how sure.

    Attributes:
        name: The metric, such as "Perplexity".
        higher_is_better: Its direction.
        error: Its standard error, which is how far another draw of as many examples would typically move it.
        dense: The same metric for the model before pruning.
        examples: How many examples it was measured on.
    """

    def __new__(cls, value: float, *facts: object, **named_facts: object) -> Self:
        return super().__new__(cls, value)

    def __init__(self, value: float, metric: Metric, error: float, dense: float, examples: int) -> None:
        self.name, self.higher_is_better = metric.name, bool(metric.higher_is_better)
        self.error, self.dense, self.examples = error, dense, examples
        self._form = ".1%" if metric.is_share else ".4g"

    def __str__(self) -> str:
        return float.__repr__(self)

    def __repr__(self) -> str:
        error = f" ± {self.error:{self._form.replace('4', '2')}}" if math.isfinite(self.error) else ""
        context = f"dense: {self.dense:{self._form}}; {self.examples:,} held-out examples"
        return f"{self.name} {self:{self._form}}{error} ({context})"
