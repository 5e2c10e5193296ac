"""For each kind of model: its loss, what is observed of each example, and the metric over those observations."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..errors import Error
from ..running.batches import Batch, forward, main_output
from .metrics import Metric

IGNORED = -100  # a target that does not count
Figure = tuple[float, float]  # a value and its standard error


@dataclass(frozen=True)
class Objective:
    metric: Metric
    observe: Callable[[nn.Module, Batch], Tensor]  # a row per example
    summarise: Callable[[Tensor, Tensor], Figure]  # from those rows, and the dense model's
    loss: Callable[[nn.Module, Batch], Tensor]


def _token_losses(module: nn.Module, batch: Batch) -> Tensor:
    """For each example, the summed loss of its targets and their number."""
    logits, targets = main_output(forward(module, batch)), batch[1]
    if logits.shape[:-1] != targets.shape or targets.max() >= logits.shape[-1]:
        raise Error(
            f"A language model gives a score per token and word, and this gave the shape {tuple(logits.shape)}. "
            "Say what it is with sw.Examples(..., kind=), or give labels."
        )
    losses = [
        nn.functional.cross_entropy(own.float(), wanted, reduction="sum")
        for own, wanted in zip(logits, targets, strict=True)
    ]
    return torch.stack([torch.stack(losses), (targets != IGNORED).sum(1).float()], 1)


def _token_loss(module: nn.Module, batch: Batch) -> Tensor:
    total, count = _token_losses(module, batch).sum(0)
    return torch.div(total, count)


def _mean_loss(rows: Tensor, dense: Tensor) -> Figure:
    """Tokens of one example are alike, so it is the examples that count as draws."""
    totals, counts = rows.double().unbind(1)
    mean = totals.sum() / counts.sum()
    return float(mean), _error_of_mean((totals - mean * counts) / counts.mean())


def _perplexity(rows: Tensor, dense: Tensor) -> Figure:
    loss, error = _mean_loss(rows, dense)
    value = float(torch.tensor(loss, dtype=torch.float64).exp())
    return value, value * error


def _class_scores(module: nn.Module, batch: Batch) -> Tensor:
    logits = main_output(forward(module, batch))
    if logits.ndim != 2 or logits.shape[1] < 2:
        raise Error(f"A classifier gives a score per class, and this gave the shape {tuple(logits.shape)}.")
    if len(batch) > 1 and batch[1].max() >= logits.shape[1]:
        raise Error(f"The model has the classes 0 to {logits.shape[1] - 1}, and a label is {int(batch[1].max())}.")
    return logits.float()


def _predictions(module: nn.Module, batch: Batch) -> Tensor:
    """For each example: the class that is predicted, its probability, and the label or else −1."""
    probability, predicted = _class_scores(module, batch).softmax(1).max(1)
    predicted = predicted.masked_fill(probability.isnan(), -2)  # NaN is no answer, so it is never right
    labels = batch[1] if len(batch) > 1 else torch.full_like(predicted, -1)
    return torch.stack([predicted.float(), probability, labels.float()], 1)


def _class_loss(module: nn.Module, batch: Batch) -> Tensor:
    logits = _class_scores(module, batch)
    return nn.functional.cross_entropy(logits, batch[1] if len(batch) > 1 else logits.argmax(1))


def _embeddings(module: nn.Module, batch: Batch) -> Tensor:
    """The mean over the tokens, the patches or the places of a feature map."""
    output = main_output(forward(module, batch)).float()
    return output.flatten(2).mean(2) if output.ndim > 3 else output.mean(1) if output.ndim == 3 else output


def _no_loss(module: nn.Module, batch: Batch) -> Tensor:
    raise Error("An encoder without a head has no loss of its own. Pass loss=, or choose a method that needs none.")


def _mean(values: Tensor) -> Figure:
    return float(values.double().mean()), _error_of_mean(values.double())


def _error_of_mean(values: Tensor) -> float:
    return float(values.std() / math.sqrt(len(values))) if len(values) > 1 else math.nan


def _share(hits: Tensor) -> Figure:
    """With one hit and one miss added for the error, which is otherwise 0 for a perfect score on a few examples."""
    smoothed = (int(hits.sum()) + 1) / (len(hits) + 2)
    return int(hits.sum()) / len(hits), math.sqrt(smoothed * (1 - smoothed) / len(hits))


PERPLEXITY = Objective(
    Metric("Perplexity", False, about="Among how many tokens the model hesitates, on held-out text. Lower is better."),
    _token_losses,
    _perplexity,
    _token_loss,
)
TARGET_LOSS = Objective(
    Metric("Loss", False, about="The cross-entropy per token of the held-out targets. Lower is better."),
    _token_losses,
    _mean_loss,
    _token_loss,
)
OWN_TARGET_LOSS = Objective(
    Metric("Loss on dense outputs", False, about="The cross-entropy of what the dense model writes. Lower is better."),
    _token_losses,
    _mean_loss,
    _token_loss,
)
ACCURACY = Objective(
    Metric("Accuracy", True, True, "The share of the held-out examples that the model gets right."),
    _predictions,
    lambda rows, dense: _share(rows[:, 0] == rows[:, 2]),
    _class_loss,
)
AGREEMENT = Objective(
    Metric("Agreement", True, True, "The share of the held-out examples that get the dense model's class."),
    _predictions,
    lambda rows, dense: _share(rows[:, 0] == dense[:, 0]),
    _class_loss,
)
COSINE_SIMILARITY = Objective(
    Metric("Cosine similarity", True, about="How nearly the embeddings point as the dense ones do: 1 is the same."),
    _embeddings,
    lambda rows, dense: _mean(nn.functional.cosine_similarity(rows, dense)),
    _no_loss,
)
