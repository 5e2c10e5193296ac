"""A plan's model as its export would run, in torch or in ONNX Runtime, and what has been measured of it there."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from .. import progress
from ..checkpoints.transformers_adapter.compressed_tensors import not_held_note, why_refused
from ..errors import Error
from ..model import limits
from ..model.model import Model
from ..pruning.ranking import Ranking
from ..pruning.recipe import Recipe
from ..pruning.selection import excluded_layers
from ..pruning.shapes import Shapes
from ..pruning.shared import Shared
from ..running.latency import Timing, largest_batch, timings
from ..running.runnable import Runnable
from ..targets.model_card import Record
from ..targets.onnx.exporting import float_onnx, int8_onnx, why_no_onnx
from ..targets.onnx.runtime import OnnxFile
from ..tasks.task import Evaluate


class Planned(Protocol):
    """What is needed here of a `Plan`, which itself calls these functions."""

    ranking: Ranking
    recipe: Recipe
    shapes: Shapes
    dense_is_gone: bool
    onnx_cache: Shared[OnnxFile]

    @property
    def key(self) -> Hashable: ...
    @property
    def unrounded(self) -> "Planned | None": ...
    def to_model(self) -> Model: ...
    def measure(self, evaluate: Evaluate | None = None, *, format: str = ...) -> float: ...


def why_cannot_save(plan: Planned, format: str) -> str | None:
    """What is known ahead to stand against an export as "safetensors", "compact" or "onnx"."""
    model, coded = plan.ranking.model, plan.shapes.coded
    if format == "onnx":
        return why_no_onnx(model, plan.ranking.calibration.task, plan.recipe.precision)
    if format == "compact" or not coded:
        return None
    return why_refused(model, {grid.layer: grid.group for grid in coded}, coded[0].precision)


def why_compact_only(plan: Planned) -> str | None:
    """A sentence, if an ordinary export has no place for the codes of some rounded layers."""
    layers, precision = [grid.layer for grid in plan.shapes.coded], plan.recipe.precision or ""
    return why_cannot_save(plan, "safetensors") or not_held_note(plan.ranking.model, layers, precision)


def record(plan: Planned, format: str) -> Record:
    """What has been measured of this model, by any plan of the same ranking."""
    return plan.ranking.records[plan.key, plan.recipe.repair, format == "onnx"]


def runnable(plan: Planned, format: str) -> Runnable:
    return onnx_file(plan) if format == "onnx" else plan.to_model()


def time_plan(plan: Planned, format: str) -> Timing:
    """Beside the dense model in torch, on the largest batch."""
    calibration = plan.ranking.calibration
    calibration.verify_all()
    with progress.quietly():
        both = [calibration.model, runnable(plan, format)]
    record(plan, format).timing = timing = timings(both, largest_batch(calibration.task.data))[1]
    if format != "onnx":  # repair changes no shape
        plan.ranking.records[plan.key, not plan.recipe.repair, False].timing = timing
    return timing


def onnx_file(plan: Planned) -> OnnxFile:
    model, task = plan.ranking.model, plan.ranking.calibration.task
    if reason := why_cannot_save(plan, "onnx"):
        raise Error(reason)
    if plan.dense_is_gone:  # the source may have been trained since
        plan.onnx_cache = Shared()
    else:
        plan.ranking.calibration.verify_all()

    def make() -> OnnxFile:
        if plan.unrounded is None:
            return float_onnx(plan.to_model(), task.data)
        excluded = [plan.shapes.removal.new_name(name, model) for name in excluded_layers(model, plan.recipe)]
        return int8_onnx(onnx_file(plan.unrounded), model, task.data, excluded)

    return plan.onnx_cache.get(make)[0]


def measure_for_export(plan: Planned, format: str) -> Record:
    """What the card says of it. What has not been measured yet is measured now, if there are examples for that."""
    calibration = plan.ranking.calibration
    task, is_onnx = calibration.task, format == "onnx"
    format = "onnx" if is_onnx else "safetensors"
    is_runnable = not calibration.why_cannot_run() and limits.fits_in_memory(calibration.model.layers.values(), 1.5)
    if plan.dense_is_gone:  # the source may have been trained since, so no earlier figure holds
        known = Record()
        if task.examples and is_runnable:
            known.note(replace(task, evaluate=None), plan.measure(format=format))
        return known
    known = record(plan, format)
    if is_runnable and (is_onnx or task.examples):
        progress.report("Measuring the export")
        with progress.quietly():
            if not known.figures and task.evaluate:
                with suppress(Error):  # of an ONNX file, it may need more than the forward pass
                    plan.measure(task.evaluate, format=format)
            if not known.figures:
                plan.measure(format=format)
        if is_onnx and not known.timing:
            time_plan(plan, "onnx")
    return known
