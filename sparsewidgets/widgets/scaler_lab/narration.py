"""One sentence on what a step did and why. The kernel and the browser fill the same templates."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from ...precision.history import scale_text
from ...precision.timeline import Timeline
from .protocol import Template

_STAY = "so the weights stay as they were"
_TINY_SCALE = 2.0**-128

_CAUSES = {
    "unknown": "The gradients overflowed",
    "cast": "{overflowed} of {values} scaled gradients overflowed {format}",
    "micro-batch": "In one micro-batch, {overflowed} of {values} scaled gradients overflowed {format}",
    "backward": "The scaled {format} backward pass overflowed",
    "nan": "The gradients were not finite even before scaling",
    "injected": "An overflow was injected",
    "fine": "No gradient overflowed",
    "fit": "No scaled gradient overflowed {format}",
    "lost": "Nothing overflowed (though {lost} of the scaled gradients round to zero in {format})",
}
# What happened to the step, and what follows from the cause.
_OUTCOMES = {
    "ruinous": ("applied", ", but unscaling by {before} is infinite in float32, so the weights are ruined."),
    "clean": ("applied", ", so the weights are updated{clipping} and the scale stays at {after}."),
    "grown": ("applied", ". That completes a clean interval, so the scale grows from {before} to {after}."),
    "ceiling": ("applied", ". A growth is due, but float32 cannot hold it, so the scale stays at {after}."),
    "cut": ("skipped", f", {_STAY} and the scale falls from {{before}} to {{after}}."),
    "hysteresis": ("skipped", f", {_STAY}, but hysteresis lets this one pass and keeps the scale at {{after}}."),
    "tolerated": ("skipped", f", {_STAY}, but overflows are within the tolerance and the scale stays at {{after}}."),
    "floor": ("skipped", f", {_STAY}, and the scale is already at its minimum of {{after}}."),
    "static": ("skipped", f", {_STAY}, and a static scale stays at {{after}}."),
    "unchecked": ("applied unchecked", ", and a disabled scaler skips nothing, so the weights are ruined."),
    "stopped": ("ends the run", " at a scale of {after}, and these rules give up there."),
    "held": ("skipped", f", {_STAY}, and the scale is now {{after}}."),
    "moved": ("applied", ", and the scale is now {after}."),
    "interval": ("logged", "{skipped} of the {span} steps up to here were skipped, and the scale is now {after}."),
}


def templates(timeline: Timeline, accumulate: int) -> tuple[list[Template], np.ndarray]:
    """The templates in use, and each row's place among them."""
    table = timeline.table
    clipped = np.asarray(table.get("clipped", False), bool)
    codes = (_outcomes(timeline) * len(_CAUSES) + _causes(table, accumulate)) * 2 + clipped
    used, places = np.unique(codes, return_inverse=True)
    found: list[Template] = []
    for code in used.tolist():
        name, cause = list(_OUTCOMES)[code // 2 // len(_CAUSES)], list(_CAUSES)[code // 2 % len(_CAUSES)]
        fate, consequence = _OUTCOMES[name]
        consequence = consequence.replace("{clipping}", " (norm {norm}, clipped)" if code % 2 else "")
        fine = fate in ("applied", "logged") and name != "ruinous"
        found.append(
            {
                "title": f"{'Step' if timeline.numbered else 'Event'} {{step}} {fate}.",
                "body": consequence if name == "interval" else _CAUSES[cause] + consequence,
                "tone": "fine" if fine else "trouble",
            }
        )
    return found, places


def sentence(template: Template, timeline: Timeline, row: int, format: str) -> str:
    values = timeline.table.iloc[row]
    count = int(values.get("values", 0))
    return f"{template['title']} {template['body']}".format(
        **{name: f"{values[name]:,}" for name in ("step", "skipped", "span")},
        before=scale_text(timeline.before[row]),
        after=scale_text(timeline.scale[row]),
        overflowed=f"{round(values.get('overflowed', 0) * count):,}",
        values=f"{count:,}",
        lost=f"{values.get('lost', 0):.1%}",
        norm=f"{values.get('grad_norm', 0):.3g}",
        format=format,
    )


def _first(conditions: Mapping[str, object], names: Iterable[str], rows: int) -> np.ndarray:
    """For each row, the place in `names` of the first condition that holds."""
    holds = [np.broadcast_to(np.asarray(condition, bool), rows) for condition in conditions.values()]
    return np.select(holds, [list(names).index(name) for name in conditions])


def _outcomes(timeline: Timeline) -> np.ndarray:
    table, after, before = timeline.table, timeline.scale, timeline.before
    overflow = table["overflow"].to_numpy()
    ruinous = {"ruinous": ~overflow & (before <= _TINY_SCALE)}
    if "event" in table and table["event"].isin(list(_OUTCOMES)).all():
        events = {name: table["event"] == name for name in _OUTCOMES}
        events["held"] |= events["cut"] & (after == before)  # a scale of 0 cannot fall
        events["cut"] &= after != before
        return _first(events | ruinous, _OUTCOMES, len(table))
    guessed = {
        "stopped": table["collapsed"],
        "interval": table["span"] > 1,
        "cut": overflow & (after < before),
        "held": overflow,
        "moved": True,
    }
    return _first(guessed, _OUTCOMES, len(table))


def _causes(table: pd.DataFrame, accumulate: int) -> np.ndarray:
    overflow, cast = table["overflow"], {"values", "overflowed", "lost"} <= set(table)
    conditions = {
        "injected": overflow & table.get("injected", False),
        "nan": overflow & table.get("nan", False),
        "backward": overflow & (cast and "loss" in table),
        "micro-batch": overflow & (cast and accumulate > 1),
        "cast": overflow & cast,
        "unknown": overflow,
        "lost": table["lost"] >= 0.01 if cast else False,
        "fit": cast,
        "fine": True,
    }
    return _first(conditions, _CAUSES, len(table))
