"""The browser gets all that it needs to show any step or scale, so that a drag never waits for the kernel."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ... import checks
from ...analysis import headroom
from ...analysis.survey import Survey
from ...errors import Error
from ...loss_scaling.diagnosis import advice_for, verdict_of
from ...loss_scaling.findings import FINDINGS
from ...loss_scaling.gradients import BINS_PER_OCTAVE, LOWEST_OCTAVE, Spectra
from ...loss_scaling.history import FLAGS, given
from ...loss_scaling.rules import RULES
from ...loss_scaling.scaler import STABLE_UNDER, WINDOW
from ...loss_scaling.scenarios import NAMES, Scenario
from ...loss_scaling.simulation import ScalerRun
from ...numerics.formats import DTYPES, limits
from . import narration, protocol
from .replay import Replay, Stepless
from .setup import Setup
from .sources import Recorded, Unread, Watched, about

_FROM_HISTORY: dict[str, protocol.Kind] = {
    "lost": "f4",
    "lost_weights": "f4",
    "lost_activations": "f4",
    "subnormal": "f4",
    "grad_norm": "f4",
    "next_growth": "f4",
    "loss": "f4",
    "values": "f8",
}
# A bar on the map spans the nonzero values from this share up to the largest.
LOW_SHARE = 0.01


def drawn(shown: Replay | Stepless) -> protocol.Outputs:
    source = shown.setup.scenario
    return {
        "_run": run_payload(shown) if isinstance(shown, Replay) else None,
        "_layers": layers_payload(source, shown.setup.format) if isinstance(source, Survey) else None,
    }


def run_payload(shown: Replay) -> protocol.History:
    timeline, table = shown.timeline, shown.timeline.table
    moved = (timeline.scale != timeline.before) | (np.diff(timeline.changes, prepend=0) > 0)
    earlier = np.r_[timeline.finding[:1], timeline.finding[:-1]]
    # That enough steps have passed to judge by is no event.
    turned = (timeline.finding != earlier) & (earlier != list(FINDINGS).index("short"))
    columns = {
        **{name: column(table[name], "f8") for name in ("step", "skipped", "span")},
        **{
            name: column(getattr(timeline, name), "f8")
            for name in ("scale", "before", "overflows", "applied", "changes")
        },
        **{name: column(table[name], kind) for name, kind in _FROM_HISTORY.items() if _numeric(table, name)},
        "rate": column(timeline.rate, "f4"),
        "stable": column(timeline.rate < STABLE_UNDER, "u1"),
        "collapsed": column(table["collapsed"], "u1"),
        "finding": column(timeline.finding, "u1"),
        "template": column(shown.template_of_row, "u1"),
        "notable": column(table["overflow"] | moved | turned, "u1"),
    }
    if timeline.mean_norm is not None:
        columns["mean_norm"] = column(timeline.mean_norm, "f4")
    if _numeric(table, "overflowed") and _numeric(table, "values"):
        columns["overflowed"] = column((table["overflowed"] * table["values"]).round(), "f8")
    origins, origin_of_row = narration.origins(table)
    if origins:
        columns["origin"] = column(origin_of_row, "f4")
    verdict = verdict_of(timeline)
    figures = verdict.statistics
    return {
        "columns": columns,
        "numbered": timeline.numbered,
        "scaled": bool(np.isfinite(timeline.scale).any()),
        "skips": timeline.shows_skips,
        "live": isinstance(shown.setup.scenario, Watched),
        "origins": origins,
        "curves": {} if shown.is_simulated else {name: _curve(table, name) for name in FLAGS if _numeric(table, name)},
        "window": WINDOW,
        "format": shown.format,
        "limits": np.log2(limits(shown.setup.format)).tolist(),
        "templates": shown.templates,
        "findings": [
            {"kind": each.kind, "text": each.text, "advice": advice_for(each, timeline)} for each in FINDINGS.values()
        ],
        "verdict": {"kind": verdict.kind, "text": verdict.text, "advice": verdict.advice},
        "memory": {"saved": figures.memory_saved, "master": figures.master_copy_cost} if figures.weights else None,
        "spectra": _spectra(shown.run.spectra) if shown.run.spectra else None,
        "others": [_other(label, run) for label, run in shown.others.items()],
    }


def _numeric(table: Any, name: str) -> bool:
    return name in table and table[name].dtype.kind in "fiu"


def _curve(table: Any, name: str) -> dict[str, protocol.Column]:
    rows = given(table, name)
    return {"x": column(table["step"][rows], "f8"), "y": column(table[name][rows], "f4")}


def _spectra(spectra: Spectra) -> protocol.Spectra:
    used = np.flatnonzero(spectra.counts.any((0, 1)))
    first, end = (int(used[0]), int(used[-1]) + 1) if len(used) else (0, 1)
    counts = spectra.counts[:, :, first:end].astype(np.float32)
    # Each kind gets the same area, or a large model's weights would hide its activations.
    shares = counts / np.maximum(counts.sum(2, keepdims=True), 1)
    tallest = np.maximum(shares.sum(1).max(1), 1e-6)
    return {
        "kinds": list(spectra.kinds),
        "first": LOWEST_OCTAVE + first / BINS_PER_OCTAVE,
        "width": 1 / BINS_PER_OCTAVE,
        "bins": end - first,
        # Rounded up, so that a single value still shows.
        "heights": column(np.minimum(np.ceil(shares * (255 / tallest)[:, None, None]), 255), "u1"),
        "row": column(spectra.row, "f8"),
        "octaves": column(spectra.octaves, "f4"),
    }


def _other(label: str, run: ScalerRun) -> protocol.Other:
    history = run.history
    columns = {
        "scale": column(history["scale"], "f8"),
        "before": column(history["scale_before"], "f8"),
        "overflows": column(history["overflow"].cumsum(), "f8"),
    }
    if "lost" in history:
        columns["lost"] = column(history["lost"], "f4")
    return {"label": label, "columns": columns}


def controls(setup: Setup, own_scenarios: Iterable[str]) -> protocol.Controls:
    scenario = setup.scenario
    return {
        "revision": setup.revision,
        "scenario": scenario.name,
        "scenarios": list(dict.fromkeys([*NAMES, *own_scenarios, scenario.name])),
        "about": about(scenario),
        "series": scenario.series if isinstance(scenario, Recorded) else "",
        "allSeries": list(scenario.parts) if isinstance(scenario, Recorded) else [],
        "format": setup.format if isinstance(scenario, Scenario | Survey) else None,
        "formats": list(DTYPES),
        "hasLayers": isinstance(scenario, Scenario) and scenario._trainee is not None,
        "unread": isinstance(scenario, Unread),
        "replayable": _replayable(setup, scenario) if isinstance(scenario, Scenario) else None,
    }


def _replayable(setup: Setup, scenario: Scenario) -> protocol.Replayable:
    settings = setup.scaler.settings | {"clip_norm": setup.clip_norm or 0, "accumulate": setup.accumulate}
    scenario_code = "lab.scenario"
    if scenario.name in NAMES:
        settings |= {"steps": scenario.steps, "seed": scenario.seed}
        scenario_code = f"sw.Scenario({scenario.name!r}, steps={scenario.steps}, seed={scenario.seed})"
    return {
        "rules": setup.scaler.rules,
        "allRules": list(RULES),
        "format": setup.format,
        "formats": list(DTYPES),
        "settings": settings,
        "fixed": ["backoff_factor"] if RULES[setup.scaler.rules].one_factor else [],
        "compare": [item for item in setup.compare if isinstance(item, str)],
        "code": _code(setup, scenario_code),
    }


def _code(setup: Setup, scenario: str) -> str:
    plain = type(setup.options)()
    options = [f"{name}={value!r}" for name, value in vars(setup.options).items() if value != getattr(plain, name)]
    return f"sw.simulate({', '.join([scenario, f'sw.{setup.scaler!r}', *options])})".replace("'", '"')


def column(values: Any, kind: protocol.Kind) -> protocol.Column:
    """Doubles go as floats where nothing is lost by it."""
    with np.errstate(all="ignore"):
        array = np.asarray(values).astype(f"<{kind}")
        if kind == "f8" and np.array_equal(array.astype("<f4"), array, equal_nan=True):
            array, kind = array.astype("<f4"), "f4"
    return {"kind": kind, "data": array.tobytes()}


def stops(survey: Survey) -> np.ndarray:
    """The slider's stops, in octaves from the survey's own scale."""
    octaves = headroom.octaves_tried(survey)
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


def layers_payload(survey: Survey, format: str) -> protocol.Layers:
    """The map of layers has a table for each stop of the scale slider."""
    octaves, rows = stops(survey), survey.rows
    shifts = [octaves * headroom.shift(row, 1) for row in rows]
    overflowed = np.array([row.census.overflowed(format, shift) for row, shift in zip(rows, shifts, strict=True)])
    lost = np.array([row.census.lost(format, shift) for row, shift in zip(rows, shifts, strict=True)])
    first = np.where((overflowed > 0).any(0), (overflowed > 0).argmax(0), -1)
    safe = headroom.safe_scales(survey, format)
    return {
        "name": survey.name,
        "format": format,
        "limits": np.log2(limits(format)).tolist(),
        "ceiling": headroom.ceiling(format),
        "scales": (survey.scale * 2.0**octaves).tolist(),
        "safe": None if safe is None else list(safe),
        "outlook": headroom.outlook(survey, format),
        "events": [headroom.first_overflow_text(rows[place] if place >= 0 else None) for place in first],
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
