"""What a survey means in one format: the first overflow, and the loss scales that are safe."""

import math

import numpy as np

from ...numerics.formats import FORMATS
from .survey import OUTPUT, Row, Survey

# The powers of two that are tried as a loss scale.
_POWERS = np.arange(-24, 49)
MAX_LOST_MAGNITUDE = 0.01


def octaves_tried(survey: Survey) -> np.ndarray:
    """Counted from the survey's own scale."""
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
        return f"{'the gradient of ' * (row.direction == 'backward')}a matrix product inside {row.module!r}"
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
    losses = [row.census.lost_magnitude(format, octaves) * (not row.is_bias) for row in rows]
    keeps = np.max(losses, 0) <= MAX_LOST_MAGNITUDE
    return float(scales[keeps].min(initial=math.inf)), float(scales[~overflows].max(initial=0))


def _scale_text(scale: float) -> str:
    mantissa, exponent = math.frexp(scale)
    if mantissa != 0.5 or 1 <= scale <= 8:
        return f"{scale:,.6g}"
    return "2" + str(exponent - 1).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
