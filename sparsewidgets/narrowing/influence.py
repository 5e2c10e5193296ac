"""How much each block changes what passes through it, and what it gives when it is passed over."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from .. import progress
from ..model.model import Model
from ..model.resizing import Bypass, argument_names, by_name
from ..running.batches import Batch, tensors_in
from ..running.products import Operation, Product, intercepted, matrices_of, trace
from ..running.stand_in import stand_in
from ..running.training_mode import without_randomness
from .groups import stack_of

# What may lie between a branch and the sum: a scale, a cast, an activation or a norm.
_SCALINGS = ("mul", "div", "clone", "_to_copy", "alias", "view", "relu", "gelu", "silu", "tanh", "native_layer_norm")


@dataclass
class Influences:
    """What was measured of each block. One that gives another shape than it takes has no `changes`."""

    changes: dict[str, list[float]]
    #: The blocks whose result is not the new stream, but is added to it by their caller, as in `x = x + block(x)`.
    branches: set[str]
    bypasses: dict[str, Bypass]
    #: For the first batch, the MACs of its products that have no weights, as in attention.
    own_macs: Counter[str]


def block_influences(model: Model, blocks: Sequence[str], data: Sequence[Batch]) -> Influences:
    """One minus the cosine between the stream before and after a block: ShortGPT's block influence (Men et al.)."""
    watcher, own_macs = _Watcher(), Counter[str]()

    def count(product: Product) -> None:
        if watcher.running and not product.weights:
            own_macs[watcher.running[-1].block] += product.macs

    with stand_in(model) as module:
        for name in blocks:
            module.get_submodule(name).register_forward_pre_hook(partial(watcher.enter, name), with_kwargs=True)
            module.get_submodule(name).register_forward_hook(watcher.leave, with_kwargs=True)
        trace(module, matrices_of(model, module), data[0], count)
        for done, batch in enumerate(data):
            progress.report("Measuring the blocks", done / len(data))
            watcher.begin_pass()
            intercepted(module, batch, watcher.handle)
    # One block's result may meet an older value by chance, as the last one's does under a shortcut around the list.
    plain = {stack_of(name) for name in watcher.changes if name not in watcher.changes_as_branch}
    branches = {name for name in watcher.changes if stack_of(name) not in plain}
    changes = dict(watcher.changes) | {name: watcher.changes_as_branch[name] for name in branches}
    bypasses = {name: Bypass(returns=own, zeros=name in branches) for name, own in watcher.returns.items() if own}
    return Influences(changes, branches, bypasses, own_macs)


@dataclass(frozen=True)
class _Call:
    block: str
    given: Tensor | None
    since: int  # when the block before it in its list ended
    start: int


class _Watcher:
    """Time is counted in operations. A branch's result is added to a value made between the block before it and it."""

    def __init__(self) -> None:
        self.changes, self.changes_as_branch = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
        self.returns, self.running = dict[str, str | list[str | None] | None](), list[_Call]()
        self._time, self._ended, self._is_measuring = 0, dict[str, int](), False
        self._made_at, self._result_of = WeakIdKeyDictionary(), WeakIdKeyDictionary()

    def begin_pass(self) -> None:
        self._ended, self._is_measuring = {}, True

    def enter(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        given = _first_float([args, kwargs]) if self._is_measuring else None
        given = None if given is None else given.to(torch.float32, copy=True)
        self.running.append(_Call(name, given, self._ended.get(stack_of(name), -1), self._time))

    def leave(self, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        call, made = self.running[-1], _first_float(output)
        if call.given is not None and made is not None and call.given.shape == made.shape:
            self.changes[call.block].append(_change(call.given, made))
            self.returns[call.block] = _returns(by_name(argument_names(module), args, kwargs), output)
            self._result_of[made] = replace(call, given=None)
        self._ended[stack_of(self.running.pop().block)] = self._time

    def handle(self, operation: Operation) -> Any:
        self._time += 1
        given = [] if self.running else list(tensors_in(operation.args))
        call = next((self._result_of[each] for each in given if each in self._result_of), None)
        stream = None
        if call and operation.name.strip("_") == "add":
            older = [each for each in given if call.since < self._made_at.get(each, 0) <= call.start]
            stream = next((each.clone() for each in older if each not in self._result_of), None)
        result = without_randomness(operation)
        for tensor in tensors_in(result):
            self._made_at[tensor] = self._time
            self._result_of.pop(tensor, None)
            if call and stream is not None and stream.shape == tensor.shape:
                self.changes_as_branch[call.block].append(_change(stream, tensor))
            elif call and operation.name.strip("_") in _SCALINGS:
                self._result_of[tensor] = call
        return result


def _change(before: Tensor, after: Tensor) -> float:
    cosines = nn.functional.cosine_similarity(before.float(), after.float(), dim=1 if after.ndim > 3 else -1)
    return 1 - float(cosines.mean())


def _returns(arguments: Mapping[str, Any], output: Any) -> str | list[str | None] | None:
    """For the output, or for each part of it, the argument that it is, or else the first that has its shapes."""
    unused = dict(arguments)

    def source(value: Any) -> str | None:
        shapes = _float_shapes(value)
        same = [name for name, each in unused.items() if each is value and value is not None]
        alike = [name for name, each in unused.items() if shapes and _float_shapes(each) == shapes]
        name = next(iter(same + alike), None)
        unused.pop(name or "", None)
        return name

    if isinstance(output, Tensor):
        return source(output)
    if not isinstance(output, tuple | list):
        return None
    whole = [name for name, each in arguments.items() if isinstance(each, tuple | list) and len(each) == len(output)]
    is_handed_on = whole[:1] == list(arguments)[:1]  # as between the blocks of a Sequential
    return whole[0] if is_handed_on else [source(each) for each in output]


def pass_over(module: nn.Module, blocks: Collection[str], branches: Collection[str]) -> None:
    """Have a stand-in's blocks run as ever, and then hand on what they were given, or zeros for a branch."""
    given: list[list[tuple[Tensor, Tensor]]] = []

    def enter(block: nn.Module, args: Any, kwargs: Any) -> None:
        given.append([(each, each.clone()) for each in _floats([args, kwargs])])

    def leave(is_branch: bool, block: nn.Module, args: Any, output: Any) -> Any:
        unused, first = given.pop(), _first_float(output)

        def handed_on(made: Tensor) -> Tensor:
            if is_branch:
                return torch.zeros_like(made) if made is first else made
            same = [at for at, (each, _) in enumerate(unused) if each is made]
            alike = [at for at, (each, _) in enumerate(unused) if each.shape == made.shape]
            return unused.pop((same + alike)[0])[1] if alike and made.is_floating_point() else made

        return tree_map_only(Tensor, handed_on, output)

    for name in blocks:
        module.get_submodule(name).register_forward_pre_hook(enter, with_kwargs=True)
        module.get_submodule(name).register_forward_hook(partial(leave, name in branches), prepend=True)


def _floats(value: Any) -> list[Tensor]:
    return [each for each in tensors_in(value) if each.is_floating_point()]


def _float_shapes(value: Any) -> list[torch.Size]:
    return [each.shape for each in _floats(value)]


def _first_float(value: Any) -> Tensor | None:
    return next(iter(_floats(value)), None)
