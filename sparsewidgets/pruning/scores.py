"""Scores: which weights matter. A new one is a function of one layer, and an entry in SCORES."""

import hashlib
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from ..analysis.calibration import Calibration
from ..model.biases import layers_with_own_bias
from ..model.layer import Layer, Whole
from ..model.layout import Layout
from ..model.parts import ALL_COLUMNS, part_of
from ..numerics import arrays
from ..numerics.arrays import Array, Ints
from ..numerics.keys import KeyCounts, common_dtype, infinity_key, to_keys
from ..recovery.saliency import unique_spreads

_HASH_PIECE = 2**17  # stays in a CPU's cache through all the rounds


class Formula(Protocol):
    def __call__(self, rows: slice, weights: Array) -> Array:
        """Score some stored rows of a layer, given their float32 weights. The signs of the scores are ignored."""

    def part(self, outputs: Ints, columns: slice) -> "Formula":
        """The formula for `part_of` the layer."""


@dataclass(frozen=True)
class Scores:
    """One layer's scores, a few rows at a time. Without a formula they are the weights' own magnitudes."""

    layer: Layer
    dtype: torch.dtype
    method: Hashable  # equal for scores of one layer that are made alike
    formula: Formula | None = None
    counted: KeyCounts | None = None  # its keys, if they have been counted

    def part(self, outputs: Ints, columns: slice = ALL_COLUMNS) -> "Scores":
        formula = self.formula and self.formula.part(outputs, columns)
        return Scores(part_of(self.layer, outputs, columns), self.dtype, self.method, formula)

    def keys(self, rows: slice = slice(0, None)) -> Array:
        """The keys, flat and in storage order. Under any formula, zeros go first, and infinities and NaN last."""
        stored = self.layer.read(rows)
        if self.formula is None:
            return to_keys(stored.to(self.dtype))
        weights = arrays.singles(torch.atleast_1d(stored))
        with np.errstate(all="ignore"):
            keys = to_keys(arrays.as_tensor(self.formula(rows, weights)))
        own, infinity = to_keys(arrays.as_tensor(weights)), infinity_key(self.dtype)
        if keys.min() == 0 or keys.max() >= infinity:
            keys = keys.clip(1, infinity - 1)
        if own.min() == 0 or own.max() >= infinity:
            keys += (own - keys) * ((own == 0) | (own >= infinity))
        return keys


def random(layer: Layer, calibration: Calibration, seed: int) -> Formula:
    """A hash of the seed, the layer's name and the position in its matrix. Saved recipes rely on it staying so."""
    digest = hashlib.blake2b(f"{seed}:{layer.name}".encode(errors="replace"), digest_size=8).digest()
    return _Hash(np.frombuffer(digest, "<i4").tolist(), layer.layout)


@dataclass(frozen=True, eq=False)
class _Hash:
    salts: Sequence[int]
    layout: Layout
    firsts: Ints | None = None  # for a part of a layer: the position in the whole of each output's first weight

    def __call__(self, rows: slice, weights: Array) -> Array:
        positions = arrays.beside(self._down(rows), weights)[:, None] + arrays.beside(self._along, weights)
        positions ^= self.salts[0]
        flat = positions.reshape(-1)
        step = _HASH_PIECE if isinstance(flat, np.ndarray) else len(flat)
        for start in range(0, len(flat), step):
            piece = flat[start : start + step]
            _mix(piece)
            piece ^= self.salts[1]
            _mix(piece)
        positions &= 2**31 - 1
        scores = arrays.singles(arrays.as_tensor(positions))
        scores *= 2.0**-31
        return scores

    def part(self, outputs: Ints, columns: slice) -> Formula:
        left, right, _ = columns.indices(self.layout.columns)
        firsts = outputs * self.layout.columns if self.firsts is None else self.firsts[outputs]
        return _Hash(self.salts, Layout((len(outputs), right - left)), firsts + left)

    def _down(self, rows: slice) -> NDArray[np.int32]:
        if self.firsts is not None:
            return self.firsts[rows].astype(np.int32)
        count, *others = self.layout.shape or (1,)
        return self.layout.matrix_positions(np.arange(*rows.indices(count)) * math.prod(others)).astype(np.int32)

    @property
    def _along(self) -> NDArray[np.int32]:
        return self.layout.matrix_positions(np.arange(math.prod(self.layout.shape[1:]))).astype(np.int32)


def _mix(x: Array) -> None:
    """MurmurHash3's 32-bit finaliser, on signed integers because torch has few operations for unsigned ones."""
    for shift, factor in ((16, 0x85EBCA6B - 2**32), (13, 0xC2B2AE35 - 2**32), (16, None)):
        high = x >> shift
        high &= 2 ** (32 - shift) - 1
        x ^= high
        if factor:
            x *= factor


def gradient(layer: Layer, calibration: Calibration, seed: int) -> Formula:
    return _times(calibration.gradients().get(layer.name), layer, otherwise=0.0)


def wanda(layer: Layer, calibration: Calibration, seed: int) -> Formula:
    return _times(calibration.input_norms().get(layer.name), layer, otherwise=1.0)


def _spreads(calibration: Calibration) -> Mapping[str, torch.Tensor]:
    def measure() -> Mapping[str, torch.Tensor]:
        model = calibration.model
        return calibration.with_more_data(partial(unique_spreads, model, layers_with_own_bias(model)))

    return calibration.once("unique spreads", measure)


def obs(layer: Layer, calibration: Calibration, seed: int) -> Formula:
    return _times(_spreads(calibration).get(layer.name), layer, otherwise=1.0)


def _times(factors: torch.Tensor | None, layer: Layer, *, otherwise: float) -> Formula:
    if factors is None:
        factors = torch.full((), otherwise, device=layer.work_device)
    elif layer.layout.stacked:
        # An expert that no token reached goes by magnitude, on the scale of the others.
        reached = factors.flatten(1).any(1).view(-1, 1, 1)
        factors = factors.where(reached, factors.abs().mean() / reached.float().mean().clamp(min=1e-9))
    spread = factors.float().expand(layer.shape)
    return _Times(replace(layer, dtype=torch.float32, fetch=Whole(spread.detach), files=None, computed=False))


@dataclass(frozen=True)
class _Times:
    factors: Layer

    def __call__(self, rows: slice, weights: Array) -> Array:
        return weights * arrays.native(self.factors.read(rows))

    def part(self, outputs: Ints, columns: slice) -> Formula:
        return _Times(part_of(self.factors, outputs, columns))


@dataclass(frozen=True)
class Score:
    formula: Callable[[Layer, Calibration, int], Formula] | None
    # For a score that needs data: what it measures there, by layer, and what becomes of a layer that it misses.
    measure: Callable[[Calibration], Any] | None = None
    if_missed: str = ""

    def of(self, layers: Sequence[Layer], calibration: Calibration, seed: int) -> list[Scores]:
        if self.formula is None:
            dtype = common_dtype(layer.dtype for layer in layers)
            return [Scores(layer, dtype, None) for layer in layers]
        if self.measure:  # what was measured is here, and may be as large as the weights, so no worker gets it
            layers = [replace(layer, files=None) for layer in layers]
        return [Scores(layer, torch.float32, (self, seed), self.formula(layer, calibration, seed)) for layer in layers]


_NO_INPUTS = "There are no inputs to measure, so magnitude stands in, in"
SCORES = {
    "magnitude": Score(None),
    "random": Score(random),
    "gradient": Score(gradient, Calibration.gradients, "There is no gradient, so all scores are equal, in"),
    "wanda": Score(wanda, Calibration.input_norms, _NO_INPUTS),
    "obs": Score(obs, _spreads, _NO_INPUTS),
}
