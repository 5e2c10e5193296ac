"""A model as an ONNX file, which has been checked against torch at other sizes than it was traced at."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ... import progress
from ...checkpoints.transformers_adapter.sizes import made_up_batch
from ...checkpoints.transformers_adapter.tasks import purpose_of
from ...errors import Error
from ...model.model import Model
from ...numerics import devices
from ...paths.scratch import Scratch
from ...running.batches import Batch, blaming, tensors_in
from ...running.onnx_runtime import NAME, OPTIONAL_INPUTS, OnnxFile, OnnxModule, why_onnx_is_missing
from ...running.task import Task
from . import converting
from .converting import INPUT, Flattened, Inputs, Int8
from .worker import in_worker

_WRITERS = ("causal-lm", "encoder-decoder")
_TOLERANCE = 2e-3
_INT8_ERROR_TO_WARN_OF = 0.3
_MAX_CALIBRATION_BATCHES = 16


def why_no_onnx(model: Model, task: Task, precision: str | None) -> str | None:
    kind = task.examples.encoder.kind if task.examples else purpose_of(model).kind
    if reason := model.why_cannot_run():
        return f"An ONNX export runs the model. {reason}"
    if kind in _WRITERS:
        return (
            f"{model.name} writes text, which takes a loop and a cache, and an ONNX export holds one forward pass. "
            "Export it as safetensors."
        )
    if precision not in (None, "int8"):
        return f"An ONNX export is in float32 or int8, not in {precision}. Choose int8, or export it as safetensors."
    if task.data is None and (made_up_batch(model) is None or (precision and _is_convolutional(model))):
        return "This ONNX export needs examples to run the model on. Pass data=, a few batches of typical input."
    return why_onnx_is_missing()


def float_onnx(model: Model, data: Sequence[Batch] | None) -> OnnxFile:
    progress.report("Exporting to ONNX")
    with model.using_devices():
        module = model.to_module().cpu().float().requires_grad_(False)
    inputs, file = _inputs(module, data[0] if data else made_up_batch(model)), _new_file()
    try:
        # An axis of length 1 would be taken for fixed.
        in_worker(converting.export, module, _with_rows(inputs, 2), file.path)
        _check(Flattened(module, list(inputs)), OnnxModule(file), inputs)
    except Error as error:
        raise Error(
            f"{model.name} cannot be exported to ONNX: {str(error).rstrip('.')}. Export it as safetensors."
        ) from error
    return file


def int8_onnx(source: OnnxFile, model: Model, data: Sequence[Batch] | None, excluded: Collection[str]) -> OnnxFile:
    """ONNX Runtime's convolutions are only quick in int8 if the ranges of their activations are fixed."""
    progress.report("Quantising in ONNX Runtime")
    assert model.module is not None
    batches = (data or ())[:_MAX_CALIBRATION_BATCHES] if _is_convolutional(model) else ()
    options = Int8([name.rpartition(".")[0] for name in excluded], [_inputs(model.module, each) for each in batches])
    file = _new_file()
    try:
        in_worker(converting.quantise, source.path, file.path, options)
    except Error as error:
        raise Error(f"{model.name} cannot be exported to ONNX in int8: {error}. Leave the precision out.") from error
    inputs = _inputs(model.module, data[0] if data else made_up_batch(model))
    with blaming("ONNX Runtime"):
        before, after = (next(tensors_in(OnnxModule(each)(**inputs))) for each in (source, file))
    if not (off := _relative_error(before, after)) < _INT8_ERROR_TO_WARN_OF:
        file.warnings.append(
            f"In int8, the outputs of the ONNX file are {off:.0%} off those in float32. Check its quality before you "
            "rely on it, or leave the precision out."
        )
    return file


def _new_file() -> OnnxFile:
    scratch = Scratch()
    return OnnxFile(scratch.folder / NAME, scratch=scratch)


def _is_convolutional(model: Model) -> bool:
    """By the number of layers, since a small linear head may have most of the weights and little of the work."""
    kinds = [layer.kind for layer in model.layers.values() if layer.kind in ("convolution", "linear", "attention")]
    return 2 * kinds.count("convolution") >= max(1, len(kinds))


def _inputs(module: Any, batch: Batch) -> Inputs:
    """Those of a batch, and whatever else a tokenizer gives when it pads texts or joins two."""
    batch = batch[0] if isinstance(batch, tuple | list) else batch
    if not isinstance(batch, Mapping):
        batch = {getattr(module, "main_input_name", INPUT): batch}
    if other := next((name for name, value in batch.items() if not isinstance(value, torch.Tensor)), None):
        raise Error(f"An ONNX model takes only tensors, and a batch has a {type(batch[other]).__name__} as {other!r}.")
    found = {name: devices.for_work(value).cpu() for name, value in batch.items() if name != "labels"}
    if "input_ids" in found and hasattr(module, "config"):
        taken = set(inspect.signature(getattr(module, "get_base_model", lambda: module)().forward).parameters)
        taken -= set() if getattr(module.config, "type_vocab_size", 0) > 1 else {"token_type_ids"}
        for name in (name for name in OPTIONAL_INPUTS if name in taken):
            found.setdefault(name, torch.full_like(found["input_ids"], OPTIONAL_INPUTS[name]))
    return {name: value.float() if value.is_floating_point() else value for name, value in found.items()}


def _with_rows(inputs: Inputs, count: int) -> Inputs:
    return {name: value[torch.arange(count, device="cpu") % len(value)] for name, value in inputs.items()}


def _other_sizes(inputs: Inputs) -> Iterator[Inputs]:
    yield _with_rows(inputs, 1)
    yield (three := _with_rows(inputs, 3))
    if "attention_mask" in three and (length := three["attention_mask"].shape[1]) > 2:
        shorter = {
            name: value[:, :-1].clone() if value.shape[1:] == (length,) else value for name, value in three.items()
        }
        shorter["attention_mask"][1, length // 2 :] = 0
        yield shorter


def _check(expected: nn.Module, exported: nn.Module, inputs: Inputs) -> None:
    for each in _other_sizes(inputs):
        with torch.no_grad(), blaming("The model's forward pass"):
            wanted = expected(*each.values())
        with blaming("ONNX Runtime"):
            found = list(tensors_in(exported(**each)))
        for ours, theirs in zip(wanted, found, strict=True):
            if ours.shape != theirs.shape or _relative_error(ours, theirs) > _TOLERANCE:
                shape = tuple(next(iter(each.values())).shape)
                raise Error(f"for an input of the shape {shape}, ONNX Runtime gives other outputs than torch")


def _relative_error(wanted: torch.Tensor, found: torch.Tensor) -> float:
    wanted, found = (values.double().nan_to_num(0, 0, 0) for values in (wanted, found))
    return float((wanted - found).norm() / wanted.norm().clamp(min=torch.finfo().tiny))
