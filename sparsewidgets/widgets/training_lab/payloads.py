"""Runs as the browser takes them."""

import math
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...pruning.schedule import sparsity_at
from ...pruning.selection import select
from ...training.experiment import Experiment
from ...training.methods import MAX_STEPS, METHODS, Setup
from ...training.run import COLUMNS, TrainingRun, corner
from . import protocol

MAX_POINTS = 2000
_PLANNED_POINTS = 201
LOSS_WINDOW = 20  # steps that a shown loss is the mean of


def about_task(experiment: Experiment) -> protocol.Task:
    metric = experiment.metric
    return {
        "name": experiment.model.name,
        "parameters": experiment.model.total_parameters,
        "demo": experiment.is_demo,
        "metric": metric.name if metric else None,
        "percent": metric.is_share if metric else False,
        "methods": {name: method.label for name, method in METHODS.items()},
        "maxSteps": MAX_STEPS,
        "lossWindow": LOSS_WINDOW,
    }


def about_setup(experiment: Experiment, setup: Setup) -> protocol.Settings:
    (recipe, rewire), method = setup.pruning, METHODS[setup.method]
    start = "untrained weights" if method.starts_sparse else "the trained demo"
    if not experiment.picks_weights:
        start = "the narrowed model" if experiment.model.narrowed is not None else "a copy of your weights"
    notes = [method.about, f"Starts from {start}."]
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
        "planned": (ramp, [sparsity_at(recipe.schedule, step, recipe.sparsity) for step in ramp]),
        "layers": [layer.name for layer in select(experiment.model, recipe).layers],
    }


def curves(run: TrainingRun) -> protocol.Curves:
    """The curves have every step of a short run. A long one is sampled, and keeps its last step."""
    table = pd.DataFrame(run.values(), columns=COLUMNS)
    table["loss"] = table["loss"].rolling(LOSS_WINDOW, min_periods=1).mean()
    shown, measured = _sampled(table), _sampled(table["metric"].dropna().to_frame())
    return {
        "x": _floats(shown.index),
        "loss": _floats(shown["loss"]),
        "sparsity": _floats(shown["sparsity"]),
        "everActive": _floats(shown["ever_active"]),
        "metricX": _floats(measured.index),
        "metric": _floats(measured["metric"]),
    }


def _floats(values: ArrayLike) -> bytes:
    with np.errstate(over="ignore"):
        return np.asarray(values, "<f4").tobytes()


def _sampled(table: pd.DataFrame) -> pd.DataFrame:
    last = len(table) - 1
    return table.take([*range(0, last, math.ceil(len(table) / MAX_POINTS)), last]) if last > 0 else table


def mask_frames(run: TrainingRun, name: str) -> protocol.MaskFrames | None:
    """Each frame goes as its difference from the one before, which is mostly zeros."""
    if run.mask_frames is None or name not in run.mask_frames.layers or not (frames := run.mask_frames.frames):
        return None
    layer, parts = run.mask_frames.layers[name], [frame.layers[name] for frame in frames]
    corners = np.stack([part.corner for part in parts])
    corners[1:] ^= corners[:-1].copy()
    return {
        "run": run.name,
        "layer": name,
        "whole": [layer.layout.outputs, layer.layout.columns],
        "shown": list(corner(layer)),
        "steps": [frame.step for frame in frames],
        "counts": [[part.active, part.dropped, part.grown] for part in parts],
        "changes": zlib.compress(corners.tobytes(), 1),
    }
