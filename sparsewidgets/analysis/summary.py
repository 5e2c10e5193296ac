"""`sw.summary`: what a model holds, in total and per layer."""

import html
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import pandas as pd
import torch
from torch.nn.parameter import is_lazy

from ..checkpoints.loading import Source, load
from ..checks import strict_options
from ..model.layer import Layer, each_layer
from ..model.lazy_tensors import Unread, without_reading
from ..model.model import Model
from ..model.modules import children, type_name, walk
from ..numerics.formats import dtype_name
from ..numerics.statistics import Statistics, statistics
from ..running.batches import Batch, inputs_of
from ..tasks.task import first_batch
from .activations import WHOLE_MODEL, watch
from .macs import Macs, count_macs


@dataclass
class Part:
    """One module. A tied parameter counts where it first appears."""

    name: str
    type: str = ""
    parameters: int = 0  # its children's too
    own: list[tuple[str, Layer]] = field(default_factory=list)  # by the name that each has here
    counted: bool = False  # it has parameters of its own or no children, and is no second name of another


def parent_of(name: str) -> str:
    return name.rpartition(".")[0]


def parts_of(model: Model) -> dict[str, Part]:
    """The modules by name, parents first, and the root's name is empty. A bare checkpoint's names spell its modules."""
    parts, seen = {"": Part("")}, set()
    for prefix, module in walk(model.module) if model.module is not None else ():
        name, leaf = prefix[:-1], next(children(module), None) is None
        parts[name] = Part(name, type_name(module), counted=leaf and id(module) not in seen)
        seen.add(id(module))

    def reach(name: str) -> Part:
        if name not in parts:
            reach(parent_of(name))
            parts[name] = Part(name)
        return parts[name]

    for layer in model.layers.values():
        for name in layer.names:
            reach(parent_of(name)).own.append((name, layer))
        owner = parts[parent_of(layer.name)]
        owner.parameters, owner.counted = owner.parameters + layer.size, True
    for part in reversed(parts.values()):
        if part.name:
            parts[parent_of(part.name)].parameters += part.parameters
        if part.own and not part.type:
            part.type = min((layer.type for _, layer in part.own), key=lambda type: type == "bias")
    return parts


_COLUMNS = ["type", "shape", "dtype", "parameters", "trainable", *(field.name for field in fields(Statistics)), "note"]


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `sw.summary` returns. Tied parameters count once.

    Attributes:
        nonzero_parameters: None if some layer has no values to read.
        bytes: Those of the parameters. Buffers are counted apart, in `buffer_values`.
        macs: The multiply-accumulates for the whole first batch of `data`, or None.
        layers: A row per parameter, with its type, shape, dtype and the figures of its values.
        modules: A row per module, with its parameters and their share of the whole.
    """

    name: str
    structure: str  # where the types of the layers come from
    notes: tuple[str, ...]
    config: dict[str, Any]
    total_parameters: int
    trainable_parameters: int
    frozen_parameters: int
    nonzero_parameters: int | None
    buffer_values: int
    bytes: int
    bytes_by_dtype: dict[str, int]
    layer_counts: dict[str, int]
    macs: int | None
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    layers: pd.DataFrame
    modules: pd.DataFrame

    def to_dict(self) -> dict[str, Any]:
        """All of it as values that JSON holds. NaN and infinite figures are None."""
        return {field.name: _json_safe(getattr(self, field.name)) for field in fields(self)}

    def __repr__(self) -> str:
        nonzero = "unknown" if self.nonzero_parameters is None else f"{self.nonzero_parameters:,}"
        lines = [
            f"{self.name}: {self.total_parameters:,} parameters in {len(self.layers):,} tensors",
            f"trainable {self.trainable_parameters:,}, frozen {self.frozen_parameters:,}, nonzero {nonzero}; "
            f"buffer values {self.buffer_values:,}",
            "bytes: " + (", ".join(f"{size:,} {dtype}" for dtype, size in self.bytes_by_dtype.items()) or "0"),
            f"layers, from {self.structure}: " + ", ".join(f"{n:,} {kind}" for kind, n in self.layer_counts.items()),
            ", ".join(f"{key.replace('_', ' ')}: {value}" for key, value in self.config.items()),
            "" if self.macs is None else f"MACs for this batch: {self.macs:,}",
        ]
        return "\n".join(filter(None, [*lines, *self.notes]))

    def _repr_html_(self) -> str:
        table = self.layers.to_html(max_rows=24, float_format="{:.3g}".format)
        return f"<pre>{html.escape(repr(self))}</pre>{table}"


@dataclass(frozen=True)
class BatchFacts:
    """What one batch showed."""

    batch: Batch
    macs: Macs
    shapes: Mapping[str, tuple[int, ...]]
    outputs: list[dict[str, Any]]


@strict_options
def summary(source: Source, *, data: Any = None) -> Summary:
    """Count a model's parameters, and describe the values of each.

    Args:
        source: Anything that `sw.load` takes.
        data: Its first batch is run, which adds the output shapes and the multiply-accumulates.

    Returns:
        The totals, with a table of the layers and one of the modules.

    Example:
        >>> info = sw.summary(torch.nn.Linear(4, 2), data=torch.ones(3, 4))
        >>> info.total_parameters, info.macs
        (10, 24)
    """
    model, run = load(source), None
    if data is not None:
        batch, shapes = first_batch(data, model), dict[str, tuple[int, ...]]()
        result = watch(model, batch, lambda seen: shapes.update({seen.name: seen.shape}))
        run = BatchFacts(batch, count_macs(model, batch), shapes, list(schema("output", result)))
    return summarised(model, list(each_layer(_statistics, list(model.layers.values()))), run)


def summarised(model: Model, figures: Sequence[Statistics | None], run: BatchFacts | None) -> Summary:
    layers, parts = list(model.layers.values()), parts_of(model)
    table = pd.DataFrame(map(_row, layers, figures), pd.Index(list(model.layers), name="layer"), _COLUMNS)
    table = table.astype(dict.fromkeys(["zeros", "nans", "infs"], "Int64"))
    total, index = model.total_parameters, pd.Index([name or WHOLE_MODEL for name in parts], name="module")
    rows = [(part.type, part.parameters, part.parameters / (total or 1)) for part in parts.values()]
    modules = pd.DataFrame(rows, index, ["type", "parameters", "share"])
    if run is not None:
        modules["output_shape"] = pd.Series({name: run.shapes.get(name) for name in index}, dtype=object)
        table["output_shape"] = modules["output_shape"][[parent_of(n) or WHOLE_MODEL for n in table.index]].to_numpy()
        table["macs"] = [run.macs.by_layer.get(name, 0) for name in model.layers]
    given = None if run is None else inputs_of(run.batch)
    trainable, sizes = sum(layer.size for layer in layers if layer.requires_grad), Counter[str]()
    for layer in layers:
        sizes[dtype_name(layer.dtype)] += layer.size * layer.dtype.itemsize
    buffers = without_reading(model.buffers).values()
    return Summary(
        name=model.name,
        structure=model.structure,
        notes=model.notes,
        config=_config_facts(model.config),
        total_parameters=total,
        trainable_parameters=trainable,
        frozen_parameters=total - trainable,
        nonzero_parameters=None if table["zeros"].hasnans else total - int(table["zeros"].sum()),
        buffer_values=sum(each.numel() for each in buffers if isinstance(each, Unread) or not is_lazy(each)),
        bytes=sizes.total(),
        bytes_by_dtype=dict(sizes.most_common()),
        layer_counts=dict(Counter(part.type for part in parts.values() if part.counted).most_common()),
        macs=run.macs.total if run else None,
        inputs=_joined(features(model.config, "input_features"), list(schema("input", given))),
        outputs=_joined(features(model.config, "output_features"), run.outputs if run else []),
        layers=table,
        modules=modules,
    )


def schema(name: str, value: Any, top: bool = True) -> Iterator[dict[str, Any]]:
    """The name, shape and dtype of each tensor in a batch or a result."""
    if isinstance(value, torch.Tensor) and not value.is_nested:
        yield {"name": name, "shape": list(value.shape), "dtype": dtype_name(value.dtype)}
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from schema(str(key) if top else f"{name}.{key}", item, False)
    elif isinstance(value, tuple | list):
        for place, item in enumerate(value):
            yield from schema(f"{name}.{place}", item, False)


def _joined(declared: list[dict[str, str]], seen: list[dict[str, Any]]) -> list[dict[str, Any]]:
    merged: dict[str, dict[str, Any]] = {}
    for entry in (*declared, *seen):
        merged.setdefault(entry["name"], {}).update(entry)
    return list(merged.values())


def _statistics(layer: Layer) -> Statistics | None:
    return None if layer.unreadable else statistics(layer.chunks())


def note_on(layer: Layer) -> str:
    return layer.unreadable or (f"tied to {', '.join(layer.aliases)}" if layer.aliases else "")


def _row(layer: Layer, figures: Statistics | None) -> dict[str, object]:
    return {
        "type": layer.type,
        "shape": layer.shape,
        "dtype": dtype_name(layer.dtype),
        "parameters": layer.size,
        "trainable": layer.requires_grad,
        "note": note_on(layer),
        **(vars(figures) if figures else {}),
    }


def _json_safe(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return _json_safe(value.rename_axis("name").reset_index().to_dict("records"))
    if isinstance(value, dict):
        return {key: _json_safe(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_json_safe(item) for item in value]
    return None if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)) else value


def _config_facts(config: Mapping[str, Any]) -> dict[str, Any]:
    """The kind of model that a config of transformers or of Ludwig names."""
    combiner, architectures = config.get("combiner"), config.get("architectures")
    named = architectures[0] if isinstance(architectures, list) and architectures else config.get("architecture")
    texts = {
        "model_type": config.get("model_type"),
        "architecture": named,
        "combiner": combiner.get("type") if isinstance(combiner, Mapping) else combiner,
    }
    counts = {
        key: len(config[key]) for key in ("input_features", "output_features") if isinstance(config.get(key), list)
    }
    return {key: text for key, text in texts.items() if isinstance(text, str) and text} | counts


def features(config: Mapping[str, Any], key: str) -> list[dict[str, str]]:
    """The name and type of each of a Ludwig model's `input_features` or `output_features`."""
    listed = config.get(key)
    named = (
        [each for each in listed if isinstance(each, Mapping) and "name" in each] if isinstance(listed, list) else []
    )
    return [{field: str(each[field]) for field in ("name", "type") if field in each} for each in named]
