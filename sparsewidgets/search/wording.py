"""Figures as a search and its report write them."""

import math

from ..plans.results import Result
from ..tasks.metrics import Measurement


def figure(value: float, error: float | None = None, *, is_share: bool) -> str:
    """With its standard error, if it has one."""
    error = getattr(value, "error", math.nan) if error is None else error
    text = f"{value:.1%}" if is_share else f"{value:.4g}"
    return text if math.isnan(error) else f"{text} ± {100 * error:.1f}" if is_share else f"{text} ± {error:.2g}"


def beside_dense(value: float, dense: float, *, is_share: bool) -> str:
    """A figure with the dense one, and with the change where both were measured example by example."""
    change = f"; change: {value.describe_change()}" if isinstance(value, Measurement) else ""
    return f"{figure(value, is_share=is_share)} (dense: {figure(float(dense), is_share=is_share)}{change})"


def on_answers(value: float) -> list[str]:
    """A sentence on the answers that stay the same and the class that lost most, if there is anything to say."""
    text = ", and ".join(value.describe_answers()) if isinstance(value, Measurement) else ""
    return [f"{text[0].upper()}{text[1:]}."] if text else []


def file_size(size: int) -> str:
    """With the digits that the Explorer shows."""
    power = min(4, (len(str(size)) - 1) // 3)
    scaled = size / 1000**power
    digits = 0 if power == 0 else 2 if scaled < 10 else 1
    return f"{scaled:.{digits}f} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"


def speed_clause(result: Result) -> str:
    """It follows a size, and is empty for a model that was not timed."""
    timing = None if result.is_dense else result.timing
    return f", {timing.speed:.2f} ± {timing.spread:.2f} times as fast" if timing else ""


def gains(result: Result, dense: Result) -> str:
    return f"{result.label}: {file_size(result.bytes)} (dense: {file_size(dense.bytes)}){speed_clause(result)}."
