"""TensorBoard's graph, from a list of nodes or from a traced module. It nests nodes by the slashes in their names."""

import numbers
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from .. import progress
from ..errors import Error, suggest
from ..model.model import Model
from ..numerics.formats import dtype_name
from ..running.batches import blaming, device_of, forward, on_device, tensors_in
from ..running.stand_in import stand_in
from ..tasks.task import first_batch
from . import extra
from .encoding import storable

_KEYS = ("name", "op", "inputs", "outputs", "attributes")
MAX_NODES = 100_000
_OFTEN_IDLE = ("to", "contiguous", "float", "type_as", "cpu")  # they return their input when there is nothing to do


@dataclass
class Node:
    name: str
    op: str
    inputs: list[str] = field(default_factory=list)  # nodes, or their outputs
    outputs: list[str] = field(default_factory=list)  # names for its results, or the nodes that it feeds
    attributes: dict[str, Any] = field(default_factory=dict)
    shapes: list[tuple[int, ...]] = field(default_factory=list)  # of its results


def checked_nodes(given: Iterable[Any]) -> list[Node]:
    nodes = [_checked(node) for node in given]
    if not nodes:
        raise Error("The graph has no nodes.")
    return nodes


def graph_bytes(nodes: list[Node]) -> bytes:
    """An input that nothing produces becomes a node of its own."""
    by_name = {_spelt(node.name): node for node in nodes}
    if len(by_name) < len(nodes):
        twice = next(node.name for node in nodes if by_name[_spelt(node.name)] is not node)
        raise Error(f"Two nodes are named {twice!r}. Give each its own name.")
    sources = {
        output: _spelt(node.name) + (f":{index}" if index else "")
        for node in nodes
        for index, output in enumerate(node.outputs)
    } | {node.name: _spelt(node.name) for node in nodes}
    inputs = {name: [sources.get(each, _spelt(each)) for each in node.inputs] for name, node in by_name.items()}
    for name, node in by_name.items():
        for fed in map(_spelt, node.outputs):
            if fed in by_name and fed != name and name not in inputs[fed]:
                inputs[fed].append(name)
    loose = {_spelt(each): None for node in nodes for each in node.inputs if each not in sources}
    definitions = [{"name": name, "op": "Input"} for name in loose if name not in by_name] + [
        {"name": name, "op": storable(node.op), "input": inputs[name], "attr": _attributes(node)}
        for name, node in by_name.items()
    ]
    return bytes(extra.proto("graph").GraphDef(node=definitions, versions={"producer": 22}).SerializeToString())


def _spelt(name: str) -> str:
    """Replace colons and carets, since in an input they pick a result and mark a control edge."""
    return storable(name).replace(":", "_").replace("^", "_")


def _checked(node: Any) -> Node:
    if not isinstance(node, Mapping):
        raise Error(f"A node must be a dict with the keys {', '.join(_KEYS)}, not {node!r:.80}.")
    for key in node:
        if key not in _KEYS:
            raise Error(f"A node has no key {key!r}.{suggest(str(key), _KEYS)}")
    if not all(isinstance(node.get(key), str) and node[key].strip() for key in ("name", "op")):
        raise Error(f"A node needs a name and an op, as strings: {node!r:.120}.")
    attributes = node.get("attributes") or {}
    if not isinstance(attributes, Mapping):
        raise Error(f"The attributes of {node['name']!r} must be a dict, not {attributes!r:.80}.")
    inputs, outputs = _names(node, "inputs"), _names(node, "outputs")
    return Node(node["name"], node["op"], inputs, outputs, ({"outputs": outputs} if outputs else {}) | dict(attributes))


def _names(node: Mapping[str, Any], key: str) -> list[str]:
    names = node.get(key) or []
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) and name for name in names):
        raise Error(f"The {key} of {node['name']!r} must be a list of names, not {names!r:.80}.")
    return list(names)


def _attributes(node: Node) -> dict[str, Any]:
    fields = {storable(str(key)): _attribute(value) for key, value in node.attributes.items()}
    if node.shapes:
        shapes = [{"dim": [{"size": side} for side in shape]} for shape in node.shapes]
        fields["_output_shapes"] = {"list": {"shape": shapes}}
    return {key: extra.proto("attr_value").AttrValue(**value) for key, value in fields.items()}


def _attribute(value: Any) -> dict[str, Any]:
    if isinstance(value, bool):
        return {"b": value}
    if isinstance(value, numbers.Integral) and abs(int(value)) < 2**63:
        return {"i": int(value)}
    # The rest as text, floats too: the format would round them to float32.
    return {"s": storable(str(value)).encode()}


def trace(model: Model, data: Any) -> list[Node]:
    """Run the first batch of `data` through a stand-in, in eval mode, and return its operations.

    Watching a real forward pass works for any control flow and any output type, where `torch.jit.trace` does not.
    """
    batch = first_batch(data, model)
    with stand_in(model) as twin:
        return _nodes(twin, batch)


def _nodes(twin: nn.Module, batch: Any) -> list[Node]:
    batch = on_device(batch, device_of(twin))
    recorder = _Recorder(twin)
    for name, tensor in _named(batch[0] if isinstance(batch, tuple | list) else batch, "input"):
        recorder.add(name, "Input", [], [tensor])
    with torch.no_grad(), blaming("The model's forward pass"), recorder:
        result = forward(twin, batch)
    for name, tensor in _named(result, "output"):
        recorder.add(name, "Output", [tensor], [tensor])
    return recorder.nodes


def _named(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _named(item, f"{name}/{key}")


class _Recorder(TorchFunctionMode):
    def __init__(self, twin: nn.Module) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self._producers = WeakIdKeyDictionary()
        self._stored = WeakIdKeyDictionary()
        root = type(twin).__name__
        self._scopes = [(root, root)]
        self._uses = Counter[str]()
        for name, part in twin.named_modules():
            scope = "/".join([root, *name.split(".")]) if name else root
            self._uses[scope] = 1
            self._watch(part, scope)
            for op, tensors in (("Parameter", part._parameters), ("Buffer", part._buffers)):
                for key, tensor in tensors.items():
                    if tensor is not None:
                        self._stored.setdefault(tensor, (f"{scope}/{key}", op))

    def _watch(self, part: nn.Module, scope: str) -> None:
        def leave(*_: Any) -> None:
            self._scopes.pop()

        part.register_forward_pre_hook(lambda *_: self._scopes.append((scope, type(part).__name__)), prepend=True)
        part.register_forward_hook(leave, always_call=True)

    def add(self, wanted: str, op: str, inputs: list[Tensor], results: list[Tensor], **attributes: Any) -> None:
        if len(self.nodes) >= MAX_NODES:
            raise Error(f"The forward pass has over {MAX_NODES:,} operations. Pass a shorter input, or a submodule.")
        sources = [source for tensor in inputs if (source := self._source(tensor))]
        name = wanted
        while self._uses[name]:
            name = f"{wanted}_{self._uses[wanted]}"
            self._uses[wanted] += 1
        self._uses[name] = 1
        outputs = [f"{name}:{index}" for index in range(len(results))]
        self._producers.update(dict(zip(results, outputs, strict=True)))
        shapes = [() if tensor.is_nested else tuple(tensor.shape) for tensor in results]
        self.nodes.append(
            Node(name, op, sources, outputs, {"dtype": dtype_name(results[0].dtype), **attributes}, shapes)
        )

    def _source(self, tensor: Tensor) -> str | None:
        if tensor not in self._producers and tensor in self._stored:
            name, op = self._stored[tensor]
            self.add(name, op, [], [tensor], values=tensor.numel())
        source: str | None = self._producers.get(tensor)
        return source

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", type(func).__name__)
        name = getattr(func.__self__, "__name__", name) if name == "__get__" else name
        inputs = list(tensors_in([args, kwargs]))
        results = list(tensors_in(args[0] if name == "__setitem__" else result))
        same = bool(inputs and results) and results[0] is inputs[0]
        if not results or (same and name in _OFTEN_IDLE):
            return result
        in_place = same and name.endswith("_")
        if in_place and (base := results[0]._base) is not None:
            # A write through a view changes the tensor that it views.
            inputs, results = [*inputs, base], [*results, base]
        scope, owner = self._scopes[-1]
        options = {f"argument {index}": value for index, value in enumerate(args)} | kwargs
        plain = {key: f"{value!r:.80}" for key, value in options.items() if _is_plain(value)}
        progress.report("Tracing the model", 0)
        self.add(f"{scope}/{name.strip('_')}", name.strip("_"), inputs, results, **{"module type": owner, **plain})
        return result


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | torch.dtype)
