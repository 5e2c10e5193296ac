"""`sw.headroom`: what a survey means in one number format, as a table, a first overflow and the safe loss scales."""

import math
import secrets
import weakref
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .. import checks
from ..checkpoints.loading import Source, load
from ..errors import Error
from ..numerics.formats import FORMATS, Format, format_name
from ..running.batches import Loss
from ..tasks.task import Task
from .survey import OUTPUT, Row, Survey, survey

_COLUMNS = ["module", "direction", "tensor", "type", "largest", "bits", "overflowed", "lost", "values"]
_MAX_OCTAVES = 64
# The survey behind each table that is still in use. pandas copies and saves `attrs`, so only a key goes there.
_surveys: dict[str, Survey] = {}


@checks.strict_options
def headroom(
    source: Source, data: Any, *, loss: Loss | None = None, format: Format = "fp16", scale: float = 1.0
) -> pd.DataFrame:
    """Find which modules overflow a number format, and which loss scales are safe.

    One batch runs forward and backward through a private float32 copy of the model, in eval mode.

    Args:
        source: Anything that `sw.load` takes and that has an architecture.
        data: A batch, a DataLoader or examples. Only the first batch is run.
        loss: A function from a module and a batch to a tensor. By default the model's own loss, or one that fits the
            targets. Without any, only the forward pass is measured.
        format: "fp16", "bf16", "e4m3" or "e5m2".
        scale: The loss scale, which multiplies the gradients.

    Returns:
        A DataFrame in running order, with a row for each output, each matrix product inside a module, and each
        gradient. It has `module`, `direction`, `tensor`, `type`, the `largest` magnitude, the `bits` left before
        that overflows, and the shares of all `values` that `overflowed` or were `lost` to zero. Its `attrs` have
        the `verdict` in words, the `first_overflow` as a module's name and a direction, and the lowest and highest
        of the `safe_scales`. `sw.ScalerLab(table)` shows it as a map.

    Example:
        >>> module = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(4, 1))
        >>> table = sw.headroom(module, (torch.full((2, 4), 1e5), torch.zeros(2, 1)))
        >>> table.attrs["first_overflow"], table.attrs["safe_scales"]
        (('0', 'forward'), None)
    """
    name, scale = format_name(format), checks.number("scale", scale)
    if scale <= 0 or abs(math.log2(scale)) > _MAX_OCTAVES:
        raise Error(f"scale must be from 2**-{_MAX_OCTAVES} to 2**{_MAX_OCTAVES}, not {scale:g}.")
    return table_of(survey(load(source), Task(data, loss), scale), name)


def table_of(found: Survey, format: str, octaves: int = 0) -> pd.DataFrame:
    """`octaves` moves the scale from the survey's own."""
    rows = []
    for row in found.rows:
        census, moved = row.census, shift(row, octaves)
        largest = census.largest * 2.0**moved
        bits = ceiling(format) - math.log2(largest) if largest else math.inf
        shares = (float(census.overflowed(format, moved)), float(census.lost(format, moved)))
        rows.append((row.module, row.direction, row.tensor, row.type, largest, bits, *shares, census.count))
    table, key = pd.DataFrame(rows, columns=_COLUMNS), secrets.token_hex(8)
    first = first_overflow(found, format, octaves)
    table.attrs = {
        "verdict": verdict(found, format, octaves),
        "first_overflow": first and (first.module, first.direction),
        "safe_scales": safe_scales(found, format),
        "format": format,
        "scale": found.scale * 2.0**octaves,
        "survey": key,
    }
    _surveys[key] = replace(found, format=format)
    weakref.finalize(table, _surveys.pop, key)
    return table


def is_headroom(table: pd.DataFrame) -> bool:
    return {"module", "direction", "largest"} <= set(table)


def survey_behind(table: pd.DataFrame) -> Survey:
    if (found := _surveys.get(table.attrs.get("survey", ""))) is None:
        raise Error("This is a copy of a table from sw.headroom, and lacks what the map needs. Pass the table itself.")
    return found


# The powers of two that are tried as a loss scale.
_POWERS = np.arange(-24, 49)
MAX_LOST_MAGNITUDE = 0.01


def octaves_tried(survey: Survey) -> np.ndarray:
    """The powers of two that are tried as a loss scale, counted from the survey's own scale."""
    return _POWERS - round(math.log2(survey.scale))


def ceiling(format: str) -> float:
    """The octave of the format's largest number. A value's bits left are counted up to here."""
    return math.log2(FORMATS[format].largest)


def first_overflow(survey: Survey, format: str, octaves: int = 0) -> Row | None:
    """`octaves` moves the scale from the survey's own."""
    return next((row for row in survey.rows if row.census.overflowed(format, shift(row, octaves))), None)


def shift(row: Row, octaves: int) -> int:
    """A loss scale moves only the backward pass."""
    return octaves if row.direction == "backward" else 0


def safe_scales(survey: Survey, format: str) -> tuple[float, float] | None:
    """The lowest and highest scale at which nothing overflows, and no gradient loses 1% of its magnitude to zero."""
    lowest, highest = _bounds(survey, format)
    return (lowest, highest) if lowest <= highest and _beyond_scaling(survey, format) is None else None


def outlook(survey: Survey, format: str) -> str:
    """Whether a loss scale can help, and which."""
    label, (lowest, highest) = FORMATS[format].label, _bounds(survey, format)
    if row := _beyond_scaling(survey, format):
        if row.census.not_finite:
            return f"No loss scale can help: {_what(row)} is not finite even in float32. Look at the data and the loss."
        advice = "Keep that module in float32" + (", or use bf16." if format != "bf16" else ".")
        return (
            f"No loss scale can help: {_what(row)} reaches {row.census.largest:.3g} in the forward pass, and {label} "
            f"ends at {FORMATS[format].largest:,.6g}. {advice}"
        )
    if not _gradients(survey):
        return f"The forward pass fits {label}. There was no loss, so give targets or loss= to judge the gradients."
    if lowest > highest:
        over = f"above {_scale_text(highest)} a gradient overflows" if highest else "a gradient always overflows"
        under = "always" if lowest == math.inf else f"below {_scale_text(lowest)}"
        return (
            f"No single loss scale is safe in {label}: {over}, and {under} one loses over "
            f"{MAX_LOST_MAGNITUDE:.0%} of its magnitude to zero. Use a format with more range."
        )
    return (
        f"The forward pass fits {label}, and loss scales from {_scale_text(lowest)} to {_scale_text(highest)} are safe."
    )


def verdict(survey: Survey, format: str, octaves: int = 0) -> str:
    row, scale = first_overflow(survey, format, octaves), _scale_text(survey.scale * 2.0**octaves)
    return f"At a scale of {scale}, {first_overflow_text(row)}. {outlook(survey, format)}"


def first_overflow_text(row: Row | None) -> str:
    return "nothing overflows" if row is None else f"the first overflow is {_what(row)}"


def _what(row: Row) -> str:
    if row.is_product:
        product = f"a matrix product inside {row.module!r}"
        return product if row.direction == "forward" else f"the gradient of {product}"
    if row.direction == "forward":
        return f"the output of {row.module!r}"
    return f"the gradient {'at the output' if row.tensor == OUTPUT else f'of the {row.tensor}'} of {row.module!r}"


def _gradients(survey: Survey) -> list[Row]:
    return [row for row in survey.rows if row.direction == "backward"]


def _beyond_scaling(survey: Survey, format: str) -> Row | None:
    hopeless = (
        row
        for row in survey.rows
        if row.census.not_finite or (row.direction == "forward" and row.census.overflowed(format, 0))
    )
    return next(hopeless, None)


def _bounds(survey: Survey, format: str) -> tuple[float, float]:
    """The lowest scale that loses little, and the highest that does not overflow."""
    octaves, rows = octaves_tried(survey), _gradients(survey)
    if not rows:
        return math.inf, 0
    scales = survey.scale * 2.0**octaves
    overflows = np.any([row.census.overflowed(format, octaves) for row in rows], 0)
    losses = [row.census.lost_magnitude(format, octaves) for row in rows if not row.is_bias]
    keeps = np.max([np.zeros(len(octaves)), *losses], 0) <= MAX_LOST_MAGNITUDE
    return float(scales[keeps].min(initial=math.inf)), float(scales[~overflows].max(initial=0))


def _scale_text(scale: float) -> str:
    mantissa, exponent = math.frexp(scale)
    if mantissa != 0.5 or 1 <= scale <= 8:
        return f"{scale:,.6g}"
    return "2" + str(exponent - 1).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
