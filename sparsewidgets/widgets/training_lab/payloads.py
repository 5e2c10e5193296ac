"""Runs as the tables that js/training-lab/types.ts describes."""

import math
import zlib
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ... import demo
from ...pruning.schedule import sparsity_at
from ...pruning.selection import select
from ...training.experiment import Experiment
from ...training.mask_frames import corner
from ...training.methods import MAX_STEPS, METHODS, Setup
from ...training.run import COLUMNS, Run

MAX_POINTS = 2000
_PLANNED_POINTS = 201
LOSS_WINDOW = 20  # steps that a shown loss is the mean of


def metric_name(experiment: Experiment) -> str | None:
    metric = experiment.task.metric
    return metric.name if metric and experiment.task.evaluate else None


def about_task(experiment: Experiment) -> dict[str, Any]:
    return {
        "name": experiment.model.name,
        "parameters": experiment.model.total_parameters,
        "demo": experiment.is_demo,
        "metric": metric_name(experiment),
        "percent": experiment.task.evaluate is demo.accuracy,
        "methods": {name: method.label for name, method in METHODS.items()},
        "mostSteps": MAX_STEPS,
        "lossWindow": LOSS_WINDOW,
    }


def about_setup(experiment: Experiment, setup: Setup) -> dict[str, Any]:
    (recipe, rewire), method = setup.pruning, METHODS[setup.method]
    start = "untrained weights" if method.born_sparse else "the trained demo"
    notes = [method.about, f"Starts from {start if experiment.is_demo else 'a copy of your weights'}."]
    if recipe.schedule and recipe.schedule.sparsity(setup.steps, recipe.sparsity) < recipe.sparsity:
        notes.append(f"The schedule ends at step {recipe.schedule.end:,}, so this run stops short of its target.")
    schedule = f", schedule=sw.{recipe.schedule!r}" if recipe.schedule else ""
    options = f", rewire=sw.{rewire!r}" if rewire else ""
    options += ", data=data" if recipe.score in ("gradient", "wanda") or recipe.allocation == "measured" else ""
    ramp = np.unique(np.linspace(0, setup.steps, _PLANNED_POINTS).round()).astype(int).tolist()
    spelt = f"sw.{repr(replace(recipe, schedule=None))[:-1]}{schedule})"
    return {
        "about": " ".join(notes),
        "code": f"pruner = sw.Pruner(model, {spelt}, optimizer{options})",
        "planned": [ramp, [sparsity_at(recipe.schedule, step, recipe.sparsity) for step in ramp]],
        "layers": [layer.name for layer in select(experiment.model, recipe).layers],
    }


def curves(run: Run) -> dict[str, Any]:
    """Exact at every step of a short run. A long one is sampled, and keeps its last step."""
    table = pd.DataFrame(run.values(), columns=COLUMNS)
    table["loss"] = table["loss"].rolling(LOSS_WINDOW, min_periods=1).mean()
    shown, measured = _sampled(table), _sampled(table["metric"].dropna().to_frame())
    columns = {
        "x": shown.index,
        "loss": shown["loss"],
        "sparsity": shown["sparsity"],
        "everActive": shown["ever_active"],
        "metricX": measured.index,
        "metric": measured["metric"],
    }
    with np.errstate(over="ignore"):
        return {name: np.asarray(values, "<f4").tobytes() for name, values in columns.items()}


def _sampled(table: pd.DataFrame) -> pd.DataFrame:
    last = len(table) - 1
    return table.take([*range(0, last, math.ceil(len(table) / MAX_POINTS)), last]) if last > 0 else table


def film(run: Run, name: str) -> dict[str, Any] | None:
    """Each frame goes as its difference from the one before, which is mostly zeros."""
    if run.film is None or name not in run.film.layers or not (frames := run.film.frames):
        return None
    layer, stills = run.film.layers[name], [frame.layers[name] for frame in frames]
    corners = np.stack([still.corner for still in stills])
    corners[1:] ^= corners[:-1].copy()
    return {
        "run": run.name,
        "layer": name,
        "whole": [layer.layout.outputs, layer.layout.columns],
        "shown": list(corner(layer)),
        "steps": [frame.step for frame in frames],
        "counts": [[still.active, still.dropped, still.grown] for still in stills],
        "changes": zlib.compress(corners.tobytes(), 1),
    }
