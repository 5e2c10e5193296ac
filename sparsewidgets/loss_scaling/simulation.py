"""`sw.simulate`: a scaler run through a scenario."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from .. import checks, progress
from ..errors import Error
from ..numerics.formats import Format, format_name, limits
from . import training
from .gradients import Spectra, Windows
from .rules import float32
from .scaler import LossScaler, copy_of
from .scenarios import Scenario, as_scenario

MAX_ACCUMULATED = 1024
_REPORT_EVERY = 8192


@dataclass(frozen=True)
class Options:
    format: str = "fp16"
    clip_norm: float | None = None
    accumulate: int = 1
    inject: tuple[int, ...] = ()


@dataclass(frozen=True)
class ScalerRun:
    history: pd.DataFrame
    spectra: Spectra | None = None


def checked_options(
    format: Format = "fp16", clip_norm: float | None = None, accumulate: int = 1, inject: Iterable[int] = ()
) -> Options:
    if isinstance(inject, str) or not isinstance(inject, Iterable):
        raise Error(f"inject must be a list of steps, not {inject!r:.80}.")
    return Options(
        format_name(format),
        None if clip_norm is None else checks.positive("clip_norm", clip_norm),
        checks.whole("accumulate", accumulate, 1, MAX_ACCUMULATED),
        tuple(sorted({checks.whole("An injected step", step) for step in inject})),
    )


@checks.strict_options
def simulate(
    scenario: Scenario | Any,
    scaler: LossScaler | None = None,
    *,
    format: Format = "fp16",
    clip_norm: float | None = None,
    accumulate: int = 1,
    inject: Iterable[int] = (),
) -> pd.DataFrame:
    """Run a loss scaler through a scenario.

    Args:
        scenario: A `Scenario`, or anything that one is made from.
        scaler: A `LossScaler`. A copy of it runs, from its present state. The default is `scenario.scaler()`.
        format: The gradients' number format: "fp16", "bf16", "e4m3" or "e5m2".
        clip_norm: The largest global norm of the unscaled gradients. None does not clip.
        accumulate: How many micro-batches make one step.
        inject: Steps that overflow whatever their gradients are, counted from 0.

    Returns:
        A history: a DataFrame with a row per step, and the columns `step`, `overflow` and `scale` among others. Where
        the rules give up it ends early, with `collapsed` set.

    Example:
        >>> history = sw.simulate(sw.Scenario([1, 2], steps=4), sw.LossScaler(init_scale=8))
        >>> history["scale"].tolist()
        [8.0, 4.0, 2.0, 2.0]
    """
    scenario, options = as_scenario(scenario), checked_options(format, clip_norm, accumulate, inject)
    if options.inject and options.inject[-1] >= scenario.steps:
        raise Error(f"Cannot inject at step {options.inject[-1]:,}: the last is {scenario.steps - 1:,}.")
    return run(scenario, scenario.scaler() if scaler is None else scaler, options).history


def run(scenario: Scenario, scaler: LossScaler, options: Options) -> ScalerRun:
    scaler = copy_of(scaler)
    with np.errstate(all="ignore"):
        if scenario._trainee is not None:
            with torch.inference_mode(False):
                return _train(scenario._trainee, scenario.steps, scaler, options)
        return _replay(scenario, scenario._windows(options.accumulate), scaler, options)


def _replay(scenario: Scenario, windows: Windows | None, scaler: LossScaler, options: Options) -> ScalerRun:
    forced, edges = scenario._listed | set(options.inject), limits(options.format)
    peaks = [None] * scenario.steps if windows is None else windows.peaks.tolist()
    start, rows = scaler.scale, list[Any]()
    for step, peak in enumerate(peaks):
        if not step % _REPORT_EVERY:
            progress.report("Replaying", step / len(peaks))
        # The largest value decides, in the float32 of a backward pass. A NaN is not under any limit.
        overflow = step in forced or (peak is not None and not float32(peak * float32(scaler.scale)) < edges.overflow)
        event = scaler._advance(overflow)
        rows.extend((overflow, scaler.scale, event, scaler.steps_to_growth))
        if event == "stopped":
            break
    history = _history(rows, start, options)
    if windows is None:
        return ScalerRun(history)
    scales = history["scale_before"].to_numpy()
    history = history.assign(**windows.cast_shares(scales, edges))
    history["nan"] = np.isnan(windows.peaks[: len(history)])
    _add_norms(history, windows.norm[: len(history)], options, weights=int(windows.pools.sizes.max()))
    return ScalerRun(history, windows.spectra(scales))


def _train(trainee: training.Trainee, steps: int, scaler: LossScaler, options: Options) -> ScalerRun:
    start, rows, figures, bins = scaler.scale, list[Any](), [], []
    with training.Trainer(trainee, scaler, options.format, options.clip_norm, options.accumulate) as trainer:
        # A widget shows the progress by itself.
        for step in tqdm(range(steps), "Training", leave=False, delay=5, disable=progress.listener() is not None):
            progress.report(f"Training in {options.format}", step / steps)
            taken, overflows = scaler.steps, scaler.overflows
            found, counts = trainer.step(step in options.inject)
            # MixedPrecision does not even ask the scaler once its scale is unusable.
            event = scaler._event if scaler.steps > taken else "stopped"
            rows.extend(
                (event == "stopped" or scaler.overflows > overflows, scaler.scale, event, scaler.steps_to_growth)
            )
            figures.append(found)
            bins.append(counts)
            if event == "stopped":
                break
    history = _history(rows, start, options).join(pd.DataFrame(figures))
    history["nan"] = ~np.isfinite(history["loss"])
    _add_norms(history, history["grad_norm"].to_numpy(), options, weights=trainee.weights)
    octaves = np.log2(history["scale_before"].to_numpy())
    return ScalerRun(history, Spectra(training.KINDS, np.array(bins), np.arange(len(history)), octaves))


def _history(rows: list[Any], start: float, options: Options) -> pd.DataFrame:
    """`rows` is flat, four values a step. A tuple for each would set off full garbage collections."""
    flags, scales, names, waits = (rows[column::4] for column in range(4))
    step, overflow, event = np.arange(len(flags)), np.array(flags), pd.Categorical(np.array(names, object))
    return pd.DataFrame(
        {
            "step": step,
            "overflow": overflow,
            "scale": np.array(scales),
            "scale_before": np.array([start, *scales[:-1]]),
            "applied": ~overflow | (event == "unchecked"),
            "event": event,
            "next_growth": np.array(waits, float),
            "injected": np.isin(step, options.inject),
            "collapsed": np.logical_or.accumulate(event.isin(["stopped", "unchecked"])),
        }
    )


def _add_norms(history: pd.DataFrame, norms: np.ndarray, options: Options, *, weights: int) -> None:
    history["grad_norm"] = np.where(history["overflow"], np.nan, norms)
    history["clipped"] = history["grad_norm"] > (options.clip_norm or math.inf)
    history.attrs["weights"] = weights
