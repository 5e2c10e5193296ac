"""Choosing the device for the work on a model, and the same model on another device."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, TypeVar

import torch

from ..errors import Error
from ..numerics import devices
from .layer import Layer, workers_for
from .model import Model
from .placement import Placement

T = TypeVar("T")

_FOR_ACTIVATIONS = 2**30  # bytes. If they take more, the placement steps down
_COPIES = 2  # repair and timing run the dense model beside the pruned one
_SOLVER_MATRICES, _SOLVER_GRAMS = 8, 3  # in float32, for the layer that is being repaired
_BLOCK = re.compile(r".*?(?<![^.])\d+\.")


def placed(model: Model, device: torch.device | None) -> Model:
    """The model with its work on that device. By default a file gets a CUDA GPU, and anything else stays put."""
    if device is None and placement_of(model):
        return _changed(model, held_on=None)
    placement, reopen = _choose(model, device), model.reopen
    if placement is None:
        return model
    return replace(with_placement(model, placement), reopen=reopen and (lambda: placed(reopen(), device)))


def _choose(model: Model, device: torch.device | None) -> Placement | None:
    layers = model.layers.values()
    if device is None and (model.origin is None or workers_for(layers)):
        home, *others = {layer.home for layer in layers} or {devices.CPU}
        return Placement(home) if home.type == "cuda" and not others else None
    if (gpu := device or devices.default_gpu()) is None:
        return None
    placement = Placement(gpu, is_chosen=device is None)
    if gpu.type != "cuda":
        return placement
    free, (by_blocks, whole) = devices.free_bytes(gpu), bytes_needed(layers)
    shortage = f"{gpu} has {free / 1e9:,.1f} GB free, and the work on {model.name} needs about"
    if free < by_blocks:
        shortage += f" {by_blocks / 1e9:,.1f} GB even a block at a time"
        if device:
            raise Error(f"{shortage}. Free some of it, or pass device='cpu'.")
        placement.device, placement.note = devices.CPU, f"{shortage}, so the CPU does it."
    elif free < whole:
        placement.by_blocks, placement.note = True, f"{shortage} {whole / 1e9:,.1f} GB with the whole model there."
    return placement


def bytes_needed(layers: Collection[Layer]) -> tuple[int, int]:
    """An estimate of the memory that the work takes a block at a time, and with the whole model."""
    blocks = Counter[str]()
    for layer in layers:
        blocks[found[0] if (found := _BLOCK.match(layer.name)) else ""] += layer.size * layer.dtype.itemsize
    work = _FOR_ACTIVATIONS + max(map(_bytes_to_solve, layers), default=0)
    loose = blocks.pop("", 0)
    return work + _COPIES * (loose + max(blocks.values(), default=0)), work + _COPIES * (loose + blocks.total())


def _bytes_to_solve(layer: Layer) -> int:
    if layer.kind not in ("linear", "convolution", "attention"):
        return 4 * layer.size
    return 4 * (_SOLVER_MATRICES * layer.size + _SOLVER_GRAMS * min(layer.layout.columns**2, 8 * layer.size))


def placement_of(model: Model) -> Placement | None:
    return next((layer.placement for layer in model.layers.values()), None)


def with_placement(model: Model, placement: Placement) -> Model:
    return _changed(model, placement=placement, held_on=None)


def housed(model: Model, device: torch.device) -> Model:
    """As if its source were on that device."""
    return _changed(model, home=device, placement=Placement(device), held_on=None)


def at_home(model: Model) -> Model:
    """Its values are read to its source's device, wherever they are worked out."""
    if placement_of(model) is None:
        return model
    return replace(model, layers={name: replace(layer, held_on=layer.home) for name, layer in model.layers.items()})


def placed_like(model: Model, source: Model) -> Model:
    """For a model that was made from `source`, wherever it was made."""
    first = next(iter(source.layers.values()))
    if first.placement is None:
        return model
    return _changed(model, home=first.home, placement=first.placement, held_on=first.held_on)


def beside(model: Model, other: Model) -> Model:
    """With its work wherever that on `other` is. If that is spread over several devices, it stays as it is."""
    if placement := placement_of(other):
        return with_placement(model, placement)
    homes = {layer.home for layer in other.layers.values()}
    return with_placement(model, Placement(homes.pop())) if len(homes) == 1 else model


def on_cpu(model: Model) -> Model:
    return _changed(model, held_on=devices.CPU)


def is_by_blocks(model: Model) -> bool:
    """Whether its device has no room for all of it."""
    return any(each.placement and each.placement.by_blocks and not each.held_on for each in model.layers.values())


def as_a_whole(model: Model) -> Model:
    """On a device that can hold all of it at once."""
    return on_cpu(model) if is_by_blocks(model) else model


def work_device(model: Model) -> torch.device:
    """That of its first layer, which gets the batches."""
    return next((layer.device for layer in model.layers.values()), devices.CPU)


def device_label(model: Model) -> str:
    """Such as "cpu", "cuda:0" or "cuda:0, block by block"."""
    names = sorted({str(layer.device) for layer in model.layers.values()})
    return ", ".join([*names, "block by block"] if is_by_blocks(model) else names)


def device_note(model: Model) -> str:
    """A sentence on why the work is not all on the GPU. It is empty if there is nothing to explain."""
    return placement.note if (placement := placement_of(model)) else ""


def with_room(model: Model, work: Callable[[], T]) -> T:
    """Do work that is safe to repeat. If the model's device fails it, it is done again a step down."""
    return placement.attempt(work) if (placement := placement_of(model)) else work()


def _changed(model: Model, **fields: Any) -> Model:
    layers, reopen = {name: replace(layer, **fields) for name, layer in model.layers.items()}, model.reopen
    return replace(model, layers=layers, reopen=reopen and (lambda: _changed(reopen(), **fields)))
