"""Making a module agree with tensors that have lost channels, and with lists that have lost blocks.

An export holds a copy of this file where its config cannot say its shapes, so it needs nothing but torch.
"""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import nn

#: For each list that has lost blocks, whether each of its first blocks is still there.
KeptBlocks = Mapping[str, list[bool]]
#: The attribute that holds them on a module that is smaller than its class makes it, so that its exports say so.
MARK = "_sparsewidgets_narrowed"


def refresh_sizes(module: nn.Module) -> None:
    """Set the attributes that say each layer's size, from its tensors."""
    for part in module.modules():
        own: Any = part
        weight = part._parameters.get("weight")
        if isinstance(part, nn.modules.batchnorm._NormBase):
            sized = part.running_mean if weight is None else weight
            part.num_features = part.num_features if sized is None else len(sized)
        elif weight is None:
            continue
        elif isinstance(part, nn.Linear):
            part.out_features, part.in_features = weight.shape
        elif isinstance(part, nn.modules.conv._ConvNd) and part.groups == 1:
            part.out_channels, part.in_channels = weight.shape[1::-1] if part.transposed else weight.shape[:2]
        elif isinstance(part, nn.modules.conv._ConvNd) and part.groups == part.in_channels and not part.transposed:
            part.groups = part.in_channels = len(weight) * part.in_channels // part.out_channels
            part.out_channels = len(weight)
        elif isinstance(part, nn.PReLU):
            part.num_parameters = len(weight)
        elif type(part).__name__ == "Conv1D":
            own.nx, own.nf = weight.shape


def remove_blocks(module: nn.Module, blocks: Collection[str]) -> None:
    """The others move up, and those that know their place, as attention with a cache does, are told the new one."""
    record = dict(vars(module).get(MARK, {}))
    for name in dict.fromkeys(block.rpartition(".")[0] for block in blocks):
        stack = module.get_submodule(name)
        stays = [f"{name}.{own}".lstrip(".") not in blocks for own in stack._modules]
        staying = [(place, own, part) for place, (own, part) in enumerate(stack._modules.items()) if stays[place]]
        is_numbered = all(own.isdigit() for own in stack._modules)
        stack._modules.clear()
        for new, (old, own, block) in enumerate(staying):
            stack._modules[str(new) if is_numbered else own] = block
            for part in block.modules() if block else ():
                if vars(part).get("layer_idx") == old:
                    vars(part)["layer_idx"] = new
        now = iter(stays)
        record[name] = [before and next(now) for before in record.get(name, [True] * len(stays))]
    vars(module)[MARK] = record


def shrink_to(module: nn.Module, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Give a module the smaller shapes of a narrowed model, by its own names. The new tensors have no values yet."""
    made: dict[int, tuple[torch.Tensor, Any]] = {}
    for prefix, part in module.named_modules(remove_duplicate=False):
        holders: list[Any] = [part._parameters, part._buffers]
        for holder, name, old in [
            (each, name, old) for each in holders for name, old in each.items() if old is not None
        ]:
            shape = shapes.get(f"{prefix}.{name}".lstrip("."), old.shape)
            if id(old) not in made and _is_smaller(shape, old.shape):
                new = old.new_zeros(shape)
                made[id(old)] = old, nn.Parameter(new, old.requires_grad) if holder is part._parameters else new
            holder[name] = made.get(id(old), (old, old))[1]
    refresh_sizes(module)


def keep_blocks(module: nn.Module, kept: KeptBlocks) -> None:
    """Remove the very blocks that a narrowed model lost, since blocks of one shape may still differ in settings."""
    stacks = {name: part._modules for name, part in module.named_modules() if name in kept}
    # A config may have said the new length already.
    whole = {name: zip(own, kept[name], strict=True) for name, own in stacks.items() if len(own) == len(kept[name])}
    remove_blocks(
        module, [f"{name}.{own}".lstrip(".") for name, pairs in whole.items() for own, stays in pairs if not stays]
    )
    vars(module)[MARK] = dict(kept)


def _is_smaller(shape: tuple[int, ...], old: tuple[int, ...]) -> bool:
    return (
        len(shape) == len(old) and tuple(shape) != tuple(old) and all(a <= b for a, b in zip(shape, old, strict=True))
    )
