"""Comparing an ONNX file with torch at other sizes than it was traced at. A trace holds one branch of each `if`."""

from collections.abc import Iterator, Sequence

import torch
from torch import nn

from ... import progress
from ...errors import Error
from ...running.batches import blaming, tensors_in
from .converting import FreeAxis
from .inputs import TOKENS, Inputs, with_rows

_TOLERANCE = 2e-3
# Inputs past these are not made up, since the memory of attention grows with the square of the length.
_MAX_LENGTH, _MAX_VALUES = 4097, 2**23


def check(
    expected: nn.Module,
    exported: nn.Module,
    example: Inputs,
    batches: Sequence[Inputs],
    free: Sequence[FreeAxis],
    max_length: int | None,
) -> None:
    """`example` is the batch that was traced, and `max_length` the most tokens that the model is made for."""
    by_shape = {tuple(value.shape[1:] for value in each.values()): with_rows(each, 1) for each in batches}
    cases = [(each, False) for each in (*by_shape.values(), with_rows(example, 3))]
    cases += [(each, True) for each in _made_up(example, free, max_length)]
    # The longest come first, because BigBird changes its attention for good once it has seen a short input.
    for inputs, is_made_up in sorted(cases, key=lambda case: -sum(value[0].numel() for value in case[0].values())):
        progress.report("Checking the ONNX file")
        try:
            with torch.no_grad(), blaming("The model's forward pass"):
                wanted = expected(*(value.clone() for value in inputs.values()))
        except Error:
            if is_made_up:  # a model need not take such a size
                continue
            raise
        where = f"for an input of the shape {tuple(next(iter(inputs.values())).shape)}, ONNX Runtime"
        with blaming(where):
            found = list(tensors_in(exported(**inputs)))
        if [each.shape for each in wanted] != [each.shape for each in found] or any(
            relative_error(ours, theirs) > _TOLERANCE for ours, theirs in zip(wanted, found, strict=True)
        ):
            raise Error(f"{where} gives other outputs than torch")


def relative_error(wanted: torch.Tensor, found: torch.Tensor) -> float:
    wanted, found = (values.double().nan_to_num(0, 0, 0) for values in (wanted, found))
    return float((wanted - found).norm() / wanted.norm().clamp(min=torch.finfo().tiny))


def _made_up(example: Inputs, free: Sequence[FreeAxis], max_length: int | None) -> Iterator[Inputs]:
    """A longer input, a shorter one with padding, and those just outside the sizes that the trace holds for."""
    one = with_rows(example, 1)
    row = sum(value.numel() for value in one.values())
    for rows in {size for each in free if not each.axis for size in _outside(each)}:
        if rows <= _MAX_LENGTH and rows * row <= _MAX_VALUES:
            yield with_rows(example, rows)
    # Axes of one size, such as those of the tokens and their mask, change together.
    together: dict[int, list[FreeAxis]] = {}
    for each in free:
        if each.axis:
            together.setdefault(example[each.input].shape[each.axis], []).append(each)
    for size, axes in together.items():
        longest = min(max_length or _MAX_LENGTH, _MAX_LENGTH)
        others = {min(2 * size + 1, longest), *(other for each in axes for other in _outside(each))}
        for other in others - {size}:
            if other <= longest and row * other / size <= max(_MAX_VALUES, 3 * row):
                yield _resized(one, axes, other)
    if TOKENS in example and (length := example[TOKENS].shape[-1]) > 2:
        three = with_rows(example, 3)
        shorter = {name: each[:, :-1] if each.shape[1:] == (length,) else each for name, each in three.items()}
        if "attention_mask" in shorter:
            shorter["attention_mask"][1, length // 2 :] = 0
        yield shorter


def _outside(free: FreeAxis) -> list[int]:
    """torch traces every free axis as if it were longer than 1, which is no branch of the model's."""
    below = [free.lowest - 1] if free.lowest > 2 else []
    return below if isinstance(free.highest, float) else [*below, free.highest + 1]


def _resized(inputs: Inputs, axes: Sequence[FreeAxis], size: int) -> Inputs:
    resized = dict(inputs)
    for each in axes:
        value = resized[each.input]
        resized[each.input] = value.index_select(each.axis, torch.arange(size, device="cpu") % value.shape[each.axis])
    return resized
