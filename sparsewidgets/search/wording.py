"""Figures as a search and its report write them."""

import math


def figure(value: float, error: float | None = None, *, is_share: bool) -> str:
    """With its standard error, if it has one."""
    error = getattr(value, "error", math.nan) if error is None else error
    text = f"{value:.1%}" if is_share else f"{value:.4g}"
    return text if math.isnan(error) else f"{text} ± {100 * error:.1f}" if is_share else f"{text} ± {error:.2g}"


def file_size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:,.1f} kB"
