"""Everything that the browser needs to show any step, so that stepping never waits for the kernel."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...numerics.formats import DTYPES, limits
from ...precision.diagnosis import verdict_of
from ...precision.findings import FINDINGS
from ...precision.gradients import BINS_PER_OCTAVE, LOWEST_OCTAVE, Spectra
from ...precision.rules import RULES
from ...precision.scaler import STABLE_UNDER, WINDOW
from ...precision.scenarios import NAMES, Scenario
from ...precision.simulation import Run
from . import protocol
from .replay import Replay
from .setup import Recorded, Setup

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


def _column(values: Any, kind: protocol.Kind) -> protocol.Column:
    """Doubles go as floats where nothing is lost by it."""
    with np.errstate(all="ignore"):
        array = np.asarray(values).astype(f"<{kind}")
        if kind == "f8" and np.array_equal(array.astype("<f4"), array, equal_nan=True):
            array, kind = array.astype("<f4"), "f4"
    return {"kind": kind, "data": array.tobytes()}


def run_payload(shown: Replay) -> protocol.Run:
    timeline, table = shown.timeline, shown.timeline.table
    moved = (timeline.scale != timeline.before) | (np.diff(timeline.changes, prepend=0) > 0)
    turned = np.diff(timeline.finding, prepend=timeline.finding[0]) != 0
    columns = {
        **{name: _column(table[name], "f8") for name in ("step", "skipped", "span")},
        **{
            name: _column(getattr(timeline, name), "f8")
            for name in ("scale", "before", "overflows", "applied", "changes")
        },
        **{name: _column(table[name], kind) for name, kind in _FROM_HISTORY.items() if _numeric(table, name)},
        "rate": _column(timeline.rate, "f4"),
        "stable": _column(timeline.rate < STABLE_UNDER, "u1"),
        "collapsed": _column(table["collapsed"], "u1"),
        "finding": _column(timeline.finding, "u1"),
        "template": _column(shown.template_of_row, "u1"),
        "notable": _column(table["overflow"] | moved | turned, "u1"),
    }
    if timeline.mean_norm is not None:
        columns["mean_norm"] = _column(timeline.mean_norm, "f4")
    if _numeric(table, "overflowed") and _numeric(table, "values"):
        columns["overflowed"] = _column((table["overflowed"] * table["values"]).round(), "f8")
    verdict = verdict_of(timeline)
    figures = verdict.statistics
    return {
        "columns": columns,
        "numbered": timeline.numbered,
        "window": WINDOW,
        "format": shown.format,
        "limits": np.log2(limits(shown.setup.format)).tolist(),
        "templates": shown.templates,
        "findings": [{"kind": each.kind, "text": each.text, "advice": each.advice} for each in FINDINGS.values()],
        "verdict": {"kind": verdict.kind, "text": verdict.text, "advice": verdict.advice},
        "memory": {"saved": figures.memory_saved, "master": figures.master_copy_cost} if figures.weights else None,
        "spectra": _spectra(shown.run.spectra) if shown.run.spectra else None,
        "others": [_other(label, run) for label, run in shown.others.items()],
    }


def _numeric(table: Any, name: str) -> bool:
    return name in table and table[name].dtype.kind in "fiu"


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
        "heights": _column(np.minimum(np.ceil(shares * (255 / tallest)[:, None, None]), 255), "u1"),
        "row": _column(spectra.row, "f8"),
        "octaves": _column(spectra.octaves, "f4"),
    }


def _other(label: str, run: Run) -> protocol.Other:
    history = run.history
    columns = {
        "scale": _column(history["scale"], "f8"),
        "before": _column(history["scale_before"], "f8"),
        "overflows": _column(history["overflow"].cumsum(), "f8"),
    }
    if "lost" in history:
        columns["lost"] = _column(history["lost"], "f4")
    return {"label": label, "columns": columns}


def controls(setup: Setup, own_scenarios: Iterable[str]) -> protocol.Controls:
    scenario = setup.scenario
    return {
        "revision": setup.revision,
        "scenario": scenario.name,
        "scenarios": list(dict.fromkeys([*NAMES, *own_scenarios, scenario.name])),
        "about": "A recorded run: it has no gradients to replay." if isinstance(scenario, Recorded) else scenario.about,
        "replayable": None if isinstance(scenario, Recorded) else _replayable(setup, scenario),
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
