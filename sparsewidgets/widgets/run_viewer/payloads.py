"""The chosen series, for the browser.

A long run that is followed must not be sent again every second. So the bulk stands in a base, which seldom changes,
and each card says how many rows of the base it takes and carries only the rest.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...runs import loss_scales
from ...runs.decoding import Buckets
from ...runs.event_file import Kind
from ...runs.folder import LogFolder, Series
from . import protocol
from .catalogue import Catalogue

EDGES = 97  # of each histogram
MAX_TEXT = 100_000
_MAX_BYTES_BESIDE_BASE = 250_000
_ROW_BYTES = {"scalars": 8, "histograms": 8 * EDGES, "text": 1000}

Name = tuple[str, Kind, str]


def in_step_order(series: Series) -> Series:
    if (np.diff(series.steps) >= 0).all():
        return series
    order = np.argsort(series.steps, kind="stable")
    return Series(series.steps[order], series.times[order], series.values[order])


class Cards:
    def __init__(self) -> None:
        self._base: list[protocol.Rows] = []
        self._sent: dict[Name, tuple[int, Series]] = {}

    def outputs(
        self, folder: LogFolder, catalogue: Catalogue, runs: Sequence[str], tags: Sequence[str]
    ) -> protocol.Outputs:
        keys = sorted((key for key in catalogue.keys(runs) if key[1] in tags), key=lambda key: tags.index(key[1]))
        names = [(run, *key) for key in keys for run in runs if key in catalogue.counts.get(run, ())]
        chosen = {name: series for name in names if len((series := in_step_order(folder.series(*name))).steps)}
        taken = {name: self._rows_in_base(name, series) for name, series in chosen.items()}
        beside = sum((len(series.steps) - taken[name]) * _ROW_BYTES[name[1]] for name, series in chosen.items())
        if beside > _MAX_BYTES_BESIDE_BASE:
            self._base = [_rows(name[1], series, 0) for name, series in chosen.items()]
            self._sent = {name: (place, series) for place, (name, series) in enumerate(chosen.items())}
            taken = {name: len(series.steps) for name, series in chosen.items()}

        def series_of(name: Name) -> protocol.Series:
            base = protocol.PlaceInBase(place=self._sent[name][0], rows=taken[name]) if taken[name] else None
            jumps = name[1] == "scalars" and loss_scales.moves_like_one(name[2], chosen[name].values)
            return {"run": name[0], "jumps": jumps, "base": base, "rest": _rows(name[1], chosen[name], taken[name])}

        cards: list[protocol.Card] = [
            {
                "kind": kind,
                "tag": tag,
                "lossScale": kind == "scalars" and bool(loss_scales.best_tag([tag])),
                "series": [series_of(name) for name in group],
            }
            for (kind, tag), group in itertools.groupby(chosen, lambda name: (name[1], name[2]))
        ]
        return {"_base": self._base, "_cards": cards}

    def _rows_in_base(self, name: Name, series: Series) -> int:
        """The base serves all its rows or none, since a restart or a replaced file changes rows that were sent."""
        if name not in self._sent:
            return 0
        sent = self._sent[name][1]
        rows = len(sent.steps)
        same = np.array_equal(series.steps[:rows], sent.steps) and series.times[:rows].tobytes() == sent.times.tobytes()
        if name[1] == "scalars":
            same = same and series.values[:rows].tobytes() == sent.values.tobytes()
        return rows if same else 0


def _rows(kind: Kind, series: Series, start: int) -> protocol.Rows:
    steps, values = _numbers(series.steps[start:]), series.values[start:]
    if kind == "scalars":
        return {"steps": steps, "values": _numbers(values)}
    if kind == "text":
        cut = f"\n… cut at {MAX_TEXT:,} characters. sw.read_runs has all of it."
        return {"steps": steps, "texts": [text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + cut for text in values]}
    with np.errstate(all="ignore"):
        rows = [_histogram(buckets) for buckets in values]
        shapes = np.array([shape for _, shape in rows], np.float32)
    return {"steps": steps, "values": _numbers(np.array([figures for figures, _ in rows])), "shapes": _numbers(shapes)}


def _numbers(values: NDArray[Any]) -> protocol.Numbers:
    """Values go as float32 where that loses nothing."""
    with np.errstate(over="ignore"):
        narrow = values.astype("<f4")
    exact = np.array_equal(narrow, values, equal_nan=True)
    return {"wide": not exact, "data": (narrow if exact else values.astype("<f8")).tobytes()}


def _histogram(logged: Buckets) -> tuple[list[float], NDArray[Any]]:
    """Count, min, max, mean, std and the range of the bulk; then some edges, and the share of values below each."""
    if not logged.counts.sum() > 0:
        return [logged.total, *[math.nan] * 6], np.full(2 * EDGES, math.nan)
    edges, below = logged.edges, np.concatenate([[0], np.cumsum(logged.counts)]) / logged.counts.sum()
    last = len(edges) - 1
    low, high = edges[max(0, below.searchsorted(0.001) - 1)], edges[min(last, below.searchsorted(0.999))]
    picks = np.arange(len(edges))
    if len(edges) > EDGES:
        # Neighbouring bins are joined, but a heavy one, such as a pruned layer's zeros, keeps both of its edges.
        heavy, even = below.searchsorted(np.linspace(0, 1, 16)), edges.searchsorted(np.linspace(low, high, EDGES - 34))
        picks = np.unique(np.concatenate([[0, last], heavy - 1, heavy, even]).clip(0, last))
    picks = np.pad(picks, (0, EDGES - len(picks)), mode="edge")
    mean = np.float64(logged.sum) / logged.total
    spread = np.sqrt(np.maximum(np.float64(logged.sum_squares) / logged.total - mean * mean, 0))
    return [logged.total, logged.min, logged.max, mean, spread, low, high], np.concatenate([edges[picks], below[picks]])
