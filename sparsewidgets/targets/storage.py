"""What a pruned model takes up in each format, indexes and scales included. Zeros alone save nothing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from ..checkpoints.coded_layers import coded_bytes
from ..checkpoints.transformers_adapter.compressed_tensors import not_held
from ..model.layer import Layer
from ..model.lazy_tensors import without_reading
from ..model.model import Model
from ..model.quantised import Quantised, as_floats, quantised_layers
from ..narrowing.groups import Shrinking
from ..numerics.arrays import Floats, Ints
from ..pruning.ranking import Ranking
from ..pruning.structure import Structure
from ..quantisation.rounding import Rounding
from .export_layout import compact_header_size, export_size, needed_extras

INDEX_BYTES = 4


@dataclass(frozen=True)
class Format:
    """A layer takes `whole` bytes until it has lost `least` weights. Then it takes `fixed + per_kept × kept`."""

    rest: int  # everything but the selected layers
    whole: Ints
    least: Ints
    fixed: Ints
    per_kept: Floats
    coded: set[str] = field(default_factory=set)  # the layers that it holds as codes if their inputs fill the groups


class Storage:
    def __init__(
        self,
        model: Model,
        layers: Sequence[Layer],
        pattern: str,
        structure: Structure | None,
        rounding: Rounding | None,
    ) -> None:
        rounding = rounding and rounding.in_compact  # the ordinary file has floats for the rest
        self._structure, self.precision = structure, rounding.precision if rounding else None
        model = as_floats(model)
        # A narrowed model is made anew from its module, without the tensors that nothing uses.
        model = replace(model, extras=needed_extras(model), narrowed=model.narrowed or {}) if structure else model
        self._model = model = rounding.rounded(model) if rounding else model
        layers, coded = [model.layers[layer.name] for layer in layers], quantised_layers(model)
        stored = {**without_reading(model.buffers), **model.layers}
        self.item_bytes = (
            {each.name: stored[each.name].dtype.itemsize for each in structure.tensors} if structure else {}
        )
        self.sizes = np.array([layer.size for layer in layers])
        whole = np.array([_bytes(layer, coded) for layer in layers])
        per_kept = np.array(
            [coded[each.name].precision.bits / 8 if each.name in coded else each.dtype.itemsize for each in layers]
        )
        scales = np.array(
            [each.size // coded[each.name].group * each.dtype.itemsize if each.name in coded else 0 for each in layers]
        )
        extras = sum(tensor.nbytes for tensor in without_reading(needed_extras(model)).values())
        rest = sum(_bytes(layer, coded) for layer in model.layers.values()) - int(whole.sum()) + extras
        bits, never = np.array([math.ceil(layer.size / 8) for layer in layers]), self.sizes + 1
        dense = Format(rest, whole, never, scales, per_kept)
        codable = rounding.layers if rounding and rounding.precision.is_scaled else {}
        held = set(codable) - {layer.name for layer in not_held(model, codable.values(), self.precision)}
        # With its header, the size of an export in a precision is that of its file, and so is any compact one's.
        self.formats = {
            "dense": replace(dense, rest=export_size(model) - int(whole.sum()), coded=held) if rounding else dense
        }
        if structure:
            if codable:
                self.formats["bitmask"] = replace(dense, rest=rest + compact_header_size(model, []), coded=set(codable))
            return
        at_once, row_starts = (
            np.ones_like(never),
            np.array([(each.layout.outputs + 1) * INDEX_BYTES for each in layers]),
        )
        self.formats["bitmask"] = Format(
            rest + compact_header_size(model, layers), whole, at_once, scales + bits, per_kept
        )
        self.formats["CSR"] = Format(rest, whole, at_once, scales + row_starts, per_kept + INDEX_BYTES)
        if pattern == "2:4":
            # Half the values, and two bits of position for each.
            values = np.ceil(self.sizes // 2 * per_kept).astype(np.int64)
            self.formats["2:4"] = Format(rest, whole, self.sizes // 2, scales + values + bits, 0 * per_kept)

    def bytes(self, counts: Ints) -> dict[str, int]:
        sizes = {}
        for name, each in self.formats.items():
            sparse = each.fixed + np.ceil(each.per_kept * (self.sizes - counts)).astype(np.int64)
            sizes[name] = each.rest + int(np.where(counts >= each.least, sparse, each.whole).sum())
            if self._structure:
                removed = self._structure.units(counts)
                for tensor in self._structure.tensors:
                    sizes[name] -= self._left(tensor, [0] * len(removed), each) - self._left(tensor, removed, each)
        return sizes

    def file_bytes(self, counts: Ints) -> tuple[int, int]:
        """Of the ordinary export and of the compact one, each with its header."""
        sizes = self.bytes(counts)
        ordinary = sizes["dense"] + self._beyond_dense
        return ordinary, sizes.get("bitmask", ordinary)

    @cached_property
    def _beyond_dense(self) -> int:
        return export_size(self._model) - self.bytes(0 * self.sizes)["dense"]

    def _left(self, tensor: Shrinking, removed: Sequence[int], format: Format) -> int:
        size, columns, item_bytes = tensor.left(removed), tensor.columns_left(removed), self.item_bytes[tensor.name]
        if self.precision and tensor.name in format.coded and size:
            return coded_bytes(self.precision, size // columns, columns, item_bytes)
        return size * item_bytes


_known: WeakKeyDictionary[Ranking, dict[str | None, Storage]] = WeakKeyDictionary()


def storage_of(ranking: Ranking, precision: str | None) -> Storage:
    """It is kept for as long as the ranking is."""
    known = _known.setdefault(ranking, {})
    if precision not in known:
        rounding = ranking.rounding(precision)
        known[precision] = Storage(ranking.model, ranking.layers, ranking.pattern.name, ranking.structure, rounding)
    return known[precision]


def _bytes(layer: Layer, coded: Mapping[str, Quantised]) -> int:
    if layer.name not in coded:
        return layer.size * layer.dtype.itemsize
    return coded_bytes(coded[layer.name].precision, layer.layout.outputs, layer.layout.columns, layer.dtype.itemsize)
