"""The outputs that a smaller model has to imitate: a random direction in them, and how far they have moved."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..numerics import devices
from ..running.batches import Batch, forward
from ..running.similarity import results_in
from ..tasks.kinds.base import TaskKind

_TOP_CLASSES = 10


@dataclass(frozen=True)
class Output:
    """A row for each example or token. `holds` is as a task kind's `output_holds`."""

    rows: Tensor
    holds: str

    def direction(self, generator: torch.Generator) -> Tensor:
        """A gradient for the rows. On average, a change's square along it is in proportion to `divergence`."""
        rows = self.rows.detach()
        if self.holds == "tokens":  # that of the loss of a token that the model itself draws
            shares = rows.float().softmax(1).nan_to_num_(0)
            draws = torch.rand(len(rows), 1, generator=generator).to(rows.device)
            drawn = torch.searchsorted(shares.cumsum(1), draws).clamp_(max=rows.shape[1] - 1)
            return shares.scatter_add_(1, drawn, -torch.ones_like(draws)).to(rows.dtype)
        top = self._top() if self.holds == "classes" else None
        mix = torch.randn(rows.shape if top is None else top.shape, generator=generator).to(rows.device)
        mix = nn.functional.normalize(mix if top is None else mix - mix.mean(1, keepdim=True)).to(rows.dtype)
        return mix if top is None else torch.zeros_like(rows).scatter_(1, top, mix)

    def divergence(self, other: "Output") -> Tensor:
        """For each row. Classes go by their margins, since a divergence would hang on a few close calls."""
        dense, found = self.rows.float(), other.rows.float()
        if self.holds == "tokens":
            change = (dense.softmax(1) * (dense.log_softmax(1) - found.log_softmax(1))).where(dense.isfinite(), 0)
        elif self.holds == "classes":
            moved = (found - dense).gather(1, self._top())
            change = (moved - moved.mean(1, keepdim=True)).square()
        else:
            change = (found - dense).square()
        return change.sum(1)

    def last(self, count: int, most: int) -> "Output":
        """A copy of the last `count` rows, thinned out to about `most` values."""
        rows = self.rows.detach()[len(self.rows) - count :]
        return Output(devices.for_work(rows[:: math.ceil(rows.numel() / most) or 1]).clone(), self.holds)

    def _top(self) -> Tensor:
        return self.rows.detach().topk(min(_TOP_CLASSES, self.rows.shape[1])).indices


def outputs_of(module: nn.Module, batch: Batch, kind: TaskKind | None) -> list[Output]:
    """Without a kind of task, they are all that the module returns."""
    if kind is not None:
        return [Output(_as_rows(kind.output(module, batch)), kind.output_holds)]
    return [
        Output(_as_rows(each.values), ("tokens" if each.values.ndim == 3 else "classes") if each.logits else "values")
        for each in results_in(forward(module, batch), batch)
    ]


def _as_rows(values: Tensor) -> Tensor:
    return values.flatten(0, -2) if values.ndim > 1 else values.reshape(-1, 1)
