"""A survey as the DataFrame that `sw.headroom` returns."""

import math
import secrets
import weakref
from dataclasses import replace
from typing import Any

import pandas as pd

from ... import checks
from ...checkpoints.loading import Source, load
from ...errors import Error
from ...numerics.formats import Format, format_name
from ...running.batches import Loss
from ...tasks.task import Task
from .outlook import ceiling, first_overflow, safe_scales, shift, verdict
from .survey import Survey, survey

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
