"""How far a pruned model's outputs are from the dense model's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch
from torch import nn

from .. import progress
from ..errors import Error
from ..model.model import Model
from ..numerics import devices
from .batches import Batch, blaming, classes_come_second, device_of, forward, main_output, on_device, tensors_in
from .stand_in import stand_in

# A language model's logits are large, so past this many values only every n-th position is compared.
MAX_VALUES = 2**25
_BY_PRODUCTS = ("hidden_states", "attentions", "past_key_values", "mems")


@dataclass(frozen=True)
class Closeness:
    """For logits: the KL divergence, and the overlap of the two distributions, both as means over positions.

    For other outputs a and b: ‖a − b‖² / ‖a‖², and 1 − ‖a − b‖ / (‖a‖ + ‖b‖). Several outputs count alike.
    """

    divergence: float
    similarity: float


@dataclass(frozen=True)
class _Rows:
    """One output, with a row per position. Logits are held as log probabilities."""

    values: torch.Tensor
    logits: bool


class DenseOutputs:
    def __init__(self, model: Model, data: Sequence[Batch]) -> None:
        self._data = data
        self._expected: list[list[_Rows]] = []
        with stand_in(model) as dense:
            for done, batch in enumerate(data):
                progress.report("Running the dense model", done / len(data))
                self._expected.append(self._run(dense, batch))

    def compare(self, pruned: nn.Module) -> Closeness:
        sums: dict[tuple[int, bool], torch.Tensor] = {}
        for batch, expected in zip(self._data, self._expected, strict=True):
            progress.check()
            found = self._run(pruned, batch)
            if [each.values.shape for each in found] != [each.values.shape for each in expected]:
                raise Error("The shapes of the outputs differ, so they cannot be compared. Pass evaluate=.")
            for place, (dense, other) in enumerate(zip(expected, found, strict=True)):
                sums[place, dense.logits] = sums.get((place, dense.logits), 0) + _sums(dense, other.values)
        each = [_closeness(total, logits=logits) for (_, logits), total in sums.items()]
        return Closeness(fmean(one.divergence for one in each), fmean(one.similarity for one in each))

    def _run(self, module: nn.Module, batch: Batch) -> list[_Rows]:
        with torch.no_grad(), blaming("The model's forward pass"):
            output = forward(module, on_device(batch, device_of(module)))
        target, outputs, found = _target(batch), _compared(output), []
        classified = target is not None and not target.is_floating_point()
        for place, (name, tensor) in enumerate(outputs):
            logits = (name.endswith("logits") or (classified and not place)) and tensor.ndim > 1
            values: torch.Tensor = torch.atleast_2d(tensor)
            if logits and values.ndim > 2 and classes_come_second(values, target):
                values = values.movedim(1, -1)
            rows = values.reshape(-1, values.shape[-1])
            stride = math.ceil(rows.numel() * len(self._data) * len(outputs) / MAX_VALUES) or 1
            rows, logits = devices.for_work(rows[::stride]).to(torch.float32, copy=True), logits and rows.shape[1] > 1
            found.append(_Rows(rows.log_softmax(1) if logits else rows, logits))
        return found


def _compared(output: Any) -> list[tuple[str, torch.Tensor]]:
    """The logits alone if the output has that field, or else each float tensor that is no loss and no by-product."""
    if "logits" in output if isinstance(output, Mapping) else hasattr(output, "logits"):
        return [("logits", main_output(output))]
    fields = output if isinstance(output, Mapping) else output._asdict() if hasattr(output, "_asdict") else {"": output}
    found = [
        (str(name), tensor)
        for name, field in fields.items()
        for tensor in (() if str(name).endswith(_BY_PRODUCTS) else tensors_in(field))
        if tensor.is_floating_point() and tensor.ndim and tensor.numel()
    ]
    return found or [("", main_output(output))]


def _target(batch: Batch) -> torch.Tensor | None:
    has_one = isinstance(batch, tuple | list) and len(batch) > 1 and isinstance(batch[-1], torch.Tensor)
    return batch[-1] if has_one else None


def _sums(expected: _Rows, found: torch.Tensor) -> torch.Tensor:
    dense = expected.values
    if expected.logits:
        shares = dense.exp()
        divergences = (shares * (dense - found)).masked_fill_(shares == 0, 0)
        parts = [divergences, torch.minimum(shares, found.exp()), dense.new_ones(len(dense), 1)]
    else:
        parts = [(dense - found).square(), dense.square(), found.square()]
    return torch.stack([part.sum(1).cpu().double().sum() for part in parts])


def _closeness(sums: torch.Tensor, *, logits: bool) -> Closeness:
    if logits:
        divergence, overlap, _ = (sums / sums[2]).tolist()
        return Closeness(max(divergence, 0.0), min(overlap, 1.0))
    error, dense_size, found_size = sums.sqrt().tolist()
    if not error:
        return Closeness(0.0, 1.0)
    return Closeness((error / dense_size) ** 2 if dense_size else math.inf, 1 - error / (dense_size + found_size))
