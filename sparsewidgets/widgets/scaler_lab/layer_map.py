"""A survey of a model's layers, as a table for each stop of the scale slider, so that a drag needs no kernel."""

import math

import numpy as np

from ... import checks
from ...analysis.headroom import outlook
from ...analysis.headroom.survey import Survey
from ...errors import Error
from ...numerics.formats import limits
from . import protocol
from .columns import column

# A bar on the map spans the nonzero values from this share up to the largest.
LOW_SHARE = 0.01


def stops(survey: Survey) -> np.ndarray:
    """The slider's stops, in octaves from the survey's own scale."""
    octaves = outlook.octaves_tried(survey)
    return np.arange(min(octaves[0], 0), max(octaves[-1], 0) + 1)


def octaves_at(survey: Survey, scale: object) -> int:
    """The stop of a scale. A scale between two stops is refused, since the counts are only exact at them."""
    value, offered = checks.number("scale", scale), stops(survey)
    mantissa, exponent = math.frexp(value / survey.scale)
    if mantissa != 0.5 or not offered[0] <= exponent - 1 <= offered[-1]:
        raise Error(
            f"scale must be {survey.scale:g} times a power of two, from 2**{offered[0]} to 2**{offered[-1]}. For "
            f"{value:g}, call sw.headroom with that scale."
        )
    return exponent - 1


def payload(survey: Survey, format: str) -> protocol.Layers:
    octaves, rows = stops(survey), survey.rows
    shifts = [octaves * outlook.shift(row, 1) for row in rows]
    overflowed = np.array([row.census.overflowed(format, shift) for row, shift in zip(rows, shifts, strict=True)])
    lost = np.array([row.census.lost(format, shift) for row, shift in zip(rows, shifts, strict=True)])
    first = np.where((overflowed > 0).any(0), (overflowed > 0).argmax(0), -1)
    safe = outlook.safe_scales(survey, format)
    return {
        "name": survey.name,
        "format": format,
        "limits": np.log2(limits(format)).tolist(),
        "ceiling": outlook.ceiling(format),
        "scales": (survey.scale * 2.0**octaves).tolist(),
        "safe": None if safe is None else list(safe),
        "outlook": outlook.outlook(survey, format),
        "events": [outlook.first_overflow_text(rows[place] if place >= 0 else None) for place in first],
        "first": first.tolist(),
        "own": int(-octaves[0]),
        "forward": sum(row.direction == "forward" for row in rows),
        "modules": [row.module for row in rows],
        "tensors": [row.tensor for row in rows],
        "types": [row.type for row in rows],
        "columns": {
            "largest": column([row.census.largest for row in rows], "f4"),
            "low": column([row.census.octave_at(LOW_SHARE) for row in rows], "f4"),
            "median": column([row.census.octave_at(0.5) for row in rows], "f4"),
            "overflowed": column(overflowed, "f4"),
            "lost": column(lost, "f4"),
        },
    }
