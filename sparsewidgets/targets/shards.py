"""A large export in several files, with the index by which transformers finds each tensor."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..checkpoints.files import write_json
from ..model.lazy_tensors import LazyTensors, without_reading
from ..model.model import Model
from .export_layout import contents

INDEX = "model.safetensors.index.json"
#: transformers' own default, and the largest file that the Hub takes.
SHARD_BYTES = 50 * 10**9


def split(model: Model, max_bytes: float) -> dict[str, Model]:
    """The parts by their files' names. Empty if one file holds it all. A larger layer gets a file of its own."""
    if _bytes(model) <= max_bytes:
        return {}
    extras = without_reading(model.extras)
    lengths = {layer.length_key for layer in model.layers.values()}

    def part(names: list[str], keys: list[str]) -> Model:
        layers = {name: model.layers[name] for name in names}
        own = [*keys, *(layer.length_key for layer in layers.values() if layer.length_key)]
        return replace(model, layers=layers, extras=LazyTensors({key: extras[key] for key in own}))

    groups: list[tuple[list[str], list[str]]] = []
    room = 0.0
    pieces: list[tuple[list[str], list[str]]] = [([name], []) for name in model.layers]
    for names, keys in pieces + [([], [key]) for key in extras if key not in lengths]:
        size = _bytes(part(names, keys))
        if size > room or not groups:
            groups, room = [*groups, ([], [])], max_bytes
        groups[-1][0].extend(names)
        groups[-1][1].extend(keys)
        room -= size
    files = {f"model-{number:05}-of-{len(groups):05}.safetensors": part(*each) for number, each in enumerate(groups, 1)}
    return files if len(files) > 1 else {}


def write_index(shards: Mapping[str, Model], folder: Path) -> None:
    entries = {name: contents(part, None)[0] for name, part in shards.items()}
    index = {
        "metadata": {"total_size": sum(entry.bytes for each in entries.values() for entry in each.values())},
        "weight_map": {key: name for name, each in entries.items() for key in each},
    }
    write_json(folder / INDEX, index)


def _bytes(model: Model) -> int:
    return sum(entry.bytes for entry in contents(model, None)[0].values())
