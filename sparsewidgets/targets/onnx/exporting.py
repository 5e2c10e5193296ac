"""A model as an ONNX file, which has been checked against torch."""

from collections.abc import Collection, Sequence

import torch

from ... import progress
from ...checkpoints.transformers_adapter.embedders import embedder_of
from ...checkpoints.transformers_adapter.sizes import made_up_batch
from ...checkpoints.transformers_adapter.tasks import purpose_of
from ...errors import Error
from ...model.model import Model
from ...model.sentence_wrapper import without_wrapper
from ...paths.scratch import Scratch
from ...running.batches import Batch, blaming, tensors_in
from ...running.stand_in import trainable_copy
from ...running.worker import in_worker
from ...tasks.task import Task
from .checking import check, relative_error
from .converting import Flattened, export
from .inputs import TOKENS, Inputs, as_inputs, input_names, unused_inputs, with_rows
from .rounding import Int8, quantise
from .runtime import NAME, OnnxFile, OnnxModule, why_onnx_is_missing

_MIN_TORCH = "2.11"  # as the onnx extra says
_MAX_INT8_ERROR = 0.3
_MAX_CALIBRATION_BATCHES = 16
_MAX_COMPARED = 2**20  # values of one output of one batch


def why_no_onnx(model: Model, task: Task, precision: str | None) -> str | None:
    if reason := model.why_cannot_run():
        return f"An ONNX export runs the model. {reason}"
    if task.writes_text(model):
        return (
            f"{model.name} writes text, which takes a loop and a cache, and an ONNX export holds one forward pass. "
            "Export it as safetensors."
        )
    if precision not in (None, "int8"):
        return f"An ONNX export is in float32 or int8, not in {precision}. Choose int8, or export it as safetensors."
    if task.data is None and (made_up_batch(model) is None or (precision and _is_convolutional(model))):
        return "This ONNX export needs examples to run the model on. Pass data=, a few batches of typical input."
    if not (reason := why_onnx_is_missing()) and torch.__version__ < _MIN_TORCH:
        return f"An ONNX export needs torch {_MIN_TORCH} or later. Run: pip install --upgrade torch"
    return reason


def float_onnx(model: Model, data: Sequence[Batch] | None) -> OnnxFile:
    progress.report("Exporting to ONNX")
    with model.using_devices():
        # Unlike `to_module`, this leaves weight norm out, with which a module cannot be sent to another process.
        module = without_wrapper(trainable_copy(model)).cpu().float().requires_grad_(False)
    if (embedder := embedder_of(model)) and embedder.leaves_prompts_out:
        raise Error(
            f"{model.name} leaves its prompts out of the pooling, and an ONNX file cannot tell where they end. "
            "Export it as safetensors."
        )
    given, file = data or [made_up_batch(model)], _new_file()
    names = input_names(model, given, is_made_up=not data)
    batches = [as_inputs(module, batch, names) for batch in given]
    flat = Flattened(module, names, unused_inputs(module, given, names), embedder and embedder.cpu())
    try:
        # An axis of length 1 would be taken for fixed, so the longest batch is traced, with two rows.
        example = with_rows(max(batches, key=lambda each: sum(value[0].numel() for value in each.values())), 2)
        free = in_worker(export, flat, example, _varying_axes(batches), file.path)
        check(flat, OnnxModule(file), example, batches, free, purpose_of(model).max_length if TOKENS in names else None)
    except Error as error:
        raise Error(
            f"{model.name} cannot be exported to ONNX: {str(error).rstrip('.')}. Export it as safetensors."
        ) from error
    return file


def int8_onnx(source: OnnxFile, model: Model, data: Sequence[Batch] | None, excluded: Collection[str]) -> OnnxFile:
    """The activations are rounded too, which is what makes it quick, unless that ruins the outputs."""
    progress.report("Quantising in ONNX Runtime")
    floats = OnnxModule(source)
    given = (data or [made_up_batch(model)])[:_MAX_CALIBRATION_BATCHES]
    batches = [as_inputs(model.module, batch, floats.input_names) for batch in given]
    wanted = _outputs(floats, batches)
    del floats

    def attempt(options: Int8) -> tuple[OnnxFile, float]:
        file = _new_file()
        in_worker(quantise, source.path, file.path, options)
        return file, max(map(relative_error, wanted, _outputs(OnnxModule(file), batches)))

    try:
        # ONNX Runtime's convolutions are only quick in int8 if the ranges of their activations are fixed.
        file, off = attempt(Int8(list(excluded), batches if data and _is_convolutional(model) else ()))
        if off < _MAX_INT8_ERROR:
            return file
        file, still_off = attempt(Int8(list(excluded), weights_only=True))
        if not still_off < _MAX_INT8_ERROR:
            raise Error(f"rounding its weights moves its outputs by {still_off:.0%}")
    except Error as error:
        raise Error(f"{model.name} cannot be exported to ONNX in int8: {error}. Leave the precision out.") from error
    file.warnings.append(
        f"Only the weights of the ONNX file are in int8, since rounding its activations too moved its outputs by "
        f"{off:.0%}. It is as small, but no faster than in float32."
    )
    return file


def _varying_axes(batches: Sequence[Inputs]) -> set[tuple[str, int]]:
    return {
        (name, axis)
        for batch in batches
        for name, value in batch.items()
        for axis, (size, first) in enumerate(zip(value.shape, batches[0][name].shape, strict=False))
        if size != first
    }


def _outputs(module: OnnxModule, batches: Sequence[Inputs]) -> list[torch.Tensor]:
    """Each output over all the batches. One of whole numbers, such as a class, only counts if there is no other."""
    with blaming("ONNX Runtime"):
        found = [
            [each.flatten()[:_MAX_COMPARED].clone() for each in tensors_in(module(**inputs))] for inputs in batches
        ]
    joined = [torch.cat(parts) for parts in zip(*found, strict=True)]
    return [each for each in joined if each.is_floating_point()] or joined


def _new_file() -> OnnxFile:
    scratch = Scratch()
    return OnnxFile(scratch.folder / NAME, scratch=scratch)


def _is_convolutional(model: Model) -> bool:
    """By the number of layers, since a small linear head may have most of the weights and little of the work."""
    kinds = [layer.kind for layer in model.layers.values() if layer.kind in ("convolution", "linear", "attention")]
    return 2 * kinds.count("convolution") >= max(1, len(kinds))
