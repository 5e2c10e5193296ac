"""Loading a model's values into a module of the user's: all of them, or none."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack

import torch
from torch import nn

from .. import progress
from ..errors import Error, suggest
from ..numerics import devices
from .layer import Layer, by_any_name
from .modules import spellings, unreadable, unwrap, walk
from .reparametrised import Slot, direction_and_length, slots
from .resizing import KeptBlocks, keep_blocks, shrink_to

Write = tuple[torch.Tensor, torch.Tensor]  # a tensor of the module, and its new values


def fill(
    module: nn.Module,
    layers: Collection[Layer],
    *others: Mapping[str, torch.Tensor],
    narrowed: KeptBlocks | None = None,
) -> None:
    """`others` hold buffers. A bare checkpoint cannot tell those from parameters, so either may serve as either."""
    if not isinstance(module, nn.Module):
        raise Error(f"Weights are loaded into a torch.nn.Module, not into a {type(module).__name__}.")
    with devices.using(*{layer.device for layer in layers}, *{each.device for each in module.parameters()}):
        source = _Source(layers, others, module)
        with ExitStack() as on_failure:
            if narrowed is not None:
                on_failure.callback(_Layouts(own := unwrap(module)).restore)
                try:
                    keep_blocks(own, narrowed)
                except ValueError as error:
                    raise Error(f"{error} Export the model again.") from error
                shrink_to(own, _shapes(own, source))
            _fill(module, layers, source)
            on_failure.pop_all()


def _fill(module: nn.Module, layers: Collection[Layer], source: "_Source") -> None:
    writes: dict[int, tuple[str, Write]] = {}
    for name, slot in _places(module, source).items():
        progress.check()
        for tensor, values in _writes(name, slot, source.values(name)):
            first, (_, earlier) = writes.setdefault(id(tensor), (name, (tensor, values)))
            if values is not earlier and not torch.equal(values, earlier):
                raise Error(f"The module ties {name!r} to {first!r}, and the model has other values for each.")
    if unused := next((layer.name for layer in layers if layer not in source.used), None):
        raise Error(f"The module has no parameter {unused!r}. Pass a module of the model's own architecture.")
    for _, (tensor, values) in writes.values():
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            tensor.copy_(values)
    for _, owner in walk(module):
        # torch's hooks keep a computed weight as an attribute until the next forward pass.
        vars(owner).update({name: slot.value() for name, slot in slots(owner).items() if name in vars(owner)})


class _Layouts:
    """What `keep_blocks` and `shrink_to` change, so that it can be put back."""

    def __init__(self, module: nn.Module) -> None:
        holders = ("_parameters", "_buffers", "_modules", "_forward_pre_hooks", "_forward_pre_hooks_with_kwargs")
        self._saved = [
            (part, dict(vars(part)), {each: dict(vars(part)[each]) for each in holders}) for part in module.modules()
        ]

    def restore(self) -> None:
        for part, fields, holders in self._saved:
            vars(part).clear()
            vars(part).update(fields)
            for name, content in holders.items():
                fields[name].clear()
                fields[name].update(content)


class _Source:
    def __init__(
        self, layers: Collection[Layer], others: Sequence[Mapping[str, torch.Tensor]], module: nn.Module
    ) -> None:
        self._layers = by_any_name(layers)
        self._others = {key: holder for holder in reversed(others) for key in holder}
        self._module = module
        self.used: dict[Layer, torch.Tensor] = {}

    def key(self, name: str) -> str | None:
        known = (each for each in spellings(self._module, name) if each in self._layers or each in self._others)
        return next(known, None)

    def shape(self, key: str) -> tuple[int, ...]:
        return self._layers[key].shape if key in self._layers else tuple(self._others[key][key].shape)

    def values(self, name: str) -> torch.Tensor:
        """A copy, since the module may be the very one that the model reads."""
        if (key := self.key(name)) is None:
            raise Error(f"The module's {name!r} is not in the model.{suggest(name, [*self._layers, *self._others])}")
        if (layer := self._layers.get(key)) is None:
            return self._others[key][key].clone()
        if layer not in self.used:
            self.used[layer] = layer.copy(scratch=True)
        return self.used[layer]


def _shapes(module: nn.Module, source: _Source) -> dict[str, tuple[int, ...]]:
    """The shapes that the source has for the module's state dict."""
    shapes = {name: source.shape(key) for name in module.state_dict() if (key := source.key(name))}
    for prefix, owner in walk(module):
        for name, slot in slots(owner).items():
            if slot.weight_norm and (key := source.key(prefix + name)):
                for own, part in zip(slot.weight_norm, slot.parts, strict=True):
                    shapes[prefix + own] = tuple(map(min, part.shape, source.shape(key)))
    return shapes


def _places(module: nn.Module, source: _Source) -> dict[str, Slot]:
    """What needs values, by name. A tied tensor needs them under one of its names only."""
    places: dict[str, Slot] = {}
    for prefix, owner in walk(module):
        own = slots(owner)
        unsaved = {*owner._non_persistent_buffers_set, *(name for slot in own.values() for name in slot.buffers)}
        places |= {prefix + name: slot for name, slot in own.items()}
        for name, buffer in owner._buffers.items():
            # Old checkpoints lack the count of batches, and torch loads them all the same.
            optional = name == "num_batches_tracked" and source.key(prefix + name) is None
            if buffer is not None and name not in unsaved and not optional:
                places[prefix + name] = Slot((buffer,), writable=buffer)
    served = {id(slot.parts[0]) for name, slot in places.items() if source.key(name)}
    return {name: slot for name, slot in places.items() if source.key(name) or id(slot.parts[0]) not in served}


def _writes(name: str, slot: Slot, values: torch.Tensor) -> list[Write]:
    if reason := next(filter(None, map(unreadable, slot.parts)), None):
        raise Error(f"Cannot load into the module's {name!r} ({reason}).")
    if (shape := slot.parts[-1].shape) != values.shape:
        raise Error(f"The module's {name!r} has shape {tuple(shape)}, and the model's has {tuple(values.shape)}.")
    if slot.weight_norm:
        direction, length = direction_and_length(values, slot.parts[0])
        return [(slot.parts[0], length), (slot.parts[1], direction)]
    if slot.writable is None or (slot.mask is not None and values[slot.mask.to(values.device) == 0].any()):
        raise Error(
            f"The module's {name!r} is computed by a reparametrisation or a mask, so it cannot take these values. "
            "Remove that first (torch.nn.utils.parametrize.remove_parametrizations, or torch.nn.utils.prune.remove)."
        )
    return [(slot.writable, values)]
