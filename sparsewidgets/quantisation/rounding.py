"""What a recipe's precision does to one model: which layers get a grid, and why the others stay as they are."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ..checkpoints.transformers_adapter import compressed_tensors
from ..checkpoints.transformers_adapter.saving import is_hugging_face
from ..model.layer import Layer
from ..model.model import Model
from ..model.quantised import Codes
from ..narrowing.removal import Removal
from ..numerics.formats import dtype_name
from ..numerics.precisions import PRECISIONS, BlockPrecision
from .casting import cast_model, layers_kept_wide
from .grids import Grid, quantised_model

KEPT_WIDE = "transformers keeps it in float32"
A_HEAD = "vLLM reads a pooler or a classifier only as floats"
ONLY_COMPACT = "only the compact file can hold it as codes"
#: Reasons that are no surprise, or that the export's own warning gives.
EXPECTED = (KEPT_WIDE, A_HEAD, ONLY_COMPACT)


class Rounding:
    """A model of transformers gets only such grids as its ordinary export holds, and as vLLM can load."""

    def __init__(
        self, model: Model, precision: str, selected: Sequence[Layer], largest_group: float = math.inf
    ) -> None:
        self.model, self.precision = model, PRECISIONS[precision]
        format = None if self.precision.is_scaled else self.precision.format
        self._wide = layers_kept_wide(model, format.dtype) if format else set()
        self._unfit = {layer.name: why for layer in selected if (why := self._why_unfit(layer))}
        #: The layers that get a grid if their inputs fill its groups.
        self.layers = {layer.name: layer for layer in selected if layer.name not in self._unfit}
        #: "ordinary" or "compact", where those two files have different layers rounded.
        self.file: str | None = None
        #: The rounding of the compact file.
        self.in_compact = self
        if self.precision.is_scaled and is_hugging_face(model) and not isinstance(self.precision, BlockPrecision):
            self._suit_compressed_tensors(largest_group)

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

    def _suit_compressed_tensors(self, largest_group: float) -> None:
        model = self.model
        if compressed_tensors.is_unreadable(model):  # so only the compact file is left
            return
        self._leave_out(dict.fromkeys(compressed_tensors.heads(model, self.layers), A_HEAD))
        if self.precision.groups:
            usual, smallest = compressed_tensors.GROUPS
            is_filled = all(each.layout.columns % usual != smallest for each in self.layers.values())
            self.precision = replace(
                self.precision, groups=(usual if is_filled and largest_group >= usual else smallest,)
            )
        split = compressed_tensors.split_sets(model, self.layers)
        self._leave_out({name: f"vLLM joins it with {other!r}, which is not rounded" for name, other in split.items()})
        if floats := compressed_tensors.not_held(model, self.layers.values(), self.precision):
            self.in_compact = compact = copy.copy(self)
            compact.in_compact, compact.file, self.file = compact, "compact", "ordinary"
            self._leave_out({layer.name: ONLY_COMPACT for layer in floats})

    def _leave_out(self, reasons: dict[str, str]) -> None:
        self._unfit = self._unfit | reasons
        self.layers = {name: layer for name, layer in self.layers.items() if name not in reasons}

    def _why_unfit(self, layer: Layer) -> str | None:
        if layer.name in self._wide:
            return KEPT_WIDE
        if len(layer.shape) < 2:
            return "one-dimensional, so it has no outputs to scale" if self.precision.is_scaled else None
        if layer.length_key:
            return "it is stored as directions and lengths, under weight norm"
        return f"it is {dtype_name(layer.dtype)} already" if layer.dtype.itemsize == 1 else None
