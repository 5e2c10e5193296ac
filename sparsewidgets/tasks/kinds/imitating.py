"""Losses and training without labels, where the dense model's outputs are what is wanted."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ...model.model import Model
from ...running.batches import Batch, inputs_of, tensors_in
from ...running.stand_in import stand_in
from .base import TaskKind, each_result

_NOISE = 0.05  # of the size of the wanted values


def imitation_loss(output: Tensor, dense: Tensor | None, batch: Batch) -> Tensor:
    """The squared distance from the dense output, or from the model's own if that is not known.

    The dense model is at its minimum, where every gradient is 0. So a little noise is added to what is wanted, and the
    gradient then says how far each weight moves the output.
    """
    wanted = output.detach() if dense is None else dense
    seed = int(next(tensors_in(inputs_of(batch))).cpu().double().nan_to_num().sum().abs()) % 2**32
    noise = torch.randn(wanted.shape, generator=torch.Generator().manual_seed(seed), device="cpu").to(wanted)
    return nn.functional.mse_loss(output, wanted + _NOISE * wanted.square().mean().sqrt() * noise)


def dense_outputs(kind: TaskKind, model: Model, batches: list[Batch]) -> list[Tensor]:
    with stand_in(model) as dense:
        return list(each_result(kind.output, dense, batches))


def with_dense_answers(
    kind: TaskKind, model: Model, batches: list[Batch], answer: Callable[[Tensor], Tensor] = torch.clone
) -> list[Batch]:
    """A batch that has no target gets one from the dense model's output."""
    found = iter(dense_outputs(kind, model, [batch for batch in batches if len(batch) == 1]))
    return [batch if len(batch) > 1 else (batch[0], answer(next(found))) for batch in batches]


class ImitatesDense(TaskKind):
    """A batch's target is the output that is wanted. Training takes a missing one from the dense model."""

    def for_training(self, model: Model, batches: list[Batch]) -> list[Batch]:
        return with_dense_answers(self, model, batches)

    def loss(self, module: nn.Module, batch: Batch) -> Tensor:
        return imitation_loss(self.output(module, batch), batch[1] if len(batch) > 1 else None, batch)
