"""From a module to an ONNX file. This runs in a process of its own."""

import ast
import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import Error
from ...running.batches import tensors_in
from ...running.onnx_runtime import OUTPUT

Inputs = dict[str, Tensor]
INPUT = "input"  # the name of an input that is passed by position
_MAX_BYTES_IN_ONE_FILE = 1_900_000_000


@dataclass(frozen=True)
class Int8:
    """With `calibration`, the range of each activation is fixed ahead. Without it, each run finds its own."""

    excluded: Sequence[str]  # modules that stay in float32
    calibration: Sequence[Inputs] = ()


class Flattened(nn.Module):
    """A module with tensors in order for its inputs, and a tuple of tensors for its outputs."""

    def __init__(self, module: nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.module, self._names = module, list(names)
        self.eval()

    def named_outputs(self, *inputs: Tensor) -> dict[str, Tensor]:
        by_name = dict(zip(self._names, inputs, strict=True))
        output = self.module(*inputs) if self._names == [INPUT] else self.module(**by_name)
        if isinstance(output, Tensor):
            return {OUTPUT: output}
        if isinstance(output, Mapping):
            return {str(name): value for name, value in output.items() if isinstance(value, Tensor)}
        return {f"{OUTPUT}_{place}": value for place, value in enumerate(tensors_in(output))}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named_outputs(*inputs).values())


def export(module: nn.Module, inputs: Inputs, path: Path) -> None:
    flat, example = Flattened(module, list(inputs)), tuple(inputs.values())
    with _silenced("torch cannot export it"), torch.no_grad():
        torch.onnx.export(
            flat,
            example,
            path,
            input_names=list(inputs),
            output_names=list(flat.named_outputs(*example)),
            dynamic_shapes=(tuple(_free_axes(name, each) for name, each in inputs.items()),),
            external_data=sum(each.nbytes for each in module.parameters()) > _MAX_BYTES_IN_ONE_FILE,
            dynamo=True,
        )


def quantise(source: Path, path: Path, options: Int8) -> None:
    import onnx
    from onnxruntime import quantization

    with _silenced("ONNX Runtime cannot quantise it"):
        graph = onnx.load(source)
        # The quantiser turns some weights round, and then finds the exporter's shapes wrong.
        del graph.graph.value_info[:]
        left = [node.name for node in graph.graph.node if _module_of(node) in options.excluded]
        shared = {
            "per_channel": True,
            # On x86 without VNNI, sums of products with 8-bit weights saturate, and DistilBERT fell to guessing.
            "reduce_range": True,
            "weight_type": quantization.QuantType.QInt8,
            "nodes_to_exclude": [*left, *(f"{name}_MatMul" for name in left)],
            "use_external_data_format": source.with_name(f"{source.name}.data").exists(),
        }
        if options.calibration:
            reader = _Reader(options.calibration)
            quantization.quantize_static(graph, path, reader, activation_type=quantization.QuantType.QUInt8, **shared)
        else:
            quantization.quantize_dynamic(graph, path, op_types_to_quantize=["MatMul", "Gather", "LSTM"], **shared)


class _Reader:
    def __init__(self, batches: Sequence[Inputs]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> dict[str, Any] | None:
        return {name: each.numpy() for name, each in next(self._batches, {}).items()} or None


def _free_axes(name: str, example: Tensor) -> dict[int, Any]:
    """A tokenizer's outputs must have any length. Other sequences do if the model allows it."""
    if name in ("input_ids", "attention_mask", "token_type_ids"):
        return {0: "batch", 1: "length"}
    is_sequence = example.ndim == (3 if example.is_floating_point() else 2)
    return {0: "batch"} | {axis: torch.export.Dim.AUTO for axis in range(1, example.ndim) if is_sequence}


def _module_of(node: Any) -> str | None:
    """The exporter lists the modules that a node came from, and then the node itself."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes" and len(scopes := ast.literal_eval(entry.value)) > 1:
            return str(scopes[-2]).removeprefix("module").lstrip(".")
    return None


@contextmanager
def _silenced(failure: str) -> Iterator[None]:
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    except Exception as error:  # the first cause says most, and the exporter's own wrapper is pages of advice
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise Error(f"{failure} ({type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]:.300})") from None
