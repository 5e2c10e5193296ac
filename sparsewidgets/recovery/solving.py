"""Damped least squares over the weights that a mask keeps, for all outputs at once."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from .. import progress
from ..model.model import Model
from .moments import Statistics

AIM = 0.5  # how far the fit aims back at the dense model's outputs, from those of the dense weights on its own inputs
# The pull towards the old weights, as a share of each input's variance. It grows with the kept weights per row of data.
DAMPING, DAMPING_PER_SHORTAGE = 0.1, 0.75
_MAX_GAIN = 2
_FLOOR = 1e-4
ITERATIONS = 8


class Settings(NamedTuple):
    aim: float = AIM
    damping: float = DAMPING
    damping_per_shortage: float = DAMPING_PER_SHORTAGE
    iterations: int = ITERATIONS


# A matrix that loses whole inputs must move much further from its old weights. Convolutions gained nothing from that.
FOR_LOST_INPUTS = Settings(1, 0.05, 0.3, 24)


@contextmanager
def in_full_precision(model: Model) -> Iterator[None]:
    """Switch off the caller's autocast and inference mode, and gradients."""
    with torch.inference_mode(False), torch.no_grad(), ExitStack() as stack:
        for kind in {layer.work_device.type for layer in model.layers.values()}:
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def refit(weights: Tensor, kept: Tensor, statistics: Statistics, settings: Settings) -> tuple[Tensor, Tensor]:
    """The kept weights, as groups × outputs × inputs, that best give the outputs, and the variances that they give."""
    start, aim = weights * kept, settings.aim
    residual = statistics.times_gram((1 - aim) * weights - start).add_(statistics.cross, alpha=aim)
    shortage = int(kept.sum()) / kept[..., 0].numel() / statistics.rows
    damping = settings.damping + settings.damping_per_shortage * shortage
    solved = start.add_(_conjugate_gradients(statistics, damping, residual, kept, settings.iterations))
    return solved, _dot(statistics.times_gram(solved), solved)


def gains(variances: Tensor, wanted: Tensor) -> Tensor:
    """The factor that gives each output its dense variance back.

    Least squares shrinks an output by the share that it cannot explain. Layer after layer, the signal would fade.
    """
    return (wanted / variances).sqrt().nan_to_num(1, 1, 1).clamp(1 / _MAX_GAIN, _MAX_GAIN)


def damped(variances: Tensor, damping: float) -> Tensor:
    """The diagonal of a damped covariance, as groups × 1 × inputs."""
    typical = variances.where(variances > 0, torch.nan).nanmedian(1, keepdim=True).values.nan_to_num(1)
    return (variances.clamp(min=0) * (1 + damping) + _FLOOR * typical)[:, None]


def damp(gram: Tensor, damping: float) -> Tensor:
    """In place, add to the diagonal and scale it to ones. Returns the scale of each input."""
    diagonal = gram.diagonal(dim1=1, dim2=2)
    scale = damped(diagonal, damping).sqrt()
    gram.div_(scale).div_(scale.mT)
    diagonal.fill_(1)
    return scale


def _conjugate_gradients(statistics: Statistics, damping: float, residual: Tensor, kept: Tensor, steps: int) -> Tensor:
    """For each row r, the x that is zero outside `kept` and for which x times the damped gram is r inside it.

    It needs only products with the gram, whose diagonal is the preconditioner.
    """
    variances, kept = statistics.input_variance, kept.to(residual.dtype)
    diagonal = damped(variances, damping)
    added = diagonal - variances[:, None]
    direction, solution = residual.mul_(kept) / diagonal, torch.zeros_like(residual)
    size = _dot(residual, direction)
    for _ in range(steps):
        progress.check()
        image = statistics.times_gram(direction).addcmul_(direction, added).mul_(kept)
        step = _ratio(size, _dot(direction, image))
        solution.addcmul_(direction, step)
        scaled = torch.div(residual.addcmul_(image, step, value=-1), diagonal, out=image)
        size, before = _dot(residual, scaled), size
        torch.addcmul(scaled, direction, _ratio(size, before), out=direction)
    return solution


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(2, keepdim=True)


def _ratio(above: Tensor, below: Tensor) -> Tensor:
    """A row that is solved already takes no step."""
    return (above / below).where(below > torch.finfo(below.dtype).tiny, 0)
