"""Which values of a module's output belong to real tokens, and which to a batch's padding."""

from collections.abc import Mapping

import torch

from ..running.batches import Batch
from ..running.padding import decoder_mask_of


class RealPositions:
    """Give it the outputs of one pass, in order. An output that has no axis for the positions is counted whole."""

    def __init__(self, batch: Batch) -> None:
        inputs = batch[0] if isinstance(batch, tuple | list) else batch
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
