"""From a module to an ONNX file in float32. This runs in a process of its own."""

import copy
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...checkpoints.transformers_adapter.embedders import EMBEDDING, TOKEN_STATES, Embedder
from ...running.batches import tensors_in
from ...running.similarity import BY_PRODUCTS
from ...running.worker import silenced
from .inputs import INPUT, TOKENIZER_OUTPUTS, Inputs
from .layer_tags import tag_layers
from .runtime import DATA, OUTPUT

_MAX_BYTES_IN_ONE_FILE = 1_900_000_000


@dataclass(frozen=True)
class FreeAxis:
    """An axis that the file takes at any size. The trace took the model's branches for `lowest` to `highest`."""

    input: str
    axis: int
    lowest: int
    highest: float


class Flattened(nn.Module):
    """A module with tensors in order for its inputs, and a tuple of tensors for its outputs.

    An embedder gives its finished embedding, after the states of the tokens, which sentence-transformers reads.
    """

    def __init__(
        self, module: nn.Module, names: Sequence[str], unused: Collection[str], embedder: Embedder | None
    ) -> None:
        super().__init__()
        self.embedder = embedder
        self.module, self._names, self._unused = module, list(names), set(unused)
        self.eval()

    def named_outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        by_name = {name: each for name, each in zip(self._names, inputs, strict=True) if name not in self._unused}
        if self.embedder is not None:
            states = getattr(self.module, "base_model", self.module)(**by_name)[0]
            return {TOKEN_STATES: states, EMBEDDING: self.embedder(states, by_name.get("attention_mask"))}
        output = self.module(*inputs) if self._names == [INPUT] else self.module(**by_name)
        if isinstance(output, Tensor):
            return {OUTPUT: output}
        if isinstance(output, Mapping):
            return {
                name if value is field else f"{name}_{place}": value
                for name, field in zip(map(str, output), output.values(), strict=True)
                if isinstance(field, Tensor) or not name.endswith(BY_PRODUCTS)
                for place, value in enumerate(tensors_in(field))
            }
        return {f"{OUTPUT}_{place}": value for place, value in enumerate(tensors_in(output))}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named_outputs(*inputs).values())


def export(flat: Flattened, inputs: Inputs, varying: Collection[tuple[str, int]], path: Path) -> list[FreeAxis]:
    """`varying` has the inputs and axes whose size differs between the batches."""
    import onnx_ir
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    example = tuple(inputs.values())
    with silenced("torch cannot export it"), torch.no_grad(), _recurrence_of_any_length():
        # On a copy, since a model that changes itself as it runs, as BigBird does, would hide that from the trace.
        outputs = copy.deepcopy(flat, {id(each): each for each in flat.parameters()}).named_outputs(*example)
        program: Any = torch.onnx.export(
            flat,
            example,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=(tuple(_wanted_axes(name, each, varying) for name, each in inputs.items()),),
            dynamo=True,
        )
        free = _settle_axes(program)
        # The exporter notes the stack of every node, with the user's paths and source lines.
        ClearMetadataAndDocStringPass()(program.model)
        tag_layers(program.model, _matrices(flat))
        is_large = sum(each.nbytes for each in flat.parameters()) > _MAX_BYTES_IN_ONE_FILE
        onnx_ir.save(program.model, path, external_data=DATA if is_large else None)
    return free


@contextmanager
def _recurrence_of_any_length() -> Iterator[None]:
    """The exporter applies these patches only while it traces, and its later steps then fix an LSTM's length."""
    from torch.export import _patches

    for recurrent in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
        recurrent._dispatch_cache.clear()  # what was looked up before would bypass the patches
    with _patches.register_lstm_while_loop_decomposition(), _patches.register_gru_while_loop_decomposition():
        yield


def _wanted_axes(name: str, example: Tensor, varying: Collection[tuple[str, int]]) -> dict[int, Any]:
    """A tokenizer's outputs must have any length. Other sequences do if the model allows it."""
    if name in TOKENIZER_OUTPUTS and example.ndim == 2:
        return {0: "batch", 1: "length"}
    is_sequence = example.ndim == (3 if example.is_floating_point() else 2)
    axes = [axis for axis in range(1, example.ndim) if is_sequence or (name, axis) in varying]
    return {0: "batch"} | dict.fromkeys(axes, torch.export.Dim.AUTO)


def _settle_axes(program: Any) -> list[FreeAxis]:
    """An axis that the trace holds for only one size of gets that size in the file, so that others are refused."""
    traced, free = program.exported_program, []
    examples = {node.name: node.meta.get("val") for node in traced.graph.find_nodes(op="placeholder")}
    for value, name in zip(program.model.graph.inputs, traced.graph_signature.user_inputs, strict=True):
        value.shape = value.shape.copy()
        for axis, size in enumerate(examples[name].shape):
            span = None if isinstance(size, int) else size.node.shape_env.bound_sympy(size.node.expr)
            if span is None or span.lower == span.upper:
                value.shape[axis] = int(size)
            else:
                highest = int(span.upper) if span.upper.is_Integer else math.inf
                free.append(FreeAxis(value.name, axis, int(span.lower) if span.lower.is_Integer else 0, highest))
    return free


def _matrices(flat: Flattened) -> dict[str, list[str]]:
    """The layer of each parameter with several axes, by the exporter's name."""
    return {
        f"module.{name}": [name]
        for name, parameter in flat.module.named_parameters(remove_duplicate=False)
        if parameter.ndim > 1
    }
