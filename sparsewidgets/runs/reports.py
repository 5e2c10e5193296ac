"""What `RunWriter.log` writes for each of the toolkit's own values."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from .. import checks, progress
from ..analysis.summary import Summary, summary
from ..checkpoints.loading import load
from ..errors import Error
from ..loss_scaling.diagnosis import diagnose
from ..loss_scaling.history import FLAGS
from ..model.model import Model
from ..plans.plan import Plan
from .event_writer import EventWriter

MASK_SIDE = 256
MAX_INNER_RUNS = 100
_SCHEDULE_POINTS = 200
_TRAINING_COLUMNS = ("loss", "metric", "sparsity")


def report(run: EventWriter, value: Any, step: int | None, prefix: str) -> None:
    if isinstance(value, pd.DataFrame):
        if step is not None:
            raise Error("A history has its own steps. Leave step out.")
        _history(run, value, prefix)
    elif isinstance(value, Plan):
        _plan(run, value, value.step if step is None else step, prefix)
    elif isinstance(value, Summary):
        _summary(run, value, step, prefix)
    elif isinstance(value, Model | torch.nn.Module | Mapping | str | os.PathLike):
        _model(run, load(value), step, prefix)
    else:
        raise Error(f"Cannot log a {type(value).__name__}. Pass a model, a summary, a plan or a history (a DataFrame).")


def _scalars(run: EventWriter, values: Mapping[str, Any], step: int | None, prefix: str) -> int:
    return run.add_scalars({prefix + tag: value for tag, value in values.items()}, step)


def _table(table: pd.DataFrame) -> str:
    return table.to_string(float_format="{:.6g}".format, index_names=False)


def _summary(run: EventWriter, info: Summary, step: int | None, prefix: str) -> int:
    names = ("total_parameters", "trainable_parameters", "frozen_parameters", "nonzero_parameters", "bytes", "macs")
    figures = {f"model/{name}": figure for name in names if (figure := getattr(info, name, None)) is not None}
    step = _scalars(run, figures, step, prefix)
    run.add_text(f"{prefix}model/summary", f"{info!r}\n\n{_table(info.layers)}", step)
    return step


def _model(run: EventWriter, model: Model, step: int | None, prefix: str) -> None:
    step = _summary(run, summary(model), step, prefix)
    layers = [layer for layer in model.layers.values() if not layer.unreadable]
    for done, layer in enumerate(layers):
        progress.report("Writing histograms", done / len(layers))
        values = layer.read()
        with progress.listening(lambda label, share: None):
            run.add_histogram(f"{prefix}weights/{layer.name}", values.abs() if values.is_complex() else values, step)


def _plan(run: EventWriter, plan: Plan, step: int | None, prefix: str) -> None:
    layers = plan.layers
    # The masks come first: a plan whose weights have changed raises there, and then nothing is written.
    pictures = {}
    for done, name in enumerate(layers.index):
        progress.report("Drawing masks", done / len(layers))
        pictures[name] = _shrunk(plan.ranking.model.layer(name).layout.matrix(plan.work_mask(name)))
    figures = {"plan/sparsity": plan.sparsity, "plan/pruned": plan.pruned, "plan/parameters_kept": plan.parameters_kept}
    step = _scalars(run, figures | dict(layers["sparsity"].add_prefix("layer_sparsity/")), step, prefix)
    run.add_text(f"{prefix}plan/recipe", f"sw.{plan.recipe!r}".replace("=Schedule(", "=sw.Schedule("), step)
    run.add_text(f"{prefix}plan/layers", f"{plan!r}\n\n{_table(layers)}", step)
    for name, picture in pictures.items():
        run.add_image(f"{prefix}masks/{name}", picture, step)
    schedule, target, tag = plan.recipe.schedule, plan.recipe.sparsity, f"{prefix}plan/schedule"
    if schedule and not run.has_scalar(tag):
        ramp = np.linspace(schedule.start, schedule.end, _SCHEDULE_POINTS + 1).round().astype(int).tolist()
        for at in sorted({0, *ramp}):
            run.add_scalar(tag, schedule.sparsity(at, target), at)


def _shrunk(mask: torch.Tensor) -> torch.Tensor:
    """The share kept in each block of weights. The blocks are square, until a side is down to 16 of them."""
    block = math.ceil(max(mask.shape) / MASK_SIDE)
    sides = [max(1, min(block, side // 16)) for side in mask.shape]
    bands = (torch.nn.functional.avg_pool1d(band.float(), sides[1], ceil_mode=True) for band in mask.split(sides[0]))
    return torch.stack([band.mean(0) for band in bands])


def _history(run: EventWriter, history: pd.DataFrame, prefix: str) -> None:
    if "step" not in history.columns and "step" in history.index.names:
        history = history.reset_index()
    if "step" not in history.columns or not history.columns.is_unique:
        raise Error(f"A history needs a step column, and no column twice. This has: {list(history.columns)!r:.200}.")
    for step in history["step"].unique().tolist():
        checks.whole("Each step of a history", step)
    if "run" not in history.columns and {"series", "overflow"} <= set(history.columns):
        history = history.rename(columns={"series": "run"})
    if "run" not in history.columns:
        _rows(run, history, prefix)
        return
    if history["run"].nunique() > MAX_INNER_RUNS:
        raise Error(f"The history has over {MAX_INNER_RUNS} values in its run column. Log a part of it.")
    # Each in a run of its own, so that TensorBoard lays their curves over each other.
    for name, rows in history.groupby("run", sort=False, dropna=False, observed=True):
        _rows(run.inner(str(name)), rows.drop(columns="run"), prefix)


def _rows(run: EventWriter, history: pd.DataFrame, prefix: str) -> None:
    steps = history["step"].astype(int).tolist()
    measured = history.drop(columns="step").infer_objects().rename(columns=str)
    if {"tag", "value"} <= set(measured.columns):  # the scalars of `read_runs`
        for step, tag, value in zip(steps, measured["tag"], measured["value"], strict=True):
            run.add_scalar(f"{prefix}{tag}", value, step)
        return
    tags: dict[str, str] = {}
    if {"scale", "overflow"} <= set(measured.columns) and "loss_scale" not in measured.columns:
        if len(judged := history[history["overflow"].notna()]):
            run.add_text(f"{prefix}precision/verdict", str(diagnose(judged)), max(steps))
        # Under the tags that MixedPrecision logs to.
        tags = {name: f"precision/{name}" for name in measured.columns if name not in _TRAINING_COLUMNS}
        measured = measured.rename(columns=tags | {"scale": "precision/loss_scale"})
    numeric = [
        name for name, column in measured.items() if pd.api.types.is_numeric_dtype(column.dropna().infer_objects())
    ]
    numbers = measured[numeric].astype("Float64").to_numpy(float, na_value=math.nan)
    # NaN stands for a figure that was not logged, unless the history flags it.
    given = ~np.isnan(numbers)
    for figure, flag in FLAGS.items():
        if flag in history and (tag := tags.get(figure, figure)) in numeric:
            given[:, numeric.index(tag)] |= history[flag].eq(True).to_numpy(bool, na_value=False)
    for done, (step, row, mask) in enumerate(zip(steps, numbers.tolist(), given.tolist(), strict=True)):
        progress.report("Writing the history", done / len(steps))
        if values := {str(name): value for name, value, kept in zip(numeric, row, mask, strict=True) if kept}:
            _scalars(run, values, step, prefix)
    for name, column in measured.drop(columns=numeric).items():
        words = column.astype(object).where(column.notna(), "").map(str)
        for change in np.flatnonzero((words != words.shift()) & (words != "")).tolist():
            run.add_text(f"{prefix}{name}", str(words.iloc[change]), steps[change])
