"""Padding in batches, which is cut off or marked so that filler tokens count nowhere."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .batches import Batch, Batches, inputs_of, tensors_in

_IGNORED_LABEL = -100

Kept = tuple[tuple[bool, ...], tuple[bool, ...] | None]  # a sample's real positions: in its input, and in its decoder's


def without_padding(data: Sequence[Batch], *, has_decoder: bool) -> Sequence[Batch]:
    """Each batch with an `attention_mask` is split into groups of samples whose padding is alike, and that is cut off.

    Masking inside the model would have to know how each layer lays out its tokens. `data` itself is returned if
    nothing in it is padded.
    """
    parts = Batches(part for batch in data for part in _split(batch, has_decoder))
    return data if list(map(id, parts)) == list(map(id, data)) else parts


def _split(batch: Batch, has_decoder: bool) -> list[Batch]:
    inputs = inputs_of(batch)
    mask = inputs.get("attention_mask") if isinstance(inputs, Mapping) else None
    if not isinstance(mask, torch.Tensor) or mask.ndim != 2 or not mask.any():
        return [batch]
    has_decoder = has_decoder or "decoder_input_ids" in inputs
    decoder_mask = decoder_mask_of(inputs) if has_decoder else None
    by_sample = all(tensor.shape[:1] == mask.shape[:1] for tensor in tensors_in(batch) if tensor.ndim)
    by_position = any(tensor.shape[:2] == mask.shape for tensor in tensors_in(inputs) if tensor is not mask)
    if not (by_sample and by_position) or (mask.all() and (decoder_mask is None or decoder_mask.all())):
        return [batch]

    groups: dict[Kept, list[int]] = defaultdict(list)
    for sample, row in enumerate(mask.bool().tolist()):
        decoder_row = None if decoder_mask is None else tuple(decoder_mask[sample].tolist())
        if any(row) and (decoder_row is None or any(decoder_row)):
            groups[tuple(row), decoder_row].append(sample)
    return [_taken(batch, samples, kept, has_decoder) for kept, samples in groups.items()] or [batch]


def decoder_mask_of(inputs: Mapping[str, Any]) -> torch.Tensor | None:
    mask, labels = inputs.get("decoder_attention_mask"), inputs.get("labels")
    if isinstance(mask, torch.Tensor) and mask.ndim == 2:
        return mask.bool()
    if isinstance(labels, torch.Tensor) and labels.ndim == 2:
        return (labels != _IGNORED_LABEL).flip(1).cumsum(1).flip(1) > 0  # only those at the end are padding
    return None


def _taken(value: Any, samples: list[int], kept: Kept, has_decoder: bool, key: str = "labels") -> Any:
    if isinstance(value, Mapping):
        return {name: _taken(item, samples, kept, has_decoder, str(name)) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [_taken(item, samples, kept, has_decoder, key) for item in value]
    if not isinstance(value, torch.Tensor) or not value.ndim:
        return value
    positions = kept[has_decoder and (key == "labels" or key.startswith("decoder_"))]
    by_position = positions is not None and value.shape[1:2] == (len(positions),) and not key.startswith("pixel_")
    return value[samples][:, torch.tensor(positions)] if by_position else value[samples]


class RealPositions:
    """Tells which values of a module's output belong to real tokens, given the outputs of one pass in order.

    An output that has no axis for the positions is counted whole.
    """

    def __init__(self, batch: Batch) -> None:
        inputs = inputs_of(batch)
        self._inputs = inputs if isinstance(inputs, Mapping) else {}
        mask = self._inputs.get("attention_mask")
        self._masks = [mask.cpu() != 0] if isinstance(mask, torch.Tensor) and mask.ndim == 2 and mask.any() else []

    def begin_decoder(self) -> None:
        """Its own positions come first from here on, since they may be as many as the encoder's."""
        mask, tokens = decoder_mask_of(self._inputs), self._inputs.get("decoder_input_ids")
        if mask is None and isinstance(tokens, torch.Tensor) and tokens.ndim == 2:
            mask = torch.ones_like(tokens, dtype=torch.bool)
        if mask is not None:
            self._masks.insert(0, mask.cpu())

    def find(self, shape: tuple[int, ...], unit_axis: int) -> torch.Tensor | None:
        """True where a value is real, in a shape that broadcasts to the output's. None if all are."""
        for mask in self._masks:
            if (real := _laid_out(mask, shape, unit_axis)) is not None:
                return None if real.all() else real
        return None


def _laid_out(mask: torch.Tensor, shape: tuple[int, ...], unit_axis: int) -> torch.Tensor | None:
    samples, length = mask.shape
    if len(shape) == 2:  # all tokens in one list, as in OPT's feed-forward layers
        return mask.reshape(-1, 1) if shape[0] == samples * length else None
    if len(shape) == 4 and (shape[0], *shape[2:]) == (samples, length, length):  # attention weights
        return mask[:, None, :, None] & mask[:, None, None, :]
    if len(shape) == 3 and unit_axis == 1:
        return mask[:, None] if shape[::2] == (samples, length) else None
    for real in (mask, mask.T):
        if shape[:2] == real.shape:
            return real.reshape(*real.shape, *[1] * (len(shape) - 2))
    return None
