"""One sentence on what a step did and why. The kernel and the browser fill the same templates."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from ...loss_scaling.diagnosis import Timeline
from ...loss_scaling.history import NAN_VALIDATION, given, scale_text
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
    "loss": "The loss was {loss}",
    "norm": "The gradient norm was {norm}",
    "both": "The loss was {loss} and the gradient norm {norm}",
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
    "count": ("logged", "{skipped} of the {span} steps up to here were skipped."),
    "figures": ("logged", "."),
    "broken": ("logged", "."),
    "validation": ("logged", "The validation loss was not finite."),
    "halted": ("ends the run", "The log ends with an error about a value that is not finite."),
}
_WITHOUT_CAUSE = ("interval", "count", "validation", "halted")
_ORIGIN = " The first value that was not finite arose in {origin}."
_PLAIN, _CLIPPED, _TRACED = range(3)


def templates(timeline: Timeline, accumulate: int) -> tuple[list[Template], np.ndarray]:
    """The templates in use, and each row's place among them."""
    table = timeline.table
    extras = np.where(origins(table)[1] >= 0, _TRACED, np.asarray(table.get("clipped", _PLAIN), bool))
    outcomes = _outcomes(timeline)
    only_figures = np.isin(outcomes, [list(_OUTCOMES).index(name) for name in ("figures", "broken")])
    codes = (outcomes * len(_CAUSES) + _causes(table, accumulate, only_figures)) * 3 + extras
    used, places = np.unique(codes * 2 + is_estimated(table), return_inverse=True)
    found: list[Template] = []
    for code, estimated in (divmod(each, 2) for each in used.tolist()):
        unit = "Event" if not timeline.numbered else "About step" if estimated else "Step"
        name, cause = list(_OUTCOMES)[code // 3 // len(_CAUSES)], list(_CAUSES)[code // 3 % len(_CAUSES)]
        fate, consequence = _OUTCOMES[name]
        consequence = consequence.replace("{clipping}", " (norm {norm}, clipped)" if code % 3 == _CLIPPED else "")
        if code % 3 == _TRACED:
            consequence += _ORIGIN
        fine = fate in ("applied", "logged") and name not in ("ruinous", "broken", "validation")
        found.append(
            {
                "title": f"{unit} {{step}} {fate}.",
                "body": consequence if name in _WITHOUT_CAUSE else _CAUSES[cause] + consequence,
                "tone": "fine" if fine else "trouble",
            }
        )
    return found, places


def is_estimated(table: pd.DataFrame) -> np.ndarray:
    """The rows whose step the log does not state."""
    return np.broadcast_to(table.get("step_source") == "estimated", len(table))


def origins(table: pd.DataFrame) -> tuple[list[str], np.ndarray]:
    """Where a ScalerWatch saw values go wrong, in words, and each row's place among those. -1 is none."""
    if not {"module", "direction"} <= set(table):
        return [], np.full(len(table), -1)
    traced = table.dropna(subset="module")
    words = "'" + traced["module"].astype(str) + "', in the " + traced["direction"].astype(str) + " pass"
    places, found = pd.factorize(words.reindex(table.index))
    return list(found), places


def sentence(template: Template, timeline: Timeline, row: int, format: str) -> str:
    values = timeline.table.iloc[row]
    count, (words, places) = int(values.get("values", 0)), origins(timeline.table)
    return f"{template['title']} {template['body']}".format(
        **{name: f"{values[name]:,}" for name in ("step", "skipped", "span")},
        before=scale_text(timeline.before[row]),
        after=scale_text(timeline.scale[row]),
        overflowed=f"{round(values.get('overflowed', 0) * count):,}",
        values=f"{count:,}",
        lost=f"{values.get('lost', 0):.1%}",
        norm=f"{values.get('grad_norm', 0):.3g}",
        loss=f"{values.get('loss', 0):.3g}",
        origin=words[places[row]] if words else "",
        format=format,
    )


def _first(conditions: Mapping[str, object], names: Iterable[str], rows: int) -> np.ndarray:
    """Return for each row the place in `names` of the first condition that holds."""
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
    has_figure = _has(table, "loss") | _has(table, "grad_norm")
    failed = np.broadcast_to(np.asarray(table.get(NAN_VALIDATION, False)), len(table))
    has_scale = ~np.isnan(after) & timeline.scale_rows
    guessed = {
        "halted": table["collapsed"] & ~overflow,
        "stopped": table["collapsed"],
        "broken": ~overflow & (table.get("nan", False) | table.get("nan_norm", False)) & has_figure,
        "validation": ~overflow & failed & (~np.r_[False, failed[:-1]] | ~(has_figure | has_scale)),
        "figures": ~overflow & ~has_scale & has_figure,
        "count": (table["span"] > 1) & np.isnan(after),
        "interval": table["span"] > 1,
        "cut": overflow & (after < before),
        "held": overflow,
        "moved": True,
    }
    return _first(guessed, _OUTCOMES, len(table))


def _has(table: pd.DataFrame, name: str) -> np.ndarray:
    return given(table, name) if name in table else np.zeros(len(table), bool)


def _causes(table: pd.DataFrame, accumulate: int, only_figures: np.ndarray) -> np.ndarray:
    overflow, cast = table["overflow"], {"values", "overflowed", "lost"} <= set(table)
    has_loss, has_norm = (only_figures & _has(table, name) for name in ("loss", "grad_norm"))
    conditions = {
        "both": has_loss & has_norm,
        "loss": has_loss,
        "norm": has_norm,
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
