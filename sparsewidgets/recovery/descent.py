"""The training loop, a step at a time. Distillation and the TrainingLab both use it."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from ..errors import Error


class NotFinite(Error):
    """The loss or its gradient is NaN or infinite. The weights are as they were before the step."""


class Scaling(Protocol):
    """The part of `sw.MixedPrecision` that takes the place of a plain backward pass and step."""

    def backward(self, loss: Tensor) -> None: ...

    def step(self) -> bool: ...


class Descent:
    """`skipped` is called for each attempt that `scaling` throws away. Without that, `max_norm` clips the gradient."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        scaling: Scaling | None = None,
        *,
        max_norm: float | None = None,
        skipped: Callable[[], object] = lambda: None,
    ) -> None:
        self._optimizer, self._scaling, self._max_norm, self._skipped = optimizer, scaling, max_norm, skipped
        self._rates = [group["lr"] for group in optimizer.param_groups]

    def step(self, take_loss: Callable[[], Tensor], share: float) -> float:
        """One update, at this share of the optimizer's first learning rates. Returns the loss."""
        groups = self._optimizer.param_groups
        for group, rate in zip(groups, self._rates, strict=True):
            group["lr"] = rate * share
        while self._scaling:
            self._scaling.backward(loss := _checked(take_loss()))
            if self._scaling.step():
                return loss.item()
            self._skipped()
        self._optimizer.zero_grad()
        (loss := _checked(take_loss())).backward()
        parameters = [each for group in groups for each in group["params"] if each.grad is not None]
        norm = torch.nn.utils.get_total_norm(
            [each.grad.coalesce().values() if each.grad.is_sparse else each.grad for each in parameters]
        )
        if not norm.isfinite():
            raise NotFinite("The gradient is NaN or infinite. Lower the learning rate, or check data and loss.")
        if self._max_norm is not None:
            torch.nn.utils.clip_grads_with_norm_(parameters, self._max_norm, norm)
        self._optimizer.step()
        return loss.item()


def _checked(loss: Tensor) -> Tensor:
    if not loss.isfinite():
        raise NotFinite(f"The loss is {'NaN' if loss.isnan() else 'infinite'}. Lower the learning rate, or check data.")
    return loss
