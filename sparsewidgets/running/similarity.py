"""How far a pruned model's outputs are from the dense model's."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import nn

from .. import progress
from ..errors import Error
from ..model.model import Model
from ..numerics import devices
from .batches import Batch, blaming, classes_come_second, device_of, forward, main_output, on_device, tensors_in
from .streaming import measuring_stand_in

# A language model's logits are large, so past this many values only every n-th position is compared.
MAX_VALUES = 2**25
_VALUES_IN_CACHE = 2**17
BY_PRODUCTS = ("hidden_states", "attentions", "past_key_values", "mems")


@dataclass(frozen=True)
class Closeness:
    """For logits: the KL divergence, and the overlap of the two distributions, both as means over positions.

    For other outputs a and b: ‖a − b‖² / ‖a‖², and 1 − ‖a − b‖ / (‖a‖ + ‖b‖). Several outputs count alike.
    """

    divergence: float
    similarity: float


@dataclass(frozen=True)
class _Rows:
    """One output, with a row for every `stride`-th position. Dense logits are held as log probabilities."""

    values: torch.Tensor
    logits: bool
    stride: int
    shape: tuple[int, ...] | None  # of all its rows, if they lie in the output's own order


class DenseOutputs:
    def __init__(self, model: Model, data: Sequence[Batch]) -> None:
        self.data = data
        self._expected: list[list[_Rows]] = []
        with measuring_stand_in(model) as dense:
            for done, batch in enumerate(data):
                progress.report("Running the dense model", done / len(data))
                found = self._rows(_run(dense, batch), batch)
                self._expected.append([replace(each, values=_ready(each.values, each.logits)) for each in found])

    def compare(self, pruned: nn.Module) -> Closeness:
        return self._closeness((_run(pruned, batch) for batch in self.data), overlap=True)

    def divergence(self, outputs: Iterable[Any]) -> float:
        """The divergence of what a model returns for each batch of `data`."""
        return self._closeness(outputs, overlap=False).divergence

    def stride(self, batch: int, shape: tuple[int, ...]) -> int:
        """If a batch's only output has these rows, the step between those that are compared. Otherwise 1."""
        first, *others = self._expected[batch]
        return first.stride if first.shape == shape and not others else 1

    def _closeness(self, outputs: Iterable[Any], *, overlap: bool) -> Closeness:
        sums: dict[tuple[int, bool], torch.Tensor] = {}
        for batch, expected, output in zip(self.data, self._expected, outputs, strict=True):
            progress.check()
            found = self._rows(output, batch)
            if [each.values.shape for each in found] != [each.values.shape for each in expected]:
                raise Error("The shapes of the outputs differ, so they cannot be compared. Pass evaluate=.")
            for place, (dense, other) in enumerate(zip(expected, found, strict=True)):
                sums[place, dense.logits] = sums.get((place, dense.logits), 0) + _sums(dense, other.values, overlap)
        each = [_closeness(total, logits=logits) for (_, logits), total in sums.items()]
        return Closeness(fmean(one.divergence for one in each), fmean(one.similarity for one in each))

    def _rows(self, output: Any, batch: Batch) -> list[_Rows]:
        outputs, found = results_in(output, batch), []
        for values, logits, is_moved in outputs:
            rows = values.reshape(-1, values.shape[-1])
            stride = math.ceil(rows.numel() * len(self.data) * len(outputs) / MAX_VALUES) or 1
            shape = None if is_moved else tuple(rows.shape)
            found.append(_Rows(devices.for_work(rows[::stride]), logits, stride, shape))
        return found


class Result(NamedTuple):
    values: torch.Tensor  # with the classes last, if they are logits
    logits: bool
    is_moved: bool  # whether the model gave the classes second


def results_in(output: Any, batch: Batch) -> list[Result]:
    """The tensors of a model's output that its quality depends on."""
    target, found = _target(batch), []
    classified = target is not None and not target.is_floating_point()
    for place, (name, tensor) in enumerate(_compared(output)):
        logits = (name.endswith("logits") or (classified and not place)) and tensor.ndim > 1
        values: torch.Tensor = torch.atleast_2d(tensor)
        if is_moved := logits and values.ndim > 2 and classes_come_second(values, target):
            values = values.movedim(1, -1)
        found.append(Result(values, logits and values.shape[-1] > 1, is_moved))
    return found


def is_close(found: torch.Tensor, expected: torch.Tensor, tolerance: float) -> bool:
    """Whether two tensors differ by at most a share of the expected one's norm. NaN and infinities count as 0."""
    if found.shape != expected.shape:
        return False
    dtype = torch.complex64 if expected.is_complex() else torch.float32
    found, expected = (devices.for_work(each).to(dtype).nan_to_num(0, 0, 0) for each in (found, expected))
    return bool((found.to(expected.device) - expected).norm() <= tolerance * expected.norm())


def _run(module: nn.Module, batch: Batch) -> Any:
    with torch.no_grad(), blaming("The model's forward pass"):
        return forward(module, on_device(batch, device_of(module)))


def _ready(rows: torch.Tensor, logits: bool) -> torch.Tensor:
    return rows.float().log_softmax(1) if logits else rows.to(torch.float32, copy=True)


def _compared(output: Any) -> list[tuple[str, torch.Tensor]]:
    """The logits alone if the output has that field, or else each float tensor that is no loss and no by-product."""
    if "logits" in output if isinstance(output, Mapping) else hasattr(output, "logits"):
        return [("logits", main_output(output))]
    fields = output if isinstance(output, Mapping) else output._asdict() if hasattr(output, "_asdict") else {"": output}
    found = [
        (str(name), tensor)
        for name, field in fields.items()
        for tensor in (() if str(name).endswith(BY_PRODUCTS) else tensors_in(field))
        if tensor.is_floating_point() and tensor.ndim and tensor.numel()
    ]
    return found or [("", main_output(output))]


def _target(batch: Batch) -> torch.Tensor | None:
    has_one = isinstance(batch, tuple | list) and len(batch) > 1 and isinstance(batch[-1], torch.Tensor)
    return batch[-1] if has_one else None


def _sums(expected: _Rows, rows: torch.Tensor, overlap: bool) -> torch.Tensor:
    step = max(1, _VALUES_IN_CACHE // max(1, rows.shape[1]) if rows.device.type == "cpu" else len(rows))
    by_row = []
    for dense, piece in zip(expected.values.to(rows.device).split(step), rows.split(step), strict=True):
        found = _ready(piece, expected.logits)
        if expected.logits:
            shares, ones = dense.exp(), dense.new_ones(len(dense), 1)
            divergences = (dense - found).mul_(shares)
            if divergences.sum().isnan():  # a class that the dense model rules out counts for nothing
                divergences.masked_fill_(shares == 0, 0)
            parts = [divergences, torch.minimum(shares, found.exp()) if overlap else ones, ones]
        else:
            parts = [(dense - found).square(), dense.square(), found.square()]
        by_row.append(torch.stack([part.sum(1) for part in parts]))
    return torch.cat(by_row, 1).cpu().double().sum(1)


def _closeness(sums: torch.Tensor, *, logits: bool) -> Closeness:
    if logits:
        divergence, overlap, _ = (sums / sums[2]).tolist()
        return Closeness(max(divergence, 0.0), min(overlap, 1.0))
    error, dense_size, found_size = sums.sqrt().tolist()
    if not error:
        return Closeness(0.0, 1.0)
    return Closeness((error / dense_size) ** 2 if dense_size else math.inf, 1 - error / (dense_size + found_size))
