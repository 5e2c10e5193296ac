"""`sw.compare`: several models side by side, on the same examples."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch

from .. import checks, progress
from ..analysis.calibration import Calibration
from ..analysis.summary import summary
from ..checkpoints.loading import Device, Source, load
from ..errors import Error
from ..model.layer import Layer
from ..model.model import Model, ModelSource
from ..model.placing import beside, device_label, with_room
from ..numerics import devices
from ..plans.workspace import Workspace
from ..running.latency import largest_batch, timings, why_not_timed
from ..running.runnable import ModelFile, Runnable, opened
from ..targets.export_layout import export_size
from ..targets.table import file_targets
from ..tasks.metrics import Measurement
from ..tasks.task import Evaluate, Task
from .table import paired_columns


@checks.strict_options
def compare(
    sources: Mapping[str, Source],
    *,
    data: Any = None,
    evaluate: Evaluate | None = None,
    layers: bool = False,
    device: Device = None,
) -> pd.DataFrame:
    """Put models side by side. The first is the reference, such as the dense model.

    Args:
        sources: Anything that `sw.load` takes, by name. A plan stands for its pruned model. Any but the first may
            be an ONNX or GGUF export, which is timed in its own runtime.
        data: Examples, or a few batches. They are prepared for the first model.
        evaluate: A function from a module to a number, which is then the metric.
        layers: Whether to give the difference between exactly two models, layer by layer, instead.
        device: Where torch runs all the models. By default that is where `sw.plan` would run the first.

    Returns:
        A row per model: `parameters`, `nonzero`, the `bytes` of its exported weights, and the `metric` with its
        standard `error`. Beside the first model, it has the metric's `change` with its paired `change_error`, the share
        of the answers that stay the `same`, the class that `lost_most`, and the `similarity` of the outputs. Last come
        the `seconds` that one batch takes, or one token of a model that writes text, and its `speed` as a multiple of
        the first model's, with the `spread` of that. What cannot be measured is missing. `attrs["metric"]` names the
        metric, `attrs["data"]` the columns and rows that were used, `attrs["device"]` where torch ran, and
        `attrs["timings"]` has each speed in words, with its device. With `layers`, a row per parameter: each model's
        sparsity, the share of the values that `changed`, and their `distance` relative to the first's norm.

    Example:
        >>> dense = torch.nn.Linear(10, 10)
        >>> sw.compare({"dense": dense, "small": sw.plan(dense, sw.Recipe(0.8))})["nonzero"].to_dict()
        {'dense': 110, 'small': 30}
    """
    if not isinstance(sources, Mapping) or not sources or any(torch.is_tensor(each) for each in sources.values()):
        raise Error('sources must map names to models, as in {"dense": model, "pruned": plan}.')
    devices.checked(device)
    if layers:
        return _by_layer({str(name): load(_with_weights(name, source)) for name, source in sources.items()})
    (first_name, first), *others = sources.items()
    calibration = Workspace.of(_with_weights(first_name, first), Task(data, None, evaluate), device).calibration
    # A file that cannot be opened is refused before any work. A plan's model is made in its turn, and then dropped.
    models = {str(first_name): calibration.model} | {str(name): _opened(source) for name, source in others}
    rows = with_room(calibration.model, lambda: [_row(model, calibration) for model in models.values()])
    timed = [row.pop("timing") for row in rows]
    figures = [row["metric"] for row in rows]
    table = pd.DataFrame(rows, pd.Index(list(models), name="model")).astype({"metric": float})
    for name, values in paired_columns(figures).items():
        table.insert(len(table.columns) - 1, name, values)  # before the similarity
    for column in ("seconds", "speed", "spread"):
        table[column] = [getattr(each, column, math.nan) for each in timed]
    metric = calibration.task.metric
    table.attrs = {"metric": metric and metric.name, "higher_is_better": metric and metric.higher_is_better}
    table.attrs["data"] = figures[0].describe_data() if isinstance(figures[0], Measurement) else None
    table.attrs["device"] = device_label(calibration.model)
    timed_by_name = zip(models, timed, strict=True)
    table.attrs["timings"] = {name: f"{each.rate} on {each.device}" for name, each in timed_by_name if each}
    return table


def _with_weights(name: object, source: Source) -> Source:
    for target in file_targets():
        if target.is_export(source):  # `load` would take any other weights that lie beside it
            raise Error(
                f"{name!r} is an export as {target.label}, which cannot be the first model, or be compared by layer."
            )
    return source


def _opened(source: Source) -> Runnable | ModelSource:
    if isinstance(source, ModelSource):
        return source
    return next(filter(None, (target.file_at(source) for target in file_targets())), None) or load(source)


def _row(source: Runnable | ModelSource, calibration: Calibration) -> dict[str, Any]:
    task, first = calibration.task, calibration.model
    model = source if isinstance(source, ModelFile) or source is first else beside(load(source), first)
    row: dict[str, Any] = dict.fromkeys(("parameters", "nonzero", "bytes", "metric", "error", "similarity"), math.nan)
    if isinstance(model, ModelFile):
        row["bytes"] = model.bytes
    else:
        info = summary(model)
        row |= {"parameters": info.total_parameters, "nonzero": info.nonzero_parameters, "bytes": export_size(model)}
    if task.data is not None:
        dense = calibration.dense_outputs()
        with opened(model) as module:
            row["metric"] = row["similarity"] = dense.compare(module).similarity
        del module
    if task.evaluate is not None or task.examples is not None:
        measured = calibration.measure(model, task.evaluate)
        row |= {"metric": measured, "error": getattr(measured, "error", math.nan)}
    pair = [first] if model is first else [first, model]
    row["timing"] = None if task.data is None or why_not_timed(model) else timings(pair, largest_batch(task.data))[-1]
    return row


def _by_layer(models: Mapping[str, Model]) -> pd.DataFrame:
    if len(models) != 2:
        raise Error(f"layers=True compares two models, and there are {len(models)}.")
    (first_name, first), (second_name, second) = models.items()
    counterparts = {name: layer for layer in second.layers.values() for name in (layer.name, *layer.aliases)}
    base = f"{getattr(first.module, 'base_model_prefix', '') or getattr(second.module, 'base_model_prefix', '')}."
    rows, matched = {}, set()
    for done, (name, layer) in enumerate(first.layers.items()):
        progress.report("Comparing the layers", done / len(first.layers))
        other = next(filter(None, map(counterparts.get, (name, base + name, name.removeprefix(base)))), None)
        rows[name] = _difference(layer, other)
        matched.add(other)
    rows |= {name: _difference(None, layer) for name, layer in second.layers.items() if layer not in matched}
    columns = [f"{first_name} sparsity", f"{second_name} sparsity", "changed", "distance"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="layer"), columns)


def _difference(first: Layer | None, second: Layer | None) -> list[float]:
    """NaN where a model lacks the layer, or has it in another shape."""
    values = [each.read().cpu() if each and each.size and not each.unreadable else None for each in (first, second)]
    a, b = (None if each is None else each if each.element_size() >= 4 else each.float() for each in values)
    sparsities = [math.nan if each is None else 1 - int(each.count_nonzero()) / each.numel() for each in (a, b)]
    if a is None or b is None or a.shape != b.shape:
        return [*sparsities, math.nan, math.nan]
    changed = int((a != b).count_nonzero()) / a.numel()
    return [*sparsities, changed, float(_norm(a - b) / _norm(a)) if changed else 0.0]


def _norm(values: torch.Tensor) -> torch.Tensor:
    return torch.stack([part.abs().double().square().sum() for part in values.flatten().split(2**20)]).sum().sqrt()
