"""What a recipe's precision does to one model: which layers get a grid, and why the others stay as they are."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ..model.layer import Layer
from ..model.model import Model
from ..model.quantised import Codes
from ..narrowing.removal import Removal
from ..numerics.formats import dtype_name
from ..numerics.precisions import PRECISIONS
from .casting import cast_model, layers_kept_wide
from .grids import Grid, quantised_model

KEPT_WIDE = "transformers keeps it in float32"
A_HEAD = "vLLM reads a pooler or a classifier only as floats"
ONLY_COMPACT = "only the compact file can hold it as codes"
#: Reasons that are no surprise, or that the export's own warning gives.
EXPECTED = (KEPT_WIDE, A_HEAD, ONLY_COMPACT)


class Rounding:
    def __init__(
        self, model: Model, precision: str, selected: Sequence[Layer], largest_group: float = math.inf
    ) -> None:
        usual = PRECISIONS[precision]
        self.model = model
        self.precision = replace(usual, groups=tuple(each for each in usual.groups if each <= largest_group))
        format = None if self.precision.is_scaled else self.precision.format
        self._wide = layers_kept_wide(model, format.dtype) if format else set()
        self._unfit = {layer.name: why for layer in selected if (why := self._why_unfit(layer))}
        #: The layers that get a grid if their inputs fill its groups.
        self.layers = {layer.name: layer for layer in selected if layer.name not in self._unfit}
        #: "ordinary" or "compact", where those two files have different layers rounded.
        self.file: str | None = None
        #: The rounding of the compact file.
        self.in_compact = self

    def grids(self, removal: Removal) -> tuple[dict[str, Grid], dict[str, str]]:
        """The grids of the layers as a removal leaves them, and why each other selected layer stays as it is."""
        grids, reasons = {}, dict.fromkeys(self._wide, KEPT_WIDE) | self._unfit
        for name, layer in self.layers.items():
            if removal.is_gone(name):
                continue
            columns = layer.layout.columns
            if name in removal:
                columns = int(layer.layout.matrix(removal.mask(layer)).any(0).sum())
            if group := self.precision.group_for(columns):
                grids[name] = Grid(layer, self.precision, group)
            else:
                reasons[name] = f"its inputs ({columns:,}) do not fill groups of {self.precision.groups[-1]}"
        return grids, reasons

    def grids_in(self, model: Model, removal: Removal) -> dict[str, Grid]:
        """The grids of a model that has been through the removal, by its own names."""
        found = {removal.new_name(name, self.model): grid for name, grid in self.grids(removal)[0].items()}
        return {name: replace(grid, layer=model.layers[name]) for name, grid in found.items()}

    def rounded(
        self, model: Model, removal: Removal | None = None, known: Mapping[str, Callable[[], Codes]] | None = None
    ) -> Model:
        """`model` has been through the removal. `known` has the codes that a repair chose."""
        if self.precision.format and not self.precision.is_scaled:
            return cast_model(model, self.precision.format)
        return quantised_model(model, self.grids_in(model, removal or Removal({})), known or {})

    def _why_unfit(self, layer: Layer) -> str | None:
        if layer.name in self._wide:
            return KEPT_WIDE
        if len(layer.shape) < 2:
            return "one-dimensional, so it has no outputs to scale" if self.precision.is_scaled else None
        if layer.length_key:
            return "it is stored as directions and lengths, under weight norm"
        return f"it is {dtype_name(layer.dtype)} already" if layer.dtype.itemsize == 1 else None
