"""Core values as the browser takes them."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import checks
from ...analysis.activations import module_of
from ...analysis.closeups import Span
from ...analysis.profiles import LOWEST_OCTAVE, OUTLINE_BINS, Outline, Profile, merged
from ...analysis.summary import note_on, parent_of, parts_of
from ...errors import counted
from ...numerics.formats import FORMATS, dtype_name
from ..common.messages import finite
from . import protocol
from .scene import Scene, Subject

_MAX_NUMBERS = 12  # of dead units, in a flag


@dataclass(frozen=True)
class Controls:
    """What the large histogram shows, and how it is counted. Each field is named after its trait."""

    layer: str | None
    activation: str | None = None
    bins: int = 64
    log_values: bool = False
    limits: str | None = "fp16"
    _zoom: protocol.Zoom | None = None

    def span(self, subject: Subject) -> Span | None:
        """A zoom belongs to the subject and axis that it was made on."""
        zoom = self._zoom
        if not zoom or (zoom["name"], zoom["log"]) != (subject.name, self.log_values):
            return None
        low, high = sorted(checks.number("zoom", end) for end in zoom["span"])
        return (low, high) if low < high else None


def model(scene: Scene, loads: int = 0) -> protocol.ModelFacts:
    is_read = scene.is_read  # asked first, since the reading may end while the summary is made
    info = scene.summary_so_far()
    config = info.config
    counts = {key: f"{config[key]} {key.replace('_', ' ')}" for key in config if key.endswith("features")}
    words = counts | ({"combiner": f"{config['combiner']} combiner"} if "combiner" in config else {})
    return {
        "name": info.name,
        "loads": loads,
        "isRead": is_read,
        "facts": [words.get(key, value) for key, value in config.items() if key != "architecture"],
        "notes": [f"Layer types come from {info.structure}.", *info.notes],
        "parameters": info.total_parameters,
        "frozen": info.frozen_parameters,
        "nonzero": info.nonzero_parameters,
        "buffers": info.buffer_values,
        "bytes": info.bytes_by_dtype,
        "tensors": len(scene.weights),
        "layers": list(info.layer_counts.items()),
        "macs": info.macs,
        "formats": [
            {"name": each.label, "smallest": each.smallest, "normal": each.normal, "largest": each.largest}
            for each in FORMATS.values()
        ],
    }


def tree(scene: Scene) -> protocol.Tree:
    """Rows, parents first. Outlines and octaves are bytes, a fixed number for each row or subject."""
    rows: list[protocol.Row] = []
    outlines: list[Outline | None] = []
    octaves: list[NDArray[Any]] = []
    places = {"": -1}
    outputs_seen: set[object] = set()

    def add(subject: Subject, label: str, parent: int, *, alias: str | None = None) -> None:
        row: protocol.Row = {
            "kind": "output" if subject.output else "parameter",
            "name": alias or subject.name,
            "label": label,
            "type": f"tied to {subject.name}" if alias else _shape(subject.shape).replace(" ", ""),
            "parent": parent,
            "size": 0 if alias or subject.output else math.prod(subject.shape),
        }
        found = None if alias else subject.profile
        if alias:
            row["tiedTo"] = subject.name
        if found:
            largest = max(-found.statistics.min, found.statistics.max)
            row.update({"largest": finite(abs(largest)), "flags": flags(subject, found), "octaves": len(octaves)})
            if subject.output:
                # Dropout and containers hand on the same values. They are flagged once, where they first appear.
                figures = found.size, repr(found.statistics), found.octaves.tobytes()
                if figures in outputs_seen:
                    row["flags"] = {}
                outputs_seen.add(figures)
            octaves.append(found.octaves)
        rows.append(row)
        outlines.append(found.outline if found else None)

    for part in parts_of(scene.model).values():
        if part.name:
            places[part.name] = len(rows)
            label, parent = part.name.rpartition(".")[2], places[parent_of(part.name)]
            name, size = part.name, part.parameters
            rows.append(protocol.Row(kind="module", name=name, label=label, type=part.type, parent=parent, size=size))
            outlines.append(None)
        for name, layer in part.own:
            alias = None if name == layer.name else name
            add(scene.weights[layer.name], name.rpartition(".")[2], places[part.name], alias=alias)
    for name, subject in scene.outputs.items():
        add(subject, "output" + name.removeprefix(module_of(name)), places.get(module_of(name), -1))
    _merge_upwards(rows, outlines)
    for row, outline in zip(rows, outlines, strict=True):
        if outline:  # the first bin that is not negative
            row["zeroAt"] = int((outline.edges[:-1] / 2 + outline.edges[1:] / 2).searchsorted(0))
    return {
        "rows": rows,
        "outlines": _shades([outline.counts if outline else np.zeros(OUTLINE_BINS) for outline in outlines], 1),
        "outlineBins": OUTLINE_BINS,
        "octaves": _shades(octaves, 0.5),
        "octaveBins": len(octaves[0]) if octaves else 0,
        "lowestOctave": LOWEST_OCTAVE,
    }


def _merge_upwards(rows: list[protocol.Row], outlines: list[Outline | None]) -> None:
    """A module shows its parameters together, or its output if it has none."""
    below: dict[tuple[int, bool], list[Outline]] = defaultdict(list)
    for index, row in reversed(list(enumerate(rows))):
        if row["kind"] == "module":
            outlines[index] = merged(below[index, True] or below[index, False][:1])
        if outline := outlines[index]:
            below[row["parent"], row["size"] > 0].append(outline)


def _shades(counts: list[NDArray[Any]], power: float) -> bytes:
    """Scale each row to its highest bin, as bytes. Only an empty bin is 0."""
    table = np.array(counts, float, ndmin=2)
    highest = table.max(1, keepdims=True, initial=1e-9)
    return bytes(np.ceil(255 * (table.clip(0) / highest) ** power).astype(np.uint8).tobytes())


def flags(subject: Subject, found: Profile) -> dict[str, str]:
    figures = found.statistics
    bad = [f"{count:,} {what}" for count, what in ((figures.nans, "NaN"), (figures.infs, "infinite")) if count]
    beyond = f"{counted(found.outliers, 'outlier')} beyond {found.outlier_sigmas}σ"
    texts = {
        "nonfinite": ", ".join(bad),
        "dead": _dead(found, "channels" if subject.has_channels else "units") if found.dead else "",
        "outliers": beyond if found.outliers else "",
    }
    return {kind: text for kind, text in texts.items() if text}


def _dead(found: Profile, noun: str) -> str:
    count, tally = len(found.dead), f"{len(found.dead):,} of {found.units:,} {noun} dead"
    if count == found.units:
        return tally
    numbers = ", ".join(map(str, found.dead[:_MAX_NUMBERS])) + (", …" if count > _MAX_NUMBERS else "")
    return f"{tally}: {'number' if count == 1 else 'numbers'} {numbers}"


def closeup(scene: Scene, controls: Controls) -> protocol.Closeup | None:
    activation = None if controls.activation is None else scene.outputs.get(controls.activation)
    subject = activation or scene.weight(controls.layer or "")
    if subject is None:
        return None
    note = "" if subject.output else note_on(scene.model.layers[subject.name])
    padding = "without padding" if subject.padded else ""
    about = [padding, subject.type, _shape(subject.shape), dtype_name(subject.dtype), note]
    counts = _counts(scene, subject, subject.profile, controls) if subject.profile else None
    return {"name": subject.name, "output": subject.output, "about": list(filter(None, about)), "counts": counts}


def _counts(scene: Scene, subject: Subject, found: Profile, controls: Controls) -> protocol.Counts:
    log = controls.log_values
    values = scene.values(subject, found)
    whole = values.whole(log)
    usual = whole if log else values.bulk
    if log and (shown := next((each for each in FORMATS.values() if each.label == controls.limits), None)):
        low, high = math.floor(math.log10(shown.smallest / 2)), math.ceil(math.log10(shown.largest) + 0.3)
        usual = whole = min(whole[0], low), max(whole[1], high)
    bins = values.closeup(controls.span(subject) or usual, controls.bins, log)
    return {
        "span": bins.span,
        "below": bins.below,
        "above": bins.above,
        "positive": bins.positive.tolist(),
        "negative": bins.negative.tolist(),
        "log": log,
        "whole": whole,
        "usual": usual,
        "size": found.size,
        "figures": {name: finite(value) for name, value in vars(found.statistics).items()},
        "flags": flags(subject, found),
        "outside": values.outside_formats,
    }


def _shape(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape)) or "scalar"
