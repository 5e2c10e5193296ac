"""One watched pass, which shows the order of a model's blocks and what each needs from before it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from typing import Any, TypeVar

import torch
from torch import nn

from ...errors import Error
from ...model.model import Model
from ..batches import Batch, main_output, tensors_in
from ..products import Operation, intercepted
from ..stand_in import unfenced
from . import operations
from .operations import ByMemory
from .outputs import Output, sample
from .uses import find_use
from .weights import Weights, empty_stand_in

Forward = Callable[..., Any]


def blocks_of(module: nn.Module, containers: Collection[nn.Module] = ()) -> dict[str, nn.Module]:
    """The members of its outermost lists, and the parts beside those, such as embeddings and the head.

    `containers` only call their own parts, as a stage of a ResNet does, so those parts are the blocks.
    """
    found = {id(part): (name, part) for name, part in _parts(module, "", containers, in_a_list=False)}
    return dict(found.values())


def _parts(
    module: nn.Module, prefix: str, containers: Collection[nn.Module], *, in_a_list: bool
) -> Iterator[tuple[str, nn.Module]]:
    in_a_list = in_a_list or _is_list(module)
    for name, child in module.named_children():
        if any(part is module for part in child.modules()):  # it only refers back to its owner
            continue
        only_holds = isinstance(child, nn.ModuleList | nn.ModuleDict) or child in containers
        if only_holds or (not in_a_list and any(map(_is_list, child.modules()))):
            yield from _parts(child, f"{prefix}{name}.", containers, in_a_list=in_a_list)
        else:
            yield prefix + name, child


def _is_list(module: nn.Module) -> bool:
    if not isinstance(module, nn.ModuleList | nn.ModuleDict | nn.Sequential):
        return False
    return sum(next(member.parameters(), None) is not None for member in module.children()) > 1


def wrap(part: nn.Module, wrapper: Forward) -> None:
    """Call `wrapper` in the place of a stand-in's `forward`, with that as its first argument."""
    # Some models read their parts' signatures.
    vars(part)["forward"] = update_wrapper(partial(wrapper, part.forward), part.forward, updated=())


T = TypeVar("T")
_MAX_SURVEYS = 4


@dataclass
class Step:
    """One call of a block, with the loose code before it. The last step has no block, and ends the pass."""

    block: str | None = None
    layers: set[str] = field(default_factory=set)  # those that it reads, or that its block holds
    #: By the place of a tensor in the block's output, the last step that needs it.
    needed_until: dict[int, float] = field(default_factory=dict)
    sample: torch.Tensor | None = None  # of the block's output


@dataclass(frozen=True)
class Outline:
    steps: list[Step]
    resident: set[str]  # the layers that loose code reads. That runs again for every later step
    #: By layer: the BatchNorm that alone reads its outputs.
    batch_norms: Mapping[str, str]
    #: By layer: the steps in which it is the weights of a product, and how many rows go through it.
    used_in: Mapping[str, set[int]]
    rows: Mapping[str, int]
    read: set[str]  # the layers that any operation reads
    read_otherwise: set[str]  # those whose values also go into something else than a product as they are stored
    head: str | None  # the layer whose one product is returned as it is, and read by nothing

    def first_steps(self, layers: Collection[str]) -> dict[int, set[str]]:
        """The layers, by the step that uses them. One that this pass did not reach goes by its block."""
        found = defaultdict[int, set[str]](set)
        for name in layers:
            holding = (number for number, step in enumerate(self.steps) if name in step.layers)
            found[min(self.used_in.get(name) or holding, default=len(self.steps) - 1)].add(name)
        return dict(found)


class NotReplayable(BaseException):
    """The model cannot be run by this outline. Like a cancellation, this passes through the model's own code."""


def by_outline(model: Model, batch: Batch, layers: Collection[str], work: Callable[[Outline], T]) -> T:
    """Do the work block by block, or else in whole passes. Each of `layers` is used in only one of the steps."""
    found = outline(model, batch)
    loose = found.resident.intersection(layers) - found.read  # other batches may use them anywhere
    if not loose and all(len(found.used_in.get(name, ())) < 2 for name in layers):
        with suppress(NotReplayable):
            return work(found)
    return work(outline(model, batch, by_blocks=False))


def outline(model: Model, batch: Batch, *, by_blocks: bool = True) -> Outline:
    """Watch one pass. Without `by_blocks`, the whole pass is one step, which suits any model."""
    names: set[str] = set()
    resident = set() if by_blocks else set(model.layers)
    for _ in range(_MAX_SURVEYS):
        with empty_stand_in(model) as weights:
            module = weights.module
            blocks = blocks_of(module, {module.get_submodule(name) for name in names}) if by_blocks else {}
            survey = _Survey(weights, blocks, resident)
            try:
                survey.note_output(intercepted(module, batch, survey.watch))
            except Error:
                if not by_blocks:
                    raise
                if not survey.missed:
                    break
            containers = survey.containers() if by_blocks else set()
        if not survey.missed and containers.isdisjoint(blocks):
            return survey.outline()
        resident |= survey.missed
        names |= containers
    return outline(model, batch, by_blocks=False)


class _Survey:
    def __init__(self, weights: Weights, blocks: Mapping[str, nn.Module], resident: Collection[str]) -> None:
        self.missed, self._read, self._read_otherwise = set[str](), set[str](), set[str]()
        self._weights, self._blocks, self._steps = weights, blocks, [Step()]
        inside = set[str]().union(*map(weights.inside, blocks.values()))
        self._resident = {*resident, *(weights.parameters.keys() - inside)}
        self._in_block = self._paused = False
        self._running, self._calling, self._computing = [""], set[str](), set[str]()
        self._made_by = ByMemory[list[tuple[Step, int]]]()
        self._used_in, self._rows = defaultdict[str, set[int]](set), Counter[str]()
        self._products = ByMemory[tuple[str, torch.Size]]()
        self._readers = defaultdict[str, set[str | None]](set)
        self._norm_calls, self._uses = Counter[str](), Counter[str]()
        self._head: str | None = None
        self._norms = ByMemory[str]()
        weights.load(self._resident)
        for name, part in weights.module.named_modules():
            if isinstance(part, nn.modules.batchnorm._BatchNorm) and part.running_mean is not None:
                self._norms.put(part.running_mean, name)
            if name and blocks:
                wrap(part, partial(self._call, name))

    def watch(self, operation: Operation) -> Any:
        if self._paused:
            return operation.run()
        number = len(self._steps) - 1
        self._computing.add(self._running[-1])
        self.missed.update(self._weights.missed_by(operation))
        read = {layer.name for layer in self._weights.layers.read_by(operation)}
        self._steps[-1].layers |= read
        self._read |= read
        self._resident |= set() if self._in_block else read
        for makers in self._made_by.read_by(operation):
            for step, index in makers:
                step.needed_until[index] = max(step.needed_until[index], number if self._in_block else math.inf)
        self._note_readers(operation)
        use, result = find_use(operation, self._weights), operations.run(operation)
        if operations.reads_values(operation) and not self._weights.follow_cast(operation, result):
            self._read_otherwise |= read - {use.layer.name} if use else read
        if use:
            self._uses[use.layer.name] += 1
            self._used_in[use.layer.name].add(number)
            self._rows[use.layer.name] += result.numel() // use.layer.layout.outputs
            self._products.put(result, (use.layer.name, result.shape if use.outputs_come_second else torch.Size()))
        return result

    def note_output(self, output: Any) -> None:
        for tensor in tensors_in(output):
            for step, index in self._made_by.get(tensor) or ():
                step.needed_until[index] = math.inf
        with suppress(Error):  # it has no float output
            main = main_output(output)
            layer, shape = self._products.get(main) or ("", None)
            is_whole = main.is_contiguous() and main.ndim > 1 and shape == main.flatten(0, -2).shape
            self._head = layer if is_whole and self._uses[layer] == 1 and not self._readers.get(layer) else None
        for layer, _ in filter(None, map(self._products.get, tensors_in(output))):
            self._readers[layer].add(None)  # the caller reads it too

    def containers(self) -> set[str]:
        """The modules that ran nothing but their parts. A Sequential may be looped over instead of being called."""
        lists = {name for name, part in self._weights.module.named_modules() if isinstance(part, nn.Sequential)}
        return (self._calling | lists) - self._computing - {""}

    def outline(self) -> Outline:
        only = {layer: next(iter(readers)) for layer, readers in self._readers.items() if len(readers) == 1}
        norms = {layer: norm for layer, norm in only.items() if norm and self._norm_calls[norm] == 1}
        return Outline(
            self._steps,
            self._resident,
            norms,
            dict(self._used_in),
            self._rows,
            self._read,
            self._read_otherwise,
            self._head,
        )

    def _note_readers(self, operation: Operation) -> None:
        norm = next(iter(self._norms.read_by(operation)), None) if "batch_norm" in operation.name else None
        self._norm_calls.update([norm] if norm else [])
        for layer, shape in self._products.read_by(operation) if operations.reads_values(operation) else ():
            self._readers[layer].add(norm if norm and operation.args[0].shape == shape else None)

    def _call(self, name: str, forward: Forward, /, *args: Any, **kwargs: Any) -> Any:
        self._calling.add(self._running[-1])
        self._running.append(name)
        try:
            if name not in self._blocks:
                return forward(*args, **kwargs)
            self._paused = True
            self._steps[-1].layers |= (inside := self._weights.inside(self._blocks[name]))
            with unfenced():
                self._weights.load(inside)
            self._paused = False
            return forward(*args, **kwargs) if self._in_block else self._call_block(name, forward, args, kwargs)
        finally:
            self._running.pop()

    def _call_block(self, name: str, forward: Forward, args: Any, kwargs: Any) -> Any:
        step, self._in_block = self._steps[-1], True
        output = Output(forward, args, kwargs)
        self._in_block, self._paused = False, True
        step.block, step.sample = name, sample(output.value)
        for index, tensor in output.tensors.items():
            step.needed_until[index] = -1
            self._made_by.put(tensor, [*(self._made_by.get(tensor) or ()), (step, index)])
        self._weights.keep_only(self._resident)
        self._steps.append(Step())
        self._paused = False
        return output.take()
