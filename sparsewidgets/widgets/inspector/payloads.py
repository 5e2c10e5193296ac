"""Core values as the browser takes them. js/inspector/types.ts describes the same shapes."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...analysis.activations import module_of
from ...analysis.closeups import Span
from ...analysis.profiles import LOWEST_OCTAVE, OUTLIER_SIGMAS, OUTLINE_BINS, Outline, Profile, merged
from ...analysis.summary import note_on
from ...model.tree import parent_of, parts_of
from ...numerics.formats import FORMATS, dtype_name
from .scene import Scene, Subject

Payload = dict[str, Any]


@dataclass(frozen=True)
class Look:
    """How the large histogram is counted."""

    bins: int
    log: bool
    limits: str | None
    span: Span | None = None


def model(scene: Scene) -> Payload:
    info, config = scene.summary, scene.summary.config
    counts = {key: f"{config[key]} {key.replace('_', ' ')}" for key in config if key.endswith("features")}
    words = counts | ({"combiner": f"{config['combiner']} combiner"} if "combiner" in config else {})
    return {
        "name": info.name,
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


def tree(scene: Scene) -> Payload:
    """Rows, parents first. Outlines and octaves are bytes, a fixed number for each row or subject."""
    rows: list[Payload] = []
    outlines: list[Outline | None] = []
    octaves: list[NDArray[Any]] = []
    places = {"": -1}

    def add(subject: Subject, label: str, parent: int, *, alias: str | None = None) -> None:
        row = {"kind": "output" if subject.output else "parameter", "name": alias or subject.name, "label": label}
        size = 0 if alias or subject.output else math.prod(subject.shape)
        row |= {"type": f"tied to {subject.name}" if alias else _shape(subject.shape).replace(" ", "")}
        extra: Payload = {"parent": parent, "size": size} | ({"tiedTo": subject.name} if alias else {})
        found = None if alias else subject.profile
        if found:
            largest = max(-found.statistics.min, found.statistics.max)
            extra |= {"largest": _finite(abs(largest)), "flags": flags(subject, found), "octaves": len(octaves)}
            octaves.append(found.octaves)
        rows.append(row | extra)
        outlines.append(found.outline if found else None)

    for part in parts_of(scene.model).values():
        if part.name:
            places[part.name] = len(rows)
            names = {"kind": "module", "name": part.name, "label": part.name.rpartition(".")[2], "type": part.type}
            rows.append({**names, "parent": places[parent_of(part.name)], "size": part.parameters})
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


def _merge_upwards(rows: list[Payload], outlines: list[Outline | None]) -> None:
    """A module shows its parameters together, or its output if it has none."""
    below: dict[tuple[int, bool], list[Outline]] = defaultdict(list)
    for index, row in reversed(list(enumerate(rows))):
        if row["kind"] == "module":
            outlines[index] = merged(below[index, True] or below[index, False][:1])
        if outline := outlines[index]:
            below[row["parent"], row["size"] > 0].append(outline)


def _shades(counts: list[NDArray[Any]], power: float) -> bytes:
    """Each row scaled to its highest. Only an empty bin is 0."""
    table = np.array(counts, float, ndmin=2)
    highest = table.max(1, keepdims=True, initial=1e-9)
    return bytes(np.ceil(255 * (table.clip(0) / highest) ** power).astype(np.uint8).tobytes())


def flags(subject: Subject, found: Profile) -> dict[str, str]:
    figures, units = found.statistics, "units" if subject.output else "channels"
    bad = [f"{count:,} {what}" for count, what in ((figures.nans, "NaN"), (figures.infs, "infinite")) if count]
    beyond = f"{found.outliers:,} outlier{'s' * (found.outliers != 1)} beyond {OUTLIER_SIGMAS}σ"
    texts = {
        "nonfinite": ", ".join(bad),
        "dead": f"{found.dead:,} of {found.units:,} {units} dead" if found.dead else "",
        "outliers": beyond if found.outliers else "",
    }
    return {kind: text for kind, text in texts.items() if text}


def closeup(scene: Scene, subject: Subject, look: Look) -> Payload:
    note = "" if subject.output else note_on(scene.model.layers[subject.name])
    about = [subject.type, _shape(subject.shape), dtype_name(subject.dtype), note]
    head = {"name": subject.name, "output": subject.output, "about": list(filter(None, about))}
    if (found := subject.profile) is None:
        return head | {"counts": None}
    values = scene.values(subject, found)
    whole = values.whole(look.log)
    usual = whole if look.log else values.bulk()
    if look.log and (shown := next((each for each in FORMATS.values() if each.label == look.limits), None)):
        low, high = math.floor(math.log10(shown.smallest / 2)), math.ceil(math.log10(shown.largest) + 0.3)
        usual = whole = min(whole[0], low), max(whole[1], high)
    bins = values.closeup(look.span or usual, look.bins, look.log)
    counts = {
        **vars(bins),
        "positive": bins.positive.tolist(),
        "negative": bins.negative.tolist(),
        "log": look.log,
        "whole": whole,
        "usual": usual,
        "size": found.size,
        "figures": {name: _finite(value) for name, value in vars(found.statistics).items()},
        "flags": flags(subject, found),
        "outside": values.outside_formats,
    }
    return head | {"counts": counts}


def _shape(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape)) or "scalar"


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
