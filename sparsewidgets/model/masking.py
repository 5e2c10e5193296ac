"""The one place where masks become pruned weights."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch

from ..numerics.masks import PackedMask, masked, pack
from .layer import ALL_ROWS, Layer
from .model import Model
from .quantised import as_floats

Mask = torch.Tensor | PackedMask


class MaskCache:
    """Masks by layer name, made when they are needed. A layer is read in slabs, so each thread keeps its last mask."""

    def __init__(self, make: Callable[[str], Mask], verify: Callable[[str], object] = lambda name: None) -> None:
        """`verify` raises if a layer's mask is out of date. `make` is trusted to check that itself."""
        self._make, self._verify = make, verify
        self._last = threading.local()

    def rows(self, layer: Layer, rows: slice = ALL_ROWS, *, verify: bool = False) -> torch.Tensor:
        mask = self._get(layer.name, verify=verify)
        if isinstance(mask, PackedMask):
            return mask.rows(rows).to(layer.work_device)
        return mask[rows] if mask.ndim else mask

    def packed(self, name: str) -> PackedMask:
        mask = self._get(name)
        return mask if isinstance(mask, PackedMask) else PackedMask(pack(mask), tuple(mask.shape))

    def _get(self, name: str, *, verify: bool = False) -> Mask:
        if getattr(self._last, "name", None) != name:
            self._last.mask, self._last.name = self._make(name), name
        elif verify:
            self._verify(name)
        mask: Mask = self._last.mask
        return mask


@dataclass(frozen=True)
class _Masked:
    dense: Layer
    masks: MaskCache

    def __call__(self, rows: slice = ALL_ROWS) -> torch.Tensor:
        mask = self.masks.rows(self.dense, rows, verify=not rows.start)
        return masked(self.dense.read(rows), mask)


def masked_model(model: Model, names: Iterable[str], masks: MaskCache) -> Model:
    """The model with zeros where the masks of these layers are False. Nothing is read or copied yet."""
    model = as_floats(model)  # whether anything is stored as codes is for the new recipe to say
    pruned = {name: replace(model.layers[name], fetch=_Masked(model.layers[name], masks)) for name in names}
    return replace(model, layers={**model.layers, **pruned}, reopen=None)
