"""Blocks that can be removed whole, and how much each of them changes what passes through it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from ... import progress
from ...model.model import Model
from ...running.batches import Batch, tensors_in
from ...running.products import Product, matrices_of, trace
from ...running.stand_in import stand_in
from .groups import Coupling, Group, Member

_WHOLE = np.zeros((1, 1), np.int64)


def block_groups(model: Model) -> Coupling:
    """The members of the outermost lists that have the same tensors as another member."""
    groups, declined, found = [], dict[str, str](), list[str]()
    for name, stack in model.module.named_modules() if model.module else ():
        prefix = f"{name}." * bool(name)
        if not isinstance(stack, nn.ModuleList | nn.Sequential) or any(map(prefix.startswith, found)):
            continue
        shapes = {prefix + own: _shapes(block) for own, block in stack.named_children()}
        # A plain layer between activations is no block, and neither is an expert.
        alike = Counter(each for each in shapes.values() if sum(len(shape) > 1 for _, shape in each) > 1)
        usual, count = next(iter(alike.most_common(1)), ((), 0))
        if count < 2 or prefix.endswith("experts."):
            continue
        found.append(prefix)
        for block, own in shapes.items():
            names = [f"{block}.{each}" for each, _ in own]
            layers = [model.layers.get(each) for each in names]
            lead = next((each for each in layers if each and len(each.shape) > 1), None)
            if own != usual or lead is None:
                declined |= dict.fromkeys(names, "its block differs from the others")
            elif not all(each and not each.aliases for each in layers):
                declined |= dict.fromkeys(names, "its block shares weights")
            else:
                buffers = [f"{block}.{each}" for each, _ in model.module.get_submodule(block).named_buffers()]  # type: ignore[union-attr]
                groups.append(Group(lead, tuple(Member(each, None, _WHOLE) for each in names + buffers), block=block))
    return Coupling(groups, declined)


def stack_of(block: str) -> str:
    return block.rpartition(".")[0]


def _shapes(block: nn.Module) -> tuple[tuple[str, tuple[int, ...]], ...]:
    return tuple((name, tuple(each.shape)) for name, each in block.named_parameters())


@dataclass
class Influences:
    """By block. One that gives another shape than it takes has no `changes`."""

    changes: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    #: For the first batch, the MACs of its products that have no weights, as in attention.
    own_macs: Counter[str] = field(default_factory=Counter)


def block_influences(model: Model, blocks: Sequence[str], data: Sequence[Batch]) -> Influences:
    """One minus the cosine between a block's input and its output, which is ShortGPT's block influence (Men et al.)."""
    found, running, done = Influences(), list[tuple[str, torch.Tensor | None]](), 0

    def enter(name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        given = _first_float([args, kwargs])
        running.append((name, None if given is None else given.to(torch.float32, copy=True)))

    def leave(module: nn.Module, args: Any, output: Any) -> None:
        (name, given), made = running.pop(), _first_float(output)
        if given is not None and made is not None and given.shape == made.shape:
            cosines = nn.functional.cosine_similarity(given, made.float(), dim=1 if made.ndim > 3 else -1)
            found.changes[name].append(1 - float(cosines.mean()))

    def count(product: Product) -> None:
        if running and not product.weights and not done:
            found.own_macs[running[-1][0]] += product.macs

    with stand_in(model) as module:
        for name in blocks:
            module.get_submodule(name).register_forward_pre_hook(partial(enter, name), with_kwargs=True)
            module.get_submodule(name).register_forward_hook(leave)
        for done, batch in enumerate(data):
            progress.report("Measuring the blocks", done / len(data))
            trace(module, matrices_of(model, module), batch, count)
    return found


def _first_float(value: Any) -> torch.Tensor | None:
    return next((each for each in tensors_in(value) if each.is_floating_point()), None)
